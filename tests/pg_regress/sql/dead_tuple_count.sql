-- Autovacuum goes by n_dead_tup, so stale entries must show there until VACUUM has removed them.
CALL fresh_t(1000);
\set flush 'DO $$BEGIN PERFORM pg_stat_force_next_flush(); END$$;'
VACUUM t;
CALL cheap('UPDATE t SET a = a + 1000 WHERE id <= 300');
:flush
CALL at_least(pg_stat_get_dead_tuples('t'::regclass), 300);

-- Pruning takes the old versions away, but not their entries. As on heap, a VACUUM that skips the
-- indexes forgets what it leaves, and ANALYZE finds it again.
VACUUM (INDEX_CLEANUP off) t;
ANALYZE t;
:flush
CALL at_least(pg_stat_get_dead_tuples('t'::regclass), 300);
VACUUM t;
:flush
CALL yields($$pg_stat_get_dead_tuples('t'::regclass)$$, '0');

-- One row at a time on full pages, so that most old versions are pruned before ANALYZE can see them.
ALTER TABLE t SET (fillfactor = 100);
CALL cheap('UPDATE t SET a = 5000 + $1 WHERE id = 1 + $1 % 10', times => 600);
:flush
CALL at_least(pg_stat_get_dead_tuples('t'::regclass), 600);
ANALYZE t;
:flush
CALL at_least(pg_stat_get_dead_tuples('t'::regclass), 0.9 * (entries('t_a') - 1000));
ANALYZE t;
:flush
CALL at_least(pg_stat_get_dead_tuples('t'::regclass), 0.9 * (entries('t_a') - 1000));
-- Repeated ANALYZE doesn't inflate the count either.
CALL at_most(pg_stat_get_dead_tuples('t'::regclass), 1300);
CALL yields($$pg_stat_get_live_tuples('t'::regclass)$$, '1000');
VACUUM t;
:flush
CALL yields($$pg_stat_get_dead_tuples('t'::regclass)$$, '0');

-- An update counts once, before its old version is pruned and after, whichever scan prunes it.
-- The last page has room and would not be pruned, so its rows are left alone.
CALL fresh_t(1100);
VACUUM t;
CALL cheap('UPDATE t SET a = -a WHERE id % 10 = 0 AND id <= 1000');
:flush
CALL yields($$pg_stat_get_dead_tuples('t'::regclass)$$, '100');
SELECT scan('warm', 'index', 'SELECT sum(a) FROM t WHERE id < 300') AS pruned \gset
SELECT scan('warm', 'bitmap', 'SELECT sum(a) FROM t WHERE id < 600') AS pruned \gset
SELECT sum(a) AS pruned FROM t \gset
CALL yields($$SELECT (count(*) FILTER (WHERE kind = 'redirect') > 0, count(*) FILTER (WHERE state = 'dead'))
              FROM warm_chains('t', 1)$$, '(t,0)');
:flush
CALL yields($$pg_stat_get_dead_tuples('t'::regclass)$$, '100');
ANALYZE t;
CALL yields($$pg_stat_get_dead_tuples('t'::regclass)$$, '100');
-- A HOT update's version comes off the count.
CALL twins($$UPDATE t SET pad = 'hot' WHERE id % 10 = 1 AND id <= 1000$$);
SELECT sum(a) AS pruned FROM t \gset
:flush
CALL yields($$pg_stat_get_dead_tuples('t'::regclass)$$, '100');
CALL finish();
