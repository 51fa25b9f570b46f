# A cancel at each pause point leaves the table sound, and the session able to go on.

setup { CALL fresh_t(20); }
setup { CALL cheap('UPDATE t SET a = a + 100; DELETE FROM t WHERE id > 18'); }
teardown { CALL finish(); }

session victim
setup { CALL new_session(); }
step before_link { CALL at_point('update_before_link'); }
step before_insert { CALL at_point('update_before_insert'); }
step after_probe { CALL at_point('update_after_probe'); }
step before_purge { CALL at_point('purge_before_lock'); }
step in_recheck { CALL at_point('fetch_before_recheck'); }
step after_collect { CALL at_point('vacuum_after_collect'); }
step after_sweep { CALL at_point('vacuum_after_sweep'); }
step before_free { CALL at_point('vacuum_before_free'); }
step between_passes { SET warm.test_mode = witnesses; CALL at_point('vacuum_between_passes'); }
step beside_workers { SET min_parallel_index_scan_size = 0; CALL at_point('vacuum_beside_workers'); }
step after_page { SET warm.test_mode = large; CALL at_point('vacuum_after_page'); }
step before_last_pass { SET warm.test_mode = large; CALL at_point('vacuum_before_last_pass'); }
step in_build { CALL at_point('build_page'); }
step in_validation { CALL at_point('validate_page'); }
step update { UPDATE t SET a = id, b = -b; }
step scan { SELECT scan('warm', 'index', 'SELECT a FROM t WHERE a > 0'); }
step vacuum { VACUUM t; }
step reindex { REINDEX INDEX t_a; }
step reindex_concurrently { REINDEX INDEX CONCURRENTLY t_a; }
step drop_leftover { CALL sound(); DROP INDEX t_a_ccnew; }
step go_on {
    CALL sound();
    CALL finds('SELECT a FROM t WHERE a > 0', '18 rows');
    CALL cheap('UPDATE t SET a = id, b = -b');
    CALL finds('SELECT b FROM t WHERE b < 100', '18 rows');
}
step swept { CALL swept('t'); }

session control
step hold { CALL hold(); }
step cancel { CALL cancel_paused(); }

permutation hold before_link update cancel go_on vacuum swept
permutation hold before_insert update cancel go_on vacuum swept
permutation hold after_probe update cancel go_on vacuum swept
permutation hold before_purge scan cancel go_on vacuum swept
permutation hold in_recheck scan cancel go_on vacuum swept
permutation hold after_collect vacuum cancel go_on vacuum swept
permutation hold after_sweep vacuum cancel go_on vacuum swept
permutation hold before_free vacuum cancel go_on vacuum swept
permutation hold between_passes vacuum cancel go_on vacuum swept
permutation hold beside_workers vacuum cancel go_on vacuum swept
permutation hold after_page vacuum cancel go_on vacuum swept
permutation hold before_last_pass vacuum cancel go_on vacuum swept
permutation hold in_build reindex cancel go_on vacuum swept
permutation hold in_build reindex_concurrently cancel drop_leftover go_on vacuum swept
permutation hold in_validation reindex_concurrently cancel drop_leftover go_on vacuum swept
