\echo Use "CREATE EXTENSION warm_am" to load this file. \quit

DO $$
BEGIN
    IF pg_catalog.starts_with(pg_catalog.current_schema(), 'pg_temp_') THEN
        RAISE feature_not_supported USING MESSAGE = 'cannot create extension "warm_am" in a temporary schema',
            HINT = 'Name a schema that will last as long as the warm tables.';
    END IF;
END $$;

-- The symbol stands for the format. A library that lacks it can open no warm table.
CREATE FUNCTION warm_handler(internal) RETURNS table_am_handler
    AS 'MODULE_PATHNAME', 'warm_handler_format_3' LANGUAGE c STRICT;
COMMENT ON FUNCTION warm_handler(internal) IS 'the handler of the access method warm';

CREATE ACCESS METHOD warm TYPE TABLE HANDLER warm_handler;
COMMENT ON ACCESS METHOD warm IS 'heap whose updates write only to the indexes that changed';

CREATE FUNCTION warm_stat_counters(relid oid) RETURNS bigint[]
    AS 'MODULE_PATHNAME', 'warm_stat_counters_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_counters(oid) IS 'the counters behind warm_stat_tables';

CREATE FUNCTION warm_stat_fillfactor(relid oid) RETURNS integer
    AS 'MODULE_PATHNAME', 'warm_stat_fillfactor_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_fillfactor(oid) IS 'the column fillfactor_in_force of warm_stat_tables';

CREATE FUNCTION warm_stat_no_gain(relid oid) RETURNS bigint
    AS 'MODULE_PATHNAME', 'warm_stat_no_gain_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_no_gain(oid) IS 'the column n_ordinary_no_gain of warm_stat_tables';

CREATE FUNCTION warm_stat_toast_kept(relid oid) RETURNS bigint
    AS 'MODULE_PATHNAME', 'warm_stat_toast_kept_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_toast_kept(oid) IS 'the column n_toast_kept of warm_stat_tables';

CREATE FUNCTION warm_stat_since() RETURNS timestamptz
    AS 'MODULE_PATHNAME', 'warm_stat_since_wrapper' LANGUAGE c PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_since() IS 'the column stats_reset of warm_stat_tables and warm_stat_indexes';

CREATE FUNCTION warm_stat_index_counters(indexrelid oid) RETURNS bigint[]
    AS 'MODULE_PATHNAME', 'warm_stat_index_counters_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_index_counters(oid) IS 'the counters behind warm_stat_indexes';

CREATE VIEW warm_stat_indexes AS
SELECT c.oid AS relid, i.oid AS indexrelid, n.nspname AS schemaname, c.relname, i.relname AS indexrelname,
       s[1] AS n_writes,
       s[2] AS n_upd_blocked,
       s[3] AS n_stale_removed,
       s[4] AS n_stale_estimate,
       @extschema@.warm_stat_since() AS stats_reset
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_am a ON a.oid = c.relam
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_index x ON x.indrelid = c.oid
JOIN pg_catalog.pg_class i ON i.oid = x.indexrelid
CROSS JOIN LATERAL @extschema@.warm_stat_index_counters(i.oid) s
WHERE a.amname = 'warm' AND c.relkind IN ('r', 'm');
COMMENT ON VIEW warm_stat_indexes IS 'what WARM updates did to each index of a warm table, and its stale entries';
GRANT SELECT ON warm_stat_indexes TO PUBLIC;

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
       s[11] AS n_stale_removed_vacuum,
       @extschema@.warm_stat_fillfactor(c.oid) AS fillfactor_in_force,
       @extschema@.warm_stat_no_gain(c.oid) AS n_ordinary_no_gain,
       @extschema@.warm_stat_since() AS stats_reset,
       @extschema@.warm_stat_toast_kept(c.oid) AS n_toast_kept
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_am a ON a.oid = c.relam
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL @extschema@.warm_stat_counters(c.oid) s
WHERE a.amname = 'warm' AND c.relkind IN ('r', 'm');
COMMENT ON VIEW warm_stat_tables IS 'which path the updates of each warm table took, and the stale entries removed';
GRANT SELECT ON warm_stat_tables TO PUBLIC;

