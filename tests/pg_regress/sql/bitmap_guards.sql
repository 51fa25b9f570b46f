-- The executor's recheck runs an index's expression before its predicate. So where that guards the
-- expression, bitmaps are made without stale entries, and nothing is rechecked.
CALL fresh();
CALL twins($$
    CREATE TABLE t (id int, kind text, val text, tag int, code int) WITH (fillfactor = 50);
    INSERT INTO t SELECT i, CASE i % 2 WHEN 0 THEN 'int' ELSE 'text' END, CASE i % 2 WHEN 0 THEN i::text ELSE 'word' END,
                         i % 100, i FROM generate_series(1, 3000) i;
    CREATE INDEX t_int ON t ((val::int)) WHERE kind = 'int';
    CREATE INDEX t_ints ON t USING gin ((ARRAY[val::int])) WHERE kind = 'int' AND id > 2900;
    CREATE INDEX t_tag ON t (tag DESC);
    CREATE INDEX t_code ON t USING hash (code)$$);
VACUUM ANALYZE warm.t, heap.t;
-- A sequential scan would fail as well, unless it tests the predicate first.
\set in_range '(kind = $$int$$ AND val::int BETWEEN 100 AND 110)'
\set select 'SELECT id FROM t WHERE '
CALL cheap($$UPDATE t SET kind = 'text', val = 'n/a' WHERE id = 104$$, writes => 0);
CALL cheap($$UPDATE t SET val = '7' WHERE id = 106$$, writes => 1);
CALL cheap($$UPDATE t SET tag = 1000 WHERE id IN (7, 107, 2907)$$, writes => 1);
CALL cheap($$UPDATE t SET code = -code WHERE id BETWEEN 1 AND 9$$, share => 0.5);
CREATE PROCEDURE all_agree(in_range text) LANGUAGE plpgsql AS $$
BEGIN
    CALL finds('SELECT id FROM t WHERE ' || in_range, '100 102 108 110', 'bitmap');
    CALL finds(format('SELECT id FROM t WHERE %s OR tag IN (7, 1000)', in_range), '34 rows', 'bitmap', via => 'BitmapOr');
    CALL finds(format('SELECT id FROM t WHERE %s OR tag = 7', in_range), '31 rows', 'bitmap', via => 'BitmapOr');
    CALL finds(format('SELECT id FROM t WHERE code IN (1, 2, 3, -5, 11) OR %s', in_range), '5 11 100 102 108 110', 'bitmap', via => 'BitmapOr');
    CALL finds($q$SELECT id FROM t WHERE tag = 7 OR kind = 'int' AND id > 2900 AND ARRAY[val::int] @> '{2902}'$q$,
               '28 rows', 'bitmap', via => 't_ints');
    CALL finds(format('SELECT sum((SELECT count(*) FROM t WHERE %s OR tag = k)) FROM (VALUES (7), (9)) v (k)', in_range),
               '65', 'bitmap', via => 'BitmapOr');
END $$;
CALL all_agree(:'in_range');

-- In a transaction that has made unchecked bitmaps before, and as a session's first query.
BEGIN;
CALL finds('SELECT count(*) FROM t WHERE tag = 7', '27', 'bitmap');
CALL all_agree(:'in_range');
CALL finds('SELECT count(*) FROM t WHERE tag = 7', '27', 'bitmap');
COMMIT;
\connect
CALL use_warm();
CALL all_agree(:'in_range');

-- The planner may take a predicate's own guard out of the recheck.
CALL twins($$CREATE INDEX t_like ON t (kind) WHERE kind LIKE 'int%' AND val::int > 0$$);
CALL cheap($$UPDATE t SET kind = 'text', val = 'n/a' WHERE id = 300$$, writes => 0);
CALL twins($$SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off;
             UPDATE t SET id = id WHERE kind LIKE 'int%' AND val::int > 0$$);

-- One process makes the bitmap for all.
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET cpu_tuple_cost = 1;
CALL finds(format('SELECT id FROM t WHERE %s OR tag < 8', :'in_range'), '239 rows', 'bitmap', via => 'Parallel Bitmap');
CALL finds('SELECT id FROM t WHERE tag < 8', '237 rows', 'bitmap', via => 'Parallel Bitmap');
CALL finish();
