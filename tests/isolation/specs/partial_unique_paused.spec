# A row is paused on its way into or out of a partial unique index, while another wants the key.
# Row 2 has held the key before. Exactly one row may hold it in the end.

setup { CALL fresh(); }
setup {
    CREATE TABLE jobs (id int PRIMARY KEY, key text, doing bool) USING warm;
    CREATE UNIQUE INDEX one_doing ON jobs (key) WHERE doing;
    INSERT INTO jobs VALUES (1, 'k', false), (2, 'k', true), (3, 'k', false);
    UPDATE jobs SET doing = false WHERE id = 2;
}
teardown { CALL finish(); }

session a
setup { CALL new_session(); }
step before_link { CALL at_point('update_before_link'); }
step before_insert { CALL at_point('update_before_insert'); }
step a_1_enters { UPDATE jobs SET doing = true WHERE id = 1; }
step a_2_returns { UPDATE jobs SET doing = true WHERE id = 2; }
step a_3_leaves { UPDATE jobs SET doing = false WHERE id = 3; }

session b
setup { CALL new_session(); }
step b_begin { BEGIN; }
step b_3_enters { UPDATE jobs SET doing = true WHERE id = 3; }
step b_insert { INSERT INTO jobs VALUES (4, 'k', true); }
step b_rollback { ROLLBACK; }

session control
setup { CALL new_session(); SET enable_seqscan = off; }
step hold { CALL hold(); }
step resume { CALL resume(); }
step holder { SELECT id FROM jobs WHERE doing; }

# As on heap, a row that hasn't reached the index yet loses to one that gets there first.
permutation hold before_link a_1_enters b_3_enters resume holder
permutation hold before_insert a_1_enters b_3_enters resume holder
permutation hold before_insert a_1_enters b_begin b_3_enters resume b_rollback holder
# Its old entry must not make the other wait for it: each would then wait for the other.
permutation hold before_link a_2_returns b_3_enters resume holder
permutation hold before_insert a_2_returns b_3_enters resume holder
permutation hold before_insert a_2_returns b_begin b_3_enters resume b_rollback holder
permutation b_3_enters hold before_link a_3_leaves b_insert(a_3_leaves) resume holder
permutation b_3_enters hold before_insert a_3_leaves b_insert(a_3_leaves) resume holder
