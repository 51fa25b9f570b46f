-- DDL that fails or is rolled back leaves no entry without its note, and no index unarmed.
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE regress_elsewhere LOCATION '';

-- SET TABLESPACE copies the table and not its indexes, so a note would go with the copy.
CALL fresh_t(10);
BEGIN;
CALL twins('ALTER TABLE t SET TABLESPACE regress_elsewhere');
CALL takes('disabled', 'UPDATE t SET a = 5000 WHERE id = 7');
ROLLBACK;
CALL finds('SELECT a FROM t WHERE a = 5000', 'none');
CALL finds('SELECT count(*) FROM t WHERE a > 0', '10');

-- What counts is whether the index's files go back with the table's.
CALL fresh_t(10);
BEGIN;
CALL twins('TRUNCATE t; INSERT INTO t VALUES (7, 7, 7)');
CALL cheap('UPDATE t SET a = 8');
SAVEPOINT moved;
CALL twins('ALTER TABLE t SET TABLESPACE regress_elsewhere');
CALL takes('disabled', 'UPDATE t SET a = 5000');
ROLLBACK TO moved;
CALL finds('SELECT a FROM t WHERE a > 0', '8');
CALL twins('ALTER TABLE t SET TABLESPACE regress_elsewhere; REINDEX TABLE t');
CALL cheap('UPDATE t SET a = 9');
ROLLBACK TO moved;
COMMIT;
CALL finds('SELECT a FROM t WHERE a > 0', '8');

-- The other way round, and after the commit, updates are cheap.
CALL fresh_t(10);
BEGIN;
CALL twins('ALTER INDEX t_a SET TABLESPACE regress_elsewhere; REINDEX INDEX t_b');
CALL cheap('UPDATE t SET a = -a, b = -b');
ROLLBACK;
CALL sound();
CALL twins('ALTER TABLE t SET TABLESPACE regress_elsewhere');
CALL cheap('UPDATE t SET a = -a');
CALL sound();

-- A drop that fails near its end has destroyed the index's cache entry, and announces nothing.
CALL fresh_t(10);
CALL twins($$CREATE UNIQUE INDEX t_once ON t (b) WHERE pad IS NULL;
             COMMENT ON INDEX t_a IS ''''; COMMENT ON INDEX t_once IS ''''$$);
CALL cheap($$UPDATE t SET a = 5000, pad = 'out' WHERE id = 7$$);
SELECT dblink_connect('other', format('host=%s port=%s dbname=%s', current_setting('unix_socket_directories'),
                                      current_setting('port'), current_database())) \gset
SELECT dblink_exec('other', 'BEGIN; LOCK pg_description IN SHARE MODE') \gset
SET lock_timeout = '20ms';
CALL fails('DROP INDEX t_a', '55P03');
CALL finds('SELECT a FROM t WHERE a = 7', 'none');
CALL fails('DROP INDEX t_once', '55P03');
CALL twins('INSERT INTO t VALUES (11, 11, 7)');
\set VERBOSITY sqlstate
DROP INDEX t_a;
RESET lock_timeout;
SELECT dblink_disconnect('other') \gset
CALL finds('SELECT id FROM t WHERE a = 7 OR id = 1', '1', 'bitmap', via => 'BitmapOr');
CALL finds('SELECT a FROM t WHERE a = 7', 'none');
CALL finish();
DROP TABLESPACE regress_elsewhere;
