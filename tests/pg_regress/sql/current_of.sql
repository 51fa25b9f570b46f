-- WHERE CURRENT OF finds its row under each kind of scan, though an index-only scan may know only
-- the address at which the row's chain began.

CREATE PROCEDURE through_cursor(kind text, id int, statement text) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_indexscan = on SET enable_indexonlyscan = on SET enable_bitmapscan = on AS $$
BEGIN
    PERFORM set_config('enable_seqscan', (kind = 'seq')::text, true),
            set_config('enable_indexscan', (kind IN ('index', 'only'))::text, true),
            set_config('enable_indexonlyscan', (kind = 'only')::text, true),
            set_config('enable_bitmapscan', (kind = 'bitmap')::text, true);
    FOR twin IN 1..2 LOOP
        CALL require(run_on(('{heap, warm}'::text[])[twin], format(
            'DECLARE c CURSOR FOR SELECT id FROM t WHERE id = %s; MOVE c; %s WHERE CURRENT OF c', id, statement)) = 1,
            format('no row under the %s scan', kind));
        EXECUTE 'CLOSE c';
    END LOOP;
END $$;

CALL fresh_t(100);
CALL cheap('UPDATE t SET a = -a WHERE id <= 10');
CALL cheap('UPDATE t SET b = -b WHERE id <= 5');
VACUUM warm.t, heap.t;
CALL yields($$all_visible('t')$$);
CALL yields($$SELECT count(*) FROM warm_chains('t', 0) WHERE kind = 'redirect'$$, '10');
CALL through_cursor('only', 1, 'UPDATE t SET a = 1001');
VACUUM warm.t, heap.t;
CALL through_cursor('only', 6, 'DELETE FROM t');
-- The page is no longer all-visible.
CALL through_cursor('only', 2, 'UPDATE t SET a = 1002');
CALL through_cursor('index', 3, 'UPDATE t SET a = 1003');
CALL through_cursor('bitmap', 4, 'UPDATE t SET a = 1004');
CALL through_cursor('seq', 5, 'UPDATE t SET a = 1005');
CALL finds('SELECT a FROM t WHERE a > 1000', '1001 1002 1003 1004 1005');
CALL finds('SELECT id FROM t WHERE id = 6', 'none');
CALL sound();
DROP PROCEDURE through_cursor;
CALL finish();
