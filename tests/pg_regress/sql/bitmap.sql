-- Bitmaps hold TIDs without keys: a stale entry can be told only by rechecking the row.
CALL fresh_t();
CALL twins('INSERT INTO t SELECT i, 100 + i % 20, 100 + i % 19 FROM generate_series(2, 4000) i');
-- Rows that share one key with the first, so that each index alone is a poor filter.
CALL twins('UPDATE t SET a = 10 + id % 2 WHERE id > 1 AND id % 10 < 2;
            UPDATE t SET b = 20 WHERE id % 10 = 5;
            CREATE INDEX t_pad ON t USING hash (pad)');
VACUUM ANALYZE warm.t, heap.t;
SET cpu_tuple_cost = 1;

CALL cheap('UPDATE t SET a = 11 WHERE id = 1', writes => 1);
CALL finds('SELECT id FROM t WHERE a = 11 AND b = 20', '1', 'bitmap', via => 'BitmapAnd');
CALL finds('SELECT id FROM t WHERE a = 10 AND b = 20', 'none', 'bitmap', via => 'BitmapAnd');
-- Both keys are stale, and were never one version's.
CALL cheap('UPDATE t SET a = 12, b = 21 WHERE id = 1', writes => 2);
CALL finds('SELECT id FROM t WHERE a IN (10, 11) AND b = 20', 'none', 'bitmap', via => 'BitmapAnd');
CALL cheap('UPDATE t SET a = 10, b = 20 WHERE id = 1');
CALL finds('SELECT id FROM t WHERE a = 10 AND b = 20', '1', 'bitmap', via => 'BitmapAnd');
CALL finds('SELECT count(*) FROM t WHERE a = 12 OR b = 21', '0', 'bitmap', via => 'BitmapOr');

-- The note names one index while the scan uses that one and another, or only the other.
VACUUM t;
CALL cheap($$UPDATE t SET pad = 'old' WHERE id = 1$$);
CALL cheap($$UPDATE t SET pad = 'new' WHERE id = 1$$);
CALL finds($$SELECT id FROM t WHERE pad = 'old' OR a = 12$$, 'none', 'bitmap', via => 'BitmapOr');
CALL finds('SELECT count(*) FROM t WHERE a = 10', '401', 'bitmap');
CALL sound();

-- Rechecking can be costly, so it is left out unless the note names an index from which this
-- transaction has made a bitmap.
CALL fresh_t(100);
CREATE SEQUENCE calls;
CREATE FUNCTION counted(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE
AS $$BEGIN PERFORM nextval('warm.calls'); RETURN n; END$$;
CALL twins('CREATE INDEX t_counted ON t (warm.counted(id))');
CALL cheap('UPDATE t SET a = a + 100', writes => 1);
SELECT currval('calls') AS calls \gset
CALL yields($$scan('warm', 'bitmap', 'SELECT sum(a) FROM t WHERE counted(id) <= 2')$$, '{203}');
CALL yields($$currval('calls')$$, :'calls');

-- An index joins those later on: in a statement of its own, or when its key becomes known.
\set by_b 'CALL finds($$SELECT count(*) FROM t WHERE b <= 50$$, $$50$$, $$bitmap$$);'
\set by_a 'CALL finds($$SELECT id FROM t WHERE a IN (1, 102)$$, $$2$$, $$bitmap$$);'
\set each_key 'SELECT sum((SELECT count(*) FROM t WHERE a BETWEEN k AND k + 9 %s b BETWEEN j AND j + 9)) FROM (VALUES (1, 1), (101, 6)) v (k, j)'
\set by_and 'CALL finds(format(' :'each_key' ', $$AND$$), $$5$$, $$bitmap$$, via => $$BitmapAnd$$);'
\set by_or 'CALL finds(format(' :'each_key' ', $$OR$$), $$25$$, $$bitmap$$, via => $$BitmapOr$$);'
CALL twins('INSERT INTO t SELECT i, i, i FROM generate_series(1001, 3000) i; ANALYZE t');
:by_b
BEGIN; :by_b :by_a :by_b :by_a COMMIT;
BEGIN; :by_b :by_and COMMIT;
BEGIN; :by_b :by_or COMMIT;

-- A bitmap outlives other bitmaps, a subtransaction, and the table's cache entry.
SET enable_seqscan = off;
SET enable_indexscan = off;
\set open 'DECLARE c CURSOR FOR SELECT id FROM t WHERE a BETWEEN 40 AND 102 OR a = 200;'
\set invalidate 'GRANT SELECT ON t TO PUBLIC; REVOKE SELECT ON t FROM PUBLIC;'
BEGIN; :open :by_b CALL rest_is('c', '1 2 100'); COMMIT;
BEGIN; :open MOVE 1 IN c; SAVEPOINT s; :by_b ROLLBACK TO s; CALL rest_is('c', '2 100'); COMMIT;
BEGIN; :open MOVE 1 IN c; :invalidate :by_b CALL rest_is('c', '2 100'); COMMIT;
BEGIN; :open :invalidate :by_b CALL rest_is('c', '1 2 100'); COMMIT;
BEGIN; :by_b :invalidate :open :by_b CALL rest_is('c', '1 2 100'); COMMIT;
-- A loop that commits goes on reading its query's rows in later transactions.
DO $$
DECLARE
    found_id int;
    ids int[];
BEGIN
    FOR found_id IN SELECT id FROM t WHERE a BETWEEN 40 AND 120 LOOP
        ids := ids || found_id;
        COMMIT;
        PERFORM FROM t WHERE b = 1;
    END LOOP;
    CALL require(cardinality(ids) = 20, ids::text);
END $$;
RESET enable_seqscan;
RESET enable_indexscan;

-- A bitmap that outgrows work_mem, and turns lossy.
CALL fresh_t(0);
CALL twins('ALTER TABLE t SET (fillfactor = 10);
            INSERT INTO t SELECT i, i, i, repeat($$x$$, 500) FROM generate_series(1, 1500) i');
CALL cheap('UPDATE t SET a = -a WHERE id % 3 = 0');
SET work_mem = '64kB';
CALL finds('SELECT count(*) FROM t WHERE a > 0', '1000', 'bitmap');
CALL finish();
