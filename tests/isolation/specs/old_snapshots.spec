# A snapshot taken before a change of key finds the old key, and only that, whatever happens to the
# indexes afterwards. The reader takes no lock until it reads.

setup { CALL fresh_t(30); }
setup {
    CALL twins('DROP INDEX t_b; ALTER TABLE t ADD h int, ADD r int; UPDATE t SET h = id, r = id;
                CREATE INDEX t_h ON t USING hash (h); CREATE INDEX t_r ON t USING brin (r) WITH (pages_per_range = 1)');
}
setup { VACUUM FULL warm.t; }
teardown { CALL finish(); }

session reader
setup { CALL new_session(); }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields('true'); }
step old_by_index {
    CALL finds('SELECT a FROM t WHERE a BETWEEN 1 AND 30', '30 rows');
    CALL finds('SELECT a FROM t WHERE a > 30', 'none');
    CALL finds('SELECT sum((SELECT count(*) FROM t WHERE h = k)) FROM generate_series(1, 130) k', '30', 'index bitmap');
    CALL finds('SELECT r FROM t WHERE r <= 30', '30 rows', 'bitmap');
}
# An index that lacks the old keys must be kept from this snapshot, so any plan will do.
step old_by_any_plan {
    SET LOCAL enable_seqscan = off;
    CALL yields('SELECT count(*) FROM t WHERE a <= 30', '30');
    CALL yields('SELECT count(*) FROM t WHERE a > 30', '0');
    CALL yields('SELECT count(*) FROM t WHERE b <= 30', '30');
    CALL yields('SELECT count(*) FROM t WHERE b > 30', '0');
    CALL yields('SELECT sum((SELECT count(*) FROM t WHERE h = k)) FROM generate_series(1, 30) k', '30');
    CALL yields('SELECT count(*) FROM t WHERE r <= 30', '30');
}
step update_too { UPDATE t SET a = 0 WHERE a = 1; }
step commit { COMMIT; }

session writer
setup { CALL new_session(); }
step update { CALL cheap('UPDATE t SET a = a + 100, b = b + 100, h = h + 100, r = r + 100', share => 0.3); }
step update_btree { CALL cheap('UPDATE t SET a = a + 100, b = b + 100, r = r + 100'); }
step update_hot { CALL takes('hot', $$UPDATE t SET pad = 'x'$$); }
step delete { CALL twins('DELETE FROM t WHERE id > 20'); }
step scan { CALL finds('SELECT a FROM t WHERE a <= 30', 'none'); }
step vacuum { VACUUM (FREEZE) t; }
step reindex_btree { REINDEX INDEX t_a; }
step reindex_hash { REINDEX INDEX t_h; }
step reindex_brin { REINDEX INDEX t_r; }
step reindex_parallel { ALTER TABLE t SET (parallel_workers = 2); REINDEX TABLE t; }
step create { CREATE INDEX t_b ON t (b); }
step desummarize { CALL twins($$SELECT brin_desummarize_range('t_r', block) FROM generate_series(0, 3) block$$); }
step summarize { CALL at_least(brin_summarize_new_values('t_r'), 1); }
step cluster { SET enable_sort = off; CLUSTER t USING t_a; RESET enable_sort; }
step vacuum_full { VACUUM FULL t; }
step swept { CALL swept('t'); }

permutation snapshot update old_by_index scan vacuum old_by_index commit vacuum swept
permutation snapshot update_btree update_hot delete scan vacuum old_by_index update_too commit vacuum swept
permutation snapshot update_btree reindex_btree old_by_any_plan commit vacuum swept
permutation snapshot update_btree update_hot delete reindex_btree vacuum old_by_any_plan commit
permutation snapshot update reindex_hash old_by_any_plan commit vacuum swept
permutation snapshot update_btree reindex_brin old_by_any_plan commit
permutation snapshot update_btree reindex_parallel old_by_any_plan commit
permutation snapshot update_btree create old_by_any_plan commit
permutation snapshot update_btree desummarize summarize old_by_index commit
permutation snapshot update_btree desummarize vacuum old_by_index commit
permutation snapshot update cluster old_by_any_plan commit vacuum swept
permutation snapshot update_btree reindex_btree cluster old_by_any_plan commit vacuum swept
permutation snapshot update vacuum_full old_by_any_plan commit vacuum swept
