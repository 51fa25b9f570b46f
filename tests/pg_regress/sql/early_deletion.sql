-- Scans delete the stale entries that they meet, and nothing else.

-- By each kind of ordered scan.
CALL fresh_t(1000);
CALL cheap('UPDATE t SET a = a + 10000');
CALL yields($$entries('t_a')$$, '2000');
CALL finds('SELECT a FROM t WHERE a <= 300', 'none', 'index');
CALL at_most(entries('t_a'), 1700 + 16);
CALL finds('SELECT a FROM t WHERE a <= 600', 'none', 'only');
CALL at_most(entries('t_a'), 1400 + 16);
CALL finds('SELECT a FROM t WHERE a <= 1000 ORDER BY a DESC', 'none', 'index', via => 'Backward');
CALL at_most(entries('t_a'), 1000 + 16);
CALL yields($$counter('t', 'n_stale_removed_scan') + entries('t_a')$$, '2000');
CALL finds('SELECT a FROM t WHERE a > 0', '1000 rows');
-- The rows return to keys whose entries are gone.
CALL cheap('UPDATE t SET a = id');
CALL finds('SELECT a FROM t WHERE a > 0', '1000 rows');
CALL sound();

-- Out of posting lists, where stale and live TIDs alternate.
CALL fresh_t(0);
CALL twins('INSERT INTO t SELECT i, 1, 1 FROM generate_series(1, 1000) i; REINDEX INDEX t_a');
CALL cheap('UPDATE t SET a = 2 WHERE id % 2 = 0');
CALL finds('SELECT id FROM t WHERE a = 1', '500 rows', 'index');
CALL at_most(entries('t_a'), 1000 + 16);
CALL finds('SELECT a FROM t WHERE a > 0', '1000 rows');
-- The rows return to the middle of those lists.
CALL cheap('UPDATE t SET a = 1 WHERE id % 2 = 0', writes => 1);
CALL finds('SELECT id FROM t WHERE a = 1', '1000 rows', 'index bitmap');
CALL sound();

-- Out of an expression index and a partial one, by a transaction that may write nothing itself.
CALL fresh_t(100);
CALL twins('DROP INDEX t_a, t_b; CREATE INDEX t_twice ON t ((a * 2)); CREATE INDEX t_part ON t (id) WHERE b > 0');
CALL cheap('UPDATE t SET a = a + 10000, b = 0', writes => 1);
BEGIN READ ONLY;
CALL finds('SELECT a FROM t WHERE a * 2 > 0', '100 rows', 'index');
CALL finds('SELECT id FROM t WHERE b > 0', 'none', 'index');
CALL yields($$entries('t_twice'), entries('t_part'), pg_current_xact_id_if_assigned()$$, '(100,0,)');
COMMIT;
CALL sound();

-- A few are cheaper to step over than to delete, until a poll has met them eight times in all.
CALL fresh_t(10);
CALL cheap('UPDATE t SET a = a + 100 WHERE id <= 2', writes => 1);
\set poll 'CALL finds($$SELECT a FROM t ORDER BY a LIMIT 1$$, $$3$$, $$index$$);'
:poll
CALL yields($$entries('t_a')$$, '12');
:poll :poll :poll
CALL yields($$entries('t_a'), counter('t', 'n_stale_removed_scan')$$, '(10,2)');
:poll

-- A scan that is restarted again and again on one leaf deletes them as it goes, not only at its end.
CALL fresh_t(50);
CALL twins('UPDATE t SET a = 0');
VACUUM t;
CALL cheap('UPDATE t SET a = 1', writes => 1);
CALL yields($q$scan('warm', 'index', $$SELECT count((SELECT id FROM t WHERE a = k - k)), min(entries('t_a'))
                                       FROM generate_series(1, 10) k$$)$q$, '{"0,50"}');

-- Not while the change may still roll back.
CALL fresh_t(100);
BEGIN;
CALL cheap('UPDATE t SET a = a + 10000');
CALL finds('SELECT a FROM t WHERE a <= 100', 'none');
CALL yields($$entries('t_a')$$, '200');
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a <= 100', '100 rows');
CALL finds('SELECT a FROM t WHERE a > 100', 'none');
CALL sound();

-- A dead chain with several entries in one leaf may be hinted, and a full leaf then drops them.
CALL fresh_t(100);
CALL cheap('UPDATE t SET a = a + 100', times => 2);
CALL twins('DELETE FROM t WHERE id % 2 = 0');
CALL finds('SELECT a FROM t WHERE a > 0', '50 rows');
CALL finds('SELECT a FROM t WHERE a > 0 ORDER BY a DESC', '50 rows');
CALL twins('INSERT INTO t SELECT i, i % 300, i FROM generate_series(101, 1000) i');
CALL finds('SELECT a FROM t WHERE a >= 0', '950 rows');
CALL sound();

-- One dead chain under neighbouring keys, so that its TID stands twice in a row.
CALL fresh_t();
CALL cheap('UPDATE t SET a = 10 + $1', times => 5);
CALL twins('DELETE FROM t');
CALL finds('SELECT a FROM t WHERE a > 0', 'none');
CALL finds('SELECT a FROM t WHERE a > 0 ORDER BY a DESC', 'none');
CALL twins('INSERT INTO t SELECT i, i % 20, i FROM generate_series(2, 1001) i');
CALL finds('SELECT a FROM t WHERE a >= 0', '1000 rows');
CALL finish();
