-- A changed btree key of each type goes A, B, A, NULL, C, B.
CALL fresh();
CREATE TYPE warm.mood AS ENUM ('low', 'level', 'high');
CREATE TYPE warm.pair AS (n int, s text);
CREATE DOMAIN warm.positive AS int CHECK (VALUE > 0);
CREATE TABLE samples (type text, a text, b text, c text) USING heap;
INSERT INTO samples VALUES
    ('bool', 'false', 'true', 'false'),
    ('"char"', 'a', 'b', 'c'),
    ('int2', '-1', '0', '32767'),
    ('int8', '1', '4294967297', '8589934593'),
    ('oid', '1', '2', '4294967295'),
    ('float4', '-Infinity', '1.5', 'NaN'),
    ('float8', '1e-300', 'NaN', 'Infinity'),
    ('numeric', '1.5', '1e100', 'NaN'),
    ('money', '1', '2', '3'),
    ('name', 'a', 'ab', repeat('n', 63)),
    ('text', '', 'a', repeat('long header ', 20)),
    ('varchar(9)', 'a', 'a ', 'A'),
    ('char(4)', 'a', 'ab', 'b'),
    ('citext', 'a', 'B', 'c'),
    ('bytea', '\x', '\x00', '\x0000'),
    ('bit(3)', '001', '010', '100'),
    ('varbit', '0', '00', '1'),
    ('date', '-infinity', '2020-01-01', '2020-01-02'),
    ('time', '00:00', '12:00', '24:00'),
    ('timetz', '12:00+01', '11:00+00', '13:00+00'),
    ('timestamp', '2020-01-01', '2020-01-01 00:00:00.000001', 'infinity'),
    ('timestamptz', '2020-01-01 +00', '2020-01-01 +01', 'infinity'),
    ('interval', '1 day', '25 hours', '1 year'),
    ('uuid', md5('a'), md5('b'), md5('c')),
    ('inet', '10.0.0.1', '10.0.0.1/8', '::1'),
    ('macaddr', '00:00:00:00:00:01', '00:00:00:00:00:02', '10:00:00:00:00:01'),
    ('pg_lsn', '0/1', '1/1', '1/2'),
    ('tid', '(0,1)', '(0,2)', '(1,1)'),
    ('xid8', '3', '4', '5'),
    ('oidvector', '1', '1 2', '2'),
    ('jsonb', 'null', '{"a": 1}', '[1, 2]'),
    ('tsvector', 'a', 'a b', 'a:1'),
    ('int[]', '{}', '{1,NULL}', '{{1},{2}}'),
    ('text[]', '{a}', '{a,b}', '{""}'),
    ('int4range', 'empty', '[1,5)', '[1,)'),
    ('int4multirange', '{}', '{[1,2)}', '{[1,2),[4,5)}'),
    ('warm.mood', 'low', 'high', 'level'),
    ('warm.pair', '(1,a)', '(1,b)', '(2,b)'),
    ('warm.positive', '1', '2', '3');

DO $$
DECLARE
    s samples;
    key text;
BEGIN
    FOR s IN SELECT * FROM samples LOOP
        -- The second index puts the key behind a one-byte column, where its alignment matters.
        CALL twins(format('CREATE TABLE %1$I (flag bool, k %2$s);
                           CREATE INDEX %3$I ON %1$I (k); CREATE INDEX ON %1$I (flag, k DESC);
                           INSERT INTO %1$I VALUES (true, %4$L)', 'of ' || s.type, s.type, 'on ' || s.type, s.a));
        FOREACH key IN ARRAY ARRAY[s.b, s.a, NULL, s.c, s.b] LOOP
            CALL cheap(format('UPDATE %I SET k = %L', 'of ' || s.type, key));
            CALL finds(format('SELECT k FROM %I ORDER BY k', 'of ' || s.type), '1 rows', 'index only');
        END LOOP;
        CALL finds(format('SELECT k FROM %I WHERE flag > false', 'of ' || s.type), '1 rows');
        CALL finds(format('SELECT k FROM %I WHERE k = %L::%s', 'of ' || s.type, s.b, s.type), '1 rows', via => 'Index Cond');
        CALL finds(format('SELECT k FROM %I WHERE k = %L::%s', 'of ' || s.type, s.a, s.type), 'none', via => 'Index Cond');
    END LOOP;
END $$;
CALL sound();
SELECT 'VACUUM ' || string_agg(t::text, ', ') AS vacuum_all FROM warm_tables() t \gset
:vacuum_all;
CALL yields($$SELECT string_agg(type, ' ') IS NULL FROM samples
              WHERE noted_pages(quote_ident('of ' || type)) > 0 OR entries(quote_ident('on ' || type)) <> 1$$);
CALL finish();
