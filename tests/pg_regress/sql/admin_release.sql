-- warm_release leaves a plain heap table in the same files.
CALL fresh_t(30);
CREATE PROCEDURE is_plain_heap(rel regclass) LANGUAGE plpgsql AS $$
BEGIN
    ASSERT rel NOT IN (SELECT warm_tables()), 'still warm';
    ASSERT NOT EXISTS (SELECT FROM pg_depend WHERE objid = rel AND refclassid = 'pg_am'::regclass), 'needs warm';
    ASSERT NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'object' AND objid = rel), 'still suspended';
    ASSERT NOT EXISTS (SELECT FROM verify_heapam(rel)), 'damaged';
    PERFORM bt_index_check(indexrelid, true) FROM pg_index WHERE indrelid = rel AND index_kind(indexrelid) = 'btree';
    CALL swept(rel);
END $$;
CALL twins($$ALTER TABLE t SET (vacuum_index_cleanup = off);
             CREATE INDEX t_hash ON t USING hash (pad);
             CREATE INDEX t_sum ON t ((a + b));
             CREATE INDEX t_brin ON t USING brin (b);
             CREATE UNIQUE INDEX t_one ON t (pad) WHERE b < 0$$);
CALL cheap('UPDATE t SET a = a + 100');
CALL cheap('UPDATE t SET b = -b, pad = id WHERE id <= 10');
CALL cheap('UPDATE t SET pad = id WHERE id > 25; UPDATE t SET pad = NULL WHERE id > 25');
BEGIN;
CALL cheap('UPDATE t SET a = a + 100 WHERE id > 20');
ROLLBACK;
SELECT pg_relation_filenode('t') AS file, pg_relation_filenode('t_a') AS index_file \gset

\set SHOW_CONTEXT never

-- It commits, so it needs a transaction of its own.
BEGIN;
CALL warm_release('t');
ROLLBACK;
DO $$ BEGIN CALL warm_release('t'); EXCEPTION WHEN division_by_zero THEN NULL; END $$;
\echo :SQLSTATE

-- A failure at any step leaves the table warm and whole, and the cheap path open.
CALL at_point('release_after_suspend', 'error');
CALL warm_release('t');
CALL cheap('UPDATE t SET a = a + 100 WHERE id = 11');
CALL at_point('vacuum_after_sweep', 'error');
CALL warm_release('t');
CALL cheap('UPDATE t SET a = a + 100 WHERE id = 12');
CALL sound();
CALL at_point('release_before_lock', 'error');
CALL warm_release('t');
CALL cheap('UPDATE t SET a = a + 100 WHERE id = 13');
CALL at_point('', '');
CALL sound();

CALL warm_release('t');
CALL is_plain_heap('t');
CALL yields($$pg_relation_filenode('t'), pg_relation_filenode('t_a')$$, format('(%s,%s)', :file, :index_file));
CALL finds('SELECT a FROM t WHERE a > 0', '30 rows');
CALL finds('SELECT id FROM t WHERE a + b = 100', '10 rows', scans => 'index bitmap');
CALL twins('UPDATE t SET b = -b');
CALL fails($$UPDATE t SET pad = 'same' WHERE b < 0$$, '23505', 't_one');
CALL finds('SELECT b FROM t WHERE b < 0', '20 rows');

-- Notes whose indexes are gone.
SELECT warm_adopt('t');
CALL twins('DROP INDEX t_hash, t_sum, t_brin, t_one');
CALL cheap('UPDATE t SET a = a + 100');
CALL twins('DROP INDEX t_a, t_b');
CALL at_least(noted_pages('t'), 1);
CALL warm_release('t');
CALL is_plain_heap('t');

-- Several tables from one DO block, at an isolation level that keeps its snapshot.
CALL twins($$CREATE UNLOGGED TABLE u (id int PRIMARY KEY, a int); CREATE INDEX u_a ON u (a);
             INSERT INTO u VALUES (1, 1);
             CREATE TABLE p (id int PRIMARY KEY, a int) PARTITION BY LIST (id); CREATE INDEX ON p (a);
             CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT;
             INSERT INTO p VALUES (1, 1), (2, 2);
             CREATE MATERIALIZED VIEW m AS TABLE u$$);
CALL cheap('UPDATE u SET a = 5; UPDATE p SET a = 5');
SET default_transaction_isolation = serializable;
DO $$
DECLARE
    rel regclass;
BEGIN
    FOR rel IN SELECT unnest('{u, p, m}'::regclass[]) LOOP
        CALL warm_release(rel);
    END LOOP;
END $$;
RESET default_transaction_isolation;
CALL is_plain_heap('u');
CALL is_plain_heap('p1');
CALL is_plain_heap('p2');
CALL is_plain_heap('m');

CREATE TEMP TABLE own (id int PRIMARY KEY, a int) USING warm;
CREATE INDEX own_a ON own (a);
INSERT INTO own VALUES (1, 1);
UPDATE own SET a = 2;
SELECT noted_pages('own'), entries('own_a');
CALL warm_release('own', max_wait => '0');
SELECT noted_pages('own'), entries('own_a');

-- Nothing is left that needs the extension.
BEGIN;
DROP EXTENSION warm_am;
SELECT count(*) FROM t;
ROLLBACK;
CALL finish();
