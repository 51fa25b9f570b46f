# Rows contend for one key of a partial unique index. The link partial_unique_on_heap runs the same steps on a
# heap table, for the same output. The SQL test unique_races goes through every pair of
# actions at every isolation level; here are the cases with more parties or more steps.
#
# Row 1 holds the key, row 2 has held it and row 3 never has.

setup { CALL fresh(); }
setup {
    CALL twins($$CREATE TABLE jobs (id int PRIMARY KEY, key text, status text, n int DEFAULT 0);
                 CREATE UNIQUE INDEX one_doing ON jobs (key) WHERE status = 'doing';
                 CREATE INDEX ON jobs (n);
                 INSERT INTO jobs VALUES (1, 'k', 'todo'), (2, 'k', 'doing'), (3, 'k', 'todo');
                 UPDATE jobs SET status = 'done' WHERE id = 2; UPDATE jobs SET status = 'doing' WHERE id = 1$$);
}
teardown { CALL finish_twin(); }

session a
setup { CALL use_twin(); }
step a_begin { BEGIN; }
step a_1_leaves { UPDATE jobs SET status = 'done' WHERE id = 1; }
step a_1_enters { UPDATE jobs SET status = 'doing' WHERE id = 1; }
step a_2_touched { UPDATE jobs SET n = n + 1 WHERE id = 2; }
step a_2_enters { UPDATE jobs SET status = 'doing' WHERE id = 2; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
setup { CALL use_twin(); }
step b_read_committed { BEGIN; }
step b_repeatable_read { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields('true'); }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; CALL yields('true'); }
step b_3_enters { UPDATE jobs SET status = 'doing' WHERE id = 3; }
step b_3_leaves { UPDATE jobs SET status = 'done' WHERE id = 3; }
step b_2_touched { UPDATE jobs SET n = n + 1 WHERE id = 2; }
step b_upsert {
    INSERT INTO jobs VALUES (9, 'k', 'doing') ON CONFLICT (key) WHERE status = 'doing' DO UPDATE SET n = 1 RETURNING id;
}
step b_sees { SET LOCAL enable_seqscan = off; SELECT id FROM jobs WHERE status = 'doing' AND key = 'k' ORDER BY id; }
step b_commit { COMMIT; }
step b_rollback { ROLLBACK; }

session c
setup { CALL use_twin(); SET enable_seqscan = off; }
step c_insert { INSERT INTO jobs VALUES (8, 'k', 'doing'); }
step c_vacuum { VACUUM jobs; }
step c_reindex { REINDEX INDEX one_doing; }
step c_vacuum_full { VACUUM FULL jobs; }
step holder { SELECT id FROM jobs WHERE status = 'doing' AND key = 'k'; }
step all_cheap { CALL all_updates_were_cheap('jobs'); }

# Waiting for a row that is leaving.
permutation a_begin a_1_leaves b_3_enters a_commit holder all_cheap
permutation a_begin a_1_leaves b_3_enters a_rollback holder all_cheap
permutation a_begin a_1_leaves b_upsert a_commit holder all_cheap
permutation a_begin a_1_leaves b_upsert a_rollback holder all_cheap
# It leaves and another, or the same, takes its place during the wait.
permutation a_begin a_1_leaves b_3_enters a_2_enters a_commit holder
permutation a_begin a_1_leaves b_3_enters a_1_enters a_commit holder
permutation a_begin a_1_leaves b_upsert a_2_enters c_vacuum a_commit holder
# Waiting for a row that is coming back.
permutation a_1_leaves a_begin a_2_enters b_3_enters a_commit holder all_cheap
permutation a_1_leaves a_begin a_2_enters b_3_enters c_vacuum a_rollback holder all_cheap
# A row with a stale entry is being updated: nobody waits for it, so these can't deadlock.
permutation a_1_leaves a_begin a_2_touched b_read_committed b_3_enters b_2_touched a_commit b_commit holder all_cheap
permutation a_1_leaves a_begin a_2_touched b_upsert a_commit holder all_cheap
# A row that entered and left in one open transaction.
permutation a_1_leaves b_read_committed b_3_enters b_3_leaves c_insert b_commit holder all_cheap
permutation a_1_leaves b_read_committed b_3_enters c_insert b_3_leaves b_commit holder all_cheap
# An old snapshot sees the former holder, through its stale entry, and may yet take the key.
permutation b_repeatable_read a_1_leaves c_vacuum b_sees b_3_enters b_sees b_commit holder all_cheap
permutation b_serializable a_1_leaves b_upsert b_sees b_commit holder all_cheap
permutation b_repeatable_read a_1_leaves a_1_enters c_vacuum b_sees b_upsert b_rollback holder
permutation b_serializable a_1_leaves a_2_enters b_3_enters b_rollback holder
# A rebuilt index holds the former holder and the present one, and takes them for no duplicates.
permutation b_repeatable_read a_1_leaves a_2_enters c_reindex c_insert b_sees b_commit holder all_cheap
permutation b_repeatable_read a_1_leaves c_reindex c_insert b_sees b_commit holder all_cheap
permutation b_repeatable_read a_1_leaves a_2_enters c_vacuum_full c_insert b_sees b_commit holder all_cheap