CREATE FUNCTION warm_stat_reset() RETURNS void
    AS 'MODULE_PATHNAME', 'warm_stat_reset_wrapper' LANGUAGE c;
COMMENT ON FUNCTION warm_stat_reset() IS 'clears the counters in warm_stat_tables and warm_stat_indexes';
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

CREATE FUNCTION warm_adopt(relation regclass) RETURNS integer
    AS 'MODULE_PATHNAME', 'warm_adopt_wrapper' LANGUAGE c;
COMMENT ON FUNCTION warm_adopt(regclass) IS 'turns a heap table into a warm one, without a rewrite';

CREATE PROCEDURE warm_release(relation regclass, max_wait interval DEFAULT '10 seconds')
    AS 'MODULE_PATHNAME', 'warm_release_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE warm_release(regclass, interval) IS 'turns a warm table into a heap one, without a rewrite';

CREATE PROCEDURE warm_backfill(relation regclass, assignments text, condition text,
                               pause interval DEFAULT '0', max_wait interval DEFAULT '10 seconds')
    AS 'MODULE_PATHNAME', 'warm_backfill_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE warm_backfill(regclass, text, text, interval, interval) IS
    'updates many rows in short transactions, so that they stay on their pages';

CREATE FUNCTION warm_indexes(relation regclass)
    RETURNS TABLE (relid regclass, index regclass, is_cheap boolean, reason text)
    AS 'MODULE_PATHNAME', 'warm_indexes_wrapper' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION warm_indexes(regclass) IS 'whether a change to each index of a table is cheap, and why not';

CREATE FUNCTION warm_estimate(relation regclass, watch interval DEFAULT '10 seconds')
    RETURNS TABLE (updates_seen bigint, cheap_share float8, idx_writes_heap float8, idx_writes_warm float8,
                   blockers regclass[], verdict text)
    AS 'MODULE_PATHNAME', 'warm_estimate_wrapper' LANGUAGE c ROWS 1;
COMMENT ON FUNCTION warm_estimate(regclass, interval) IS
    'watches the updates of a table, and says what they would cost on heap and on warm';

CREATE FUNCTION warm_estimate_database(watch interval DEFAULT '10 seconds')
    RETURNS TABLE (relid regclass, updates_seen bigint, cheap_share float8, idx_writes_heap float8,
                   idx_writes_warm float8, blockers regclass[], verdict text,
                   wal_ratio float8, wal_saved_share float8)
    AS 'MODULE_PATHNAME', 'warm_estimate_database_wrapper' LANGUAGE c ROWS 20;
COMMENT ON FUNCTION warm_estimate_database(interval) IS
    'watches the updates of every table, and says how much WAL adopting each would save';

CREATE FUNCTION warm_version() RETURNS text
    AS 'MODULE_PATHNAME', 'warm_version_wrapper' LANGUAGE c STABLE;
COMMENT ON FUNCTION warm_version() IS 'the version of the library that this session has loaded';

-- Each call into the extension's schema has exactly the function's argument types. Otherwise
-- whoever may create functions there could supply a closer match, and have the caller run it.
CREATE FUNCTION warm_advise_indexes(relation regclass, OUT total integer, OUT any_cheap boolean, OUT blockers text[])
    LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp SET lock_timeout = '1ms'
AS $$
BEGIN
    SELECT count(*), bool_or(x.is_cheap),
           coalesce(array_agg(x.index::text || ': ' || x.reason ORDER BY x.index)
                    FILTER (WHERE x.reason IS NOT NULL), '{}')
    INTO total, any_cheap, blockers
    FROM @extschema@.warm_indexes(relation) x;
EXCEPTION
    WHEN lock_not_available THEN total := (SELECT count(*) FROM pg_index WHERE indrelid = relation AND indislive);
    WHEN undefined_table THEN total := 0;
END $$;
COMMENT ON FUNCTION warm_advise_indexes(regclass) IS 'the part of warm_advise that needs a lock on the table';

