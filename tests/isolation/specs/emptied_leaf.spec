# VACUUM drops an empty leaf along with its empty neighbour, and waits for no pin on it. So a scan's
# deletion must not empty a leaf whose stale entries an index-only cursor has copied.

setup { CALL fresh(); }
setup {
    CREATE TABLE t (id int, a int) USING warm WITH (fillfactor = 40);
    INSERT INTO t SELECT i, 10 * i FROM generate_series(1, 2000) i;
    CREATE INDEX t_a ON t (a);
}
# A reader that has found no visibility map may not look for one again.
setup { VACUUM t; }
setup { UPDATE t SET a = a + 1000000 WHERE id <= 700; }
teardown { CALL finish(); }

session reader
setup { CALL new_session(); SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; }
step open {
    BEGIN;
    DECLARE c CURSOR FOR SELECT a FROM t WHERE a <= 7010 ORDER BY a DESC;
    FETCH 1 FROM c;
}
step rest {
    DO $$BEGIN
        WHILE NOT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'BufferPin')
              AND pg_stat_get_vacuum_count('t'::regclass) = 1
        LOOP
            PERFORM pg_sleep(0.001), pg_stat_clear_snapshot();
        END LOOP;
    END$$;
    FETCH ALL FROM c;
    COMMIT;
}

session other
setup { CALL new_session(); SET enable_seqscan = off; SET enable_bitmapscan = off; }
# The cursor's one live entry moves to the new right half.
step split { INSERT INTO t SELECT 0, a FROM generate_series(7011, 7310) a WHERE a % 10 <> 0 LIMIT 60; }
step read_old_keys { SELECT count(id) FROM t WHERE a <= 7000; }
step deleted { CALL yields($$counter('t', 'n_tup_warm_upd'), counter('t', 'n_stale_removed_scan') > 600$$, '(700,t)'); }
step vacuum { VACUUM t; }
step swept { CALL yields($$noted_pages('t'), entries('t_a')$$, '(0,2060)'); }

permutation open split read_old_keys deleted vacuum(*,rest) rest vacuum swept
