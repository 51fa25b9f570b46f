\echo Use "ALTER EXTENSION warm_am UPDATE" to load this file. \quit

-- Format 2. Only a library that knows it has this symbol, so no older one can open a warm table again.
CREATE OR REPLACE FUNCTION warm_handler(internal) RETURNS table_am_handler
    AS 'MODULE_PATHNAME', 'warm_handler_format_2' LANGUAGE c STRICT;

CREATE FUNCTION warm_stat_fillfactor(relid oid) RETURNS integer
    AS 'MODULE_PATHNAME', 'warm_stat_fillfactor_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_fillfactor(oid) IS 'the column fillfactor_in_force of warm_stat_tables';

CREATE FUNCTION warm_stat_no_gain(relid oid) RETURNS bigint
    AS 'MODULE_PATHNAME', 'warm_stat_no_gain_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_no_gain(oid) IS 'the column n_ordinary_no_gain of warm_stat_tables';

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
COMMENT ON FUNCTION warm_stat_reset() IS 'clears the counters in warm_stat_tables and warm_stat_indexes';

CREATE OR REPLACE VIEW warm_stat_tables AS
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
       @extschema@.warm_stat_since() AS stats_reset
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_am a ON a.oid = c.relam
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL @extschema@.warm_stat_counters(c.oid) s
WHERE a.amname = 'warm' AND c.relkind IN ('r', 'm');

CREATE FUNCTION warm_estimate(relation regclass, watch interval DEFAULT '10 seconds')
    RETURNS TABLE (updates_seen bigint, cheap_share float8, idx_writes_heap float8, idx_writes_warm float8,
                   blockers regclass[], verdict text)
    AS 'MODULE_PATHNAME', 'warm_estimate_wrapper' LANGUAGE c ROWS 1;
COMMENT ON FUNCTION warm_estimate(regclass, interval) IS
    'watches the updates of a table, and says what they would cost on heap and on warm';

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

CREATE OR REPLACE FUNCTION warm_advise(min_updates bigint DEFAULT 100)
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

CREATE FUNCTION warm_bloat(relation regclass)
    RETURNS TABLE (table_len bigint, scanned_percent float8,
                   approx_tuple_count bigint, approx_tuple_len bigint, approx_tuple_percent float8,
                   dead_tuple_count bigint, dead_tuple_len bigint, dead_tuple_percent float8,
                   approx_free_space bigint, approx_free_percent float8)
    AS 'MODULE_PATHNAME', 'warm_bloat_wrapper' LANGUAGE c ROWS 1;
COMMENT ON FUNCTION warm_bloat(regclass) IS 'the live, dead and free space of a warm table';

-- It visits children by inheritance itself, so warm_check's notice about them would mislead.
CREATE FUNCTION warm_check_database()
    RETURNS TABLE (relid regclass, index regclass, block bigint, "offset" integer, invariant text, message text)
    LANGUAGE plpgsql ROWS 10 SET search_path = pg_catalog, pg_temp SET client_min_messages = warning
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
CREATE PROCEDURE warm_rescue(relation regclass)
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
BEGIN
    IF relation IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'relation must not be null';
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
        is_subscribed := EXISTS (SELECT FROM pg_subscription_rel
                                 WHERE srrelid = member.oid
                                    OR srrelid IN (SELECT relid FROM pg_partition_ancestors(member.oid)));
        -- ON CONFLICT believes any index that is ready, so none may stay so.
        -- On 15, heap would also leave a chain's older values out of a new BRIN summary.
        FOR index IN
            UPDATE pg_index i SET indisvalid = false, indisready = false, indislive = NOT is_subscribed
            FROM pg_class c, pg_am a
            WHERE i.indrelid = member.oid AND i.indislive AND c.oid = i.indexrelid AND a.oid = c.relam
              AND (a.amname IN ('btree', 'hash') AND NOT i.indisexclusion
                   OR a.amname = 'brin' AND current_setting('server_version_num')::integer < 160000)
            RETURNING i.indexrelid::regclass, i.indisunique
        LOOP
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
    END IF;
END $$;
COMMENT ON PROCEDURE warm_rescue(regclass) IS
    'turns a warm table into a heap one without reading it, and leaves its indexes to be rebuilt';

CREATE FUNCTION warm_reopen_tables(handler oid) RETURNS void
    AS 'MODULE_PATHNAME', 'warm_reopen_tables_wrapper' LANGUAGE c STRICT;
SELECT @extschema@.warm_reopen_tables((SELECT amhandler::oid FROM pg_catalog.pg_am WHERE amname = 'warm'));
DROP FUNCTION @extschema@.warm_reopen_tables(oid);
