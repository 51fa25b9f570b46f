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
CALL finish();