CREATE FUNCTION warm_advise(min_updates bigint DEFAULT 100)
    RETURNS TABLE (relid oid, schemaname name, relname name, access_method name,
                   n_tup_upd bigint, n_tup_non_hot_upd bigint, n_indexes integer,
                   max_idx_writes_saved bigint, blockers text[],
                   fillfactor integer, suggested_fillfactor integer, sql text, caveat text)
    LANGUAGE plpgsql ROWS 20 SET search_path = pg_catalog, pg_temp
AS $$
#variable_conflict use_column
DECLARE
    lacks_room integer;
BEGIN
    IF min_updates IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'min_updates must not be null';
    ELSIF min_updates < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'min_updates must not be negative';
    END IF;

    -- The setting is known once the library is loaded.
    PERFORM @extschema@.warm_stat_since();
    lacks_room := (NOT current_setting('warm.auto_room')::boolean)::integer;

    RETURN QUERY
    WITH busy AS MATERIALIZED (
        SELECT s.relid, s.schemaname, s.relname, a.amname, s.n_tup_upd,
               s.n_tup_upd - s.n_tup_hot_upd AS non_hot,
               -- A warm table's ordinary updates: those that a remedy could make cheap, and the others.
               w.n_ordinary_disabled + w.n_ordinary_index_busy + w.n_ordinary_page_full * lacks_room AS curable,
               w.n_ordinary_ineligible + w.n_ordinary_entry_clash + w.n_ordinary_no_gain
                   + w.n_ordinary_page_full * (1 - lacks_room) AS lost,
               format('%I.%I', s.schemaname, s.relname) AS quoted,
               coalesce((SELECT option_value::float8::integer FROM pg_options_to_table(c.reloptions)
                         WHERE option_name = 'fillfactor'), 100) AS fillfactor
        FROM pg_stat_user_tables s
        JOIN pg_class c ON c.oid = s.relid
        JOIN pg_am a ON a.oid = c.relam
        LEFT JOIN @extschema@.warm_stat_tables w ON w.relid = s.relid
        WHERE a.amname IN ('heap', 'warm') AND c.relkind = 'r' AND c.relpersistence <> 't'
          AND s.n_tup_upd - s.n_tup_hot_upd >= min_updates
          -- What warm_indexes() asks of its caller.
          AND (pg_has_role(c.relowner, 'USAGE') OR pg_has_role('pg_stat_scan_tables', 'USAGE')
               OR has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid))
    )
    SELECT b.relid, b.schemaname, b.relname, b.amname, b.n_tup_upd, b.non_hot, i.total,
           CASE WHEN gain.possible THEN gain.updates * (i.total - 1) ELSE 0 END,
           i.blockers, b.fillfactor, fill.suggested,
           nullif(concat_ws(' ',
               CASE WHEN gain.possible AND b.amname = 'heap' THEN
                   format('SELECT %s(%L::regclass);', '@extschema@.warm_adopt', b.quoted) END,
               CASE WHEN fill.suggested < b.fillfactor AND lacks_room = 1 THEN
                   format('ALTER TABLE %s SET (fillfactor = %s);', b.quoted, fill.suggested) END), ''),
           CASE WHEN i.blockers IS NULL THEN 'The table or one of its indexes is locked. Ask again later.'
           WHEN gain.possible AND b.lost > 0 THEN
               'The saving leaves out the updates that have shown that they cannot be cheap. '
               'warm_stat_tables and warm_stat_indexes say why.'
           WHEN gain.possible THEN
               'The statistics do not say which columns change. The saving is an upper bound: it takes '
               'each update to change one index, none of the blockers, and to fit on its page.'
               || CASE b.amname WHEN 'heap' THEN ' Run warm_estimate() on the table before you adopt it.' ELSE '' END
           WHEN i.total = 1 THEN 'With one index, there is no other whose write could be saved.'
           ELSE 'No index can be changed cheaply. The statistics do not say whether updates change '
                'columns but leave the entries as they were, which would still be cheap.' END
    FROM busy b,
    LATERAL @extschema@.warm_advise_indexes(b.relid::regclass) i,
    LATERAL (SELECT i.any_cheap AND i.total > 1 AS possible,
                    coalesce(b.curable, b.non_hot) AS updates) gain,
    -- Keep a tenth of each page free, or room for two rows if that is more, in steps of five.
    LATERAL (SELECT 2 * (28 + coalesce(sum(p.avg_width * (1 - p.null_frac)), 0))::numeric
                    / current_setting('block_size')::integer AS share
             FROM pg_stats p
             WHERE p.schemaname = b.schemaname AND p.tablename = b.relname AND NOT p.inherited) room,
    LATERAL (SELECT CASE WHEN gain.possible
                         THEN least(b.fillfactor, 90, greatest(50, 100 - 5 * ceil(20 * room.share)))::integer
                         ELSE b.fillfactor END AS suggested) fill
    WHERE i.total > 0
    ORDER BY 8 DESC, b.non_hot DESC, b.relid;
