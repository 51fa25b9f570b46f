-- Tables learn how much room their updates need, and stay close to heap's size.
CALL fresh_t();
CREATE PROCEDURE load(row_count int = 20000, fillfactor int = 100) LANGUAGE plpgsql AS $$
BEGIN
    CALL twins(format('DROP TABLE t;
                       CREATE TABLE t (id int PRIMARY KEY, a int, b int, pad text) WITH (fillfactor = %s);
                       CREATE INDEX ON t (a); CREATE INDEX ON t (b);
                       INSERT INTO t SELECT i, i, i, repeat($s$x$s$, 150) FROM generate_series(1, %s) i', fillfactor, row_count));
END $$;
CREATE FUNCTION fill() RETURNS bigint LANGUAGE sql RETURN counter(to_regclass('t'), 'fillfactor_in_force');
CREATE PROCEDURE size_within(ratio numeric) LANGUAGE plpgsql AS $$
BEGIN
    CALL at_most(pages('t'), pages('heap.t') * ratio);
END $$;
-- A few neighbours are updated together, again and again.
\set batch 'UPDATE t SET a = a + 1 WHERE id BETWEEN $1 % 10 * 100 + 1 AND $1 % 10 * 100 + 100'
SET enable_seqscan = off;

-- New rows get room too, while the file may grow for it.
CALL load(400);
CALL twins('UPDATE t SET a = a + 1 WHERE id <= 130', times => 2);
CALL twins($$INSERT INTO t SELECT i, i, i, repeat('x', 150) FROM generate_series(-40, -1) i$$);
CALL cheap('UPDATE t SET a = a + 1 WHERE id < 0', share => 0.9);
-- Without room neighbours leave their page each time.
CALL load();
SET warm.auto_room = off;
CALL takes('page_full', :'batch', share => 0.6, times => 60);
CALL yields('fill()', '100');
RESET warm.auto_room;
CALL twins(:'batch', times => 20);
CALL cheap(:'batch', share => 0.9, times => 60);
CALL yields('fill() BETWEEN 44 AND 85');
CALL size_within(1.1);
CALL yields($$SELECT reloptions FROM pg_class WHERE oid = 't'::regclass$$, '{fillfactor=100}');
-- The table's own fillfactor is the upper bound, and all that counts when the setting is off.
ALTER TABLE t SET (fillfactor = 30);
CALL yields('fill()', '30');
ALTER TABLE t SET (fillfactor = 100);
SET warm.auto_room = off;
CALL yields('fill()', '100');
RESET warm.auto_room;
-- The room is given back once inserts take over.
CALL twins($$INSERT INTO t SELECT i, i, i, repeat('x', 150) FROM generate_series(30001, 33000) i$$);
CALL yields('fill()', '100');
CALL size_within(1.1);
CALL sound();

-- Backends that each make ten updates learn together.
CALL load();
DO $$
BEGIN
    FOR n IN 1..30 LOOP
        PERFORM dblink_exec(format('host=%L port=%s dbname=%L user=%L', current_setting('unix_socket_directories'),
                                   current_setting('port'), current_database(), current_user),
                            format('UPDATE warm.t SET a = 0 WHERE id BETWEEN %1$s AND %1$s + 9', n * 500));
    END LOOP;
END $$;
CALL at_most(fill(), 85);

-- Inserts alone, by any route, cost no page.
CALL load();
CALL twins($$INSERT INTO t SELECT i, i, i FROM generate_series(19000, 25000) i ON CONFLICT DO NOTHING$$);
COPY heap.t (id) FROM PROGRAM 'seq 30000 35000';
COPY warm.t (id) FROM PROGRAM 'seq 30000 35000';
CALL size_within(1);
CALL yields('fill()', '100');

-- One update of every row: at once, in chunks, or scattered.
CALL load();
CALL twins('UPDATE t SET a = -a');
CALL size_within(1.1);
CALL load();
CALL twins('UPDATE t SET a = -a WHERE id BETWEEN $1 * 500 - 499 AND $1 * 500', times => 40);
CALL size_within(1.1);
CALL load();
CALL twins('UPDATE t SET a = -a WHERE id = ANY (ARRAY(SELECT generate_series($1, 20000, 40)))', times => 40);
CALL size_within(1.1);

-- Every row, over and over, with VACUUM in between.
\set round 'CALL twins($$UPDATE t SET a = a + 1 WHERE id BETWEEN $1 * 500 - 499 AND $1 * 500$$, times => 20); VACUUM warm.t, heap.t;'
CALL load(10000);
:round :round :round :round
CALL size_within(1.3);
CALL sound();

-- Rows that are inserted and then updated, of which some are compressed to a small size.
CALL load(0);
CALL twins($$INSERT INTO t SELECT i, i, i, repeat('x', CASE i % 10 WHEN 0 THEN 4000 ELSE 20 END)
             FROM generate_series($1 * 100, $1 * 100 + 99) i;
             UPDATE t SET a = -a WHERE id >= $1 * 100$$, times => 150);
CALL size_within(1.3);

-- Rows so narrow that their chains' line pointers take all that a table may spare.
CALL twins('DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, a int); CREATE INDEX ON t (a); CREATE INDEX ON t ((id + 0));
            INSERT INTO t SELECT i, i FROM generate_series(1, 12000) i');
\set round 'CALL twins($$UPDATE t SET a = a + 1 WHERE id = ANY (ARRAY(SELECT generate_series($1, 12000, 40)))$$, times => 40); VACUUM warm.t, heap.t;'
:round :round :round :round
CALL size_within(1.3);

-- One batch under an old snapshot.
CALL load();
SELECT dblink_connect(format('host=%L port=%s dbname=%L user=%L', current_setting('unix_socket_directories'),
                             current_setting('port'), current_database(), current_user));
SELECT dblink_exec('BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields($$true$$)');
CALL twins('UPDATE t SET a = -a WHERE id <= 2400');
CALL size_within(1.1);
SELECT dblink_disconnect();

-- Room is of no use to updates that write every index anyway.
CALL load(5000);
CALL twins('CREATE INDEX ON t USING gist (a)');
CALL twins(:'batch', times => 60);
CALL size_within(1.1);

CALL yields($$warm_stat_fillfactor(0) IS NULL AND warm_stat_fillfactor('t_pkey'::regclass) IS NULL$$);
RESET enable_seqscan;
CALL finish();
