-- warm_check reports what goes wrong when a safeguard is switched off, or an index is neglected.
-- tests/cluster/test_damage.py damages the files themselves.

-- Stale entries without a note.
CALL fresh_t(3);
SET warm.test_disable = note;
CALL cheap('UPDATE t SET a = 100 WHERE id = 2');
RESET warm.test_disable;
SELECT * FROM warm_check('t');
REINDEX INDEX t_a;
SELECT * FROM warm_check('t');

-- Stale entries that outlive their note.
CALL cheap('UPDATE t SET b = 100 WHERE id = 3');
SET warm.test_disable = sweep;
VACUUM t;
RESET warm.test_disable;
SELECT * FROM warm_check('t');

-- Two entries for one key.
CALL fresh_t(3);
CALL twins('DROP INDEX t_a; CREATE INDEX t_a ON t USING hash (a)');
SET warm.test_disable = probe;
CALL cheap('UPDATE t SET a = 100 WHERE id = 1; UPDATE t SET a = 1 WHERE id = 1');
RESET warm.test_disable;
SELECT * FROM warm_check('t');

-- Runs statements while no index of a table is written to.
CREATE PROCEDURE public.unindexed(rel regclass, statements text) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pg_index SET indisready = false WHERE indrelid = rel;
    EXECUTE statements;
    UPDATE pg_index SET indisready = true WHERE indrelid = rel;
END $$;

-- Missing entries, in each kind of index. Row 3 is outside the partial ones and has no hash code.
CALL fresh();
CREATE TABLE t (id int, a int, n numeric, r int4range) USING warm;
INSERT INTO t VALUES (1, 1, 1, '[1,2)');
CREATE INDEX by_column ON t (a);
CREATE INDEX by_expression ON t ((a + 1));
CREATE INDEX partial ON t (id) WHERE a > 0;
CREATE UNIQUE INDEX partial_unique ON t (id) WHERE a > 0;
CREATE INDEX hashed ON t USING hash (a);
CREATE INDEX minmax ON t USING brin (a);
CREATE INDEX multi ON t USING brin (n numeric_minmax_multi_ops);
CREATE INDEX bloom ON t USING brin (n numeric_bloom_ops);
CREATE INDEX inclusion ON t USING brin (r);
CALL unindexed('t', $$INSERT INTO t VALUES (2, 2, 2, '[1,3)'), (3, NULL, 1.0, '[1,2)')$$);
SELECT * FROM warm_check('t');

-- A row on which an expression fails is reported without its value.
TRUNCATE t;
CREATE INDEX failing ON t ((n::text::int));
CALL unindexed('t', 'INSERT INTO t (n) VALUES (12.5)');
SELECT * FROM warm_check('t') WHERE index = 'failing'::regclass;

-- An entry is searched for, through every kind of separator, if its bytes are not the row's. Here
-- none are: the rows change from 1 to 1.0 behind the indexes' back.
CALL fresh();
CREATE TABLE t (n numeric, txt text, f float8) USING warm WITH (fillfactor = 30);
INSERT INTO t SELECT i % 11, nullif(repeat('k', 100 * (i % 7)), ''), nullif(i % 5, 1) FROM generate_series(1, 1500) i;
CREATE INDEX ascending ON t (txt, f, n);
CREATE INDEX descending ON t (f DESC, txt DESC NULLS LAST, n DESC);
CREATE INDEX nulls_first ON t (f NULLS FIRST, n);
BEGIN;
UPDATE pg_index SET indislive = false WHERE indrelid = 't'::regclass;
ALTER TABLE t SET (fillfactor = 100);
UPDATE t SET n = n + 0.0 + CASE ctid WHEN '(3,1)' THEN 0.5 ELSE 0 END;
UPDATE pg_index SET indislive = true WHERE indrelid = 't'::regclass;
ALTER TABLE t RESET (fillfactor);
SELECT pg_stat_get_xact_tuples_hot_updated('t'::regclass) AS changed_in_place;
SELECT index, block, "offset", invariant FROM warm_check('t') WHERE message !~ 'not identical';
SELECT index, count(*) AS found_but_spelled_otherwise FROM warm_check('t') WHERE message ~ 'not identical'
GROUP BY index ORDER BY index;
ROLLBACK;

-- An entry that only an older snapshot needs.
CALL fresh_t(3);
BEGIN;
CALL unindexed('t', 'INSERT INTO t VALUES (4, 4, 4)');
DECLARE older CURSOR FOR SELECT index, "offset", invariant FROM warm_check('t');
DELETE FROM t WHERE id + 0 = 4;
SELECT * FROM warm_check('t');
FETCH ALL FROM older;
ROLLBACK;

-- A function that is not as immutable as it claims.
CREATE FUNCTION drifting(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END';
CREATE INDEX drifted ON t (drifting(a)) WHERE id = 2;
CREATE OR REPLACE FUNCTION drifting(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN -$1; END';
SELECT * FROM warm_check('t');

-- With little memory the table is taken in rounds, and each problem is still found once.
CALL fresh();
CREATE TABLE t (a int) USING warm;
INSERT INTO t SELECT generate_series(1, 150000);
CREATE INDEX t_a ON t (a);
DELETE FROM t WHERE a % 15000 = 0;
VACUUM (INDEX_CLEANUP on) t;
CALL unindexed('t', 'INSERT INTO t SELECT -generate_series(1, 10)');
SET maintenance_work_mem = '1MB';
SELECT count(*), count(DISTINCT block) AS blocks, max(block) - min(block) > 550 AS far_apart,
       bool_and(format('(%s,%s)', block, "offset")::tid IN (SELECT ctid FROM t WHERE a + 0 < 0)) AS right_rows
FROM warm_check('t');
RESET maintenance_work_mem;

-- Each warm partition is checked, and named.
CALL fresh();
CREATE TABLE p (id int, a int) PARTITION BY LIST (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1) USING heap;
CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2) USING warm;
CREATE TABLE rest PARTITION OF p DEFAULT PARTITION BY LIST (id);
CREATE TABLE "P 3" PARTITION OF rest DEFAULT USING warm;
CREATE INDEX ON p (a);
INSERT INTO p VALUES (1, 1), (2, 2), (3, 3);
SELECT * FROM warm_check('p');
CALL unindexed('"P 3"', 'INSERT INTO p VALUES (4, 4)');
SELECT * FROM warm_check('p');
SELECT * FROM warm_check('"P 3"');
SELECT * FROM warm_stale('p');
DROP TABLE p;
DROP PROCEDURE unindexed;
CALL finish();
