-- VACUUM knows a chain's key by a short fingerprint. It must take the same one from the row and from
-- the entry, for any type, and not mistake keys whose short fingerprints collide.
CREATE PROCEDURE public.churn_keys() LANGUAGE plpgsql AS $$
BEGIN
    CALL fresh();
    CALL twins($s$
        CREATE TABLE t (id int, small int2, amount numeric, code bpchar, long text, label name, address inet,
                        pair_a int, pair_b int) WITH (fillfactor = 10);
        INSERT INTO t SELECT i, -i, i % 3, 'a' || repeat(' ', i % 3), repeat('ab', 500 + i), 'n' || i,
                             '10.0.0.1', nullif(i % 2, 0), NULL FROM generate_series(1, 60) i;
        CREATE INDEX ON t (small) INCLUDE (pair_b);
        CREATE INDEX ON t (amount);
        CREATE INDEX ON t (code);
        CREATE INDEX ON t (long);
        CREATE INDEX ON t USING hash (label);
        CREATE INDEX ON t (label);
        CREATE INDEX ON t (address);
        CREATE INDEX ON t (pair_a, pair_b);
        CREATE INDEX ON t (upper(long), (small + 1)) WHERE pair_a IS NULL$s$);
    COMMIT;
    -- The other rows keep their entries, which deduplication has merged across their blanks.
    CALL cheap($s$UPDATE t SET small = nullif(small * 2, -8), amount = amount + 0.50, code = 'b', long = long || 'c',
                               address = address + 1, pair_a = pair_b, pair_b = pair_a WHERE id % 2 = 0$s$);
    CALL cheap($s$UPDATE t SET small = NULL, pair_a = pair_b, pair_b = pair_a WHERE id % 6 = 1$s$);
    CALL cheap($s$UPDATE t SET label = 'm' || id WHERE id % 6 = 3$s$, share => 0.2);
END $$;

CALL churn_keys();
VACUUM t;
CALL swept('t');
CALL finds($$SELECT id FROM t WHERE code = 'a'$$, '30 rows', 'index bitmap');

-- Where two entries of a root match, both stay with their note, for a VACUUM with another seed.
CALL churn_keys();
SET warm.test_mode = collisions;
VACUUM t;
CALL sound();
CALL at_least(noted_pages('t'), 10);
RESET warm.test_mode;
VACUUM t;
CALL swept('t');
CALL at_least(counter('t', 'n_stale_removed_vacuum'), 200);

-- Three entries of one root collide, and some rows are gone.
CALL fresh_t(20);
CALL cheap('UPDATE t SET a = a + 100', times => 2);
CALL twins('DELETE FROM t WHERE id > 15');
SET warm.test_mode = collisions;
VACUUM t;
CALL sound();
RESET warm.test_mode;
VACUUM t;
CALL swept('t');
DROP PROCEDURE public.churn_keys;
CALL finish();
