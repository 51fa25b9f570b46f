# While a snapshot is held nothing can be pruned or swept. The table and its indexes must grow no
# more than heap's, but for the room that it makes, and a lookup must cost no more.

setup { CALL fresh_t(0); }
setup { CALL twins('ALTER TABLE t SET (fillfactor = 70); INSERT INTO t SELECT i, i, i FROM generate_series(1, 500) i'); }
teardown { CALL finish(); }

session old
setup { CALL new_session(); }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields('true'); }
step old_keys { CALL finds('SELECT a FROM t WHERE a <= 500', '500 rows'); CALL finds('SELECT a FROM t WHERE a > 500', 'none'); }
step commit { COMMIT; }

session writer
setup { CALL new_session(); SET enable_seqscan = off; }
step no_room { SET warm.auto_room = off; }
step churn { CALL cheap('UPDATE t SET a = a + 500 WHERE id IN (1, 250, 500)', times => 300, share => 0.9); }
step spread { CALL twins('UPDATE t SET a = a + 500 WHERE id % 10 = $1 % 10', times => 50); }
step vacuum { VACUUM warm.t, heap.t; }
step same_size { CALL at_most(pages('t'), pages('heap.t') + 1); }
step no_larger {
    CALL at_most(pages('t'), pages('heap.t') * 1.1);
    CALL at_most(pages('t_a'), pages('heap.t_a') + 1);
    CALL at_most(pages('t_b') + pages('t_pkey'), pages('heap.t_b') + pages('heap.t_pkey'));
    CALL at_most(buffers('warm', 'SELECT * FROM t WHERE id = 250'), buffers('heap', 'SELECT * FROM t WHERE id = 250'));
    CALL finds('SELECT a FROM t WHERE a > 0', '500 rows');
}
step swept { CALL swept('t'); }

permutation no_room snapshot churn same_size no_larger spread vacuum same_size no_larger old_keys commit vacuum swept
permutation snapshot churn no_larger spread vacuum no_larger old_keys commit vacuum swept