END $$;
COMMENT ON FUNCTION warm_advise(bigint) IS 'the update-heavy tables, what warm could save them, and the SQL to run';

CREATE FUNCTION warm_bloat(relation regclass)
    RETURNS TABLE (table_len bigint, scanned_percent float8,
                   approx_tuple_count bigint, approx_tuple_len bigint, approx_tuple_percent float8,
                   dead_tuple_count bigint, dead_tuple_len bigint, dead_tuple_percent float8,
                   approx_free_space bigint, approx_free_percent float8)
    AS 'MODULE_PATHNAME', 'warm_bloat_wrapper' LANGUAGE c ROWS 1;
COMMENT ON FUNCTION warm_bloat(regclass) IS 'the live, dead and free space of a warm table';

CREATE FUNCTION warm_check_database()
    RETURNS TABLE (relid regclass, index regclass, block bigint, "offset" integer, invariant text, message text)
    LANGUAGE plpgsql ROWS 10 SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    warm CONSTANT oid := (SELECT oid FROM pg_am WHERE amname = 'warm');
    is_checked boolean;
BEGIN
    FOR relid IN
        SELECT oid FROM pg_class
        WHERE relam = warm AND relkind IN ('r', 'm') AND NOT pg_is_other_temp_schema(relnamespace)
          AND (relpersistence = 'p' OR NOT pg_is_in_recovery())
        ORDER BY oid
    LOOP
        is_checked := false;
        BEGIN
            -- Children by inheritance get their turn, so warm_check's notice about them would mislead.
            PERFORM set_config('client_min_messages', 'warning', true)
            FROM pg_inherits WHERE inhparent = relid LIMIT 1;
            RETURN QUERY SELECT relid, c.* FROM @extschema@.warm_check(relid) c;
            is_checked := true;
            -- Rolling this block back gives up the table's locks. The rows stay.
            RAISE raise_exception;
        EXCEPTION WHEN OTHERS THEN
            RETURN QUERY SELECT relid, NULL::regclass, NULL::bigint, NULL::integer, 'unchecked', SQLERRM
                         FROM pg_class c WHERE NOT is_checked AND c.oid = relid AND c.relam = warm;
        END;
    END LOOP;
END $$;
COMMENT ON FUNCTION warm_check_database() IS 'warm_check for every warm table of this database';

-- Nothing here may open the table while it is warm, or call the library, which may be missing.
CREATE PROCEDURE warm_rescue(relation regclass, rebuild boolean)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    warm CONSTANT oid := (SELECT oid FROM pg_am WHERE amname = 'warm');
    heap CONSTANT oid := (SELECT oid FROM pg_am WHERE amname = 'heap');
    family oid[] := ARRAY[relation];
    at integer := 0;
    changed integer := 0;
    member pg_class;
    name text;
    is_subscribed boolean;
    index record;
    pending oid[];
