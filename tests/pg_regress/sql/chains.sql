-- One row whose chain spans changes of key.

-- Only the changed index is written, and the old entry stays behind.
CALL fresh_t();
CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL yields($$entries('t_pkey'), entries('t_a'), entries('t_b'), noted_pages('t')$$, '(1,2,1,1)');
CALL finds('SELECT a FROM t WHERE a = 10', 'none');
CALL finds('SELECT a FROM t WHERE a = 11', '11');
CALL finds('SELECT a FROM t WHERE b = 20', '11', 'index bitmap');
CALL finds('SELECT a FROM t WHERE id = 1', '11', 'index bitmap');
CALL cheap('UPDATE t SET a = 12, b = 21', writes => 2);
CALL finds('SELECT a FROM t WHERE a > 0', '12');
CALL finds('SELECT b FROM t WHERE b > 0', '21');
CALL takes('hot', $$UPDATE t SET a = a, pad = 'x'$$);
CALL sound();

-- Back to an earlier key: its entry is reused.
CALL fresh_t();
CALL cheap('UPDATE t SET a = 11');
CALL cheap('UPDATE t SET a = 10');
CALL yields($$entries('t_a')$$, '2');
CALL finds('SELECT a FROM t WHERE a = 10', '10');
CALL finds('SELECT a FROM t WHERE a = 11', 'none');
CALL finds('SELECT a FROM t WHERE a > 0', '10');
VACUUM t;
CALL swept('t');

-- The same with VACUUM between, which takes that entry away.
CALL cheap('UPDATE t SET a = 11', writes => 1);
VACUUM t;
CALL swept('t');
CALL cheap('UPDATE t SET a = 10', writes => 1);
CALL finds('SELECT a FROM t WHERE a = 10', '10');
CALL finds('SELECT a FROM t WHERE a = 11', 'none');
CALL finds('SELECT a FROM t WHERE a > 0', '10');

-- HOT updates after the change hide it from the last link of the chain.
CALL fresh_t();
CALL cheap('UPDATE t SET a = 11');
CALL takes('hot', 'UPDATE t SET pad = $1', times => 3);
CALL finds('SELECT a FROM t WHERE a IN (10, 11)', '11');
VACUUM t;
CALL yields($$all_visible('t')$$);
CALL finds('SELECT a FROM t WHERE a IN (10, 11)', '11');

-- Any number of changes, round a cycle that holds NULL and without ever repeating a key.
CALL cheap('UPDATE t SET a = nullif($1 % 3, 0)', times => 500);
CALL finds('SELECT a FROM t WHERE a >= 0', '2');
CALL finds('SELECT a FROM t WHERE a IS NULL', 'none');
CALL at_most(entries('t_a'), 4);
CALL cheap('UPDATE t SET b = 1000 + $1', writes => 1, times => 500);
CALL finds('SELECT b FROM t WHERE b > 0', '1500');
CALL yields($$pages('t'), entries('t_pkey')$$, '(1,1)');

-- An ordinary update ends the chain and starts another, with the same keys.
CALL fresh_t();
CALL cheap('UPDATE t SET a = 11');
CALL ordinary('UPDATE t SET id = 2, a = 10');
CALL finds('SELECT a FROM t WHERE a > 0', '10');
CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL finds('SELECT id, a FROM t WHERE a > 0', '2,11', 'index bitmap');
CALL sound();

-- So does a version that leaves the page.
CALL twins($$ALTER TABLE t ALTER pad SET STORAGE PLAIN$$);
CALL cheap('UPDATE t SET a = 12, pad = noise(1, 150)');
CALL takes('page_full', 'UPDATE t SET a = 11, pad = noise(2, 150)');
CALL finds('SELECT a FROM t WHERE a > 0', '11');
VACUUM t;
CALL swept('t');

-- A deleted row leaves nothing for the next user of its line pointer.
CALL fresh_t();
CALL cheap('UPDATE t SET a = 11');
CALL twins('DELETE FROM t');
CALL finds('SELECT a FROM t WHERE a > 0', 'none');
VACUUM (TRUNCATE off) t;
CALL swept('t');
CALL twins('INSERT INTO t VALUES (2, 12, 22)');
CALL finds('SELECT a FROM t WHERE a > 0', '12');

-- Columns 15 apart share a bit of the note.
CALL twins('CREATE TABLE far (c1 int, c2 int, c3 int, c4 int, c5 int, c6 int, c7 int, c8 int, c9 int, c10 int,
                              c11 int, c12 int, c13 int, c14 int, c15 int, c16 int, c17 int);
            CREATE INDEX ON far (c1); CREATE INDEX ON far (c15); CREATE INDEX ON far (c16);
            INSERT INTO far (c1, c15, c16) VALUES (1, 1, 1)');
CALL cheap('UPDATE far SET c16 = 2', writes => 1);
CALL cheap('UPDATE far SET c1 = 2', writes => 1);
CALL cheap('UPDATE far SET c15 = 2', writes => 1);
CALL finds('SELECT c1 FROM far WHERE c1 > 0', '2');
CALL finds('SELECT c15 FROM far WHERE c15 > 0', '2');
CALL finds('SELECT c16 FROM far WHERE c16 > 0', '2');
VACUUM far;
CALL swept('far');

-- Rows copied out of a warm table carry nothing of their chains into a heap table.
CALL cheap('UPDATE t SET a = 13');
CREATE TABLE heap.copied (LIKE t INCLUDING ALL) USING heap;
INSERT INTO heap.copied SELECT * FROM t;
CALL yields($$SELECT count(*) FROM verify_heapam('heap.copied')$$, '0');
CALL finish();
