# Alerts on the metrics of postgres_exporter.yaml: list this file under rule_files in
# prometheus.yml. The thresholds suit a table with an update a second or more.

groups:
  - name: warm_am
    rules:
      # Scans remove a few stale entries even when VACUUM can't, so this compares the lowest
      # count of the last three hours with that of the three before. It fires after seven hours.
      - alert: WarmStaleEntriesOnlyGrow
        expr: |
          warm_index_stale_entries > 100000
          and
          min_over_time(warm_index_stale_entries[3h])
            > min_over_time(warm_index_stale_entries[3h] offset 3h)
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: "Stale entries of {{ $labels.schemaname }}.{{ $labels.indexrelname }} in {{ $labels.datname }} have grown for hours"
          description: "Look for an old snapshot or replication slot, and see whether autovacuum reaches {{ $labels.relname }}."

      # Of the updates that were not HOT. A table with under 1,000 of them in the span has no share.
      - record: table:warm_cheap_share:1h
        expr: |
          sum without (path) (increase(warm_table_updates_total{path="warm"}[1h]))
          / (sum without (path) (increase(warm_table_updates_total[1h])) >= 1000)

      - record: table:warm_cheap_share:1d
        expr: |
          sum without (path) (increase(warm_table_updates_total{path="warm"}[1d]))
          / (sum without (path) (increase(warm_table_updates_total[1d])) >= 1000)

      # Twenty points under the share of the 24 hours that ended six hours ago.
      - alert: WarmCheapShareFalling
        expr: table:warm_cheap_share:1h < table:warm_cheap_share:1d offset 6h - 0.2
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The cheap share of updates of {{ $labels.schemaname }}.{{ $labels.relname }} in {{ $labels.datname }} fell to {{ $value | humanizePercentage }}"
          description: "The n_ordinary column of warm_stat_tables that grows names the reason."

      - alert: WarmExtensionAwaitsUpgrade
        expr: warm_extension_upgrade_pending == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "warm_am is at {{ $labels.installed_version }} in {{ $labels.datname }}, but the server has {{ $labels.default_version }}"
          description: "Until the two agree, updates may be ordinary. Finish the upgrade with ALTER EXTENSION warm_am UPDATE."
