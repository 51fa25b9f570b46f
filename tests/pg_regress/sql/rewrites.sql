-- Commands that copy a table give the same rows, each once, and leave nothing stale.
CALL fresh_t(600);
CALL twins($$ALTER TABLE t ADD doc jsonb;
             UPDATE t SET doc = jsonb_build_object('n', id, 'text', CASE WHEN id % 100 = 0 THEN noise(id, 300) END);
             CREATE INDEX t_n ON t (((doc->'n')::int) DESC); CREATE INDEX t_gist ON t USING gist (id)$$);
VACUUM FULL t;
\set churn 'CALL cheap($$UPDATE t SET a = 601 - a, b = (b + 1) % 9$$); CALL cheap($$UPDATE t SET doc = doc || jsonb_build_object(''n'', b)$$);'
CREATE FUNCTION stored_in_order(key text) RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    RETURN scan('warm', 'seq', format('SELECT %s FROM t ORDER BY ctid', key))
         = scan('warm', 'seq', format('SELECT %s FROM t ORDER BY 1', key));
END $$;

-- CLUSTER on each index, where heap would scan the index and where it would sort.
SET enable_sort = off;
:churn CLUSTER t USING t_a;
CALL swept('t');
CALL yields($$stored_in_order('a')$$);
:churn CLUSTER t USING t_n;
CALL swept('t');
CALL yields($$stored_in_order('-(doc->''n'')::int')$$);
:churn CLUSTER t USING t_gist;
CALL swept('t');
:churn CLUSTER t USING t_pkey;
CALL swept('t');
CALL yields($$stored_in_order('id')$$);
RESET enable_sort;
SET enable_indexscan = off;
:churn CLUSTER t USING t_b;
RESET enable_indexscan;
CALL swept('t');
CALL yields($$stored_in_order('b')$$);
:churn VACUUM FULL t;
CALL swept('t');

-- In the transaction that made the changes, where the old versions are copied too.
BEGIN;
SET LOCAL enable_sort = off;
:churn CLUSTER t USING t_a;
COMMIT;
CALL finds('SELECT a FROM t WHERE a > 0', '600 rows');
VACUUM t;
CALL swept('t');

-- To heap and back.
:churn ALTER TABLE t SET ACCESS METHOD heap;
CALL yields($$SELECT count(*) FROM verify_heapam('t', check_toast => true)$$, '0');
CALL yields($$noted_pages('t'), entries('t_a')$$, '(0,600)');
CALL finds('SELECT a, doc FROM t WHERE a > 0', '600 rows', 'index bitmap');
ALTER TABLE t SET ACCESS METHOD warm;
:churn
CALL finds('SELECT a, doc FROM t WHERE a > 0', '600 rows', 'index bitmap');

-- A rewrite that rolls back, and TRUNCATE.
BEGIN;
CLUSTER t USING t_a;
TRUNCATE t;
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a > 0', '600 rows');
CALL sound();
CALL twins('TRUNCATE t');
CALL swept('t');
CALL finish();
