# For `promtool test rules`. Beside each series that must raise an alert are some that must not.

rule_files:
  - ../contrib/prometheus_alerts.yaml
evaluation_interval: 5m

tests:
  - name: stale entries
    interval: 5m
    input_series:
      # Grows, though scans remove a few, until a VACUUM in the thirteenth hour.
      - series: warm_index_stale_entries{datname="app", schemaname="public", relname="t", indexrelname="growing"}
        values: 200000+1000x59 258500+1000x89 0+1000x29
      # Large, but VACUUM empties it every five hours.
      - series: warm_index_stale_entries{datname="app", schemaname="public", relname="t", indexrelname="vacuumed"}
        values: 0+20000x59 0+20000x59 0+20000x59
      - series: warm_index_stale_entries{datname="app", schemaname="public", relname="t", indexrelname="one_batch"}
        values: 0+0x35 500000+0x143
      - series: warm_index_stale_entries{datname="app", schemaname="public", relname="t", indexrelname="small"}
        values: 0+10x179
    alert_rule_test:
      - {alertname: WarmStaleEntriesOnlyGrow, eval_time: 6h30m}
      - alertname: WarmStaleEntriesOnlyGrow
        eval_time: 9h55m
        exp_alerts:
          - exp_labels: {severity: warning, datname: app, schemaname: public, relname: t, indexrelname: growing}
            exp_annotations:
              summary: Stale entries of public.growing in app have grown for hours
              description: Look for an old snapshot or replication slot, and see whether autovacuum reaches t.
      - {alertname: WarmStaleEntriesOnlyGrow, eval_time: 12h35m}

  - name: the cheap share
    interval: 5m
    input_series:
      # From 90% to 40% after 30 hours, and back four hours later.
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="falling", path="warm"}
        values: 0+900x360 324400+400x47 344100+900x23
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="falling", path="page_full"}
        values: 0+100x360 36600+600x47 64900+100x23
      # Low all along.
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="low", path="warm"}
        values: 0+100x432
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="low", path="no_gain"}
        values: 0+900x432
      # Falls to nothing, but of a handful of updates.
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="quiet", path="warm"}
        values: 0+900x360 324000+0x71
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="quiet", path="page_full"}
        values: 0+1x432
      # A crash zeroes the counters.
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="reset", path="warm"}
        values: 0+900x380 900+900x51
      - series: warm_table_updates_total{datname="app", schemaname="public", relname="reset", path="page_full"}
        values: 0+100x380 100+100x51
    alert_rule_test:
      - {alertname: WarmCheapShareFalling, eval_time: 31h}
      - alertname: WarmCheapShareFalling
        eval_time: 33h
        exp_alerts:
          - exp_labels: {severity: warning, datname: app, schemaname: public, relname: falling}
            exp_annotations:
              summary: The cheap share of updates of public.falling in app fell to 40%
              description: The n_ordinary column of warm_stat_tables that grows names the reason.
      - {alertname: WarmCheapShareFalling, eval_time: 35h}

  - name: an upgrade
    interval: 5m
    input_series:
      - series: warm_extension_upgrade_pending{datname="late", installed_version="0.2.0", default_version="0.3.0"}
        values: 1+0x24 stale
      - series: warm_extension_upgrade_pending{datname="prompt", installed_version="0.2.0", default_version="0.3.0"}
        values: 1+0x6 stale
      - series: warm_extension_upgrade_pending{datname="current", installed_version="0.3.0", default_version="0.3.0"}
        values: 0+0x36
    alert_rule_test:
      - {alertname: WarmExtensionAwaitsUpgrade, eval_time: 30m}
      - alertname: WarmExtensionAwaitsUpgrade
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, datname: late, installed_version: 0.2.0, default_version: 0.3.0}
            exp_annotations:
              summary: warm_am is at 0.2.0 in late, but the server has 0.3.0
              description: Until the two agree, updates may be ordinary. Finish the upgrade with ALTER EXTENSION warm_am UPDATE.
      - {alertname: WarmExtensionAwaitsUpgrade, eval_time: 150m}
