# A statement that waited for a row follows its chain across a change of key, and tests its
# conditions again. The link read_committed_on_heap runs the same steps on a heap table, for the same output.

setup { CALL fresh_t(2); }
teardown { CALL finish_twin(); }

session one
setup { CALL use_twin(); BEGIN; }
step move { UPDATE t SET a = 5 WHERE id = 1; }
step move_and_back { UPDATE t SET a = 5 WHERE id = 1; UPDATE t SET a = 1, b = 7 WHERE id = 1; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session two
setup { CALL use_twin(); SET enable_seqscan = off; SET enable_bitmapscan = off; }
step by_bitmap { SET enable_bitmapscan = on; SET enable_indexscan = off; }
step by_old_key { UPDATE t SET a = a + 10 WHERE a = 1 RETURNING *; }
step by_range { UPDATE t SET a = a + 10 WHERE a BETWEEN 1 AND 9 RETURNING *; }
step delete { DELETE FROM t WHERE a < 3 RETURNING *; }
step upsert { INSERT INTO t VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET a = excluded.a, b = t.a RETURNING *; }
step merge { MERGE INTO t USING (VALUES (1)) s (id) ON t.id = s.id WHEN MATCHED AND a = 5 THEN UPDATE SET a = 1 WHEN MATCHED THEN UPDATE SET a = 5; }
step skip_locked { SELECT * FROM t WHERE a > 0 ORDER BY a LIMIT 1 FOR UPDATE SKIP LOCKED; }
step result { SELECT * FROM t WHERE a > 0 ORDER BY a; }
step all_cheap { CALL all_updates_were_cheap('t'); }

permutation move by_old_key commit result all_cheap
permutation move by_old_key rollback result all_cheap
permutation move_and_back by_old_key commit result all_cheap
permutation move by_range commit result all_cheap
permutation move by_bitmap by_range commit result all_cheap
permutation move delete commit result all_cheap
permutation move upsert commit result all_cheap
permutation move merge commit result all_cheap
permutation move skip_locked commit result all_cheap