BEGIN
    IF relation IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'relation must not be null';
    ELSIF rebuild IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'rebuild must not be null';
    ELSIF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be superuser to rescue a table';
    ELSIF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'cannot execute warm_rescue() in a read-only transaction';
    ELSIF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        -- An older snapshot could miss an index.
        RAISE invalid_transaction_state USING MESSAGE = 'warm_rescue() needs the isolation level READ COMMITTED';
    END IF;

    WHILE at < cardinality(family) LOOP
        at := at + 1;
        SELECT * INTO member FROM pg_class WHERE oid = family[at];
        IF NOT FOUND THEN
            RAISE undefined_table USING MESSAGE = format('relation with OID %s does not exist', family[at]);
        END IF;
        CONTINUE WHEN member.relkind <> 'p' AND member.relam <> warm;
        name := member.oid::regclass::text;
        IF pg_is_other_temp_schema(member.relnamespace) THEN
            RAISE feature_not_supported USING MESSAGE = 'cannot rescue a temporary table of another session';
        ELSIF member.relkind <> 'm' THEN
            EXECUTE format('LOCK TABLE ONLY %s', name);
            SELECT * INTO member FROM pg_class WHERE oid = family[at];
            IF member.oid::regclass::text IS DISTINCT FROM name THEN
                RAISE object_in_use USING MESSAGE = format('table %s was renamed or dropped meanwhile', name);
            END IF;
        END IF;
        IF member.relkind = 'p' THEN
            family := family || ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = member.oid ORDER BY 1);
        END IF;
        CONTINUE WHEN member.relam <> warm;

        changed := changed + 1;
        UPDATE pg_class SET relam = CASE relkind WHEN 'p' THEN 0::oid ELSE heap END WHERE oid = member.oid;
        DELETE FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = member.oid
                                AND refclassid = 'pg_am'::regclass;
        -- This changes nothing. It refuses a table that this session is using, and locks a materialized view.
        EXECUTE format('ALTER TABLE ONLY %s OWNER TO %I', name, pg_get_userbyid(member.relowner));
        IF current_setting('log_statement') <> 'none' THEN
            RAISE LOG 'warm_am: rescued table %', name;
        END IF;
        -- A materialized view's rows are never updated.
        CONTINUE WHEN member.relkind <> 'r';
        IF EXISTS (SELECT FROM pg_inherits, pg_class c WHERE inhparent = member.oid AND c.oid = inhrelid AND relam = warm) THEN
            RAISE NOTICE 'the tables that inherit from % stay warm until each is rescued', name;
        END IF;
        IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
            IF EXISTS (SELECT FROM pg_catalog.pg_dist_partition WHERE logicalrelid = member.oid) THEN
                RAISE WARNING 'the shards of Citus table % stay warm until each is rescued on its node', name;
            END IF;
        END IF;

        -- Logical apply searches any live index, valid or not.
        is_subscribed := NOT rebuild AND EXISTS (
            SELECT FROM pg_subscription_rel
            WHERE srrelid = member.oid OR srrelid IN (SELECT relid FROM pg_partition_ancestors(member.oid)));
        -- Only an exclusion constraint's index is known to hold no stale entry. ON CONFLICT believes any
        -- index that is ready, so no other may stay so. One that was not ready is in use nowhere.
        FOR index IN
            UPDATE pg_index SET indisvalid = false, indisready = false, indislive = NOT is_subscribed
            WHERE indrelid = member.oid AND indislive AND indisready AND NOT indisexclusion
            RETURNING indexrelid::regclass, indisunique
        LOOP
            IF rebuild THEN
                pending := pending || index.indexrelid::oid;
                CONTINUE;
            END IF;
            RAISE WARNING 'index % is invalid until it is rebuilt%', index.indexrelid,
                CASE WHEN index.indisunique THEN ', and uniqueness is not enforced' ELSE '' END USING
                DETAIL = concat('Queries, writes and pg_dump pass it over.',
                                CASE WHEN is_subscribed THEN ' So does REINDEX TABLE.' END),
                HINT = format('Once the table is repaired, run: REINDEX INDEX %s;', index.indexrelid);
        END LOOP;
    END LOOP;

    IF changed = 0 THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a warm table', relation),
            HINT = 'Name a table that uses the access method "warm", or has a partition that does.';
    ELSIF pending IS NULL THEN
        RETURN;
    END IF;

    -- A deferred trigger rebuilds them, and the server lets nobody drop its table until it has fired.
    -- It is no part of the extension, which may be dropped first. It keeps the session's search_path
    -- for the indexes' functions, as REINDEX would, so all its names are qualified.
    IF to_regclass('pg_temp.warm_rescue_pending') IS NULL THEN
        CREATE TEMP TABLE warm_rescue_pending (index oid) USING heap ON COMMIT DROP;
        CREATE OR REPLACE FUNCTION pg_temp.warm_rescue_rebuild() RETURNS trigger
            LANGUAGE plpgsql SECURITY DEFINER
        AS $trigger$
        DECLARE
            name CONSTANT pg_catalog.regclass := NEW.index;
            detail pg_catalog.text;
        BEGIN
            IF EXISTS (SELECT FROM pg_catalog.pg_index
                       WHERE indexrelid OPERATOR(pg_catalog.=) NEW.index AND NOT indisvalid) THEN
                EXECUTE pg_catalog.format('REINDEX INDEX %s', name);
            END IF;
            RETURN NULL;
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
            RAISE USING ERRCODE = SQLSTATE,
                MESSAGE = pg_catalog.format('cannot rebuild index %s of a rescued table: %s', name, SQLERRM),
                DETAIL = pg_catalog.concat_ws(' ', pg_catalog.substring(detail, '.+'), 'The rescue is rolled back.'),
                HINT = 'Repair the table, or drop the index, in the transaction that calls warm_rescue().';
        END $trigger$;
        REVOKE EXECUTE ON FUNCTION pg_temp.warm_rescue_rebuild() FROM PUBLIC;
        CREATE CONSTRAINT TRIGGER warm_rescue_rebuild AFTER INSERT ON pg_temp.warm_rescue_pending
            DEFERRABLE FOR EACH ROW EXECUTE FUNCTION pg_temp.warm_rescue_rebuild();
        ALTER TABLE pg_temp.warm_rescue_pending ENABLE ALWAYS TRIGGER warm_rescue_rebuild;
    END IF;
    SET CONSTRAINTS pg_temp.warm_rescue_rebuild DEFERRED;
    INSERT INTO pg_temp.warm_rescue_pending SELECT unnest(pending);
