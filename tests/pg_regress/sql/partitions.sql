-- Partitions, inheritance and materialized views.
CALL fresh();
-- The partitions differ in access method, and in the order of their columns.
CALL twins('CREATE TABLE p (id int PRIMARY KEY, a int, b int) PARTITION BY RANGE (id);
            CREATE INDEX p_a ON p (a); CREATE INDEX p_b ON p (b);
            CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
            CREATE TABLE p2 (gone int, b int, a int, id int NOT NULL); ALTER TABLE p2 DROP gone;
            ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20);
            CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (20) TO (30) USING heap;
            INSERT INTO p SELECT i, i, i FROM generate_series(0, 29, 2) i');
CALL cheap('UPDATE p SET a = a + 100', writes => 1);
CALL cheap('INSERT INTO p VALUES (2, 2), (12, 12), (22, 22) ON CONFLICT (id) DO UPDATE SET a = excluded.a');
CALL finds('SELECT a FROM p WHERE a >= 0 ORDER BY a', '15 rows');
-- Rows with chains move to another partition.
CALL twins('UPDATE p SET id = (id + 11) % 30, b = -b WHERE id % 4 = 0');
CALL cheap('UPDATE p SET a = a + 1, b = b + 1', writes => 2);
CALL finds('SELECT a FROM p WHERE a >= 0 ORDER BY a', '15 rows');
CALL finds('SELECT b FROM p WHERE b > 1', '7 rows');
ALTER TABLE p DETACH PARTITION p1 CONCURRENTLY;
CALL cheap('UPDATE p1 SET a = a + 1', writes => 1);
ALTER TABLE p ATTACH PARTITION p1 FOR VALUES FROM (0) TO (10);
CALL twins('CREATE INDEX p_ab ON p (a, b)');
REINDEX INDEX p_b;
CALL finds('SELECT a FROM p WHERE a >= 0 ORDER BY a', '15 rows');
VACUUM ANALYZE p;
CALL swept('p1');
CALL swept('p2');

CALL fresh_t();
CALL twins('CREATE TABLE child (extra int) INHERITS (t); CREATE INDEX ON child (a); CREATE INDEX ON child (extra);
            INSERT INTO child VALUES (2, 11, 21, NULL, 1)');
CALL cheap('UPDATE t SET a = a + 1', writes => 1);
CALL finds('SELECT a FROM t WHERE a > 0', '11 12');
CALL sound();

-- A concurrent refresh deletes and inserts, and VACUUM then treats the view like a table.
CALL twins('CREATE MATERIALIZED VIEW m AS SELECT id, a FROM t;
            CREATE UNIQUE INDEX m_id ON m (id); CREATE INDEX m_a ON m (a);
            CREATE TABLE made AS SELECT id, a FROM t; CREATE INDEX ON made (a)');
CALL yields($$'m'::regclass IN (SELECT warm_tables())$$);
CALL cheap('UPDATE t SET a = a + 10; UPDATE made SET a = a + 1', writes => 1);
CALL twins('REFRESH MATERIALIZED VIEW CONCURRENTLY m');
CALL finds('SELECT a FROM m WHERE a > 0', '21 22');
VACUUM m;
CALL swept('m');
CALL cheap('UPDATE t SET a = a + 10', writes => 1);
CALL twins('REFRESH MATERIALIZED VIEW m');
CALL finds('SELECT a FROM m WHERE a > 0', '31 32');
CALL finish();
