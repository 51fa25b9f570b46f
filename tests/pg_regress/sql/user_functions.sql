-- Indexes that call a user's function. VACUUM can't trust such a function to say which entries are
-- stale, so they never get any; but they don't hold back an update that leaves their entry alone.
CALL fresh_t(0);
CALL twins($$
    CREATE FUNCTION is_open(b int) RETURNS bool LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN b < 100; END';
    CREATE FUNCTION initial(s text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN left(s, 1); END';
    CREATE INDEX t_open ON t (id) WHERE is_open(b);
    CREATE INDEX t_initial ON t (initial(pad));
    INSERT INTO t VALUES (1, 10, 20, 'apple'), (2, 10, 200, 'berry')$$);
CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL cheap('UPDATE t SET b = b + 1', writes => 1);
CALL cheap($$UPDATE t SET a = 12, pad = pad || 's'$$, writes => 1);
CALL yields($$entries('t_open'), entries('t_initial')$$, '(1,2)');
CALL finds('SELECT id FROM t WHERE is_open(b)', '1');
CALL finds($$SELECT pad FROM t WHERE initial(pad) = 'a'$$, 'apples', 'index bitmap');

CALL takes('ineligible', 'UPDATE t SET b = 222 - b');
CALL takes('ineligible', $$UPDATE t SET pad = 'cherry' WHERE id = 1$$);
CALL finds('SELECT id FROM t WHERE is_open(b)', '2');
CALL finds($$SELECT pad FROM t WHERE initial(pad) > ''$$, 'berrys cherry', 'index bitmap');
VACUUM t;
CALL swept('t');

-- A function that only claims to be immutable, whether or not the planner can inline it: VACUUM in
-- another time zone must not take its live entries for stale ones.
CALL fresh();
SET timezone = 'UTC';
CALL twins($$
    CREATE FUNCTION opaque_day(ts timestamptz) RETURNS date LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN ts::date; END';
    CREATE FUNCTION sql_day(ts timestamptz) RETURNS date LANGUAGE sql IMMUTABLE AS 'SELECT ts::date';
    CREATE TABLE events (at timestamptz);
    CREATE INDEX ON events (at); CREATE INDEX ON events (opaque_day(at)); CREATE INDEX ON events (sql_day(at));
    INSERT INTO events VALUES ('2020-01-01 22:00')$$);
CALL cheap($$UPDATE events SET at = '2020-01-01 23:00'$$, writes => 1);
SET timezone = 'Asia/Tokyo';
CALL finds($$SELECT count(*) FROM events WHERE at > '2000-01-01'$$, '1');
VACUUM events;
SET timezone = 'UTC';
CALL finds($$SELECT count(*) FROM events WHERE opaque_day(at) = '2020-01-01'$$, '1', 'index bitmap');
CALL finds($$SELECT count(*) FROM events WHERE sql_day(at) = '2020-01-01'$$, '1', 'index bitmap');
CALL swept('events');

-- Some built-in functions are marked immutable, yet follow a setting.
CALL fresh();
CALL twins($$CREATE TABLE t (id int, f float8, bytes bytea);
             CREATE INDEX ON t (id); CREATE INDEX ON t ((f::text)); CREATE INDEX ON t (md5(bytes::text));
             INSERT INTO t VALUES (1, 1, 'a'), (2, pi(), 'b')$$);
CALL takes('ineligible', $$UPDATE t SET f = 2, bytes = 'c' WHERE id = 1$$);
SET extra_float_digits = 0;
SET bytea_output = escape;
CALL finds($$SELECT id FROM t WHERE f::text > ''$$, '1 2', 'index bitmap');
CALL finds($$SELECT id FROM t WHERE md5(bytes::text) > ''$$, '1 2', 'index bitmap');
VACUUM t;
RESET extra_float_digits;
RESET bytea_output;
CALL finds($$SELECT id FROM t WHERE f::text > ''$$, '1 2', 'index bitmap');
CALL finds($$SELECT id FROM t WHERE md5(bytes::text) > ''$$, '1 2', 'index bitmap');
CALL sound();

-- Others follow the catalogs or the time zone rules. Their steady neighbours are trusted.
CALL fresh();
CREATE DOMAIN public.short AS text CHECK (length(VALUE) < 9);
CREATE PROCEDURE key_takes(path text, key text) LANGUAGE plpgsql AS $$
BEGIN
    CALL twins(format($q$CREATE TABLE t (n int, s text, at timestamptz); CREATE INDEX ON t ((%s));
                         INSERT INTO t VALUES (1, 'one', '2020-01-01')$q$, key));
    CALL takes(path, $q$UPDATE t SET n = 2, s = 'two', at = '2021-01-01'$q$);
    CALL finds(format('SELECT n FROM t WHERE (%s) IS NOT NULL', key), '2', 'index bitmap');
    CALL twins('DROP TABLE t');
END $$;
CALL key_takes('cheap', 'n::text');
CALL key_takes('ineligible', 'n::float8::text');
CALL key_takes('cheap', 'quote_literal(s)');
CALL key_takes('ineligible', 'quote_ident(s)');
CALL key_takes('cheap', 'array_to_tsvector(ARRAY[s])');
CALL key_takes('ineligible', $$to_tsvector('english', s)$$);
CALL key_takes('cheap', $$(at AT TIME ZONE 'UTC')::date$$);
CALL key_takes('ineligible', $$(at AT TIME ZONE 'Europe/Paris')::date$$);
CALL key_takes('cheap', $$age(at AT TIME ZONE 'UTC', '2000-01-31')$$);
CALL key_takes('ineligible', $$age(at, '2000-01-31')$$);
CALL key_takes('cheap', 's::varchar(8)');
CALL key_takes('ineligible', 's::short');
DROP DOMAIN short;

-- VACUUM never runs or inlines a user's function, which may fail for it, as under another search_path.
CALL fresh_t();
CREATE FUNCTION wrapper(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT n + 1';
CALL twins('CREATE INDEX ON t (warm.wrapper(b)); CREATE INDEX ON t (id) WHERE warm.wrapper(b) > 0');
CALL cheap('UPDATE t SET a = 11', writes => 1);
SET check_function_bodies = off;
CREATE OR REPLACE FUNCTION wrapper(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT missing(n)';
\connect
VACUUM (FREEZE) warm.t, heap.t;
CALL use_warm();
CREATE OR REPLACE FUNCTION wrapper(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT n + 1';
CALL swept('t');

-- A function that reads the very table being updated, through another of its indexes.
CALL fresh_t(0);
CALL twins($$
    CREATE FUNCTION peeks(b int) RETURNS bool LANGUAGE plpgsql IMMUTABLE
        SET enable_seqscan = off SET search_path FROM CURRENT AS
        'BEGIN PERFORM count(*) FROM t WHERE a > 0; RETURN b > 0; END';
    CREATE INDEX t_peeks ON t (id) WHERE peeks(b);
    INSERT INTO t SELECT i, i, i FROM generate_series(1, 3) i$$);
CALL cheap('UPDATE t SET a = a + 10, b = b + 10', writes => 2, times => 5);
CALL finds('SELECT a FROM t WHERE a > 0', '51 52 53');
CALL twins('DROP INDEX t_peeks');
CALL finish();
