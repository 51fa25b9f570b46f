-- Every kind of scan over a table where most rows have stale entries, some of them several.
CALL fresh_t(0);
CALL twins('INSERT INTO t SELECT i, i % 50, i % 47 FROM generate_series(1, 5000) i');
CALL twins('CREATE INDEX t_ba ON t (b, a); ANALYZE t');
-- An open transaction keeps its scans from deleting those entries.
BEGIN;
CALL cheap('UPDATE t SET a = (a + 1) % 50 WHERE id % 2 = 0');
CALL cheap('UPDATE t SET a = (a + 49) % 50, b = (b + 5) % 47 WHERE id % 4 = 0');
CALL cheap('UPDATE t SET a = NULL WHERE id % 100 = 1');

CALL finds('SELECT a FROM t WHERE a BETWEEN 10 AND 20');
CALL finds('SELECT id FROM t WHERE a = ANY (ARRAY[2, 3, 4, 48, 49])', scans => 'index bitmap');
CALL finds('SELECT a FROM t WHERE a IS NULL', '50 rows');
CALL finds('SELECT b, a FROM t WHERE b IN (3, 8) AND a BETWEEN 2 AND 4 ORDER BY b, a');
CALL finds('SELECT count(*) FROM t WHERE a >= 0', '4950');
CALL finds('SELECT a FROM t ORDER BY a DESC', '5000 rows', 'index only', via => 'Backward');
CALL finds('SELECT min(a), max(a) FROM t WHERE a BETWEEN 2 AND 46', '2,46', 'index only');
CALL finds('SELECT id FROM t WHERE a = 2 OR b = 7', scans => 'bitmap', via => 'BitmapOr');

-- Rescans: an inner side, and two scans of one index at once.
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = off;
SET LOCAL enable_material = off;
CALL finds('SELECT k, (SELECT count(*) FROM t WHERE a = k) FROM generate_series(0, 12) k', '13 rows');
CALL finds('SELECT x.a, count(*) FROM t x JOIN t y ON y.a = x.a + 1 WHERE x.a = 3 GROUP BY 1', via => 'Nested Loop');

-- A merge join marks a position among duplicates, and restores it.
SET LOCAL enable_nestloop = off;
SET LOCAL enable_mergejoin = on;
CALL finds('SELECT count(*), sum(x.b * y.a) FROM t x JOIN t y ON x.b = y.a WHERE x.b < 6 AND y.a < 6',
           scans => 'index only', via => 'Merge Join(?!.*Materialize)');

-- A scroll cursor changes direction.
CREATE FUNCTION public.scrolled() RETURNS SETOF int LANGUAGE plpgsql AS $$
DECLARE
    c refcursor;
    step int;
    a int;
BEGIN
    OPEN c SCROLL FOR EXECUTE 'SELECT a FROM t WHERE a < 40 ORDER BY a';
    FOREACH step IN ARRAY '{150, -100, 1, 900, -1, -700, 3000, -5000, 99, 9000, -1, -150}'::int[] LOOP
        FETCH RELATIVE step FROM c INTO a;
        RETURN NEXT a;
    END LOOP;
    CLOSE c;
END $$;
CALL require(scan('warm', 'index', 'SELECT array(SELECT scrolled()) FROM t WHERE id = 1')
             = scan('heap', 'seq', 'SELECT array(SELECT scrolled())'), 'index scan');
CALL require(scan('warm', 'only', 'SELECT array(SELECT scrolled()) FROM t WHERE id = 1')
             = scan('heap', 'seq', 'SELECT array(SELECT scrolled())'), 'index-only scan');
DROP FUNCTION scrolled;

-- Scans that use no index.
CALL finds($$SELECT count(*), sum(a) FROM t WHERE ctid >= '(0,0)'$$, scans => '');
CALL finds('SELECT count(*), sum(a) FROM t TABLESAMPLE BERNOULLI (100)', scans => '');
CALL finds('SELECT count(*), sum(a) FROM t TABLESAMPLE SYSTEM (100)', scans => '');
COMMIT;

-- Parallel scans, left to the workers.
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET min_parallel_index_scan_size = 0;
SET parallel_leader_participation = off;
CALL finds('SELECT count(*), sum(a) FROM t WHERE a >= 0', via => 'Parallel');
CALL cheap('UPDATE t SET a = a + 1 WHERE id % 3 = 0 AND a IS NOT NULL');
CALL finds('SELECT count(*), sum(a) FROM t WHERE a >= 0', scans => 'bitmap only', via => 'Parallel');
CALL cheap('UPDATE t SET a = a - 1 WHERE id % 3 = 0 AND a IS NOT NULL');
CALL finds('SELECT count(*), sum(id) FROM t WHERE a >= 0', scans => 'index', via => 'Parallel');
CALL finish();
