# Two transactions hold FOR KEY SHARE while a third updates the row twice, so that each version's
# xmax is a multixact. A change of a non-unique key doesn't wait for them.

setup { CALL fresh_t(); }
teardown { CALL finish(); }

session one
setup { CALL new_session(); }
step lock_one { BEGIN; CALL twins('SELECT FROM t WHERE id = 1 FOR KEY SHARE'); }
step release_one { COMMIT; }

session two
setup { CALL new_session(); SET enable_seqscan = off; }
step lock_two { BEGIN; CALL twins('SELECT FROM t WHERE a > 0 FOR KEY SHARE'); }
step release_two { COMMIT; }

session writer
setup { CALL new_session(); }
step begin { BEGIN; }
step update_twice { CALL cheap('UPDATE t SET a = a + 1; UPDATE t SET a = a - 1, b = b + 1'); }
step update_on { CALL cheap('UPDATE t SET a = a + 1; UPDATE t SET a = a + 1'); }
step update_hot { CALL takes('hot', $$UPDATE t SET pad = 'x'$$); }
step commit { COMMIT; }
step rollback { ROLLBACK; }
step delete { DELETE FROM t; DELETE FROM heap.t; }
step freeze { VACUUM (FREEZE) t; }
step once {
    CALL finds('SELECT a FROM t WHERE a > 0', '1 rows');
    CALL finds('SELECT b FROM t WHERE b > 0', '1 rows');
    CALL finds('SELECT id FROM t WHERE id > 0', '1');
    CALL sound();
}
step reindex { REINDEX TABLE t; }
step newcomer { CALL twins('INSERT INTO t VALUES (2, -1, -1)'); }
step swept { CALL swept('t'); }

permutation
    lock_one lock_two update_twice freeze once release_one freeze once release_two freeze once
    lock_one lock_two update_on freeze once release_two release_one freeze once swept reindex once
permutation lock_one begin update_on lock_two rollback freeze once update_twice freeze release_one release_two reindex once
permutation begin update_twice lock_one lock_two commit freeze once release_one release_two reindex once freeze swept
# The locks follow the row down its chain.
permutation lock_one update_twice update_on freeze delete release_one freeze swept
# Freezing takes the aborted updater out of the multixact, and a new row takes its version's place.
permutation begin update_hot lock_one rollback freeze newcomer release_one reindex
permutation begin update_on lock_one rollback freeze newcomer release_one reindex freeze swept
