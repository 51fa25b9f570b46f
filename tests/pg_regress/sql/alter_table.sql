-- ALTER TABLE over chains with stale entries.
CALL fresh_t(50);
\set churn 'CALL cheap($$UPDATE t SET a = a + 100$$);'
\set compare 'CALL finds($$SELECT a FROM t WHERE a > 0$$, ''50 rows''); CALL sound();'

-- A column that old versions lack takes its value from the catalog.
:churn
CALL twins('ALTER TABLE t ADD c int DEFAULT 7; CREATE INDEX t_c ON t (c)');
CALL cheap('UPDATE t SET a = a + 1 WHERE id <= 10', writes => 1);
CALL cheap('UPDATE t SET c = 8 WHERE id BETWEEN 6 AND 15', writes => 1);
CALL cheap('UPDATE t SET c = NULL WHERE id = 16', writes => 1);
CALL finds('SELECT c FROM t WHERE c = 7', '39 rows');
VACUUM t;
CALL swept('t');

-- Dropping a noted column, and the columns before an indexed one.
CALL cheap('UPDATE t SET b = -b, c = 9', writes => 2);
CALL twins('ALTER TABLE t DROP b, DROP pad');
CALL cheap('UPDATE t SET c = 10', writes => 1);
CALL finds('SELECT c FROM t WHERE c > 0', '50 rows');
VACUUM t;
CALL swept('t');

-- A change of type with a rewrite, without one but with a new index, and with the old index kept.
:churn
CALL twins('ALTER TABLE t ALTER a TYPE bigint');
:compare
CALL twins($$ALTER TABLE t ADD s varchar(5) DEFAULT 'a'; CREATE INDEX t_s ON t (s)$$);
CALL cheap($$UPDATE t SET s = 'b', c = 11$$, writes => 2);
CALL twins('ALTER TABLE t ALTER s TYPE text, ALTER c TYPE oid');
CALL finds($$SELECT s FROM t WHERE s > ''$$, '50 rows');
CALL finds('SELECT c FROM t WHERE c > 0::oid', '50 rows');
CALL cheap($$UPDATE t SET s = 'a'$$);
CALL finds($$SELECT s FROM t WHERE s > ''$$, '50 rows');
CALL twins('ALTER TABLE t ALTER s TYPE text COLLATE "POSIX"');
CALL cheap($$UPDATE t SET s = 'b'$$);
CALL finds($$SELECT s FROM t WHERE s > ''$$, '50 rows');

-- Entries of a composite key may be older than its last attribute.
CALL twins('CREATE TYPE pair AS (x int, y int); CREATE TABLE shapes (p pair, n int);
            CREATE INDEX shapes_p ON shapes (p); CREATE INDEX ON shapes (n);
            INSERT INTO shapes VALUES ((1, 1), 1), ((2, 2), 2)');
CALL cheap('UPDATE shapes SET p.y = 3 WHERE n = 1');
CALL twins('ALTER TYPE pair ADD ATTRIBUTE z int');
CALL twins('UPDATE shapes SET p.y = 1 WHERE n = 1');
CALL finds('SELECT p FROM shapes ORDER BY p', '2 rows', 'index only');
VACUUM shapes;
CALL swept('shapes');

-- Validation reads current versions only.
CALL twins($$ALTER TABLE t ADD CHECK (s = 'b'), ALTER a SET NOT NULL$$);
CALL fails($$ALTER TABLE t ADD CONSTRAINT stale CHECK (s = 'a')$$, '23514', 'stale');

-- Names, options and the replica identity.
:churn
CALL twins('ALTER TABLE t RENAME a TO z; ALTER INDEX t_a RENAME TO t_z; ALTER INDEX t_z SET (deduplicate_items = off)');
CALL cheap('UPDATE t SET z = z + 1', writes => 1);
CALL twins('ALTER TABLE t RENAME z TO a; ALTER TABLE t REPLICA IDENTITY FULL');
:churn :compare

-- Moving the files copies notes and stale entries as they are.
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE regress_warm LOCATION '';
:churn
CALL twins('ALTER TABLE t SET TABLESPACE regress_warm; ALTER INDEX t_z SET TABLESPACE regress_warm');
CALL at_least(noted_pages('t'), 1);
:compare
VACUUM t;
CALL swept('t');

-- A prepared statement notices the indexes that come and go between its runs.
PREPARE bump AS UPDATE t SET a = a + 1;
SET plan_cache_mode = force_generic_plan;
CALL cheap('EXECUTE bump', writes => 1);
CALL twins('CREATE INDEX t_gist ON t USING gist (a)');
CALL takes('ineligible', 'EXECUTE bump');
CALL twins('DROP INDEX t_gist; CREATE INDEX t_ca ON t (c, a)');
CALL cheap('EXECUTE bump', writes => 2);
BEGIN;
CALL twins('DROP INDEX t_ca');
CALL cheap('EXECUTE bump', writes => 1);
ROLLBACK;
CALL cheap('EXECUTE bump');
:compare
CALL finish();
DROP TABLESPACE regress_warm;
