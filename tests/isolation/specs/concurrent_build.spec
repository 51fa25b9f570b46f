# Keys change at each phase of a concurrent build or drop. "early" and "late" take turns at holding
# a lock on the table, which keeps the build in each of its waits, and the pause points keep it in
# each of its scans. Every round of updates changes all 60 rows, and prunes the round before.

setup { CALL fresh_t(60); }
setup { CALL twins('DROP INDEX t_b'); CALL cheap('UPDATE t SET a = a + 100, b = b + 100'); }
teardown { CALL finish(); }

session builder
setup { CALL new_session(); }
step in_build { CALL at_point('build_page'); }
step in_validation { CALL at_point('validate_page'); }
step invalidating_build { CALL at_point('build_page', 'invalidate'); }
step invalidating_validation { CALL at_point('validate_page', 'invalidate'); }
step create { CREATE INDEX CONCURRENTLY t_b ON t (b); }
step create_hash { CREATE INDEX CONCURRENTLY t_b ON t USING hash (b); }
step create_unique { CREATE UNIQUE INDEX CONCURRENTLY t_b ON t (b) WHERE pad IS NULL; }
step reindex { REINDEX INDEX CONCURRENTLY t_a; }
step drop { DROP INDEX CONCURRENTLY t_a; }

session early
setup { CALL new_session(); }
step early_locks { BEGIN; LOCK t IN ROW EXCLUSIVE MODE; }
step early_reads { BEGIN; LOCK t IN ACCESS SHARE MODE; }
step early_updates { CALL cheap('UPDATE t SET a = a + 100, b = b + 100'); }
step early_updates_again { CALL twins('UPDATE t SET a = a + 100, b = b + 100'); }
step early_commits { COMMIT; }

session late
setup { CALL new_session(); }
step late_locks { BEGIN; LOCK t IN ROW EXCLUSIVE MODE; }
step late_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields('SELECT count(*) FROM t', '60'); }
step late_finds {
    SET LOCAL enable_seqscan = off;
    CALL yields('ARRAY(SELECT b FROM t WHERE b > 0 ORDER BY b) = ARRAY(SELECT b FROM heap.t ORDER BY b)');
}
step late_commits { COMMIT; }

session writer
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step a_cheap { CALL cheap('UPDATE t SET a = a # 1024'); }
step a_busy { CALL takes('index_busy', 'UPDATE t SET a = a # 1024', share => 0.5); }
step b_cheap { CALL cheap('UPDATE t SET b = b # 1024', share => 0.3); }
step b_busy { CALL takes('index_busy', 'UPDATE t SET b = b # 1024', share => 0.5); }
step pad_cheap { CALL cheap('UPDATE t SET pad = coalesce(pad, $$$$) || 1'); }
step index_pad { CALL twins('CREATE INDEX ON t (pad)'); }
step found_by_a { CALL finds('SELECT a FROM t WHERE a > 0', '60 rows'); CALL sound(); }
step found_by_b {
    CALL finds('SELECT sum((SELECT count(*) FROM t WHERE b = k AND pad IS NULL)) FROM generate_series(1, 1500) k', '60', 'index bitmap', via => 't_b');
    CALL sound();
}

permutation
    early_locks early_updates hold in_build create early_updates_again early_commits
    b_busy a_cheap late_locks resume b_busy a_cheap late_commits found_by_b b_cheap found_by_b
permutation
    hold in_validation create b_busy a_cheap late_snapshot b_busy resume found_by_a late_finds late_commits found_by_b b_cheap found_by_b
permutation late_snapshot a_cheap create b_busy a_cheap late_finds late_commits found_by_b
permutation
    invalidating_build early_locks create a_cheap b_busy late_locks early_commits a_cheap b_busy late_commits found_by_b
permutation
    invalidating_validation early_locks create b_busy late_locks early_commits b_busy a_cheap late_commits found_by_b
permutation hold in_build create_hash a_cheap b_busy late_locks resume a_cheap b_busy late_commits found_by_b
permutation hold in_build create_unique a_cheap b_busy late_locks resume b_busy late_commits found_by_b

permutation
    index_pad early_locks early_updates hold in_build reindex early_updates_again early_commits
    a_busy pad_cheap found_by_a late_locks resume a_busy pad_cheap found_by_a early_reads late_commits
    a_busy found_by_a early_commits a_cheap found_by_a
permutation index_pad hold in_validation reindex pad_cheap a_busy found_by_a resume found_by_a a_cheap found_by_a
permutation index_pad invalidating_build early_locks reindex pad_cheap a_busy early_commits found_by_a
permutation early_reads drop a_busy early_commits
