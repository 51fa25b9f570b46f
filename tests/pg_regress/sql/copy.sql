-- COPY into pages that have notes, with FREEZE, and out again.
CALL fresh_t();
CALL cheap('UPDATE t SET a = 11');
COPY t (id, a, b) FROM stdin;
2	10	20
3	11	21
\.
INSERT INTO heap.t SELECT * FROM t WHERE id > 1;
CALL yields($$pages('t'), noted_pages('t')$$, '(1,1)');
CALL finds('SELECT id FROM t WHERE a = 10', '2', 'index bitmap');
CALL cheap('UPDATE t SET a = a + 1', writes => 1);
COPY t TO stdout;
CALL sound();

BEGIN;
CALL twins('TRUNCATE t');
COPY t (id, a, b) FROM stdin (FREEZE);
1	10	20
\.
INSERT INTO heap.t SELECT * FROM t;
CALL yields($$all_visible('t')$$);
CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL finds('SELECT a FROM t WHERE a > 0', '11');
-- More frozen rows must not make the noted page all-visible.
COPY t (id, a, b) FROM stdin (FREEZE);
2	12	22
\.
INSERT INTO heap.t SELECT * FROM t WHERE id = 2;
COMMIT;
CALL finds('SELECT a FROM t WHERE a > 0', '11 12');
CALL finish();
