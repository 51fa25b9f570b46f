-- Bad input and missing privileges get a clear error, and change nothing.
CALL fresh_t(5);
CALL cheap('UPDATE t SET a = a + 100');
\set SHOW_CONTEXT never
CREATE VIEW a_view AS SELECT 1;
CREATE SEQUENCE a_sequence;
CREATE TYPE a_type AS (id int);
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
CREATE FOREIGN TABLE a_foreign () SERVER nowhere;
CREATE ACCESS METHOD third TYPE TABLE HANDLER heap_tableam_handler;
CREATE TABLE a_third () USING third;
SELECT dblink_connect(format('host=%L port=%s dbname=%L user=%L', current_setting('unix_socket_directories'),
                             current_setting('port'), current_database(), current_user));
SELECT dblink_exec('CREATE TEMP TABLE elsewhere () USING warm');
CREATE TABLE methods_before AS SELECT oid, relam FROM pg_class;

CREATE FUNCTION outcome(statement text, rel regclass) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE statement USING rel;
    RETURN 'no error';
EXCEPTION WHEN OTHERS THEN
    RETURN SQLSTATE || ' ' || regexp_replace(SQLERRM, 'pg_toast_\d+', 'pg_toast_N');
END $$;
CREATE FUNCTION outcomes(rel regclass, OUT functions text, OUT outcome text) RETURNS SETOF record LANGUAGE sql AS $$
    SELECT string_agg(name, ' ' ORDER BY name), outcome
    FROM (VALUES ('adopt', 'SELECT warm_adopt($1)'), ('release', 'CALL warm_release($1)'),
                 ('indexes', 'SELECT warm_indexes($1)')) f (name, statement), outcome(statement, rel)
    GROUP BY 2 ORDER BY 1
$$;
SELECT o.* FROM unnest(ARRAY[
    NULL, 0::regclass, 'a_view', 'a_sequence', 'a_type', 'a_foreign', 't_a', 'a_third', 'pg_class',
    (SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass),
    (SELECT oid::regclass FROM pg_class WHERE relname = 'elsewhere')]) WITH ORDINALITY r (rel, n), outcomes(rel) o
ORDER BY n, functions;

SELECT warm_adopt('t');
\set VERBOSITY sqlstate
CALL warm_release('heap.t');
CALL warm_release('t', NULL);
CALL warm_release('t', '-1 s');
SELECT warm_advise(NULL);
SELECT warm_advise(-1);
SET default_transaction_read_only = on;
SELECT warm_adopt('heap.t');
CALL warm_release('t');
RESET default_transaction_read_only;
\set VERBOSITY default

-- Every privilege short of ownership is not enough, nor is owning only the parent.
CREATE ROLE regress_warm_owner;
CREATE ROLE regress_warm_member IN ROLE regress_warm_owner;
CREATE TABLE p (id int) PARTITION BY LIST (id);
CREATE TABLE p_own PARTITION OF p FOR VALUES IN (1);
CREATE TABLE p_heap PARTITION OF p FOR VALUES IN (2);
CREATE TABLE p_warm PARTITION OF p FOR VALUES IN (3) USING warm;
INSERT INTO methods_before SELECT oid, relam FROM pg_class WHERE oid IN (SELECT relid FROM pg_partition_tree('p'));
ALTER TABLE p OWNER TO regress_warm_owner;
ALTER TABLE p_own OWNER TO regress_warm_owner;
GRANT USAGE ON SCHEMA warm, heap TO regress_warm_owner;
GRANT ALL ON warm.t, heap.t TO regress_warm_owner;
SET ROLE regress_warm_member;
SELECT warm_adopt('heap.t');
CALL warm_release('t');
SELECT warm_adopt('p');
CALL warm_release('p');
\echo :SQLSTATE
SELECT warm_indexes('p_heap');
RESET ROLE;
SELECT count(*) AS changed FROM methods_before b JOIN pg_class c USING (oid) WHERE b.relam <> c.relam;
CALL cheap('UPDATE t SET a = a + 100');

-- An owner needs nothing more, and nothing on the search path is used.
CREATE SCHEMA shadow;
CREATE FUNCTION shadow.boom(oid, oid) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'shadowed'; END $$;
CREATE OPERATOR shadow.= (FUNCTION = shadow.boom, LEFTARG = oid, RIGHTARG = oid);
CREATE VIEW shadow.pg_class AS SELECT;
CREATE VIEW shadow.warm_stat_tables AS SELECT;
CREATE TEMP VIEW pg_stat_user_tables AS SELECT;
GRANT USAGE ON SCHEMA shadow TO PUBLIC;
ALTER TABLE t OWNER TO regress_warm_owner;
SET ROLE regress_warm_member;
SET search_path = shadow, pg_catalog;
CALL public.warm_release('warm.t');
SELECT public.warm_adopt('warm.t');
SELECT count(*) FROM public.warm_indexes('warm.t');
SELECT n_indexes FROM public.warm_advise(0) WHERE schemaname = 'warm' AND relname = 't';
SELECT n_tup_warm_upd FROM public.warm_stat_tables WHERE schemaname = 'warm' AND relname = 't';
RESET ROLE;
CALL public.use_warm();

-- Every object of the extension says what it is for.
SELECT pg_describe_object(classid, objid, 0) AS uncommented FROM pg_depend d
WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'warm_am') AND deptype = 'e'
  AND classid <> 'pg_type'::regclass
  AND NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid, objsubid) = (d.classid, d.objid, 0));

SELECT dblink_exec('DROP TABLE elsewhere'), dblink_disconnect();
SET client_min_messages = warning;
DROP SCHEMA shadow CASCADE;
CALL finish();
DROP ROLE regress_warm_member, regress_warm_owner;
DROP ACCESS METHOD third;
DROP FOREIGN DATA WRAPPER nowhere CASCADE;
