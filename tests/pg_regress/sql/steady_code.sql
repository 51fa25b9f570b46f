-- Only listed code is given stale entries, and no session's settings cost an index a live one.
CALL fresh();
CREATE TYPE public.tag AS ENUM ('x', 'y');
CREATE FUNCTION public.tag_text(tag) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT
AS $$BEGIN RETURN CASE $1 WHEN 'x' THEN 'ex' ELSE 'why' END; END$$;
CREATE CAST (tag AS text) WITH FUNCTION tag_text(tag);

CREATE PROCEDURE public.make(index text) LANGUAGE plpgsql AS $$
BEGIN
    -- Columns 1 and 16 share a bit, so a note for "other" names every index that reads "n".
    CALL twins(format($q$
        DROP TABLE IF EXISTS t;
        CREATE TABLE t (n int, s text, f float8, d numeric, bytes bytea, doc jsonb, at timestamptz, v varchar(9),
                        label tag, c10 int, c11 int, c12 int, c13 int, c14 int, c15 int, other int)
            WITH (fillfactor = 20);
        CREATE INDEX t_other ON t (other);
        CREATE INDEX t_key ON t %s;
        INSERT INTO t SELECT i, 'Row ' || i, i / 7.0::float8, i / 3.0, int4send(i),
                             jsonb_build_object('n', i, 's', chr(233) || i),
                             '2024-01-01Z'::timestamptz + i * interval '1 hour', 'todo', 'x'
        FROM generate_series(1, 20) i$q$, index));
END $$;
CREATE PROCEDURE key_takes(path text, key text, predicate text = 'true') LANGUAGE plpgsql AS $$
BEGIN
    CALL make(format('((%s)) WHERE %s', key, predicate));
    CALL takes(path, $q$UPDATE t SET n = n + 100, s = 'Next ' || n, f = -f, d = d + 50, bytes = 'new', v = 'done',
                        doc = '{"n": 0, "s": "new"}', at = at + interval '25 hours', label = 'y'$q$);
    CALL sound();
END $$;
SET client_min_messages = warning;
CALL key_takes('cheap', 'n * 2 + 1');
CALL key_takes('cheap', 'round(d) - abs(f)');
CALL key_takes('cheap', 'lower(s)');
CALL key_takes('cheap', $$coalesce(nullif(s, ''), v)$$);
CALL key_takes('cheap', $$(doc ->> 'n')::int$$);
CALL key_takes('cheap', $$doc['s']$$);
CALL key_takes('cheap', $$s || n || d$$);
CALL key_takes('cheap', $$CASE WHEN n > 50 THEN greatest(n, 110) END$$);
CALL key_takes('cheap', $$date_trunc('day', at AT TIME ZONE 'UTC')$$);
CALL key_takes('cheap', 'c10', $$v IN ('todo', 'doing') AND d > round(0.4)$$);
-- What || and quote_literal do depends on the cast that they find.
CALL key_takes('ineligible', 's || f');
CALL key_takes('ineligible', 'f || s');
CALL key_takes('ineligible', 'quote_literal(bytes)');
CALL key_takes('ineligible', 's || label');
CALL key_takes('ineligible', 'md5(jsonb_send(doc))');
CALL key_takes('ineligible', $$jsonb_path_query_first(doc, '$.n')$$);
CALL key_takes('ineligible', 'c10', $$at AT TIME ZONE 'UTC' < '2024-01-02'$$);
CALL key_takes('ineligible', 'c10', $$s || f < 'P'$$);

-- A note can still name such an index. Another session's scans and VACUUM then compute other keys.
CREATE PROCEDURE others_read(key text, settings text) LANGUAGE plpgsql AS $$
DECLARE
    query text := format('SELECT n FROM t WHERE %s', key);
BEGIN
    CALL cheap('UPDATE t SET other = n', writes => 1);
    EXECUTE settings;
    CALL finds(query, '20 rows', 'index bitmap');
    CALL finds(query, '20 rows', 'index bitmap');
END $$;
CALL make('((n || (s || f)))');
CALL others_read($$n || (s || f) > ''$$, 'SET extra_float_digits = 0');
VACUUM t;
RESET extra_float_digits;
CALL swept('t');
CALL make('((n || quote_literal(bytes)))');
CALL others_read($$n || quote_literal(bytes) > ''$$, 'SET bytea_output = escape');
VACUUM t;
RESET bytea_output;
CALL swept('t');
CALL make('(n, md5(jsonb_send(doc)))');
CALL others_read('n > 0', 'SET client_encoding = LATIN1');
VACUUM t;
RESET client_encoding;
CALL swept('t');

-- That an entry stays as it was is believed only if the index has it.
CALL make('((s || f))');
CALL twins('UPDATE t SET f = 0.1::float8 + 0.2::float8 WHERE n = 1');
SET extra_float_digits = 0;
CALL takes('ineligible', 'UPDATE t SET f = 0.3 WHERE n = 1');
RESET extra_float_digits;
CALL finds($$SELECT n FROM t WHERE s || f = 'Row 10.3'$$, '1', 'index bitmap');
CALL make('(n) WHERE length(s || f) > 10');
SET extra_float_digits = -14;
CALL takes('ineligible', 'UPDATE t SET f = 1 WHERE n = 1');
RESET extra_float_digits;
CALL finds($$SELECT count(*) FROM t WHERE n > 0 AND length(s || f) > 10$$, '17', 'index bitmap');
CALL cheap('UPDATE t SET f = 2 WHERE n = 1', writes => 0);

