-- On a large table we set the visibility map ourselves, and the server's pass skips those pages.
-- The map, the free space and the statistics must end up as heap's do.
SET warm.test_mode = large;
\set flush 'DO $$BEGIN PERFORM pg_stat_force_next_flush(); END$$;'
\set vacuum ':flush VACUUM warm.t; VACUUM heap.t; :flush'
CALL fresh_t(4000);
CALL at_least(pages('t'), 80);
:vacuum
CALL yields($$all_visible('t'), (SELECT reltuples FROM pg_class WHERE oid = 't'::regclass)$$, '(t,4000)');

CALL cheap('UPDATE t SET a = -a WHERE id % 10 = 0; DELETE FROM t WHERE id % 10 = 1 AND id < 2000');
:vacuum
CALL swept('t');
CALL yields($$all_visible('t'), (SELECT count(*) FROM pg_check_frozen('t'))$$, '(t,0)');
CALL yields($$SELECT (reltuples, relallvisible = relpages) FROM pg_class WHERE oid = 't'::regclass$$, '(3800,t)');
CALL yields($$SELECT (n_live_tup, n_dead_tup, vacuum_count) FROM pg_stat_user_tables WHERE relid = 't'::regclass$$,
            '(3800,0,2)');

-- The room that a deletion leaves is used again.
CALL twins('DELETE FROM t WHERE id <= 3000');
:vacuum
SELECT pages('t') AS before \gset
CALL twins('INSERT INTO t SELECT i, i, i FROM generate_series(1, 2000) i');
CALL at_most(pages('t'), :before);

-- A page with something to freeze is not hidden from the server's pass.
:vacuum
CALL cheap('UPDATE t SET a = -a WHERE id % 10 = 2 AND id > 3000');
SET vacuum_freeze_min_age = 0;
VACUUM t;
RESET vacuum_freeze_min_age;
CALL yields($$SELECT bool_and(all_frozen) FROM pg_visibility_map('t')
              WHERE blkno IN (SELECT (ctid::text::point)[0] FROM t WHERE id % 10 = 2 AND id > 3000)$$);
CALL yields($$SELECT count(*) FROM pg_check_frozen('t')$$, '0');

-- Nor is a page marked that some snapshot does not see whole.
SELECT dblink_connect(format('host=%L port=%s dbname=%L user=%L', current_setting('unix_socket_directories'),
                             current_setting('port'), current_database(), current_user));
SELECT dblink_exec('BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$BEGIN PERFORM FROM pg_class; END$$');
CALL twins('INSERT INTO t SELECT i, i, i FROM generate_series(5001, 5100) i; DELETE FROM t WHERE id = 7');
:vacuum
CALL yields($$SELECT bool_or(all_visible) FROM pg_visibility_map('t')
              WHERE blkno IN (SELECT (ctid::text::point)[0] FROM t WHERE id > 5000)$$, 'false');
CALL yields($$pg_stat_get_dead_tuples('t'::regclass)$$, '1');
SELECT dblink_exec('COMMIT'), dblink_disconnect();

-- An empty end is cut off.
CALL twins('DELETE FROM t');
:vacuum
CALL yields($$pages('t'), (SELECT reltuples FROM pg_class WHERE oid = 't'::regclass)$$, '(0,0)');
RESET warm.test_mode;
CALL finish();
