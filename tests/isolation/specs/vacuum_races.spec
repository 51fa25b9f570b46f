# The table changes under a paused VACUUM, in ways that leave its pages looking much as they did.

setup { CALL fresh_t(20); }
setup { CALL cheap('UPDATE t SET a = a + 100; DELETE FROM t WHERE id > 15'); }
teardown { CALL finish(); }

session cleaner
setup { CALL new_session(); }
step after_collect { CALL at_point('vacuum_after_collect'); }
step after_sweep { CALL at_point('vacuum_after_sweep'); }
step before_free { CALL at_point('vacuum_before_free'); }
step without_signals { SET warm.test_mode = no_signals; }
step as_usual { RESET warm.test_mode; }
step without_stamps { SET warm.test_mode = no_stamps; }
step as_if_large { SET warm.test_mode = large; }
step with_collisions { SET warm.test_mode = collisions; }
step between_passes { SET warm.test_mode = witnesses; CALL at_point('vacuum_between_passes'); }
step before_last_pass { CALL at_point('vacuum_before_last_pass'); }
step vacuum { VACUUM t; }

session writer
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
# Enough rounds for pruning to hand the same line pointers out again.
step same_column { CALL cheap('UPDATE t SET a = a + 100 WHERE id <= 3', times => 6); }
step back_to_old_keys { CALL cheap('UPDATE t SET a = id WHERE id <= 3'); }
step unable_to_stamp { SET warm.test_mode = no_stamps; }
step other_column { CALL cheap('UPDATE t SET b = b + 100 WHERE id <= 3', times => 6); }
step replace_rows { CALL twins('DELETE FROM t WHERE id = 3 + $1; INSERT INTO t VALUES (20 + $1, 103 + $1, 3 + $1)', times => 5); }
step unlogged {
    CALL twins('ALTER TABLE t SET UNLOGGED');
    CALL cheap('UPDATE t SET a = a + 100; UPDATE t SET a = a + 100');
}
step move_rows { CALL ordinary('UPDATE t SET id = -id WHERE id <= 3'); }
step compare {
    CALL finds('SELECT a FROM t WHERE a > 0', '15 rows');
    CALL finds('SELECT b FROM t WHERE b > 0', '15 rows');
    CALL sound();
}
step swept { CALL swept('t'); }

permutation hold after_collect vacuum same_column replace_rows resume compare vacuum swept
permutation hold after_collect vacuum other_column resume compare vacuum swept
permutation hold after_sweep vacuum same_column replace_rows resume compare vacuum swept
permutation hold after_sweep vacuum other_column resume compare vacuum swept
permutation hold before_free vacuum same_column replace_rows resume compare vacuum swept
permutation hold before_free vacuum other_column resume compare vacuum swept
permutation as_if_large hold before_free vacuum same_column replace_rows resume compare vacuum swept
permutation as_if_large hold before_last_pass vacuum same_column replace_rows resume compare vacuum swept

# Rows take up the entries that VACUUM is about to delete.
permutation hold after_collect vacuum back_to_old_keys resume compare vacuum swept
permutation without_signals hold after_collect vacuum back_to_old_keys resume compare as_usual vacuum swept
permutation without_stamps hold after_collect vacuum back_to_old_keys resume compare vacuum swept
permutation unable_to_stamp hold after_collect vacuum back_to_old_keys resume compare vacuum swept
permutation with_collisions hold after_collect vacuum back_to_old_keys resume compare as_usual vacuum swept
permutation hold between_passes vacuum back_to_old_keys resume compare vacuum swept

# New roots take the line pointers that pruning has just freed, and no WAL record moves the LSN.
permutation unlogged hold after_collect vacuum replace_rows resume compare vacuum swept
permutation unlogged hold after_collect vacuum move_rows resume compare vacuum swept
permutation unlogged hold after_collect vacuum same_column replace_rows resume compare vacuum swept
permutation unlogged hold after_sweep vacuum replace_rows resume compare vacuum swept
