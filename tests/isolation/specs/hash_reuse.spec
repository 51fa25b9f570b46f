# A row returns to a hash code whose stale entry VACUUM is about to delete. In either order, the row
# must end with exactly one entry for that code. The codes of 1 and 3 never share a bucket.

setup { CALL fresh(); }
setup {
    CALL yields('(hashint4(1) # hashint4(3)) & 1', '1');
    CALL twins('CREATE TABLE t (h int); CREATE INDEX t_h ON t USING hash (h); INSERT INTO t VALUES (1)');
    CALL cheap('UPDATE t SET h = 3');
    CALL twins('INSERT INTO t VALUES (NULL); DELETE FROM t WHERE h IS NULL');
}
# Leaves a dead pointer, without which VACUUM would see no reason to read the index.
setup { VACUUM (INDEX_CLEANUP off) t; }
teardown { CALL finish(); }

session writer
setup { CALL new_session(); }
step before_link { CALL at_point('update_before_link'); }
step before_insert { CALL at_point('update_before_insert'); }
step begin { BEGIN; }
step go_back { CALL cheap('UPDATE t SET h = 1'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session cleaner
setup { CALL new_session(); }
step after_collect { CALL at_point('vacuum_after_collect'); }
step after_sweep { CALL at_point('vacuum_after_sweep'); }
step before_free { CALL at_point('vacuum_before_free'); }
step vacuum { VACUUM t; }

session control
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step resume_once_vacuum_waits { CALL await_pin_waiter(); CALL resume(); }
step found_back { CALL finds('SELECT k FROM generate_series(1, 3) k WHERE (SELECT count(*) FROM t WHERE h = k) > 0', '1', 'index bitmap', 't_h'); CALL sound(); }
step found_away { CALL finds('SELECT k FROM generate_series(1, 3) k WHERE (SELECT count(*) FROM t WHERE h = k) > 0', '3', 'index bitmap', 't_h'); CALL sound(); }
step swept { CALL swept('t'); }

# The paused update has found the entry, and keeps VACUUM out of its bucket.
permutation hold before_link go_back vacuum(*) resume_once_vacuum_waits found_back vacuum swept
permutation hold before_insert go_back vacuum(*) resume_once_vacuum_waits found_back vacuum swept

permutation hold after_collect vacuum go_back resume found_back vacuum swept
permutation hold after_collect vacuum begin go_back resume commit found_back vacuum swept
permutation hold after_collect vacuum begin go_back resume rollback found_away vacuum swept
permutation hold after_sweep vacuum go_back resume found_back vacuum swept
permutation hold before_free vacuum go_back resume found_back vacuum swept
