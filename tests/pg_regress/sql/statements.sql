-- Every way to update a row takes the cheap path.
CALL fresh_t(100);

-- A statement that walks the index it changes meets each row once.
SET enable_seqscan = off;
SET enable_bitmapscan = off;
CALL cheap('UPDATE t SET a = a + 1 WHERE a > 0', writes => 1);
CALL cheap('UPDATE t SET a = a - 1 WHERE a > 0');
RESET enable_bitmapscan;
SET enable_indexscan = off;
CALL cheap('UPDATE t SET a = a + 1000 WHERE a > 0', writes => 1);
RESET enable_indexscan;
RESET enable_seqscan;
CALL finds('SELECT a - id FROM t WHERE a > 0 GROUP BY 1', '1000', 'index bitmap');
CALL finds('SELECT a FROM t WHERE a > 0', '100 rows');
CALL sound();

-- Joins, writable CTEs, views, TIDs and cursors.
CALL fresh_t(5);
CALL cheap('UPDATE t SET a = o.a + 10 FROM t o WHERE o.id = t.id % 5 + 1', writes => 1);
CALL cheap('WITH u AS (UPDATE t SET a = 21 WHERE id = 1 RETURNING a) UPDATE t SET b = u.a FROM u WHERE id = 2', writes => 1);
CALL twins('CREATE VIEW v AS SELECT * FROM t WHERE a > 0 WITH CHECK OPTION');
CALL cheap('UPDATE v SET a = 23 WHERE id = 3', writes => 1);
CALL cheap('UPDATE t SET a = 24 WHERE ctid = (SELECT ctid FROM t WHERE id = 4)', writes => 1);
CALL cheap($$DO 'DECLARE c CURSOR FOR SELECT FROM t WHERE a = 11 FOR UPDATE;
                 BEGIN FOR r IN c LOOP
                     UPDATE t SET a = 99 WHERE CURRENT OF c; UPDATE t SET a = 25 WHERE CURRENT OF c;
                 END LOOP; END'$$, writes => 1);
CALL finds('SELECT a FROM t WHERE a > 0', '13 21 23 24 25');
CALL sound();

-- ON CONFLICT DO UPDATE.
CALL fresh_t();
CALL cheap('INSERT INTO t VALUES (1, 11, 0), (2, 50, 0) ON CONFLICT (id) DO UPDATE SET a = excluded.a', writes => 1);
CALL cheap('INSERT INTO t VALUES (1, 10 + $1 % 2, 0) ON CONFLICT (id) DO UPDATE SET a = excluded.a', times => 4, share => 0.75);
CALL twins('INSERT INTO t VALUES (1, 12, 0) ON CONFLICT DO NOTHING');
CALL finds('SELECT a FROM t WHERE a > 0', '10 50');
-- One upsert that hits a key twice fails, and changes nothing.
CALL fails('INSERT INTO t VALUES (1, 13, 0), (1, 14, 0) ON CONFLICT (id) DO UPDATE SET a = excluded.a', '21000');
CALL fails('INSERT INTO t VALUES (3, 13, 0), (3, 14, 0) ON CONFLICT (id) DO UPDATE SET a = excluded.a', '21000');
CALL finds('SELECT a FROM t WHERE a > 0', '10 50');

-- MERGE.
CALL cheap('MERGE INTO t USING (VALUES (1, 15), (2, NULL), (3, 17)) s (id, a) ON t.id = s.id
            WHEN MATCHED AND s.a IS NULL THEN DELETE
            WHEN MATCHED THEN UPDATE SET a = s.a
            WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.a, 0)', writes => 1);
CALL cheap('MERGE INTO t USING (VALUES (10), (15), (16)) s (a) ON t.a = s.a WHEN MATCHED THEN UPDATE SET a = t.a + 1');
CALL fails('MERGE INTO t USING (VALUES (1, 18), (1, 19)) s (id, a) ON t.id = s.id WHEN MATCHED THEN UPDATE SET a = s.a', '21000');
CALL finds('SELECT a FROM t WHERE a > 0', '16 17');
CALL sound();

-- Foreign-key actions. The parent is a heap table on both sides, so that only the child is counted.
CALL fresh();
CALL twins('CREATE TABLE parent (id int PRIMARY KEY) USING heap;
            CREATE TABLE child (id int PRIMARY KEY,
                                cascades int REFERENCES parent ON UPDATE CASCADE ON DELETE CASCADE,
                                nulls int REFERENCES parent ON DELETE SET NULL,
                                defaults int DEFAULT 0 REFERENCES parent ON DELETE SET DEFAULT,
                                restricts int REFERENCES parent);
            CREATE INDEX ON child (cascades); CREATE INDEX ON child (nulls);
            CREATE INDEX ON child (defaults); CREATE INDEX ON child (restricts);
            INSERT INTO parent SELECT generate_series(0, 5);
            INSERT INTO child VALUES (1, 1, 2, 3, 4), (2, 1, 2, 3, 4)');
SET enable_seqscan = off;
CALL cheap('UPDATE parent SET id = 11 WHERE id = 1', writes => 1);
CALL cheap('DELETE FROM parent WHERE id = 2', writes => 1);
CALL cheap('DELETE FROM parent WHERE id = 3', writes => 1);
CALL finds('SELECT cascades FROM child WHERE cascades > 0', '11 11');
CALL finds('SELECT nulls FROM child WHERE nulls IS NOT NULL', 'none');
CALL finds('SELECT defaults FROM child WHERE defaults >= 0', '0 0');
-- A stale entry neither holds its old parent back nor follows it into a cascade.
CALL cheap('UPDATE child SET restricts = 5', writes => 1);
CALL twins('DELETE FROM parent WHERE id = 4; INSERT INTO parent VALUES (1); DELETE FROM parent WHERE id = 1');
CALL fails('DELETE FROM parent WHERE id = 5', '23503', 'child_restricts_fkey');
CALL fails('UPDATE child SET restricts = 4', '23503', 'child_restricts_fkey');
CALL finds('SELECT id FROM child WHERE id > 0', '1 2');
RESET enable_seqscan;
CALL sound();

-- Columns that the statement doesn't name: set by a trigger, or generated.
CALL fresh_t();
CALL twins($$ALTER TABLE t ADD len int GENERATED ALWAYS AS (length(pad)) STORED;
             CREATE INDEX t_len ON t (len);
             CREATE TABLE audit (old_a int, new_a int, found_by_a bigint);
             CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.a := OLD.a + 1; RETURN NEW; END';
             CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS
                 'BEGIN INSERT INTO audit SELECT OLD.a, NEW.a, count(*) FROM t WHERE a > 0; RETURN NULL; END'$$);
CALL cheap($$UPDATE t SET pad = 'abc'$$, writes => 1);
CALL cheap($$UPDATE t SET pad = 'abcd'$$, writes => 1);
CALL finds('SELECT len FROM t WHERE len > 0', '4');
CALL twins('CREATE TRIGGER bump BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION bump();
            CREATE TRIGGER record AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION record()');
CALL cheap($$UPDATE t SET pad = 'wxyz'$$, writes => 1);
CALL cheap($$UPDATE t SET pad = 'x', a = 0$$, writes => 2);
CALL finds('SELECT a FROM t WHERE a >= 0', '12');
CALL finds('SELECT * FROM audit', '10,11,1 11,12,1', scans => '');

-- A trigger that updates its own table again, in the middle of the statement.
CALL twins($$CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN UPDATE t SET b = b + 1 WHERE a = NEW.a AND a < 16; RETURN NULL; END';
             CREATE TRIGGER again AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION again()$$);
CALL cheap('UPDATE t SET b = 30', writes => 2);
CALL finds('SELECT a, b FROM t WHERE b > 0', '16,33', 'index bitmap');
CALL finish();
