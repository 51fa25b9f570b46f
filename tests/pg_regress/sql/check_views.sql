-- What warm_chains and warm_stale show.
CALL fresh_t(4);
CALL twins('ALTER TABLE t SET (fillfactor = 100);
            CREATE INDEX t_partial ON t (id) WHERE b < 100;
            CREATE INDEX t_hash ON t USING hash (b);
            CREATE INDEX t_brin ON t USING brin (a)');
CREATE VIEW chains AS SELECT root, "offset", kind, state, noted_columns FROM warm_chains('t', 0);
SELECT * FROM chains;
SELECT * FROM warm_stale('t');

-- A chain is shown oldest first, and each version's xmax is the next one's xmin.
BEGIN;
CALL cheap('UPDATE t SET a = 100 WHERE id = 1; UPDATE t SET a = 200 WHERE id = 1');
SELECT * FROM chains;
SELECT t_xmin = pg_current_xact_id()::xid AS made_by_us, t_xmax = pg_current_xact_id()::xid AS ended_by_us
FROM warm_chains('t', 0) WHERE root = 1;
SELECT * FROM warm_stale('t');
COMMIT;

-- A key that the row returns to is no longer stale. That of an update that was rolled back is, and
-- so is the entry of a row that has left a partial index. A deleted row's entries are merely dead.
CALL cheap('UPDATE t SET a = 1 WHERE id = 1');
BEGIN;
CALL cheap('UPDATE t SET a = 300 WHERE id = 2');
ROLLBACK;
CALL cheap('UPDATE t SET b = NULL WHERE id = 3');
CALL twins('DELETE FROM t WHERE id = 4');
SELECT * FROM warm_stale('t');

-- Pruning leaves redirects, dead pointers and the note; the sweep then takes the last two.
VACUUM (INDEX_CLEANUP off) t;
SELECT * FROM chains;
VACUUM t;
SELECT * FROM chains;
SELECT * FROM warm_stale('t');

-- A note cannot tell apart columns that are fifteen apart.
SELECT format('CREATE TABLE wide (%s) USING warm', string_agg(format('c%s int', n), ', ')) AS command
FROM generate_series(1, 40) n \gset
:command;
ALTER TABLE wide DROP c17;
CREATE INDEX wide_2 ON wide (c2);
CREATE INDEX wide_3 ON wide (c3);
CREATE INDEX wide_32 ON wide (c32);
INSERT INTO wide DEFAULT VALUES;
UPDATE wide SET c2 = 1;
SELECT noted_columns FROM warm_chains('wide', 0) WHERE kind = 'note';
SELECT * FROM warm_stale('wide');

-- The counts agree with the server's own tools, over many pages.
CALL fresh_t(2000);
CALL cheap('UPDATE t SET a = -a WHERE id % 2 = 0 AND id <= 1000');
SELECT index, noted_pages = noted_pages('t') AS on_all_noted_pages, entries - entries(index) AS miscounted,
       entries - stale_entries AS needed, stale_entries
FROM warm_stale('t');
CALL finish();
