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

-- A bitmap that outgrows work_mem, and turns lossy.
CALL fresh_t(0);
CALL twins('ALTER TABLE t SET (fillfactor = 10);
            INSERT INTO t SELECT i, i, i, repeat($$x$$, 500) FROM generate_series(1, 1500) i');
CALL cheap('UPDATE t SET a = -a WHERE id % 3 = 0');
SET work_mem = '64kB';
CALL finds('SELECT count(*) FROM t WHERE a > 0', '1000', 'bitmap');
CALL finish();
