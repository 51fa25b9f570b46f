-- An update is cheap only if it fits on its page, so a batch needs room for a copy of each row.
CALL fresh();
CREATE PROCEDURE load(fillfactor int) LANGUAGE plpgsql AS $$
BEGIN
    CALL twins(format('CREATE TABLE t%1$s (id int PRIMARY KEY, a int, pad char(60) DEFAULT %2$L) WITH (fillfactor = %1$s);
                       CREATE INDEX ON t%1$s (a);
                       INSERT INTO t%1$s SELECT i, i FROM generate_series(0, 999) i', fillfactor, ''));
END $$;
CALL load(100);
CALL load(90);
CALL load(45);

-- 100 adjacent rows a statement. Full pages overflow into ordinary updates.
\set batch ' SET a = a + 1000 WHERE id BETWEEN $1 % 10 * 100 AND $1 % 10 * 100 + 99'
CALL takes('page_full', 'UPDATE t100' || :'batch', share => 0.8, times => 10);
CALL finds('SELECT a FROM t100 WHERE a >= 0', '1000 rows');
-- Half-empty pages take round after round, as pruning makes room for each next one.
SELECT pages('t45') AS first_size \gset
CALL cheap('UPDATE t45' || :'batch', writes => 1, times => 50);
CALL yields($$pages('t45')$$, :'first_size');
CALL finds('SELECT a FROM t45 WHERE a >= 0', '1000 rows');

-- One row a page at a time: a tenth of the page is enough.
CALL cheap('UPDATE t90 SET a = a + 1000 WHERE id % 100 = $1 % 100', writes => 1, times => 200);
CALL finds('SELECT a FROM t90 WHERE a >= 0', '1000 rows');
CALL sound();

-- A page is pruned before a batch would overflow it, though heap thinks it roomy enough: at
-- fillfactor 100 it prunes only when less than a tenth is free.
CALL load(35);
CALL twins('ALTER TABLE t35 SET (fillfactor = 100)');
SELECT pages('t35') AS first_size \gset
CALL cheap('UPDATE t35 SET a = a + 1000', writes => 1, times => 5);
CALL yields($$pages('t35')$$, :'first_size');
CALL at_least(pages('heap.t35'), :first_size + 1);
CALL finds('SELECT a FROM t35 WHERE a >= 0', '1000 rows');

-- Pages filled to every number of spare bytes, so that some have room for the version but not the note.
CALL fresh();
DO $$
BEGIN
    CALL twins('CREATE TABLE t (id int, a int, pad text); ALTER TABLE t ALTER pad SET STORAGE PLAIN; CREATE INDEX ON t (a)');
    FOR spare IN 0..40 LOOP
        CALL twins(format($q$TRUNCATE t; INSERT INTO t VALUES (1, 1, NULL), (3, 3, NULL), (2, 2, repeat('x', %s))$q$,
                          current_setting('block_size')::int - 160 - spare));
        IF spare % 2 = 0 THEN
            CALL twins('INSERT INTO t VALUES (NULL, NULL, NULL)');
        END IF;
        CALL twins('UPDATE t SET a = 11 WHERE id = 1');
        CALL finds('SELECT a FROM t WHERE a > 0', '2 3 11');
        CALL sound();
    END LOOP;
END $$;
CALL yields($$counter('t', 'n_tup_warm_upd') > 0 AND counter('t', 'n_ordinary_page_full') > 0$$);

-- Rows so small that the page runs out of line pointers before it runs out of bytes.
CALL fresh();
CALL twins('CREATE TABLE t (a int); CREATE INDEX ON t (a); INSERT INTO t SELECT NULL FROM generate_series(1, 280)');
CALL twins('UPDATE t SET a = $1 WHERE ctid = (SELECT min(ctid) FROM t WHERE a IS NULL)', times => 60);
CALL yields($$counter('t', 'n_tup_warm_upd') > 0 AND counter('t', 'n_ordinary_page_full') > 0$$);
CALL finds('SELECT a FROM t WHERE a > 0', '60 rows');
VACUUM t;
CALL swept('t');
CALL finish();
