# A release beside other sessions' writes, snapshots and locks.

setup { CALL fresh_t(20); }
setup { CALL twins('CREATE INDEX t_rest ON t ((a % 1000))'); }
setup { CALL cheap('UPDATE t SET a = a + 100'); }
teardown { CALL finish(); }

session owner
setup { CALL new_session(); }
step after_suspend { CALL at_point('release_after_suspend'); }
step after_collect { CALL at_point('vacuum_after_collect'); }
step before_free { CALL at_point('vacuum_before_free'); }
step before_lock { CALL at_point('release_before_lock'); }
step release { CALL warm_release('t', max_wait => '0'); }
step is_warm { SELECT 't'::regclass IN (SELECT warm_tables()) AS is_warm; }
step reindex { REINDEX TABLE t; }

session other
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step cancel { CALL cancel_paused(); }
step cheap { CALL cheap('UPDATE t SET a = a + 100 WHERE id <= 3'); }
# Enough rounds for pruning to hand line pointers out again, to new chains.
step ordinary { CALL takes('disabled', 'UPDATE t SET a = a + 100 WHERE id <= 3', times => 6); }
step no_notes { CALL yields($$noted_pages('t')$$, '0'); }
step one_pass { CALL yields($$pg_stat_get_vacuum_count('t'::regclass)$$, '1'); }
step compare {
    CALL finds('SELECT a FROM t WHERE a > 0', '20 rows');
    CALL finds('SELECT id FROM t WHERE a % 1000 = 4', 'none', scans => 'index bitmap');
    CALL finds('SELECT id FROM t WHERE a % 1000 = 104', '4', scans => 'index bitmap');
}

session blocker
setup { CALL new_session(); }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step read { BEGIN; SELECT count(*) FROM t; }
step write { BEGIN; CALL cheap('UPDATE t SET b = -b WHERE id = 20'); }
step old_view { CALL finds('SELECT a FROM t WHERE a < 104', '101 102 103'); }
step commit { COMMIT; }

# Writers go on beside the cleaning, and one pass is enough though they change its pages.
permutation cheap hold after_suspend release ordinary resume is_warm one_pass no_notes compare
permutation hold after_collect release ordinary resume is_warm one_pass no_notes compare
permutation hold before_free release ordinary resume is_warm one_pass no_notes compare
permutation hold before_lock release ordinary resume is_warm one_pass no_notes compare

# Whatever stops it, the table stays warm and the cheap path opens again.
permutation hold after_collect release ordinary cancel is_warm cheap compare
permutation snapshot cheap release is_warm cheap old_view commit release is_warm compare
permutation snapshot cheap reindex release is_warm old_view commit release is_warm no_notes compare
permutation write release is_warm cheap commit release is_warm compare
permutation read release is_warm cheap commit release is_warm compare

# A snapshot that needs no old version is not in the way.
permutation snapshot release is_warm old_view commit compare
