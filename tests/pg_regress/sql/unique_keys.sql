-- A unique key changes on the cheap path. unique_races has the cases with two sessions.
CALL fresh();
CALL twins('CREATE TABLE t (id int PRIMARY KEY, token text UNIQUE, a int) WITH (fillfactor = 30); CREATE INDEX ON t (a);
            INSERT INTO t SELECT i, i, i FROM generate_series(1, 3) i');
\set tokens 'SELECT token FROM t WHERE token > $$$$'

CALL cheap($$UPDATE t SET token = 'x' WHERE id = 1$$, writes => 1);
CALL finds(:'tokens', '2 3 x');
CALL fails($$UPDATE t SET token = 'x' WHERE id = 2$$, '23505', 't_token_key');
CALL fails($$INSERT INTO t VALUES (4, 'x')$$, '23505', 't_token_key');
-- The old key is free, and its first owner gets it back only by the same check as anybody.
CALL cheap($$UPDATE t SET token = '1' WHERE id = 2$$, writes => 1);
CALL fails($$UPDATE t SET token = '1' WHERE id = 1$$, '23505', 't_token_key');
CALL cheap($$UPDATE t SET token = NULL WHERE id > 1$$, writes => 1);
CALL cheap($$UPDATE t SET token = '1' WHERE id = 1$$, writes => 1);
CALL finds(:'tokens', '1');
CALL sound();

-- A swap through a third key. The row that comes back within the transaction starts a new chain.
BEGIN;
CALL cheap('UPDATE t SET id = 0 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 0', writes => 1);
CALL takes('entry_clash', 'UPDATE t SET id = 0 WHERE id = 2');
CALL finds('SELECT id, a FROM t WHERE id >= 0', '0,1 1,2 3,3', 'index bitmap');
ROLLBACK;
CALL finds('SELECT id, a FROM t WHERE id >= 0', '1,1 2,2 3,3', 'index bitmap');
-- Each row is checked as it changes, and is updated once though the scan meets its new key.
CALL fails('UPDATE t SET id = 4 - id', '23505', 't_pkey');
SET enable_seqscan = off;
CALL cheap('UPDATE t SET id = id + 10 WHERE id > 0', writes => 1);
RESET enable_seqscan;
CALL finds('SELECT id FROM t WHERE id >= 0', '11 12 13');

-- ON CONFLICT and MERGE pass over stale entries, and may change the very key that they found.
CALL twins('INSERT INTO t (id, a) VALUES (1, 4) ON CONFLICT (id) DO UPDATE SET a = -1');
CALL twins('INSERT INTO t (id, a) VALUES (2, 5), (11, 0) ON CONFLICT DO NOTHING');
CALL cheap('INSERT INTO t (id) VALUES (12) ON CONFLICT (id) DO UPDATE SET id = 3', writes => 1);
CALL fails('INSERT INTO t (id) VALUES (13) ON CONFLICT (id) DO UPDATE SET id = 3', '23505', 't_pkey');
CALL fails('INSERT INTO t (id) VALUES (13), (14) ON CONFLICT (id) DO UPDATE SET id = 14', '21000');
CALL cheap('MERGE INTO t USING (VALUES (12), (13)) v (k) ON id = k
            WHEN MATCHED THEN UPDATE SET id = 4 WHEN NOT MATCHED THEN INSERT (id, a) VALUES (k, 6)', writes => 1);
CALL finds('SELECT id, a FROM t WHERE id >= 0', '1,4 2,5 3,2 4,3 11,1 12,6', 'index bitmap');
VACUUM t;
CALL swept('t');

-- Foreign keys, which a stale entry neither satisfies nor holds.
CALL twins('CREATE TABLE held (parent int REFERENCES t); INSERT INTO held VALUES (1);
            CREATE TABLE follows (parent int PRIMARY KEY REFERENCES t ON UPDATE CASCADE); INSERT INTO follows VALUES (2)');
CALL fails('UPDATE t SET id = 21 WHERE id = 1', '23503', 'held_parent_fkey');
CALL cheap('UPDATE t SET id = 22 WHERE id = 2', writes => 1);
CALL finds('SELECT parent FROM follows WHERE parent > 0', '22');
CALL fails('INSERT INTO held VALUES (2)', '23503', 'held_parent_fkey');
CALL cheap('UPDATE t SET id = CASE id WHEN 1 THEN 21 ELSE 1 END WHERE id IN (1, 4)', writes => 1);
CALL finds('SELECT a FROM t WHERE id = 1', '3', 'index bitmap');
CALL sound();

-- An index with stale entries becomes deferrable in place: it is given no more, and still rechecked.
CALL fresh_t(2);
CALL twins('DROP INDEX t_a; CREATE UNIQUE INDEX t_a ON t (a)');
CALL cheap('UPDATE t SET a = a + 10', writes => 1);
CALL twins('ALTER TABLE t ADD CONSTRAINT t_a UNIQUE USING INDEX t_a DEFERRABLE INITIALLY DEFERRED');
CALL twins('INSERT INTO t VALUES (3, 1)');
CALL fails('INSERT INTO t VALUES (4, 12); SET CONSTRAINTS ALL IMMEDIATE', '23505', 't_a');
CALL takes('ineligible', 'UPDATE t SET a = 23 - a WHERE id < 3');
CALL finds('SELECT a FROM t WHERE a > 0', '1 11 12');
VACUUM t;
CALL swept('t');

-- Keys that are equal but not identical, an included column, and nulls that count as equal.
CALL twins('CREATE TABLE u (k numeric, extra int, CONSTRAINT u_once UNIQUE NULLS NOT DISTINCT (k) INCLUDE (extra));
            INSERT INTO u VALUES (1.0, 1), (NULL, 2)');
CALL takes('entry_clash', 'UPDATE u SET k = 1.00 WHERE extra = 1');
CALL takes('entry_clash', 'UPDATE u SET extra = 3 WHERE extra = 2');
CALL fails('UPDATE u SET k = NULL WHERE extra = 1', '23505', 'u_once');
CALL cheap('UPDATE u SET k = 2 WHERE extra = 3', writes => 1);
CALL cheap('UPDATE u SET k = NULL WHERE extra = 1', writes => 1);
CALL finds('SELECT k, extra FROM u ORDER BY k', '2,3 ,1', 'index only');

-- Tokens rotate through many leaves, and the index stays as small as heap's.
CALL twins('CREATE TABLE sessions (id int PRIMARY KEY, token text UNIQUE, previous text UNIQUE, seen int) WITH (fillfactor = 70);
            INSERT INTO sessions SELECT i, md5(i::text), md5(-i || $$$$) FROM generate_series(1, 1000) i');
CALL cheap('UPDATE sessions SET previous = token, token = md5(token) WHERE id % 50 = $1 % 50', writes => 2, times => 400);
CALL at_most(pages('sessions_token_key'), pages('heap.sessions_token_key') * 1.25);
CALL finds($$SELECT token FROM sessions WHERE token > ''$$, '1000 rows');
CALL finish();
