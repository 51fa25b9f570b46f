-- Bad arguments and privileges of warm_check, warm_stale and warm_chains.
CALL fresh_t();

-- What each of the three makes of an argument.
CREATE FUNCTION outcomes(argument regclass) RETURNS TABLE (functions text, outcome text) LANGUAGE plpgsql AS $$
DECLARE
    call text;
    seen text[];
BEGIN
    FOREACH call IN ARRAY '{"warm_check($1)", "warm_stale($1)", "warm_chains($1, 0)"}'::text[] LOOP
        BEGIN
            EXECUTE 'SELECT FROM ' || call USING argument;
            seen := seen || 'ok'::text;
        EXCEPTION WHEN OTHERS THEN
            seen := seen || (SQLSTATE || ' ' || regexp_replace(SQLERRM, 'pg_toast_\d+', 'pg_toast_N'));
        END;
    END LOOP;
    RETURN QUERY SELECT string_agg(name, ' '), result
                 FROM unnest('{check, stale, chains}'::text[], seen) u(name, result)
                 GROUP BY result ORDER BY result;
END $$;

CREATE VIEW a_view AS SELECT 1;
CREATE SEQUENCE a_sequence;
CREATE TYPE a_type AS (a int);
CREATE FOREIGN DATA WRAPPER no_wrapper;
CREATE SERVER no_server FOREIGN DATA WRAPPER no_wrapper;
CREATE FOREIGN TABLE a_foreign_table (a int) SERVER no_server;
CREATE TABLE empty (a int) USING warm;
CREATE TABLE childless (a int) PARTITION BY LIST (a);
CREATE TABLE all_heap (a int) PARTITION BY LIST (a);
CREATE TABLE all_heap_1 PARTITION OF all_heap DEFAULT USING heap;
SELECT argument, o.*
FROM unnest('{t, NULL, 0, t_a, a_view, a_sequence, a_type, a_foreign_table, pg_class, heap.t, empty,
              childless, all_heap}'::regclass[]) argument, outcomes(argument) o;
SELECT o.* FROM pg_class, outcomes(reltoastrelid) o WHERE oid = 't'::regclass;
DROP FOREIGN DATA WRAPPER no_wrapper CASCADE;

SELECT * FROM warm_chains('t', NULL);
\echo :LAST_ERROR_SQLSTATE
SELECT * FROM warm_chains('t', -1);
SELECT * FROM warm_chains('t', 1);
SELECT * FROM warm_chains('t', 4294967296);
\echo :LAST_ERROR_SQLSTATE

-- Who may call them.
CREATE ROLE regress_owner;
CREATE ROLE regress_caller;
GRANT USAGE ON SCHEMA warm TO PUBLIC;
ALTER TABLE t OWNER TO regress_owner;
REVOKE ALL ON t FROM regress_owner;
SET ROLE regress_owner;
SELECT * FROM outcomes('t');
GRANT ALL ON t TO regress_owner;
GRANT SELECT (id), INSERT, UPDATE, DELETE ON t TO regress_caller;
SET ROLE regress_caller;
SELECT * FROM outcomes('t');
RESET ROLE;
GRANT SELECT ON t TO regress_caller;
SET ROLE regress_caller;
SELECT * FROM outcomes('t');
RESET ROLE;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
SET ROLE regress_caller;
SELECT * FROM outcomes('t');
RESET ROLE;
GRANT pg_monitor TO regress_caller;
SET ROLE regress_caller;
SELECT * FROM outcomes('t');
RESET ROLE;

-- An index's functions run as the table's owner, with a safe search path, and leave nothing behind.
CREATE FUNCTION telling(a int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF current_setting('regress.act', true) = 'tell' THEN
        RAISE NOTICE 'run as % with %', current_user, current_setting('search_path');
        PERFORM set_config('regress.act', 'changed', false);
    ELSIF current_setting('regress.act', true) = 'change role' THEN
        PERFORM set_config('role', 'none', false);
    END IF;
    RETURN a;
END $$;
CREATE INDEX ON t (telling(a));
SET regress.act = 'tell';
SELECT * FROM warm_check('t');
SELECT current_user = session_user AS same_user, current_setting('search_path') AS path,
       current_setting('regress.act') AS act;
SET regress.act = 'change role';
\set VERBOSITY terse
SELECT * FROM warm_check('t');
SELECT current_user = session_user AS same_user, current_setting('search_path') AS path;
RESET regress.act;

CALL finish();
DROP ROLE regress_owner, regress_caller;
