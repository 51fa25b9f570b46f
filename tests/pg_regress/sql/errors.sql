-- Errors that pass through the access method keep every field, and leave the table sound.
CALL fresh_t();
CALL twins($$
    CREATE FUNCTION picky(n int) RETURNS bool LANGUAGE plpgsql IMMUTABLE AS $f$
    BEGIN
        IF n = 13 THEN
            RAISE 'unlucky %', n USING ERRCODE = 'U0013', DETAIL = 'The detail.', HINT = 'The hint.',
                CONSTRAINT = 'luck', COLUMN = 'a column', DATATYPE = 'a type', TABLE = 'a table', SCHEMA = 'a schema';
        END IF;
        RETURN true;
    END $f$;
    CREATE INDEX t_picky ON t (id) WHERE picky(b);
    CREATE INDEX t_ratio ON t ((100 / a));
    CREATE INDEX t_pad ON t (pad);
    ALTER TABLE t ADD CONSTRAINT small CHECK (a < 1000)$$);
CALL cheap('UPDATE t SET a = 11, b = 21');

-- From an update: a predicate, an expression, a check, and an entry too large for its index.
CALL fails('UPDATE t SET a = 12, b = 13', 'U0013', 'luck');
CALL fails('UPDATE t SET a = 0', '22012');
-- Of two errors, the first index's is raised.
CALL fails('INSERT INTO t VALUES (2, 1); UPDATE t SET id = 2, a = 0 WHERE id = 1', '23505', 't_pkey');
CALL fails('INSERT INTO t VALUES (2, 1); UPDATE t SET id = 2, b = 13 WHERE id = 1', '23505', 't_pkey');
CALL fails('UPDATE t SET id = 2, a = 0', '22012');
CALL fails('UPDATE t SET a = 1000', '23514', 'small');
CALL fails('UPDATE t SET a = 12, pad = noise(1, 500)', '54000');
-- The detail of this one names the TID, which is the chain's root here.
DO $$
DECLARE
    index text;
BEGIN
    UPDATE t SET a = 12, pad = noise(1, 100);
    CALL require(false, 'the entry fitted');
EXCEPTION WHEN program_limit_exceeded THEN
    GET STACKED DIAGNOSTICS index = CONSTRAINT_NAME;
    CALL require(index = 't_pad', index);
END $$;
CALL finds('SELECT a FROM t WHERE a > 0', '11');
CALL sound();

-- From index builds, rewrites and inserts.
CALL twins('INSERT INTO t VALUES (2, 13, 21)');
CALL fails('CREATE INDEX ON t (id) WHERE picky(a)', 'U0013', 'luck');
CALL fails('CREATE INDEX ON t USING brin (id) WHERE picky(a)', 'U0013', 'luck');
CALL fails('CREATE UNIQUE INDEX b_once ON t (b)', '23505', 'b_once');
CALL fails('ALTER TABLE t ALTER id TYPE bigint USING 1', '23505', 't_pkey');
CALL fails('INSERT INTO t VALUES (3, 3, 13)', 'U0013', 'luck');
CALL fails('INSERT INTO t VALUES (NULL)', '23502');
-- From a statement that is in the middle of an index scan.
SET enable_seqscan = off;
CALL fails('SELECT picky(a) FROM t WHERE a > 0', 'U0013', 'luck');
RESET enable_seqscan;

-- Many caught errors in one transaction leave no scan, pin or lock behind.
DO $$
BEGIN
    FOR n IN 1..100 LOOP
        BEGIN
            SET LOCAL enable_seqscan = off;
            UPDATE t SET a = a + 1, b = CASE id WHEN 2 THEN 13 ELSE 22 END WHERE a > 0;
        EXCEPTION WHEN SQLSTATE 'U0013' THEN
        END;
    END LOOP;
    CALL finds('SELECT a FROM t WHERE a > 0', '11 13');
END $$;
VACUUM t;
CALL swept('t');
CALL finish();
