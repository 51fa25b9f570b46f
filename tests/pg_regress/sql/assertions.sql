-- The shared assertions do complain: each CALL but the first and the last is wrong on purpose.
\set VERBOSITY terse
CALL fresh_t();
CALL cheap($$UPDATE t SET pad = 'x'$$);
CALL cheap('UPDATE t SET a = 11 WHERE false');
CALL cheap('UPDATE t SET a = 11', writes => 2);
CALL takes('ineligible', 'UPDATE t SET a = 11');
CALL finds('SELECT a FROM t WHERE a = 10', 'none');
CALL fails('UPDATE t SET a = a', '23505');
CALL yields('NULL');
CALL at_most(2, 1);
CALL at_least(1, 2);
-- The twins differ.
UPDATE t SET a = 12;
CALL finds('SELECT a FROM t WHERE a > 0', '10');
CALL twins('DELETE FROM t WHERE a = 12');
-- They agree again, but the warm one has stale entries.
UPDATE t SET a = 10;
CALL swept('t');
CALL finish();
