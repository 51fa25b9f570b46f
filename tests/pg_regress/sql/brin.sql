-- Changed BRIN columns.
CALL fresh_t(100);
CALL twins('DROP INDEX t_b; CREATE INDEX t_b ON t USING brin (b) WITH (pages_per_range = 1)');

-- With a changed btree beside it, and alone: from version 16 on, the server makes that one HOT.
CALL cheap('UPDATE t SET a = -1, b = 10000 WHERE id = 1');
CALL twins('UPDATE t SET b = 20000 WHERE id = 50');
CALL twins('UPDATE t SET b = NULL WHERE id = 100');
CALL yields($$entries('t_pkey'), entries('t_a')$$, '(100,101)');
CALL finds('SELECT id FROM t WHERE b = 10000', '1', 'bitmap');
CALL finds('SELECT id FROM t WHERE b > 10000', '50', 'bitmap');
CALL finds('SELECT id FROM t WHERE b IS NULL', '100', 'bitmap');
CALL finds('SELECT id FROM t WHERE b IN (1, 2, 50)', '2', 'bitmap');
VACUUM t;
CALL yields($$noted_pages('t'), all_visible('t')$$, '(0,t)');
CALL finds('SELECT id FROM t WHERE b >= 10000', '1 50', 'bitmap');

-- The other operator classes, an expression and a predicate.
CALL fresh();
CALL twins($$CREATE TABLE t (id int PRIMARY KEY, a int, multi int, bloom int, span int4range, s text, live bool) WITH (fillfactor = 30);
             INSERT INTO t SELECT i, i, i, i, int4range(i, i + 1), 'a', false FROM generate_series(1, 100) i;
             CREATE INDEX t_a ON t (a);
             CREATE INDEX ON t USING brin (multi int4_minmax_multi_ops, bloom int4_bloom_ops, span) WITH (pages_per_range = 1);
             CREATE INDEX ON t USING brin (length(s)) WHERE live$$);
CALL cheap($$UPDATE t SET a = 0, multi = 999, bloom = 999, span = '[900,999)' WHERE id = 1$$);
CALL cheap($$UPDATE t SET a = 0, live = true WHERE id = 2$$);
CALL finds('SELECT id FROM t WHERE length(s) = 1 AND live', '2', 'bitmap');
CALL cheap($$UPDATE t SET a = -1, s = 'longer' WHERE id = 2$$);
CALL finds('SELECT id FROM t WHERE multi = 999', '1', 'bitmap');
CALL finds('SELECT id FROM t WHERE bloom = 999', '1', 'bitmap');
CALL finds('SELECT id FROM t WHERE span @> 950', '1', 'bitmap');
CALL finds('SELECT id FROM t WHERE length(s) = 6 AND live', '2', 'bitmap');
CALL yields($$entries('t_pkey')$$, '100');
CALL sound();

-- Ranges summarised after the update: by hand, by VACUUM, and while the update may still roll back.
CALL fresh_t(0);
CALL twins('DROP INDEX t_b; CREATE INDEX t_b ON t USING brin (b) WITH (pages_per_range = 1);
            INSERT INTO t SELECT i, i, i FROM generate_series(1, 200) i');
CALL cheap('UPDATE t SET a = -a, b = 10000 WHERE id = 100');
CALL yields($$brin_summarize_range('t_b', 2)$$, '1');
CALL cheap('UPDATE t SET a = -a, b = 20000 WHERE id = 150');
VACUUM t;
CALL yields($$brin_summarize_new_values('t_b')$$, '0');
CALL finds('SELECT id FROM t WHERE b >= 10000', '100 150', 'bitmap');
BEGIN;
CALL cheap('UPDATE t SET a = -a, b = 1 WHERE b >= 10000');
CALL twins($$SELECT brin_desummarize_range('t_b', block) FROM generate_series(0, 4) block$$);
CALL yields($$brin_summarize_new_values('t_b')$$, '5');
ROLLBACK;
CALL finds('SELECT id FROM t WHERE b >= 10000', '100 150', 'bitmap');
CALL finish();
