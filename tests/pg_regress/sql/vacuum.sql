-- VACUUM turns chains back into HOT chains.

-- With no dead rows it leaves the indexes that no note names unread.
CALL fresh_t(1000);
CALL cheap('UPDATE t SET a = a + 1000 WHERE id % 2 = 0', times => 2);
CREATE FUNCTION blocks_read(index regclass) RETURNS bigint LANGUAGE sql
RETURN pg_stat_get_blocks_fetched(index) + pg_stat_get_xact_blocks_fetched(index);
SELECT entries('t_a') - 1000 AS stale, blocks_read('t_b') AS read_before \gset
VACUUM t;
CALL at_most(blocks_read('t_b') - :read_before, 2);
CALL yields($$counter('t', 'n_stale_removed_vacuum')$$, :'stale');
CALL swept('t');
CALL yields($$all_visible('t')$$);
CALL yields($$measured('warm', 'SELECT a FROM t WHERE a > 0')->'Heap Fetches'$$, '0');
CALL finds('SELECT a FROM t WHERE a > 0', '1000 rows');
CALL yields($$SELECT reltuples FROM pg_class WHERE oid = 't'::regclass$$, '1000');

-- An update takes all-visible away again, also when it rolls back.
BEGIN;
CALL cheap('UPDATE t SET a = 0 WHERE id = 1');
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a <= 1', '1');

-- Without index cleanup it prunes and freezes, but stale entries, and so their notes, remain.
CALL cheap('UPDATE t SET a = id + 5000');
SELECT noted_pages('t') AS noted, relfrozenxid AS frozen_before FROM pg_class WHERE oid = 't'::regclass \gset
VACUUM (INDEX_CLEANUP off, FREEZE) t;
CALL yields($$noted_pages('t')$$, :'noted');
CALL yields($$SELECT bool_or(all_visible) FROM pg_visibility_map('t')$$, 'false');
CALL yields(format($$SELECT age(relfrozenxid) < age(%L::xid) FROM pg_class WHERE oid = 't'::regclass$$, :'frozen_before'));
ALTER TABLE t SET (vacuum_index_cleanup = off);
VACUUM t;
CALL yields($$noted_pages('t')$$, :'noted');
CALL at_least(entries('t_a'), 2000);
CALL finds('SELECT a FROM t WHERE a > 0', '1000 rows');
VACUUM (INDEX_CLEANUP on, FREEZE) t;
CALL swept('t');
CALL yields($$SELECT bool_and(all_frozen) FROM pg_visibility_map('t')$$);

-- Stale entries, dead rows and ordinary updates on the same pages, under each option.
CALL fresh_t(300);
\set churn 'CALL twins($$UPDATE t SET a = a + 1, b = b - 1$$); CALL ordinary($$UPDATE t SET id = -id WHERE a % 7 = 0$$); CALL twins($$DELETE FROM t WHERE a % 31 = 0$$);'
:churn VACUUM (ANALYZE) t;
CALL swept('t');
:churn VACUUM (DISABLE_PAGE_SKIPPING, SKIP_LOCKED) t;
CALL swept('t');
:churn VACUUM (PARALLEL 0, PROCESS_TOAST off, TRUNCATE off) t;
CALL swept('t');
SET min_parallel_index_scan_size = 0;
:churn VACUUM (PARALLEL 2) t;
RESET min_parallel_index_scan_size;
CALL swept('t');
SET vacuum_cost_delay = 0.01;
:churn VACUUM t;
RESET vacuum_cost_delay;
CALL swept('t');
CALL at_least(counter('t', 'n_tup_warm_upd'), 900);

-- As on heap, a very few dead rows are not worth reading every index for. Stale entries go even so.
CALL fresh_t(0);
CALL twins($$INSERT INTO t SELECT i, i, i, repeat('x', 1000) FROM generate_series(1, 120) i$$);
CALL cheap('UPDATE t SET a = -a; DELETE FROM t WHERE id = 7');
VACUUM t;
CALL yields($$entries('t_a'), entries('t_b'), noted_pages('t')$$, '(119,120,0)');
CALL finds('SELECT a FROM t WHERE a < 1000', '119 rows');
VACUUM (INDEX_CLEANUP on) t;
CALL swept('t');

