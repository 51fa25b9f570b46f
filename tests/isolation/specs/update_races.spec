# An update paused at each step between the heap update and its last index insert.
# Row 1 has been at a = 111 before, so the update may find an entry to reuse.

setup { CALL fresh_t(20); }
setup { CALL cheap('UPDATE t SET a = 111 WHERE id = 1; UPDATE t SET a = 1 WHERE id = 1'); }
teardown { CALL finish(); }

session writer
setup { CALL new_session(); }
step before_link { CALL at_point('update_before_link'); }
step before_insert { CALL at_point('update_before_insert'); }
step after_probe { CALL at_point('update_after_probe'); }
step w_begin { BEGIN; }
step update { CALL cheap('UPDATE t SET a = 111, b = 222 WHERE id = 1'); }
step w_rollback { ROLLBACK; }

session other
setup { CALL new_session(); }
step hold { CALL hold(); }
step old_keys {
    CALL finds('SELECT a FROM t WHERE a IN (1, 111)', '1');
    CALL finds('SELECT b FROM t WHERE b IN (1, 222)', '1');
    CALL sound();
}
step neighbours { CALL cheap('UPDATE t SET a = a + 20 WHERE id BETWEEN 2 AND 10'); }
step split { CALL twins('INSERT INTO t SELECT i, 110 + i % 2 * 2, 221 + i % 2 * 2 FROM generate_series(101, 1600) i'); }
step vacuum { VACUUM t; }
step resume { CALL resume(); }
step new_keys {
    CALL finds('SELECT a FROM t WHERE a IN (1, 111)', '111');
    CALL finds('SELECT b FROM t WHERE b IN (1, 222)', '222');
    CALL sound();
}
step swept { CALL swept('t'); }

# These touch the warm twin alone, so as to wait for its row, and change nothing in the end.
session rival
setup { CALL new_session(); SET enable_seqscan = off; }
step duplicate { INSERT INTO t VALUES (1); }
step lock_by_old_key { SELECT a FROM t WHERE a IN (1, 111) FOR UPDATE; }

permutation hold before_link update old_keys neighbours vacuum split old_keys resume new_keys vacuum swept
permutation hold before_insert update old_keys neighbours vacuum split old_keys resume new_keys vacuum swept
permutation hold after_probe update old_keys neighbours vacuum split old_keys resume new_keys vacuum swept

permutation hold before_link w_begin update vacuum resume w_rollback old_keys vacuum swept
permutation hold before_insert w_begin update vacuum resume w_rollback old_keys vacuum swept
permutation hold after_probe w_begin update vacuum resume w_rollback old_keys vacuum swept

permutation hold before_link update duplicate(update) resume new_keys
permutation hold before_insert update duplicate(update) resume new_keys
permutation hold before_link update lock_by_old_key(update) resume new_keys
permutation hold before_insert update lock_by_old_key(update) resume new_keys
