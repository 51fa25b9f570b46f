-- After a WARM update, heap links the next ones itself, because we hide their columns from it.
CALL fresh_t(3);
CALL twins('ALTER TABLE t ADD tags numeric[], ADD h int; CREATE INDEX ON t USING gin (tags); CREATE INDEX t_h ON t USING hash (h)');
CREATE PROCEDURE links_in(records int) LANGUAGE plpgsql AS $$
DECLARE
    statement text := 'UPDATE t SET a = a + 100 WHERE id = 3';
BEGIN
    PERFORM run_on('heap', statement);
    CALL yields(measured('warm', statement)->>'WAL Records', records::text);
END $$;
CALL links_in(3);
CALL links_in(2);

-- The server's count of HOT updates takes in none that changed an indexed column.
BEGIN;
CALL takes('hot', $$UPDATE t SET pad = 'x', a = a WHERE id = 1$$);
SELECT pg_stat_get_xact_tuples_hot_updated('t'::regclass) AS hot \gset
CALL cheap('UPDATE t SET b = b + 100', writes => 1);
CALL yields($$pg_stat_get_xact_tuples_hot_updated('t'::regclass)$$, :'hot');
COMMIT;

-- A column that is never cheap is not hidden.
CALL takes('ineligible', $$UPDATE t SET a = a + 1, tags = '{1}' WHERE id = 1$$);
CALL links_in(2);

-- An update that must be ordinary after all is unlinked, and heap is not asked again for a while.
CALL cheap('UPDATE t SET h = 1 WHERE id = 2', writes => 1);
SELECT min(h) AS neighbour FROM generate_series(2, 1000) h WHERE hashint4(h) & 255 = hashint4(1) & 255 \gset
CALL takes('entry_clash', 'UPDATE t SET h = ' || :neighbour || ' WHERE id = 2');
CALL yields($$SELECT t_infomask2 & x'8000'::int FROM heap_page_items(get_raw_page('t', 0))
              WHERE lp = (SELECT (ctid::text::point)[1] FROM t WHERE id = 2)$$, '0');
CALL finds('SELECT id FROM t WHERE h = ' || :neighbour, '2', 'index bitmap');
CALL links_in(3);
CALL cheap('UPDATE t SET a = a + 100 WHERE id = 3', times => 4);
CALL links_in(2);
-- Nor is it after a run of HOT updates.
CALL takes('hot', 'UPDATE t SET pad = $1 WHERE id = 1', times => 4);
CALL links_in(3);
CALL sound();

-- Heap sees every column again after an error inside its update.
SET warm.test_mode = heap_links;
CALL twins('ALTER TABLE t ALTER pad SET STORAGE PLAIN');
BEGIN;
CALL cheap('UPDATE t SET a = a + 1');
CALL fails('UPDATE t SET a = 0, pad = noise(1, 300)', '54000');
CALL ordinary('UPDATE t SET a = a + 1');
COMMIT;
CALL finds('SELECT a FROM t WHERE a > 0', '3 rows');
CALL sound();

-- An error before the note leaves a chain with two keys, one of which nobody will ever see.
\set VERBOSITY sqlstate
\set fail 'CALL at_point($$update_before_link$$, $$error$$); UPDATE t SET a = 11; RESET warm.test_point;'
\set check 'CALL finds($$SELECT a FROM t WHERE a > 0$$, $$10$$); CALL sound();'
CALL fresh_t(); :fail CALL yields($$noted_pages('t')$$, '0'); :check VACUUM t; :check CALL swept('t');
CALL fresh_t(); :fail REINDEX TABLE t; :check
CALL fresh_t(); :fail CLUSTER t USING t_a; :check
CALL fresh_t(); :fail CALL cheap('UPDATE t SET a = 11', writes => 1); CALL finds('SELECT a FROM t WHERE a > 0', '11');
\set VERBOSITY default

-- The hidden columns may be all that are indexed, and may lie in any word of the server's set.
SELECT string_agg(format('c%s bool DEFAULT false', i), ', ') AS columns FROM generate_series(1, 150) i \gset
CALL twins(format('CREATE TABLE wide (%s); CREATE INDEX ON wide (c1); CREATE INDEX ON wide (c150);
                   INSERT INTO wide DEFAULT VALUES', :'columns'));
CALL cheap('UPDATE wide SET c150 = NOT c150', writes => 1, times => 3);
CALL takes('hot', 'UPDATE wide SET c100 = true');
CALL ordinary('UPDATE wide SET c150 = NULL');
CALL finds('SELECT c150 FROM wide WHERE c150 IS NULL', '1 rows');
CALL finish();
