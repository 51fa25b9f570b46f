# warm_am's counters for postgres_exporter: pass this file as --extend.query-path.
# The extension's schema must be on the search_path of the exporter's role.

warm_table_updates:
  query: |
    SELECT current_database() AS datname, schemaname, relname, path, total
    FROM warm_stat_tables,
    LATERAL (VALUES ('warm', n_tup_warm_upd), ('page_full', n_ordinary_page_full),
                    ('ineligible', n_ordinary_ineligible), ('index_busy', n_ordinary_index_busy),
                    ('entry_clash', n_ordinary_entry_clash), ('disabled', n_ordinary_disabled),
                    ('no_gain', n_ordinary_no_gain)) counts (path, total)
  metrics:
    - datname: {usage: LABEL, description: The database}
    - schemaname: {usage: LABEL, description: The schema}
    - relname: {usage: LABEL, description: The table}
    - path: {usage: LABEL, description: Either warm or why the update was ordinary}
    - total: {usage: COUNTER, description: Updates that were not HOT}

warm_table:
  query: |
    SELECT current_database() AS datname, schemaname, relname,
           n_idx_writes AS index_writes_total, n_idx_writes_saved AS index_writes_saved_total,
           fillfactor_in_force AS fillfactor, extract(epoch FROM stats_reset)::float8 AS stats_reset_seconds
    FROM warm_stat_tables
  metrics:
    - datname: {usage: LABEL, description: The database}
    - schemaname: {usage: LABEL, description: The schema}
    - relname: {usage: LABEL, description: The table}
    - index_writes_total: {usage: COUNTER, description: Index entries that WARM updates wrote}
    - index_writes_saved_total: {usage: COUNTER, description: The further entries that heap would have written}
    - fillfactor: {usage: GAUGE, description: The fillfactor in force}
    - stats_reset_seconds: {usage: GAUGE, description: When the counters began}

warm_index:
  query: |
    SELECT current_database() AS datname, schemaname, relname, indexrelname,
           n_writes AS writes_total, n_upd_blocked AS updates_blocked_total,
           n_stale_removed AS stale_removed_total, n_stale_estimate AS stale_entries
    FROM warm_stat_indexes
  metrics:
    - datname: {usage: LABEL, description: The database}
    - schemaname: {usage: LABEL, description: The schema}
    - relname: {usage: LABEL, description: The table}
    - indexrelname: {usage: LABEL, description: The index}
    - writes_total: {usage: COUNTER, description: Entries that WARM updates wrote}
    - updates_blocked_total: {usage: COUNTER, description: Updates that this index made ordinary}
    - stale_removed_total: {usage: COUNTER, description: Stale entries removed}
    - stale_entries: {usage: GAUGE, description: An estimate of the stale entries left}

# This one reads only the server's catalogs, so it works with any version of the extension.
warm_extension:
  query: |
    SELECT current_database() AS datname, installed_version, default_version,
           (installed_version <> default_version)::int AS upgrade_pending
    FROM pg_available_extensions
    WHERE name = 'warm_am' AND installed_version IS NOT NULL
  metrics:
    - datname: {usage: LABEL, description: The database}
    - installed_version: {usage: LABEL, description: The extension's version in the database}
    - default_version: {usage: LABEL, description: The version of the files on the server}
    - upgrade_pending: {usage: GAUGE, description: Whether the two differ}
