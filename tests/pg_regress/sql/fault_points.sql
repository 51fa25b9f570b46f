-- An error, and a reset of all caches, at each pause point.
\set VERBOSITY sqlstate
\set prepare 'CALL fresh_t(100); CALL cheap($$UPDATE t SET a = a + 100; DELETE FROM t WHERE id > 90$$);'
\set recover 'RESET warm.test_point; CALL sound(); CALL finds($$SELECT a FROM t WHERE a > 0$$, $$90 rows$$);'
\set go_on 'CALL cheap($$UPDATE t SET a = id, b = -b$$); VACUUM t; CALL swept($$t$$);'
\set scan 'SELECT scan($$warm$$, $$index$$, $$SELECT a FROM t WHERE a > 0$$);'

-- Each of these lines reports one error.
:prepare CALL at_point('update_before_link', 'error'); UPDATE t SET a = id, b = -b; :recover :go_on
:prepare CALL at_point('update_before_insert', 'error'); UPDATE t SET a = id, b = -b; :recover :go_on
:prepare CALL at_point('update_after_probe', 'error'); UPDATE t SET a = id, b = -b; :recover :go_on
:prepare CALL at_point('purge_before_lock', 'error'); :scan :recover :go_on
:prepare CALL at_point('fetch_before_recheck', 'error'); :scan :recover :go_on
:prepare CALL at_point('vacuum_after_collect', 'error'); VACUUM t; :recover :go_on
:prepare CALL at_point('vacuum_after_sweep', 'error'); VACUUM t; :recover :go_on
:prepare CALL at_point('vacuum_before_free', 'error'); VACUUM t; :recover :go_on
SET warm.test_mode = 'witnesses large';
SET min_parallel_index_scan_size = 0;
:prepare CALL at_point('vacuum_between_passes', 'error'); VACUUM t; :recover :go_on
:prepare CALL at_point('vacuum_beside_workers', 'error'); VACUUM t; :recover :go_on
:prepare CALL at_point('vacuum_after_page', 'error'); VACUUM t; :recover :go_on
:prepare CALL at_point('vacuum_before_last_pass', 'error'); VACUUM t; :recover :go_on
RESET warm.test_mode;
RESET min_parallel_index_scan_size;
:prepare CALL at_point('build_page', 'error'); REINDEX INDEX t_a; :recover :go_on
:prepare CALL at_point('validate_page', 'error'); REINDEX INDEX CONCURRENTLY t_a; :recover DROP INDEX t_a_ccnew; :go_on

-- The error is caught in a subtransaction, while the outer one has a scan open and goes on to commit.
\set VERBOSITY default
:prepare
BEGIN;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
DECLARE c CURSOR FOR SELECT a FROM t WHERE a BETWEEN 85 AND 104;
MOVE 1 IN c;
DO $$
DECLARE
    point text;
BEGIN
    FOREACH point IN ARRAY '{update_before_link, update_before_insert, update_after_probe, fetch_before_recheck}'::text[] LOOP
        BEGIN
            CALL at_point(point, 'error');
            UPDATE t SET a = id WHERE a > 0;
            CALL require(false, point || ' was not reached');
        EXCEPTION WHEN internal_error THEN
        END;
    END LOOP;
END $$;
CALL cheap('UPDATE t SET a = id');
CALL rest_is('c', '102 103 104');
COMMIT;
:recover

-- After a reset of the caches the work goes on as if nothing had happened.
\set work 'CALL finds($$SELECT a FROM t WHERE a > 0$$, $$4 rows$$, $$index only$$); CALL cheap($$UPDATE t SET a = id WHERE a > 0$$);'
\set prepare 'CALL fresh_t(4); CALL cheap($$UPDATE t SET a = a + 100$$, times => 3);'
\set recover 'RESET warm.test_point; CALL finds($$SELECT a FROM t WHERE a > 0$$, $$4 rows$$); CALL sound();'
SET enable_seqscan = off;
SET enable_bitmapscan = off;
:prepare CALL at_point('update_before_link', 'invalidate'); :work :recover
:prepare CALL at_point('update_before_insert', 'invalidate'); :work :recover
:prepare CALL at_point('update_after_probe', 'invalidate'); :work :recover
:prepare CALL at_point('purge_before_lock', 'invalidate'); :work :recover
:prepare CALL at_point('fetch_before_recheck', 'invalidate'); :work :recover
:prepare CALL at_point('vacuum_after_collect', 'invalidate'); VACUUM t; CALL swept('t'); :recover
:prepare CALL at_point('vacuum_after_sweep', 'invalidate'); VACUUM t; CALL swept('t'); :recover
:prepare CALL at_point('vacuum_before_free', 'invalidate'); VACUUM t; CALL swept('t'); :recover
SET warm.test_mode = 'witnesses large';
SET min_parallel_index_scan_size = 0;
\set delete 'CALL twins($$INSERT INTO t VALUES (5, 5, 5); DELETE FROM t WHERE id = 5$$);'
:prepare :delete CALL at_point('vacuum_between_passes', 'invalidate'); VACUUM t; CALL swept('t'); :recover
:prepare :delete CALL at_point('vacuum_beside_workers', 'invalidate'); VACUUM t; CALL swept('t'); :recover
:prepare :delete CALL at_point('vacuum_after_page', 'invalidate'); VACUUM t; CALL swept('t'); :recover
:prepare :delete CALL at_point('vacuum_before_last_pass', 'invalidate'); VACUUM t; CALL swept('t'); :recover
RESET warm.test_mode;
RESET min_parallel_index_scan_size;
:prepare CALL at_point('build_page', 'invalidate'); REINDEX TABLE t; :recover
:prepare CALL at_point('validate_page', 'invalidate'); REINDEX TABLE CONCURRENTLY t; :recover
CALL finish();
