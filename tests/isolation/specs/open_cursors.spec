# A cursor has read stale entries out of an index. VACUUM then sweeps them, removes the notes without
# waiting, and makes pages all-visible. The cursor must still not believe those entries.
# The stale keys are 2, 4 ... 40 and the live ones 3, 5 ... 41, on five pages. Cursors stop at key 0.

setup { CALL fresh_t(0); }
setup {
    CALL twins($$INSERT INTO t SELECT i, 2 * i, i, repeat('x', 250) FROM generate_series(0, 20) i$$);
    CALL cheap('UPDATE t SET a = a + 1 WHERE id > 0');
}
teardown { CALL finish(); }

session reader
setup { CALL new_session(); BEGIN; SET LOCAL enable_seqscan = off; }
step by_index { SET LOCAL enable_bitmapscan = off; SET LOCAL enable_indexonlyscan = off; }
step by_index_only { SET LOCAL enable_bitmapscan = off; }
step by_bitmap { SET LOCAL enable_indexscan = off; }
step open { DECLARE c SCROLL CURSOR FOR SELECT a FROM t WHERE a <= 40; MOVE 1 IN c; }
step open_evens { DECLARE c CURSOR FOR SELECT a FROM t WHERE a IN (0, 20, 22, 24, 38, 40, 41); MOVE 1 IN c; }
step rest { CALL rest_is('c', '3 5 7 9 11 13 15 17 19 21 23 25 27 29 31 33 35 37 39'); }
step rest_of_evens { CALL rest_is('c', '41'); }
step await_vacuum_and_rest {
    CALL await_pin_waiter();
    CALL rest_is('c', '3 5 7 9 11 13 15 17 19 21 23 25 27 29 31 33 35 37 39');
}
step in_recheck { CALL at_point('fetch_before_recheck'); }
step read { CALL finds('SELECT a FROM t WHERE a BETWEEN 1 AND 40', '19 rows', 'index'); }
step read_sifted { CALL finds('SELECT a FROM t WHERE a + 0 IN (20, 22, 24, 38, 40, 41) AND b <> 0', '41', 'bitmap'); }
step commit { COMMIT; }

session cleaner
setup { CALL new_session(); }
step without_signals { SET warm.test_mode = no_signals; }
step with_signals { RESET warm.test_mode; }
step as_if_large { SET warm.test_mode = large; }
step vacuum { VACUUM t; }

session control
setup { CALL new_session(); }
step add_guarded_index {
    CALL twins('CREATE INDEX t_guarded ON t ((a + 0)) WHERE b <> 0; UPDATE t SET a = a - 1 WHERE id > 0');
}
step prune { VACUUM t; }
step update_again { CALL cheap('UPDATE t SET a = a + 1 WHERE id > 0'); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step still_noted { CALL yields($$noted_pages('t') >= 3, all_visible('t')$$, '(t,f)'); }
# The page that the reader has pinned could not be pruned.
step notes_gone { CALL yields($$noted_pages('t') <= 1, (SELECT all_visible >= 3 FROM pg_visibility_map_summary('t'))$$, '(t,t)'); }
step swept { CALL swept('t'); }

permutation by_index open vacuum notes_gone rest commit vacuum swept
permutation as_if_large by_index open vacuum notes_gone rest commit vacuum swept
permutation by_bitmap open_evens vacuum notes_gone rest_of_evens commit vacuum swept
permutation hold in_recheck read vacuum notes_gone resume commit vacuum swept
permutation add_guarded_index prune update_again hold in_recheck read_sifted vacuum notes_gone resume commit vacuum swept
# An index-only cursor pins its leaf, which holds VACUUM up as it does on heap.
permutation by_index_only open vacuum(*) await_vacuum_and_rest notes_gone commit vacuum swept

# Where scans can't be warned the notes stay, and VACUUM waits for no cursor.
permutation without_signals by_index_only open vacuum still_noted rest commit vacuum still_noted with_signals vacuum swept
