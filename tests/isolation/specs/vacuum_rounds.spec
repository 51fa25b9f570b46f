# VACUUM works in rounds when the table's chains don't fit in maintenance_work_mem.
# The second holder gets the lock as the first lets go, so VACUUM stops again in its next round.

setup { CALL fresh(); }
setup {
    CREATE UNLOGGED TABLE t (id int, a int, pad char(200) DEFAULT '') USING warm WITH (fillfactor = 45);
    INSERT INTO t SELECT i, i FROM generate_series(1, 12000) i;
    CREATE INDEX t_a ON t (a, pad);
    UPDATE t SET a = a + 1;
    DELETE FROM t WHERE id % 100 = 0;
}
teardown { CALL finish(); }

session cleaner
setup { CALL new_session(); SET warm.test_mode = short_rounds; CALL at_point('vacuum_after_sweep'); }
step vacuum { VACUUM t; }

session first
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step rounds_done { SELECT index_vacuum_count > 0 AS some FROM pg_stat_progress_vacuum WHERE relid = 't'::regclass; }
step swept {
    CALL yields($$counter('t', 'n_tup_warm_upd'), entries('t_a'), noted_pages('t'), all_visible('t')$$, '(12000,11880,0,t)');
    CALL yields($$(scan('warm', 'index', 'SELECT count(*), sum(a - id) FROM t WHERE a > 0'))[1]$$, '11880,11880');
}

session second
step hold_again { CALL hold(); }
step resume_again { CALL resume(); }

permutation hold vacuum(resume_again) hold_again resume rounds_done resume_again swept
