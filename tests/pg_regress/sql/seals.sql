-- A page's first note seals its other rows, whose entries are then believed.
CALL fresh_t(6);
CREATE FUNCTION pg_temp.sealed() RETURNS int[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT id FROM t JOIN heap_page_items(get_raw_page('t', 0)) i ON t.ctid = format('(0,%s)', lp)::tid
                 WHERE t_infomask & x'1cd0'::int = x'0810'::int ORDER BY id)
$$;
CALL yields('pg_temp.sealed()', '{}');
CALL cheap('UPDATE t SET a = 11 WHERE id = 1');
CALL yields('pg_temp.sealed()', '{2,3,4,5,6}');
CALL finds('SELECT a FROM t WHERE a > 0', '2 3 4 5 6 11');
CALL finds('SELECT a FROM t WHERE a < 11', '2 3 4 5 6');

-- An update, a lock or a deletion breaks the seal, even if it is rolled back.
BEGIN;
CALL cheap('UPDATE t SET a = 12 WHERE id = 2');
CALL twins('SELECT FROM t WHERE id = 3 FOR KEY SHARE; DELETE FROM t WHERE id = 4');
ROLLBACK;
CALL yields('pg_temp.sealed()', '{5,6}');

-- After another lock and a freeze, row 2 looks as if nobody had touched it. It has a stale entry all
-- the same, and later links do not seal it.
CALL twins('SELECT FROM t WHERE id = 2 FOR UPDATE');
VACUUM (FREEZE, INDEX_CLEANUP off) t;
CALL yields($$SELECT (t_xmax, t_ctid) FROM heap_page_items(get_raw_page('t', 0)) WHERE lp = 2$$, '(0,"(0,2)")');
CALL cheap('UPDATE t SET b = 15 WHERE id = 5');
CALL yields('pg_temp.sealed()', '{6}');
CALL sound();
CALL finds('SELECT a FROM t WHERE a > 10', '11');
CALL finds('SELECT a FROM t WHERE a > 0', '2 3 4 5 6 11');

-- A seal outlasts the note, and a copy of a sealed row has none.
CALL twins('INSERT INTO t SELECT 7, a, b FROM t WHERE id = 6');
CALL yields('pg_temp.sealed()', '{6}');
VACUUM t;
CALL swept('t');
CALL yields('pg_temp.sealed()', '{6}');
CALL cheap('UPDATE t SET a = 16 WHERE id = 6');
CALL yields('pg_temp.sealed()', '{1,2,3,4,5,7}');

-- A bitmap's rows are rechecked one by one, in every mixture of sealed and unsealed ones.
CALL fresh_t(0);
CALL twins('INSERT INTO t SELECT i, 1, i FROM generate_series(1, 2000) i');
CALL cheap('UPDATE t SET a = 2 WHERE hashint4(id) % 3 = 0');
CALL finds('SELECT id FROM t WHERE a = 1', scans => 'bitmap');
CALL finds('SELECT x.id, y.id FROM (SELECT id FROM t WHERE a = 1 AND b < 9) x,
            LATERAL (SELECT id FROM t WHERE a = 1 AND b < 30 + x.id OFFSET 0) y', scans => 'bitmap', via => 't_a');

-- The checker knows a wrong seal.
CALL fresh_t(2);
CALL cheap('UPDATE t SET a = 11 WHERE id = 1');
VACUUM (INDEX_CLEANUP off) t;
SET warm.test_disable = seal_first_note;
CALL cheap('UPDATE t SET a = 12 WHERE id = 2');
RESET warm.test_disable;
SELECT * FROM warm_check('t');
REINDEX TABLE t;
CALL finish();
