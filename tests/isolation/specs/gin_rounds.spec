# Each round of VACUUM flushes GIN's pending list: a later round frees rows that came after the first.

setup { CALL fresh(); }
setup {
    CREATE UNLOGGED TABLE t (id int, a int, tags int[], pad char(200) DEFAULT '') USING warm WITH (fillfactor = 45);
    INSERT INTO t SELECT i, i, ARRAY[0] FROM generate_series(1, 12000) i;
    CREATE INDEX ON t (a, pad);
    CREATE INDEX ON t USING gin (tags);
    UPDATE t SET a = a + 1;
    DELETE FROM t WHERE id % 100 = 50;
}
teardown { CALL finish(); }

session cleaner
setup { CALL new_session(); SET warm.test_mode = short_rounds; CALL at_point('vacuum_before_free'); }
step vacuum { VACUUM (INDEX_CLEANUP on) t; }
step done { CALL yields($$counter('t', 'n_stale_removed_vacuum') > 11000$$); }

session writer
setup { CALL new_session(); }
step hold { CALL hold(); }
step churn {
    DO $$BEGIN
        FOR n IN 1..60 LOOP
            UPDATE t SET tags = ARRAY[1, n] WHERE a = 11901;
            COMMIT;
        END LOOP;
    END$$;
}
step resume { CALL resume(); }
step fill { UPDATE t SET tags = ARRAY[2] WHERE id BETWEEN 11890 AND 11910 AND id <> 11900; }
step finds { CALL yields($$scan('warm', 'bitmap', 'SELECT id FROM t WHERE tags @> ARRAY[1]')$$, ARRAY[11900]::text); }

permutation hold vacuum churn resume done fill finds
