-- What updates write to the WAL.
CALL fresh();
-- The least of several updates, which leaves out page images and pruning.
CREATE FUNCTION wal_bytes(twin text, statement text) RETURNS int LANGUAGE sql
RETURN (SELECT min((measured(twin, statement)->'WAL Bytes')::int) FROM generate_series(1, 3));

-- The unchanged part of a row costs nothing, and nor do its unchanged indexes.
CALL twins('CREATE TABLE narrow (a int, b int, c int, d int, e int, f int, pad text);
            CREATE TABLE wide (LIKE narrow);
            CREATE INDEX ON narrow (a); CREATE INDEX ON wide (a); CREATE INDEX ON wide (b); CREATE INDEX ON wide (c);
            CREATE INDEX ON wide (d); CREATE INDEX ON wide (e); CREATE INDEX ON wide (f);
            INSERT INTO narrow VALUES (1, 1, 1, 1, 1, 1, noise(1, 1));
            INSERT INTO wide VALUES (1, 1, 1, 1, 1, 1, noise(1, 30))');
SELECT wal_bytes('warm', 'UPDATE narrow SET a = a + 1') AS narrow, wal_bytes('heap', 'UPDATE narrow SET a = a + 1') AS narrow_heap,
       wal_bytes('warm', 'UPDATE wide SET a = a + 1') AS wide, wal_bytes('heap', 'UPDATE wide SET a = a + 1') AS wide_heap \gset
CALL yields($$counter('narrow', 'n_tup_warm_upd'), counter('wide', 'n_tup_warm_upd')$$, '(3,3)');
CALL at_most(:wide, :narrow + 8);
CALL at_most(:wide, :wide_heap / 2);
-- With a single index, that is just what heap writes.
CALL at_most(:narrow, :narrow_heap);
CALL sound();

-- Heap's update, a generic record if the note grows, and an insert into the changed index. VACUUM,
-- too, adds only generic records to the server's own, so recovery needs no library.
CREATE EXTENSION pg_walinspect SCHEMA warm;
CREATE FUNCTION records(since pg_lsn) RETURNS TABLE (lsn pg_lsn, rel regclass, manager text) LANGUAGE sql AS $$
    SELECT start_lsn, pg_filenode_relation(0, substring(block_ref FROM 'rel \d+/\d+/(\d+) fork main')::oid), resource_manager
    FROM pg_get_wal_records_info(since, pg_current_wal_flush_lsn())
    WHERE resource_manager <> 'XLOG'
$$;
SELECT pg_current_wal_flush_lsn() AS since \gset
CALL cheap('UPDATE wide SET b = 2', writes => 1);
SELECT rel, manager FROM records(:'since') WHERE rel::text ~ '^wide' ORDER BY lsn;
SELECT pg_current_wal_flush_lsn() AS later \gset
CALL cheap('UPDATE wide SET b = 3', writes => 1);
SELECT rel, manager FROM records(:'later') WHERE rel::text ~ '^wide' ORDER BY lsn;
VACUUM wide;
CALL twins('CREATE TABLE flushes_the_wal ()');
SELECT DISTINCT rel::text COLLATE "C", manager COLLATE "C" FROM records(:'since') WHERE rel::text ~ '^wide' ORDER BY 1, 2;

-- Unlogged and temporary tables. A page that any WAL record has touched bears that record's LSN,
-- and the WAL begins at 0/1000000.
CALL twins('CREATE UNLOGGED TABLE u (id int PRIMARY KEY, a int) WITH (fillfactor = 30); CREATE INDEX u_a ON u (a);
            INSERT INTO u SELECT i, i FROM generate_series(1, 500) i');
CREATE TEMP TABLE tmp (id int PRIMARY KEY, a int) USING warm WITH (fillfactor = 30);
CREATE INDEX tmp_a ON tmp (a);
INSERT INTO tmp SELECT i, i FROM generate_series(1, 500) i;
CALL cheap('UPDATE u SET a = a + 1000', writes => 1);
UPDATE tmp SET a = a + 1000;
CALL yields($$entries('tmp_pkey'), entries('tmp_a')$$, '(500,1000)');
CALL finds('SELECT a FROM u WHERE a > 250', '500 rows');
CALL yields($$cardinality(scan('warm', 'index', 'SELECT a FROM tmp WHERE a > 250'))$$, '500');
CALL yields($$cardinality(scan('warm', 'bitmap', 'SELECT a FROM tmp WHERE a < 1000'))$$, '0');
CALL yields($$entries('u_a') < 1000 AND entries('tmp_a') < 1000$$);
-- Their change counter moves with each link, though nothing else is left for us to write.
SELECT last_change('u') AS changes \gset
CALL cheap('UPDATE u SET a = a + 1 WHERE id = 1', times => 3);
CALL yields(format($$last_change('u') - %L$$, :'changes'), '3');
CALL yields($$wal_bytes('warm', 'UPDATE tmp SET a = a + 1 WHERE id = 1')$$, '0');
CALL yields($$SELECT max(wal_bytes(twin, 'UPDATE u SET a = a + 1 WHERE id = 1')) FROM unnest('{heap, warm}'::text[]) twin$$, '0');
VACUUM u, tmp;
CALL swept('u');
CALL yields($$entries('tmp_a'), noted_pages('tmp')$$, '(500,0)');
CALL yields($$greatest(last_change('u'), last_change('u_a'), last_change('tmp'), last_change('tmp_a')) < '0/1000000'$$);

-- ON COMMIT DELETE ROWS rebuilds the indexes of a table that had notes.
CREATE TEMP TABLE scratch (a int) USING warm ON COMMIT DELETE ROWS;
CREATE INDEX scratch_a ON scratch (a);
BEGIN;
INSERT INTO scratch VALUES (1);
UPDATE scratch SET a = 2;
CALL yields($$noted_pages('scratch'), scan('warm', 'only', 'SELECT a FROM scratch WHERE a > 0')$$, '(1,{2})');
COMMIT;
CALL yields($$pages('scratch'), entries('scratch_a')$$, '(0,0)');
DROP TABLE tmp, scratch;

-- Changing persistence with stale entries present.
CALL cheap('UPDATE u SET a = -a');
CALL twins('ALTER TABLE u SET LOGGED');
CALL swept('u');
CALL cheap('UPDATE u SET a = -a');
CALL twins('ALTER TABLE u SET UNLOGGED');
CALL swept('u');
CALL finish();