-- Nothing bears witness that a row is outside a predicate, so its entry and the note stay.
CALL make('(n) WHERE length(s || f) > 10');
CALL cheap('UPDATE t SET other = n', writes => 1);
SET extra_float_digits = -14;
VACUUM t;
RESET extra_float_digits;
CALL yields($$entries('t_key'), noted_pages('t') > 0$$, '(18,t)');
VACUUM t;
CALL swept('t');

-- On 18 this zone gives the name UTC another meaning. Its sessions read right, and write as heap does.
CALL make($$((at AT TIME ZONE 'UTC'))$$);
\set by_time 'SELECT n FROM t WHERE at AT TIME ZONE $$UTC$$ > $$2020-01-01$$'
CALL cheap($$UPDATE t SET at = at + interval '3 hours'$$, writes => 1);
SET TIME ZONE 'UTC+3';
CALL finds(:'by_time', '20 rows', 'index bitmap');
VACUUM t;
CALL takes(CASE WHEN 'epoch'::timestamptz AT TIME ZONE 'UTC' = 'epoch' THEN 'cheap' ELSE 'ineligible' END,
           $$UPDATE t SET at = at + interval '1 minute' WHERE n <= 5$$);
RESET TIME ZONE;
CALL twins($$UPDATE t SET at = at + interval '1 minute' WHERE n <= 3$$);
CALL cheap($$UPDATE t SET at = at + interval '1 minute' WHERE n > 5$$);
CALL finds(:'by_time', '20 rows', 'index bitmap');
CALL twins($$UPDATE t SET at = at + interval '1 minute'$$);
VACUUM t;
CALL swept('t');

-- Steady code too needs its witness. These rows change behind the index's back, as if the function
-- had: the entries that they have are all that leads to them.
CALL make('((lower(s)), n)');
CALL cheap($$UPDATE t SET s = 'Second ' || n$$, writes => 1);
BEGIN;
UPDATE pg_index SET indislive = false WHERE indexrelid = 't_key'::regclass;
ALTER TABLE t SET (fillfactor = 21);
UPDATE t SET s = 'Unseen';
UPDATE pg_index SET indislive = true WHERE indexrelid = 't_key'::regclass;
ALTER TABLE t SET (fillfactor = 20);
COMMIT;
CALL yields($$cardinality(scan('warm', 'index', 'SELECT n FROM t WHERE lower(s) > ''''')) >= 0$$);
VACUUM t;
CALL yields($$entries('t_key'), counter('t', 'n_stale_removed_scan') + counter('t', 'n_stale_removed_vacuum')$$, '(40,0)');

-- With it, scans and VACUUM delete, whichever of the two entries comes first.
CALL make('((n * 2))');
CALL cheap('UPDATE t SET n = n + 100 * (n % 2 * 2 - 1)', writes => 1);
VACUUM t;
CALL swept('t');
CALL cheap('UPDATE t SET n = n + 1000', writes => 1);
CALL finds('SELECT n FROM t WHERE n * 2 < 500', 'none', 'index');
CALL yields($$entries('t_key')$$, '20');
CALL make('USING hash ((n * 2)) WITH (fillfactor = 10)');
CALL cheap('UPDATE t SET n = n + 1000', share => 0.3);
VACUUM t;
CALL swept('t');

-- A reader needs no privilege on a function that its query does not call.
CALL make('(n, md5(s))');
CALL cheap($$UPDATE t SET s = 'new'$$, writes => 1);
BEGIN;
CREATE ROLE regress_reader;
GRANT USAGE ON SCHEMA warm, heap TO regress_reader;
GRANT SELECT ON warm.t, heap.t TO regress_reader;
REVOKE EXECUTE ON FUNCTION md5(text) FROM PUBLIC;
SET ROLE regress_reader;
CALL finds('SELECT s FROM t WHERE n = 1', 'new', 'index');
ROLLBACK;

-- On a row outside the predicate, heap runs neither the key nor the comparison.
BEGIN;
CREATE FUNCTION warm.is_number(text) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN $1 ~ '^\d+$'; END$$;
CREATE FUNCTION warm.secret(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RETURN $1; END$$;
CREATE FUNCTION warm.compare(text, text) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT btint4cmp($1::int, $2::int)';
CREATE OPERATOR CLASS warm.as_numbers FOR TYPE text USING btree AS OPERATOR 3 =, FUNCTION 1 warm.compare(text, text);
CALL twins($$CREATE TABLE u (n int, s text, v text); INSERT INTO u VALUES (1, '1', 'a'), (0, 'word', 'b');
             CREATE INDEX ON u (s warm.as_numbers) WHERE warm.is_number(s);
             CREATE INDEX ON u (warm.secret(v)) WHERE n = 1$$);
CALL twins($$UPDATE u SET s = 'other' WHERE n = 0$$);
CREATE ROLE regress_writer;
GRANT USAGE ON SCHEMA warm, heap TO regress_writer;
GRANT ALL ON warm.u, heap.u TO regress_writer;
REVOKE EXECUTE ON FUNCTION warm.secret FROM PUBLIC;
SET ROLE regress_writer;
CALL twins($$UPDATE u SET v = 'c' WHERE n = 0$$);
CALL yields('SELECT s || v FROM u WHERE n = 0', 'otherc');
ROLLBACK;

CALL finish();
DROP PROCEDURE make(text);
DROP TYPE tag CASCADE;
