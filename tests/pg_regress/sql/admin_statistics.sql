-- warm_stat_tables counts for each table, across sessions, until warm_stat_reset.
CALL fresh_t(20);
CALL twins('ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE');
CREATE VIEW counts AS
SELECT relname, (SELECT string_agg(key || '=' || value, ' ' ORDER BY key COLLATE "C") FROM jsonb_each(to_jsonb(s))
                 WHERE key LIKE 'n\_%' AND value <> '0') AS counts
FROM warm_stat_tables s WHERE schemaname IN ('warm', 'heap') ORDER BY relid;
CREATE TABLE full_pages (id int PRIMARY KEY, a int, pad text) USING warm;
ALTER TABLE full_pages ALTER pad SET STORAGE PLAIN;
CREATE INDEX ON full_pages (a);
INSERT INTO full_pages VALUES (1, 1, repeat('x', 5000));
\pset format unaligned
TABLE counts;

CALL twins('UPDATE t SET a = a + 100 WHERE id <= 5');
CALL twins('UPDATE t SET a = a + 100, b = b + 100 WHERE id = 6');
CALL twins($$UPDATE t SET pad = 'hot' WHERE id = 7$$);
CALL twins('UPDATE t SET id = -id WHERE id IN (8, 9)');
UPDATE full_pages SET a = 2;
TABLE counts;

-- Another session's updates count at once, even if they are rolled back.
SELECT dblink_connect(format('host=%L port=%s dbname=%L user=%L', current_setting('unix_socket_directories'),
                             current_setting('port'), current_database(), current_user));
SELECT dblink_exec('BEGIN; UPDATE warm.t SET a = 0 WHERE id = 10;
                    SET warm.enabled = off; UPDATE warm.t SET a = 0 WHERE id IN (11, 12, 13); ROLLBACK');
SELECT dblink_disconnect();
VACUUM t;
TABLE counts;

-- Anybody may look. Resetting needs a grant.
CREATE ROLE regress_warm_watcher;
SET ROLE regress_warm_watcher;
SELECT n_tup_warm_upd FROM warm_stat_tables WHERE schemaname = 'warm' AND relname = 't';
SELECT warm_stat_reset();
RESET ROLE;
BEGIN;
GRANT EXECUTE ON FUNCTION warm_stat_reset TO regress_warm_watcher;
SET ROLE regress_warm_watcher;
SELECT warm_stat_reset();
ROLLBACK;
DROP ROLE regress_warm_watcher;
TABLE counts;
CALL twins('UPDATE t SET b = 0 WHERE id = 1');
TABLE counts;
CALL finish();