-- The estimate of the row count is heap's, though only some pages are read, and those twice.
CALL fresh_t(3000);
VACUUM warm.t, heap.t;
CALL twins('DELETE FROM t WHERE id % 2 = 0 AND id < 1500');
VACUUM warm.t, heap.t;
CALL yields($$SELECT max(reltuples) < 1.01 * min(reltuples) FROM pg_class WHERE oid IN ('t'::regclass, 'heap.t'::regclass)$$);

-- The lock that truncation takes would keep a standby's readers out until VACUUM ends, so it comes last.
CALL twins('DELETE FROM t WHERE id > 100');
VACUUM (TRUNCATE off) t;
CALL cheap('UPDATE t SET a = -a WHERE id = 1');
SELECT pages('t') AS before \gset
CALL at_point('vacuum_before_free', 'error');
\set VERBOSITY sqlstate
VACUUM t;
\set VERBOSITY default
RESET warm.test_point;
CALL yields($$pages('t')$$, :'before');
VACUUM t;
CALL yields($$pages('t')$$, '3');
-- It comes also when there is nothing else to do.
CALL twins('DELETE FROM t WHERE id > 10');
VACUUM (TRUNCATE off) t;
VACUUM t;
CALL yields($$pages('t')$$, '1');
CALL swept('t');

-- Truncation takes pages that had notes, and TRUNCATE off keeps them.
CALL fresh_t(1000);
CALL cheap('UPDATE t SET a = -a');
CALL twins('DELETE FROM t WHERE id > 500');
SELECT pages('t') AS full_size \gset
VACUUM (TRUNCATE off) t;
CALL yields($$pages('t')$$, :'full_size');
CALL swept('t');
CALL cheap('UPDATE t SET a = -a');
CALL twins('DELETE FROM t WHERE id > 10');
VACUUM t;
CALL yields($$pages('t')$$, '1');
CALL swept('t');

-- Freed space is found again.
CALL fresh_t(1000);
CALL cheap('UPDATE t SET a = -a');
CALL twins('DELETE FROM t WHERE id < 900');
VACUUM t;
CALL twins('INSERT INTO t SELECT i, i, i FROM generate_series(1, 800) i');
CALL at_most(pages('t'), :full_size);

-- Notes outlive the index that they were for, and the table's last index.
CALL cheap('UPDATE t SET a = a + 1');
CALL twins('DROP INDEX t_a');
VACUUM t;
CALL swept('t');
CALL cheap('UPDATE t SET b = b + 1');
CALL twins('DROP INDEX t_b; ALTER TABLE t DROP CONSTRAINT t_pkey; DELETE FROM t WHERE id % 2 = 0');
VACUUM t;
CALL swept('t');
CALL yields($$all_visible('t')$$);

-- Dead rows leave indexes of the other kinds too, before their line pointers are used again.
CALL fresh_t(300);
CALL twins('CREATE INDEX ON t USING gin ((ARRAY[id])); CREATE INDEX ON t USING gist (id);
            CREATE INDEX ON t USING spgist (int4range(id, id + 1))');
CALL cheap('UPDATE t SET a = -a', writes => 1);
CALL twins('DELETE FROM t WHERE id % 2 = 0');
VACUUM t;
CALL twins('INSERT INTO t SELECT generate_series(1001, 1150)');
CALL finds('SELECT id FROM t WHERE ARRAY[id] && ARRAY[1, 2, 4, 6]', '1', 'bitmap');
CALL finds('SELECT id FROM t ORDER BY id <-> 0 LIMIT 3', '1 3 5', 'index only');
CALL finds($$SELECT id FROM t WHERE int4range(id, id + 1) && '[1,500)'$$, '150 rows', 'index bitmap');
CALL finish();
