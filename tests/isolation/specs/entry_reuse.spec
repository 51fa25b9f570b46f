# Rows return to keys whose stale entries are about to be deleted, by a scan, by a full leaf or by
# VACUUM. In either order, each row must end with exactly one entry for its key.

setup { CALL fresh_t(20); }
setup { CALL twins('CREATE INDEX t_twice ON t ((a * 2))'); CALL cheap('UPDATE t SET a = a + 100'); }
setup {
    CREATE PROCEDURE found(keys text, want text) LANGUAGE plpgsql AS $$
    BEGIN
        CALL finds('SELECT a FROM t WHERE a ' || keys, want);
        CALL finds('SELECT a FROM t WHERE a > 0', '20 rows');
        CALL finds('SELECT a FROM t WHERE a * 2 > 0', '20 rows', 'index bitmap');
    END $$;
}
teardown { CALL finish(); }

session writer
setup { CALL new_session(); }
step before_link { CALL at_point('update_before_link'); }
step before_insert { CALL at_point('update_before_insert'); }
step after_probe { CALL at_point('update_after_probe'); }
step w_begin { BEGIN; }
step go_back { CALL cheap('UPDATE t SET a = id WHERE id <= 20'); }
step go_away { CALL cheap('UPDATE t SET a = id + 100'); }
step w_commit { COMMIT; }
step w_rollback { ROLLBACK; }

session cleaner
setup { CALL new_session(); }
step before_purge { CALL at_point('purge_before_lock'); }
step after_collect { CALL at_point('vacuum_after_collect'); }
step after_sweep { CALL at_point('vacuum_after_sweep'); }
step before_free { CALL at_point('vacuum_before_free'); }
step scan { SELECT scan('warm', 'index', 'SELECT a FROM t WHERE a <= 20'); }
step scan_expression { SELECT scan('warm', 'index', 'SELECT a FROM t WHERE a * 2 <= 40'); }
# The tester's own queries can hold pruning back for long enough to fill the page.
step fill_leaf { CALL cheap('UPDATE t SET a = 1000 + $1 WHERE id = 20', times => 450, share => 0.95); }
step vacuum { VACUUM t; }

session control
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step unlogged { CALL twins('UPDATE t SET a = id; ALTER TABLE t SET UNLOGGED'); }
step some_deleted { CALL at_least(counter('t', 'n_stale_removed_scan') + counter('t', 'n_stale_removed_vacuum'), 8); }
step some_back { CALL cheap('UPDATE t SET a = id WHERE id < 20'); }
step split { CALL twins('INSERT INTO t SELECT i, -i FROM generate_series(101, 600) i'); }
step one_back { CALL cheap('UPDATE t SET a = id WHERE id = 1'); }
step others_swept { CALL yields($$entries('t_a'), entries('t_twice')$$, '(21,21)'); }
step found_back { CALL found('BETWEEN 1 AND 19', '19 rows'); }
step found_away { CALL found('> 100', '20 rows'); }

# The update is paused.
permutation hold before_link go_back scan some_deleted resume found_back
permutation hold before_insert go_back scan some_deleted resume found_back
permutation hold after_probe go_back scan some_deleted resume found_back
permutation hold before_link go_back vacuum some_deleted resume found_back
permutation hold before_insert go_back vacuum some_deleted resume found_back
permutation hold after_probe go_back vacuum some_deleted resume found_back

# The deletion is paused.
permutation hold before_purge scan go_back resume found_back
permutation hold before_purge scan w_begin go_back resume w_commit found_back
permutation hold before_purge scan w_begin go_back resume w_rollback found_away
permutation hold before_purge scan split go_back resume found_back
permutation hold before_purge scan_expression go_back resume found_back
permutation hold before_purge scan_expression w_begin go_back resume w_rollback found_away
permutation hold before_purge fill_leaf some_back resume found_back
permutation hold after_collect vacuum go_back resume found_back
permutation hold after_collect vacuum w_begin go_back resume w_commit found_back
permutation hold after_collect vacuum w_begin go_back resume w_rollback found_away
permutation hold after_collect vacuum go_back go_away resume found_away
permutation hold after_sweep vacuum go_back resume found_back
permutation hold after_sweep vacuum go_back go_away resume found_away
permutation hold before_free vacuum go_back resume found_back
permutation hold before_free vacuum w_begin go_back w_rollback resume found_away

# A page that keeps changing still loses its other stale entries.
permutation hold after_collect vacuum one_back resume others_swept

# No WAL record moves an unlogged page's LSN.
permutation unlogged go_away hold after_collect vacuum go_back resume found_back
permutation unlogged go_away hold after_sweep vacuum go_back resume found_back
