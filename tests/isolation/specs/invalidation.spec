# Another session's DDL invalidates the table's and the index's cache entries under a running scan
# and a running build, which take the messages in when they next acquire a lock.

setup { CALL fresh_t(100); }
setup { CALL cheap('UPDATE t SET a = a + 1'); }
teardown { CALL finish(); }

session worker
setup { CALL new_session(); SET enable_seqscan = off; SET enable_bitmapscan = off; }
step begin { BEGIN; }
step no_index_only { SET LOCAL enable_indexonlyscan = off; }
step open { DECLARE c CURSOR FOR SELECT a FROM t WHERE a > 90; MOVE 1 IN c; }
step lock_something { LOCK heap.t IN SHARE MODE; }
step rest { CALL rest_is('c', '92 93 94 95 96 97 98 99 100 101'); }
step new_scan { CALL finds('SELECT a FROM t WHERE a > 0', '100 rows'); }
step commit { COMMIT; }
# The key pauses at row 50, and then takes a new lock.
step create_key {
    CREATE FUNCTION slow_key(a int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        IF a = 50 THEN
            PERFORM pg_advisory_xact_lock_shared(4242);
            PERFORM FROM heap.t;
        END IF;
        RETURN a;
    END $$;
}
step build { CREATE INDEX t_slow ON t (slow_key(a)); }
step built { CALL finds('SELECT a FROM t WHERE warm.slow_key(a) > 0', '100 rows', 'index bitmap'); }

session ddl
setup { CALL new_session(); }
step hold { CALL hold(); }
step resume { CALL resume(); }
step alter { ALTER TABLE t SET (fillfactor = 21); ALTER INDEX t_a SET (fillfactor = 80); }
step grant { GRANT SELECT ON t TO PUBLIC; }

permutation begin no_index_only open alter lock_something rest new_scan commit
permutation begin open alter lock_something new_scan rest commit
permutation create_key hold build grant resume built
