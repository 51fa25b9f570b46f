-- warm.enabled = off makes new updates ordinary ones, and leaves existing chains right.
CALL fresh_t(30);
CALL cheap('UPDATE t SET a = a + 100', writes => 1);
SET warm.enabled = off;
CALL finds('SELECT a FROM t WHERE a > 0', '30 rows');
CALL takes('disabled', 'UPDATE t SET a = id WHERE id <= 10');
CALL yields($$entries('t_pkey')$$, '40');
CALL takes('hot', $$UPDATE t SET pad = 'x' WHERE id <= 20$$);
CALL finds('SELECT a FROM t WHERE a > 0', '30 rows');
CALL finds('SELECT a FROM t WHERE a < 100', '10 rows');
CALL sound();
VACUUM t;
CALL swept('t');

-- Any user may set it, for as little as part of a transaction.
CREATE ROLE regress_warm_user;
GRANT USAGE ON SCHEMA warm, heap TO regress_warm_user;
GRANT SELECT, UPDATE ON warm.t, heap.t TO regress_warm_user;
SELECT counter('t', 'n_tup_warm_upd') + 60 AS cheap, counter('t', 'n_ordinary_disabled') + 30 AS disabled \gset
BEGIN;
SET LOCAL ROLE regress_warm_user;
SET LOCAL warm.enabled = on;
CALL twins('UPDATE t SET b = -b');
SET LOCAL warm.enabled = off;
CALL twins('UPDATE t SET b = -b');
SET LOCAL warm.enabled = on;
CALL twins('UPDATE t SET b = -b');
COMMIT;
CALL yields($$counter('t', 'n_tup_warm_upd'), counter('t', 'n_ordinary_disabled')$$, format('(%s,%s)', :cheap, :disabled));
CALL finds('SELECT b FROM t WHERE b > -100', '30 rows');
CALL finish();
DROP ROLE regress_warm_user;
