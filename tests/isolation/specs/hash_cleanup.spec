# A scan is about to delete a bucket's stale entries, while rows return to them. The codes of 1 and 3
# never share a bucket.

setup { CALL fresh(); }
setup {
    CALL twins('CREATE TABLE t (id int, h int); CREATE INDEX t_h ON t USING hash (h);
                INSERT INTO t SELECT i, 1 FROM generate_series(1, 20) i');
}
setup { CALL cheap('UPDATE t SET h = 3'); }
teardown { CALL finish(); }

session scanner
setup { CALL new_session(); SET enable_seqscan = off; SET enable_bitmapscan = off; }
step before_lock { CALL at_point('purge_before_lock'); }
step scan { SELECT count(*) FROM t WHERE h = 1; }

session writer
setup { CALL new_session(); }
step before_link { CALL at_point('update_before_link'); }
step before_insert { CALL at_point('update_before_insert'); }
step go_back { CALL cheap('UPDATE t SET h = 1 WHERE id = 7'); }

session control
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step entries { SELECT entries('t_h'); }
step found { CALL finds('SELECT id FROM t WHERE h = 1', '7', 'index bitmap'); CALL sound(); }

# The row's chain has grown since the proof, so its entry alone stays.
permutation hold before_lock scan go_back resume entries found
# The paused update keeps the scan out of the bucket.
permutation hold before_link go_back scan entries resume found
permutation hold before_insert go_back scan entries resume found
permutation scan entries go_back entries found
