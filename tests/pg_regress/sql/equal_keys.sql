-- Keys that are equal without being identical. A btree can't hold both spellings for one chain,
-- and an index-only scan must show the current one.
CALL fresh();
CREATE TYPE warm.amount AS (n numeric);
CREATE DOMAIN warm.padded AS bpchar;
CREATE TABLE samples (type text, spelling text, other_key text, respelling text) USING heap;
INSERT INTO samples VALUES
    ('numeric', '1.0', '2', '1.00'),
    ('bpchar', 'a', 'b', 'a '),
    ('warm.padded', 'a', 'b', 'a '),
    ('float4', '0', '1', '-0'),
    ('float8', '0', '1', '-0'),
    ('interval', '1 day', '2 days', '24 hours'),
    ('citext', 'a', 'b', 'A'),
    ('jsonb', '{"n": 1.0}', '{"n": 2}', '{"n": 1.00}'),
    ('numeric[]', '{1.0}', '{2}', '{1.00}'),
    ('numrange', '[1.0,5)', '[2,5)', '[1.00,5)'),
    ('warm.amount', '(1.0)', '(2)', '(1.00)');
-- Nondeterministic collations, where the server was built with ICU.
DO $$
BEGIN
    IF EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i' AND collname = 'und-x-icu') THEN
        SET LOCAL client_min_messages = warning;
        CREATE COLLATION warm.caseless (provider = icu, locale = '@colStrength=secondary', deterministic = false);
        INSERT INTO samples SELECT type || ' COLLATE warm.caseless', 'a', 'b', 'A' FROM unnest('{text, varchar, name}'::text[]) type;
    END IF;
END $$;

CREATE PROCEDURE each_sample(path text, update_to text) LANGUAGE plpgsql AS $$
DECLARE
    s samples;
BEGIN
    FOR s IN SELECT * FROM samples LOOP
        IF path IS NOT NULL THEN
            CALL takes(path, format('UPDATE %I SET k = %L', 'of ' || s.type, to_jsonb(s)->>update_to));
        END IF;
        CALL finds(format('SELECT k FROM %I ORDER BY k', 'of ' || s.type), '1 rows', 'index only');
        CALL finds(format('SELECT k FROM %I WHERE k = %L::%s', 'of ' || s.type, s.spelling, s.type),
                   CASE update_to WHEN 'other_key' THEN 'none' ELSE '1 rows' END);
    END LOOP;
    CALL sound();
END $$;

SELECT string_agg(format('CREATE TABLE %1$I (k %2$s); CREATE INDEX ON %1$I (k); INSERT INTO %1$I VALUES (%3$L)',
                         'of ' || type, type, spelling), '; ') AS create_all,
       'VACUUM ' || string_agg(quote_ident('of ' || type), ', ') AS vacuum_all
FROM samples \gset
CALL twins(:'create_all');

-- Away, and back under the same spelling.
CALL each_sample('cheap', 'other_key');
CALL each_sample('cheap', 'spelling');
-- Away, and back under another while a snapshot may need the first.
BEGIN;
CALL each_sample('cheap', 'other_key');
CALL each_sample('entry_clash', 'respelling');
COMMIT;
:vacuum_all;
CALL each_sample(NULL, NULL);
-- Straight from one spelling to the other.
CALL each_sample('entry_clash', 'spelling');
-- Once no snapshot needs the first spelling, the update takes its entry away, or VACUUM has.
CALL each_sample('cheap', 'other_key');
CALL each_sample('cheap', 'respelling');
CALL yields($$SELECT bool_and(counter(t, 'n_stale_removed_insert') = 1) FROM warm_tables() t$$);
:vacuum_all;
CALL each_sample('cheap', 'other_key');
:vacuum_all;
CALL each_sample('cheap', 'spelling');
:vacuum_all;
CALL each_sample(NULL, NULL);

-- The clash may lie in a later key column, in an expression, or in the operator class.
CALL fresh();
CALL twins($$CREATE TABLE t (a int, n numeric, s text, c text);
             CREATE INDEX ON t (a, n); CREATE INDEX ON t ((s::numeric)); CREATE INDEX ON t (c bpchar_ops);
             INSERT INTO t VALUES (1, 1.0, '1.0', 'a')$$);
BEGIN;
CALL cheap('UPDATE t SET a = 2');
CALL takes('entry_clash', 'UPDATE t SET a = 1, n = 1.00');
CALL cheap($$UPDATE t SET s = '2'$$);
CALL takes('entry_clash', $$UPDATE t SET s = '1.00'$$);
CALL cheap($$UPDATE t SET c = 'b'$$);
CALL takes('entry_clash', $$UPDATE t SET c = 'a '$$);
COMMIT;
-- An aborted version's entry gives way at once.
BEGIN;
CALL cheap('UPDATE t SET n = 3.0');
ROLLBACK;
CALL cheap('UPDATE t SET n = 3.00', writes => 1);
CALL finds('SELECT a, n FROM t WHERE a > 0', '1,3.00');
VACUUM t;
CALL swept('t');
CALL finds('SELECT a, n FROM t WHERE a > 0', '1,3.00');
CALL finds('SELECT s FROM t WHERE s::numeric = 1', '1.00', 'index bitmap');
CALL sound();

-- A row inserted into the middle of a posting list gets the list's spelling, on heap too. Its entry
-- is not stale for that.
CALL fresh();
CALL twins($$CREATE TABLE t (id int, c bpchar) WITH (fillfactor = 50);
             INSERT INTO t SELECT i, 'a' FROM generate_series(1, 9) i;
             CREATE INDEX ON t (c); DELETE FROM t WHERE id = 5$$);
VACUUM (INDEX_CLEANUP on) warm.t, heap.t;
CALL twins($$INSERT INTO t VALUES (5, 'a ')$$);
CALL cheap($$UPDATE t SET c = 'b' WHERE id = 1$$);
CALL finds($$SELECT id FROM t WHERE c = 'a'$$, '8 rows', 'index bitmap');
VACUUM t;
CALL finds($$SELECT id FROM t WHERE c = 'a'$$, '8 rows', 'index bitmap');
-- amcheck compares bytes, and would object.
REINDEX TABLE t;
CALL finish();
