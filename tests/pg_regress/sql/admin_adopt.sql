-- warm_adopt changes the catalogs alone, and is transactional.
CALL fresh_t(30);
CREATE FUNCTION method(rel regclass) RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws(' ', (SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = rel),
                     (SELECT string_agg('needs ' || amname, ' ') FROM pg_depend JOIN pg_am a ON a.oid = refobjid
                      WHERE (classid, objid, refclassid) = ('pg_class'::regclass, rel, 'pg_am'::regclass)))
$$;
ALTER TABLE t SET ACCESS METHOD heap;
CALL twins('UPDATE t SET a = a + 100 WHERE id <= 10; UPDATE t SET pad = noise(id, 200) WHERE id = 30');
SELECT pg_relation_filenode('t') AS file, pg_relation_filenode('t_a') AS index_file, last_change('t') AS lsn \gset
PREPARE raise_a AS UPDATE t SET a = a + 1 WHERE id = 20;

-- An entry made before the commit would outlive a rollback, so updates are ordinary until then.
BEGIN;
SELECT warm_adopt('t');
SELECT method('t');
CALL yields($$pg_relation_filenode('t'), pg_relation_filenode('t_a'), last_change('t')$$,
            format('(%s,%s,%s)', :file, :index_file, :'lsn'));
CALL takes('disabled', 'UPDATE t SET b = b + 100 WHERE id <= 10');
ROLLBACK;
SELECT method('t');
CALL finds('SELECT b FROM t WHERE b > 0', '30 rows');
CALL finds('SELECT b FROM t WHERE b > 100', 'none');

BEGIN;
SAVEPOINT before;
SELECT warm_adopt('t');
CALL takes('disabled', 'UPDATE t SET b = b + 100 WHERE id = 11');
ROLLBACK TO before;
SELECT method('t');
SELECT warm_adopt('t');
RELEASE before;
CALL takes('disabled', 'UPDATE t SET b = b + 100 WHERE id = 12');
COMMIT;
SELECT method('t');
CALL cheap('UPDATE t SET b = b + 100 WHERE id > 20', writes => 1);
CALL finds('SELECT b FROM t WHERE b > 100', '11 rows');
CALL finds('SELECT a FROM t WHERE a > 0', '30 rows');

-- A plan made for heap is not used again.
SELECT counter('t', 'n_tup_warm_upd') + 1 AS cheap \gset
EXECUTE raise_a;
UPDATE heap.t SET a = a + 1 WHERE id = 20;
CALL yields($$counter('t', 'n_tup_warm_upd')$$, :'cheap');
SELECT method(reltoastrelid) FROM pg_class WHERE oid = 't'::regclass;
VACUUM t;
CALL swept('t');

-- A table that this session is using is refused.
CREATE TABLE busy (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED);
INSERT INTO busy VALUES (1);
SELECT warm_adopt('busy') FROM busy;
BEGIN;
INSERT INTO busy VALUES (1);
SELECT warm_adopt('busy');
ROLLBACK;
SELECT method('busy');

-- Other kinds of storage. A child by plain inheritance is a table of its own.
CREATE MATERIALIZED VIEW summary AS SELECT id, a FROM t;
CREATE UNLOGGED TABLE unlogged (id int);
CREATE TABLE heir () INHERITS (unlogged);
CREATE TEMP TABLE temporary (id int);
SELECT warm_adopt('summary'), warm_adopt('unlogged'), warm_adopt('temporary');
REFRESH MATERIALIZED VIEW summary;
SELECT rel, method(rel) FROM unnest('{summary, unlogged, heir, temporary}'::regclass[]) rel;
DROP TABLE temporary;

-- Partitions at any depth, but for warm ones, foreign ones and those of a third method.
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
CREATE ACCESS METHOD third TYPE TABLE HANDLER heap_tableam_handler;
CREATE TABLE p (id int) PARTITION BY LIST (id);
CREATE TABLE p_heap PARTITION OF p FOR VALUES IN (1);
CREATE TABLE p_warm PARTITION OF p FOR VALUES IN (2) USING warm;
CREATE TABLE p_third PARTITION OF p FOR VALUES IN (3) USING third;
CREATE FOREIGN TABLE p_foreign PARTITION OF p FOR VALUES IN (4) SERVER nowhere;
CREATE TABLE p_middle PARTITION OF p FOR VALUES IN (5, 6) PARTITION BY LIST (id);
CREATE TABLE p_deep PARTITION OF p_middle FOR VALUES IN (5);
CREATE VIEW leaves AS SELECT relid, method(relid) FROM pg_partition_tree('p') WHERE isleaf ORDER BY relid;
SELECT warm_adopt('p');
TABLE leaves;
SELECT warm_adopt('p');

-- From version 17, later partitions take their parent's method.
CREATE TABLE p_later PARTITION OF p_middle FOR VALUES IN (6);
CALL yields($$method('p'), method('p_later')$$,
            CASE WHEN current_setting('server_version_num')::int >= 170000
                 THEN '("warm needs warm","warm needs warm")' ELSE '("",heap)' END);

CALL warm_release('p');
TABLE leaves;
SELECT method('p'), method('p_middle');
CALL warm_release('p');

DROP TABLE p CASCADE;
DROP ACCESS METHOD third;
DROP SERVER nowhere;
DROP FOREIGN DATA WRAPPER nowhere;
CALL finish();
