-- Constraints never act on a stale entry.

-- A unique key changes, before and after other columns of the same row.
CALL fresh_t();
CALL twins('DROP INDEX t_a; ALTER TABLE t ADD CONSTRAINT a_once UNIQUE (a)');
CALL cheap('UPDATE t SET b = 21', writes => 1);
CALL fails('INSERT INTO t VALUES (2, 10)', '23505', 'a_once');
CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL cheap('UPDATE t SET b = 22', writes => 1);
CALL twins('INSERT INTO t VALUES (2, 10)');
CALL fails('INSERT INTO t VALUES (3, 11)', '23505', 'a_once');
CALL fails('UPDATE t SET a = 11, b = 0 WHERE id = 2', '23505', 'a_once');
CALL finds('SELECT a FROM t WHERE a > 0', '10 11');
CALL sound();

-- A deferred constraint is checked at the end, though cheap updates have followed the offending one.
CALL twins('ALTER TABLE t DROP CONSTRAINT a_once, ADD CONSTRAINT a_later UNIQUE (a) DEFERRABLE INITIALLY DEFERRED');
CALL fails('UPDATE t SET a = 11 WHERE id = 2; UPDATE t SET b = 1; UPDATE t SET b = 2; SET CONSTRAINTS ALL IMMEDIATE',
           '23505', 'a_later');
CALL fails('INSERT INTO t VALUES (3, 11); UPDATE t SET b = 3; SET CONSTRAINTS ALL IMMEDIATE', '23505', 'a_later');
BEGIN;
CALL takes('ineligible', 'UPDATE t SET a = 11 WHERE id = 2');
CALL cheap('UPDATE t SET b = 4', writes => 1);
CALL takes('ineligible', 'UPDATE t SET a = 10 WHERE id = 1');
COMMIT;
CALL finds('SELECT id, a FROM t WHERE a > 0', '1,10 2,11', 'index bitmap');
CALL sound();

-- Exclusion constraints, over GiST and over the kinds that are otherwise eligible.
CALL fresh();
CALL twins($$CREATE TABLE t (a int, span int4range, k int, h int,
                             CONSTRAINT no_overlap EXCLUDE USING gist (span WITH &&),
                             CONSTRAINT by_btree EXCLUDE USING btree (k WITH =),
                             CONSTRAINT by_hash EXCLUDE USING hash (h WITH =));
             CREATE INDEX ON t (a);
             INSERT INTO t VALUES (1, '[1,10)', 1, 1)$$);
CALL cheap('UPDATE t SET a = 2', writes => 1);
CALL takes('ineligible', $$UPDATE t SET span = '[5,15)'$$);
CALL takes('ineligible', 'UPDATE t SET k = 2');
CALL takes('ineligible', 'UPDATE t SET h = 2');
CALL cheap('UPDATE t SET a = 3', writes => 1);
CALL twins($$INSERT INTO t VALUES (4, '[1,4)', 1, 1)$$);
CALL fails($$INSERT INTO t (span) VALUES ('[12,20)')$$, '23P01', 'no_overlap');
CALL fails('INSERT INTO t (k) VALUES (2)', '23P01', 'by_btree');
CALL fails('INSERT INTO t (h) VALUES (2)', '23P01', 'by_hash');
CALL twins('INSERT INTO t (a, k) VALUES (5, 2) ON CONFLICT DO NOTHING');
CALL finds('SELECT a FROM t WHERE a > 0', '3 4');
CALL sound();

-- Two keys with one hash code have the same entry, but the constraint must still compare them.
CALL twins('CREATE TABLE codes (id int, k int8, CONSTRAINT k_apart EXCLUDE USING hash (k WITH =));
            INSERT INTO codes VALUES (1, 1), (2, 4294967296)');
CALL yields('hashint8(1) = hashint8(4294967296)');
CALL fails('UPDATE codes SET k = 1 WHERE id = 2', '23P01', 'k_apart');
CALL sound();

-- A constraint added over chains with stale keys sees the current keys only.
CALL fresh_t(2);
CALL cheap('UPDATE t SET a = a + 1, b = 7');
CALL twins('ALTER TABLE t ADD CONSTRAINT a_once UNIQUE (a), ADD CONSTRAINT a_apart EXCLUDE USING gist (a WITH =)');
CALL fails('ALTER TABLE t ADD CONSTRAINT b_once UNIQUE (b)', '23505', 'b_once');
CALL twins('INSERT INTO t VALUES (3, 1)');
CALL fails('INSERT INTO t VALUES (4, 3)', '23505', 'a_once');

-- A warm table as the parent of a foreign key.
CALL twins('CREATE TABLE child (parent int REFERENCES t)');
CALL cheap('UPDATE t SET b = 8', writes => 1);
CALL twins('INSERT INTO child VALUES (1)');
CALL cheap('UPDATE t SET b = 9', writes => 1);
CALL fails('DELETE FROM t WHERE b = 9', '23503', 'child_parent_fkey');
CALL finish();