END $$;
COMMENT ON PROCEDURE warm_rescue(regclass, boolean) IS
    'turns a warm table into a heap one without reading it, and may leave its indexes invalid';

CREATE PROCEDURE warm_rescue(relation regclass)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    CALL @extschema@.warm_rescue(relation, true);
END $$;
COMMENT ON PROCEDURE warm_rescue(regclass) IS
    'turns a warm table into a heap one without reading it, and rebuilds its indexes at the commit';

-- The library refuses a DROP that would take warm tables along. Dropping a table loads it in time,
-- unless that table is a partitioned one.
CREATE FUNCTION warm_guard_drop() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_am a, pg_depend d, pg_class c
               WHERE a.amname = 'warm' AND d.refclassid = a.tableoid AND d.refobjid = a.oid
                 AND d.classid = c.tableoid AND d.objid = c.oid AND c.relkind = 'p') THEN
        LOAD 'MODULE_PATHNAME';
    END IF;
END $$;
COMMENT ON FUNCTION warm_guard_drop() IS 'the function of the event trigger warm_guard_drop';

CREATE EVENT TRIGGER warm_guard_drop ON ddl_command_start
    WHEN TAG IN ('DROP EXTENSION', 'DROP LANGUAGE', 'DROP OWNED', 'DROP SCHEMA')
    EXECUTE FUNCTION warm_guard_drop();
ALTER EVENT TRIGGER warm_guard_drop ENABLE ALWAYS;
-- Both need an owner who stays a superuser, as only the first one must.
DO $$BEGIN
    EXECUTE pg_catalog.format('ALTER EVENT TRIGGER warm_guard_drop OWNER TO %1$s;
        ALTER FUNCTION warm_guard_drop() OWNER TO %1$s', 10::pg_catalog.regrole);
END$$;
COMMENT ON EVENT TRIGGER warm_guard_drop IS 'keeps a cascade from dropping partitioned warm tables';
