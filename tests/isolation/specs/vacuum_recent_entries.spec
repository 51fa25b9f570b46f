# Rows of a large table take up their old keys, of many forms, which a paused VACUUM thinks stale.

setup { CALL fresh(); }
setup {
    CALL twins($$
        CREATE TABLE t (id int PRIMARY KEY, a int2, h int, u uuid, n name, c bpchar, d numeric, big text)
            WITH (fillfactor = 10);
        CREATE FUNCTION set_keys(k int, last_id int, blanks text = '') RETURNS void LANGUAGE sql AS '
            UPDATE t SET a = -k - id, u = md5((k + id)::text)::uuid, n = k + id, c = k + id || blanks,
                d = (k + id) * 1.0, big = repeat((k + id)::text, 3000) WHERE id <= last_id';
        INSERT INTO t SELECT generate_series(1, 40);
        SELECT set_keys(0, 40);
        UPDATE t SET h = id$$);
}
setup {
    CALL twins($$
        CLUSTER t USING t_pkey;
        CREATE INDEX t_a ON t (a); CREATE INDEX t_hash ON t USING hash (h);
        CREATE UNIQUE INDEX t_u ON t (u); CREATE INDEX t_n ON t (n); CREATE INDEX t_c ON t (c);
        CREATE INDEX t_d ON t (d); CREATE INDEX t_big ON t (big); CREATE INDEX t_twice ON t ((a * 2));
        CREATE INDEX t_both ON t (id, a) INCLUDE (n); CREATE INDEX t_part ON t (id) WHERE a > -100$$);
}
setup { CALL cheap('SELECT set_keys(100, 40)'); }
# A new code in the bucket of the old one makes the update ordinary.
setup { CALL cheap('UPDATE t SET h = id + 100', share => 0.4); }
teardown { CALL finish(); }

session cleaner
setup { CALL new_session(); CALL at_point('vacuum_after_collect'); SET warm.test_mode = large; }
step overflowing { SET warm.test_mode = 'large full_recent_entries'; }
step without_one { SET warm.test_mode = 'large no_recent_entries'; }
step vacuum { VACUUM t; }

session writer
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step unable_to_record { SET warm.test_mode = no_recent_entries; }
step go_back { CALL cheap('SELECT set_keys(0, 3)'); }
step go_on { CALL cheap('SELECT set_keys(200, 3)'); }
step go_back_padded { CALL cheap($$SELECT set_keys(0, 3, '  ')$$); }
step hash_back { CALL cheap('UPDATE t SET h = id WHERE id > 20', share => 0.4); }
step compare {
    CALL finds('SELECT a FROM t WHERE a < 0', '40 rows');
    CALL finds($$SELECT id FROM t WHERE big > ''$$, '40 rows', 'index bitmap');
    CALL finds('SELECT id FROM t WHERE h = ANY (ARRAY(SELECT generate_series(1, 140)))', '40 rows', 'bitmap');
    CALL sound();
    CALL at_most(entries('t_a'), 50);
}
step swept { CALL swept('t'); }

permutation hold vacuum go_back resume compare vacuum swept
permutation hold vacuum hash_back resume compare vacuum swept
permutation hold vacuum go_on resume compare vacuum swept
permutation hold vacuum go_back_padded resume compare vacuum swept
permutation overflowing hold vacuum go_back resume compare vacuum swept
permutation without_one hold vacuum go_back resume compare vacuum swept
permutation unable_to_record hold vacuum go_back resume compare vacuum swept
