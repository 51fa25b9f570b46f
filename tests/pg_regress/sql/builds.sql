-- Indexes built over chains that span changes of key.
CALL fresh_t(500);
\set churn 'CALL cheap($$UPDATE t SET a = a + 1000, b = b % 7 + 1, pad = id$$); CALL twins($$DELETE FROM t WHERE id = (SELECT max(id) FROM t)$$);'
\set compare 'CALL finds($$SELECT a FROM t WHERE a > 0$$); CALL finds($$SELECT b FROM t WHERE b = 3$$); CALL sound();'

:churn
CALL twins('CREATE INDEX t_ab ON t (a, b); CREATE INDEX t_pad ON t (pad) WHERE b > 3;
            CREATE INDEX t_gin ON t USING gin ((ARRAY[b])); CREATE INDEX t_gist ON t USING gist (a)');
CALL yields($$entries('t_ab')$$, '499');
CALL finds('SELECT id FROM t WHERE ARRAY[b] && ARRAY[3]', '72 rows', 'bitmap');
CALL finds('SELECT a FROM t ORDER BY a <-> 0 LIMIT 2', '1001 1002', 'index only');
CALL twins('DROP INDEX t_gin, t_gist');
:compare
-- The new index lacks the entries that the old one can reuse.
CALL cheap('UPDATE t SET a = id, b = id');
CALL finds('SELECT a, b FROM t ORDER BY a, b', '499 rows', 'index only', via => 't_ab');
:compare

:churn
REINDEX TABLE t;
CALL yields($$entries('t_a')$$, '498');
:compare
:churn
REINDEX TABLE CONCURRENTLY t;
CALL yields($$entries('t_a')$$, '497');
:compare
:churn
DROP INDEX CONCURRENTLY t_a;
CREATE INDEX CONCURRENTLY t_a ON t (a);
CALL yields($$entries('t_a')$$, '496');
:compare

-- In parallel.
SET min_parallel_table_scan_size = 0;
SET max_parallel_maintenance_workers = 2;
SET maintenance_work_mem = '128MB';
ALTER TABLE t SET (parallel_workers = 2);
:churn
REINDEX INDEX t_a;
CALL yields($$entries('t_a')$$, '495');
REINDEX INDEX CONCURRENTLY t_b;
CALL yields($$entries('t_b')$$, '495');
CALL twins('CREATE INDEX t_brin ON t USING brin (a) WITH (pages_per_range = 1); DROP INDEX t_brin');
ALTER TABLE t RESET (parallel_workers);
RESET min_parallel_table_scan_size;
:compare
VACUUM t;
CALL swept('t');

-- In the transaction that made the changes, whether it then commits or not.
CALL fresh_t();
BEGIN;
CALL cheap('UPDATE t SET a = 11');
CALL twins('REINDEX INDEX t_a; CREATE INDEX t_ab ON t (a, b)');
CALL cheap('UPDATE t SET a = 10');
COMMIT;
CALL sound();
CALL twins('DROP INDEX t_ab');
CALL finds('SELECT a FROM t WHERE a > 0', '10');
BEGIN;
CALL cheap('UPDATE t SET a = 12');
CALL twins('REINDEX INDEX t_a');
CALL cheap('UPDATE t SET a = 13');
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a > 0', '10');
CALL sound();

-- One transaction mends the rows that an expression fails on, indexes it, and fills the index's leaves.
CALL fresh();
CALL twins('CREATE TABLE t (id int, x int) WITH (fillfactor = 20);
            INSERT INTO t SELECT i, i % 10 FROM generate_series(1, 2000) i');
BEGIN;
CALL takes('hot', 'UPDATE t SET x = 1 WHERE x = 0');
CALL twins('CREATE INDEX ON t ((100000 / x))');
CALL cheap('UPDATE t SET x = x + id', writes => 1);
COMMIT;
CALL finds('SELECT x FROM t WHERE 100000 / x > 0', '2000 rows', 'index bitmap');
CALL sound();

-- A concurrent build that fails leaves an invalid index, whose columns are then updated as on heap.
CALL fresh_t(2);
CALL cheap('UPDATE t SET b = 5');
\set VERBOSITY sqlstate
CREATE UNIQUE INDEX CONCURRENTLY t_failed ON t (b);
\set VERBOSITY default
CALL cheap('UPDATE t SET a = a + 10', writes => 1);
CALL takes('index_busy', 'UPDATE t SET b = id');
VACUUM t;
REINDEX INDEX t_failed;
CALL finds('SELECT b FROM t WHERE b > 0', '1 2');
CALL sound();
DROP INDEX t_failed;
CALL cheap('UPDATE t SET b = 6', writes => 1);
CALL finish();
