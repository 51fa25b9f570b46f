# An index expression fails on versions that are older than the index, or that rolled back. Neither
# the planner's probe of the index's ends, nor a scan, nor VACUUM may run into that.

setup { CALL fresh_t(0); }
setup {
    CALL twins($$INSERT INTO t SELECT i, i, i, CASE WHEN i IN (1, 2, 200) THEN 'bad' ELSE i::text END FROM generate_series(1, 200) i$$);
}
teardown { CALL finish(); }

session old
setup { CALL new_session(); }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields('true'); }
step sees_bad { CALL yields($$SELECT count(*) FROM t WHERE a > 0 AND pad = 'bad'$$, '3'); }
step commit { COMMIT; }

session writer
setup { CALL new_session(); }
step fix { CALL cheap($$UPDATE t SET pad = id, a = a + 1000 WHERE pad = 'bad'$$); }
step fix_hot { CALL takes('hot', $$UPDATE t SET pad = id WHERE pad = 'bad'$$); }
# Not on the heap twin, where a build fails on the old versions unless they were HOT-updated.
step create { CREATE INDEX t_int ON t ((pad::int)); CREATE INDEX t_some ON t (b) WHERE pad::int > 0; ANALYZE t; }
step move { CALL cheap($$UPDATE t SET pad = pad::int + 1, b = b + 1 WHERE id IN (1, 200)$$); }
step spoil { UPDATE t SET pad = 'worse', a = 0 WHERE id IN (1, 200); }
# Ranges beyond both ends of the histogram make the planner look the ends up.
step query {
    SET enable_seqscan = off;
    CALL yields('SELECT count(*) FROM t WHERE pad::int > 199', '1');
    CALL yields('SELECT count(*) FROM t WHERE pad::int < 3', '2');
    CALL yields('SELECT count(*) FROM t WHERE pad::int > 0 AND b > 0', '200');
    RESET enable_seqscan;
}
# This one fails with 0A000, not with an error of class 22.
step create_other {
    CREATE INDEX t_unit ON t (date_trunc(CASE pad WHEN 'bad' THEN 'timezone' ELSE 'day' END, '2020-01-01'::timestamp + b * interval '1 day'));
    ANALYZE t;
    CALL cheap('UPDATE t SET b = b + 1 WHERE id = 198');
}
step query_other {
    CALL yields($$SELECT count(*) FROM t WHERE date_trunc(CASE pad WHEN 'bad' THEN 'timezone' ELSE 'day' END,
                                                          '2020-01-01'::timestamp + b * interval '1 day') > '2020-07-18'$$, '1');
}
step reindex { REINDEX INDEX t_unit; }
step vacuum { VACUUM t; }
step swept { CALL yields($$entries('t_int'), entries('t_some'), entries('t_a'), noted_pages('t')$$, '(200,200,200,0)'); }

permutation snapshot fix create query vacuum move query vacuum sees_bad commit query vacuum swept
permutation snapshot fix_hot create move query vacuum sees_bad commit query vacuum swept
permutation snapshot fix create spoil query vacuum move spoil query vacuum commit query vacuum swept
permutation snapshot fix create_other query_other vacuum reindex query_other sees_bad commit
