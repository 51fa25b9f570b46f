\echo Use "CREATE EXTENSION warm_am" to load this file. \quit

CREATE FUNCTION warm_handler(internal) RETURNS table_am_handler
    AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION warm_handler(internal) IS 'the handler of the access method warm';

CREATE ACCESS METHOD warm TYPE TABLE HANDLER warm_handler;
COMMENT ON ACCESS METHOD warm IS 'heap whose updates write only to the indexes that changed';

CREATE FUNCTION warm_stat_counters(relid oid) RETURNS bigint[]
    AS 'MODULE_PATHNAME', 'warm_stat_counters_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_counters(oid) IS 'the counters behind warm_stat_tables';

CREATE VIEW warm_stat_tables AS
SELECT c.oid AS relid, n.nspname AS schemaname, c.relname,
       s[1] AS n_tup_warm_upd,
       s[2] AS n_idx_writes,
       s[3] AS n_idx_writes_saved,
       s[4] AS n_ordinary_page_full,
       s[5] AS n_ordinary_ineligible,
       s[6] AS n_ordinary_index_busy,
       s[7] AS n_ordinary_entry_clash,
       s[8] AS n_ordinary_disabled,
       s[9] AS n_stale_removed_scan,
       s[10] AS n_stale_removed_insert,
       s[11] AS n_stale_removed_vacuum
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_am a ON a.oid = c.relam
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL @extschema@.warm_stat_counters(c.oid) s
WHERE a.amname = 'warm' AND c.relkind IN ('r', 'm');
GRANT SELECT ON warm_stat_tables TO PUBLIC;

CREATE FUNCTION warm_stat_reset() RETURNS void
    AS 'MODULE_PATHNAME', 'warm_stat_reset_wrapper' LANGUAGE c;
COMMENT ON FUNCTION warm_stat_reset() IS 'clears the counters in warm_stat_tables';
REVOKE EXECUTE ON FUNCTION warm_stat_reset() FROM PUBLIC;

-- These are not strict, since an empty result for a null would read as "no problems".
-- Each checks its caller's privileges on the table.

CREATE FUNCTION warm_check(relation regclass)
    RETURNS TABLE (index regclass, block bigint, "offset" integer, invariant text, message text)
    AS 'MODULE_PATHNAME', 'warm_check_wrapper' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION warm_check(regclass) IS
    'one row for each problem in a warm table and its indexes; none if they are sound';

CREATE FUNCTION warm_chains(relation regclass, block bigint)
    RETURNS TABLE (root integer, "offset" integer, kind text, state text,
                   t_xmin xid, t_xmax xid, noted_columns text[])
    AS 'MODULE_PATHNAME', 'warm_chains_wrapper' LANGUAGE c ROWS 100;
COMMENT ON FUNCTION warm_chains(regclass, bigint) IS
    'the chains and the note on one page of a warm table';

CREATE FUNCTION warm_stale(relation regclass)
    RETURNS TABLE (index regclass, noted_pages bigint, entries bigint, stale_entries bigint)
    AS 'MODULE_PATHNAME', 'warm_stale_wrapper' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION warm_stale(regclass) IS
    'the noted pages, entries and stale entries of each index of a warm table';
