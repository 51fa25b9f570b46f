# Write skew is caught when the reads and writes go through chains with stale entries.
# The link serializable_on_heap runs the same steps on a heap table, for the same output.
#
# Rows 1 and 2000 lie far apart in the table and in each index. Both have moved away from their
# first keys.

setup { CALL fresh_t(0); }
setup {
    CALL twins('DROP INDEX t_b; ALTER TABLE t ADD h int, ADD doing bool DEFAULT false, SET (fillfactor = 70);
                INSERT INTO t SELECT i, i * 10, i, NULL, i FROM generate_series(1, 2000) i;
                CREATE INDEX ON t USING hash (h); CREATE UNIQUE INDEX one_doing ON t (b) WHERE doing;
                UPDATE t SET a = a + 1 WHERE id IN (1, 2000)');
}
teardown { CALL finish_twin(); }

session one
setup { BEGIN; CALL use_twin(); SET enable_seqscan = off; SET enable_bitmapscan = off; COMMIT; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step one_by_bitmap { SET enable_bitmapscan = on; SET enable_indexscan = off; }
step one_takes_snapshot { CALL yields('true'); }
step one_reads_by_id { SELECT a FROM t WHERE id = 1; }
step one_reads_row { SELECT id FROM t WHERE a = 11; }
step one_reads_stale { SELECT a FROM t WHERE a = 10; }
step one_reads_gap { SELECT a FROM t WHERE a = 15; }
step one_reads_hash { SELECT id FROM t WHERE h = -1; }
step one_reads_doing { SELECT id FROM t WHERE doing AND b = 0; }
step one_reads_old_id { SELECT a FROM t WHERE id = 0; }
step one_takes_old_id { UPDATE t SET id = 0 WHERE id = 2000; }
step one_moves { UPDATE t SET a = 20002 WHERE id = 2000; }
step one_returns { UPDATE t SET a = 20000 WHERE id = 2000; }
step one_fills_gap { UPDATE t SET a = 19995 WHERE id = 2000; }
step one_fills_hash { UPDATE t SET h = -2 WHERE id = 2000; }
step one_enters { UPDATE t SET doing = true, b = 0 WHERE id = 2000; }
step one_commits { COMMIT; }

session two
setup { BEGIN; CALL use_twin(); SET enable_seqscan = off; SET enable_bitmapscan = off; COMMIT; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step two_reads_row { SELECT id FROM t WHERE a = 20001; }
step two_reads_stale { SELECT a FROM t WHERE a = 20000; }
step two_reads_gap { SELECT a FROM t WHERE a = 19995; }
step two_reads_hash { SELECT id FROM t WHERE h = -2; }
step two_reads_doing { SELECT id FROM t WHERE doing AND b = 0; }
step two_reads_old_id { SELECT a FROM t WHERE id = 0; }
step two_takes_old_id { UPDATE t SET id = 0 WHERE id = 1; }
step two_touches { UPDATE t SET pad = 'y' WHERE id = 1; }
step two_moves { UPDATE t SET a = 12 WHERE id = 1; }
step two_returns { UPDATE t SET a = 10 WHERE id = 1; }
step two_fills_gap { UPDATE t SET a = 15 WHERE id = 1; }
step two_fills_hash { UPDATE t SET h = -1 WHERE id = 1; }
step two_enters { UPDATE t SET doing = true, b = 0 WHERE id = 1; }
step two_commits { COMMIT; }

session control
setup { CALL use_twin(); }
step far_away { UPDATE t SET a = a + 10000 - id * 10 WHERE id IN (1, 2000); }
step id_away { UPDATE t SET id = 0 WHERE id = 1; }
step id_back { UPDATE t SET id = 1 WHERE id = 0; }
step id_away_undone { BEGIN; UPDATE t SET id = 0 WHERE id = 1; ROLLBACK; }
step touch { UPDATE t SET pad = 'x' WHERE id = 1; }
step all_cheap { CALL all_updates_were_cheap('t'); }

# Each reads one row and updates the other's.
permutation one_reads_row two_reads_row one_moves two_moves one_commits two_commits all_cheap
permutation one_by_bitmap one_reads_row two_reads_row one_moves two_moves one_commits two_commits all_cheap
permutation one_moves two_moves one_reads_row two_reads_row one_commits two_commits all_cheap
# Each finds a key absent, and gives that key to a row: by a new entry, or by reusing a stale one.
permutation one_reads_gap two_reads_gap one_fills_gap two_fills_gap one_commits two_commits all_cheap
permutation far_away one_reads_stale two_reads_stale one_returns two_returns one_commits two_commits all_cheap
permutation far_away one_by_bitmap one_reads_stale two_reads_stale one_returns two_returns one_commits two_commits all_cheap
permutation far_away one_returns two_returns one_reads_stale two_reads_stale one_commits two_commits all_cheap
permutation one_reads_hash two_reads_hash one_fills_hash two_fills_hash one_commits two_commits
# Having looked first, the loser of a unique key gets a serialization failure, not a violation.
permutation one_reads_doing two_reads_doing one_enters two_enters one_commits two_commits all_cheap
# A transaction that is not serializable wrote the version between the one read and the rival's.
permutation one_takes_snapshot touch two_reads_gap two_fills_gap one_reads_gap one_fills_gap two_commits one_commits all_cheap
permutation one_by_bitmap one_takes_snapshot touch two_reads_gap two_fills_gap one_reads_gap one_fills_gap two_commits one_commits all_cheap
permutation one_takes_snapshot touch two_reads_gap two_fills_hash one_reads_hash one_fills_gap two_commits one_commits
permutation one_takes_snapshot touch two_reads_gap two_enters one_reads_doing one_fills_gap two_commits one_commits all_cheap
permutation one_takes_snapshot touch two_reads_gap two_fills_gap one_reads_by_id one_fills_gap two_commits one_commits all_cheap
permutation one_by_bitmap one_takes_snapshot touch two_reads_gap two_fills_gap one_reads_by_id one_fills_gap two_commits one_commits all_cheap
# The same for a key that a row has given up.
permutation id_away id_back one_reads_old_id two_reads_old_id one_takes_old_id two_takes_old_id one_commits two_commits
permutation id_away id_back two_reads_row two_takes_old_id one_reads_old_id one_moves one_commits two_commits
permutation id_away id_back one_by_bitmap two_reads_row two_takes_old_id one_reads_old_id one_moves one_commits two_commits
# No cycle, no failure. A stale entry is no read of its row.
permutation one_reads_stale two_reads_row one_moves two_touches one_commits two_commits all_cheap
permutation id_away id_back one_by_bitmap one_reads_old_id two_reads_row one_moves two_touches one_commits two_commits all_cheap
permutation id_away_undone one_reads_old_id two_reads_row one_moves two_touches one_commits two_commits all_cheap
permutation two_touches one_reads_stale two_reads_row one_moves one_commits two_commits all_cheap
permutation one_moves two_moves one_commits two_commits all_cheap
