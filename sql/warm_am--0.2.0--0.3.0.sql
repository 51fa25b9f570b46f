\echo Use "ALTER EXTENSION warm_am UPDATE" to load this file. \quit

-- Format 3. Only a library that knows it has this symbol, so no older one can open a warm table again.
CREATE OR REPLACE FUNCTION warm_handler(internal) RETURNS table_am_handler
    AS 'MODULE_PATHNAME', 'warm_handler_format_3' LANGUAGE c STRICT;

CREATE FUNCTION warm_stat_toast_kept(relid oid) RETURNS bigint
    AS 'MODULE_PATHNAME', 'warm_stat_toast_kept_wrapper' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION warm_stat_toast_kept(oid) IS 'the column n_toast_kept of warm_stat_tables';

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
       @extschema@.warm_stat_since() AS stats_reset,
       @extschema@.warm_stat_toast_kept(c.oid) AS n_toast_kept
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_am a ON a.oid = c.relam
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL @extschema@.warm_stat_counters(c.oid) s
WHERE a.amname = 'warm' AND c.relkind IN ('r', 'm');

CREATE PROCEDURE warm_backfill(relation regclass, assignments text, condition text,
                               pause interval DEFAULT '0', max_wait interval DEFAULT '10 seconds')
    AS 'MODULE_PATHNAME', 'warm_backfill_wrapper' LANGUAGE c;
COMMENT ON PROCEDURE warm_backfill(regclass, text, text, interval, interval) IS
    'updates many rows in short transactions, so that they stay on their pages';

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

CREATE OR REPLACE PROCEDURE warm_rescue(relation regclass)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    CALL @extschema@.warm_rescue(relation, true);
END $$;
COMMENT ON PROCEDURE warm_rescue(regclass) IS
    'turns a warm table into a heap one without reading it, and rebuilds its indexes at the commit';

CREATE OR REPLACE FUNCTION warm_check_database()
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

CREATE FUNCTION warm_reopen_tables(handler oid) RETURNS void
    AS 'MODULE_PATHNAME', 'warm_reopen_tables_wrapper' LANGUAGE c STRICT;
SELECT @extschema@.warm_reopen_tables((SELECT amhandler::oid FROM pg_catalog.pg_am WHERE amname = 'warm'));
DROP FUNCTION @extschema@.warm_reopen_tables(oid);
