-- Updates that roll back leave entries for versions that never were.
CALL fresh_t();
BEGIN;
CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL finds('SELECT a FROM t WHERE a > 0', '11');
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a > 0', '10');
-- The same key again, while the aborted version's entry is still there.
BEGIN;
CALL cheap('UPDATE t SET a = 11');
ROLLBACK;
CALL yields($$entries('t_a')$$, '2');
-- Pruning alone, then a whole VACUUM.
VACUUM (INDEX_CLEANUP off) t;
CALL finds('SELECT a FROM t WHERE a IN (10, 11)', '10');
VACUUM t;
CALL swept('t');
CALL finds('SELECT a FROM t WHERE a IN (10, 11)', '10');
CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL finds('SELECT a FROM t WHERE a IN (10, 11)', '11');

-- An aborted key is taken up by a HOT, a cheap and an ordinary successor.
CALL fresh_t(3);
BEGIN;
CALL cheap('UPDATE t SET a = a + 10');
ROLLBACK;
CALL takes('hot', $$UPDATE t SET pad = 'x' WHERE id = 1$$);
CALL cheap('UPDATE t SET a = 12 WHERE id = 2');
CALL ordinary('UPDATE t SET id = 4, a = 13 WHERE id = 3');
CALL finds('SELECT a FROM t WHERE a > 0', '1 12 13');
CALL sound();

-- Savepoints.
CALL fresh_t();
BEGIN;
CALL cheap('UPDATE t SET a = 11');
SAVEPOINT s;
CALL cheap('UPDATE t SET a = 12, b = 21');
CALL cheap('UPDATE t SET a = 10');
ROLLBACK TO s;
CALL finds('SELECT a FROM t WHERE a > 0', '11');
CALL cheap('UPDATE t SET b = 21');
SAVEPOINT s2;
CALL twins('DELETE FROM t');
ROLLBACK TO s2;
COMMIT;
CALL finds('SELECT a, b FROM t WHERE a > 0', '11,21', 'index bitmap');
CALL finds('SELECT b FROM t WHERE b > 0', '21');
VACUUM t;
CALL swept('t');

-- A row born, changed and rolled back in one transaction.
BEGIN;
CALL twins('INSERT INTO t VALUES (2, 30, 40)');
CALL cheap('UPDATE t SET a = 31 WHERE id = 2');
CALL finds('SELECT a FROM t WHERE a >= 30', '31');
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a >= 30', 'none');
VACUUM t;
CALL swept('t');

-- 400 rows share a key, and churn in one transaction until leaves split.
CALL fresh_t(0);
CALL twins('ALTER TABLE t SET (fillfactor = 10); INSERT INTO t SELECT i, 10, i FROM generate_series(1, 400) i');
SELECT pages('t_a') AS first_size \gset
BEGIN;
CALL cheap('UPDATE t SET a = 11; UPDATE t SET a = 10; UPDATE t SET a = id + 1000; UPDATE t SET a = 10;
            UPDATE t SET a = -id; UPDATE t SET a = 11; UPDATE t SET a = 9');
CALL at_least(pages('t_a'), :first_size + 1);
CALL finds('SELECT a FROM t WHERE a > -1000', '400 rows');
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a = 10', '400 rows');
CALL finds('SELECT a FROM t WHERE a > -1000', '400 rows');
VACUUM t;
CALL swept('t');
CALL finds('SELECT a FROM t WHERE a = 10', '400 rows');

-- One VACUUM clears away a load that rolled back.
CALL fresh_t(0);
ALTER TABLE t SET (fillfactor = 90);
BEGIN;
INSERT INTO t SELECT i, i, i FROM generate_series(1, 50000) i;
UPDATE t SET a = -a WHERE id % 50 = 0;
ROLLBACK;
CALL at_least(noted_pages('t'), 100);
VACUUM t;
CALL yields($$pages('t'), entries('t_pkey'), entries('t_a'), entries('t_b')$$, '(0,0,0,0)');
CALL finish();
