-- warm_check finds nothing wrong with sound tables, however odd.
CALL fresh();

-- Keys that are equal but not identical, and every order that a btree can have.
CALL twins($$
    CREATE TABLE t (id int, n numeric, f float8, txt text, ci citext, nm name, big text)
    WITH (fillfactor = 30);
    CREATE INDEX ON t (n DESC NULLS LAST, f NULLS FIRST) INCLUDE (id);
    CREATE INDEX ON t (txt DESC, n);
    CREATE INDEX ON t (ci);
    CREATE INDEX ON t (nm);
    CREATE INDEX ON t (big);
    CREATE INDEX ON t (lower(txt)) WHERE f > 0;
    CREATE UNIQUE INDEX ON t (id) WHERE n < 0;
    CREATE INDEX ON t USING hash (n);
    INSERT INTO t
    SELECT i, nullif(round(i % 7, i % 3), 3), (ARRAY[0, '-0', 'NaN', 1, NULL]::float8[])[i % 5 + 1],
           repeat('k', i % 200), (ARRAY['a', 'A'])[i % 2 + 1] || i % 9, 'n' || i % 40,
           CASE i % 100 WHEN 0 THEN repeat(i::text, 9000) WHEN 1 THEN noise(i, 70) END
    FROM generate_series(1, 2000) i$$);
SELECT * FROM warm_check('t');
CALL cheap($$UPDATE t SET n = n - 10, f = f + 1, txt = txt || 'X', ci = ci || 'x', nm = 'z' || nm$$,
           share => 0.4);
SELECT * FROM warm_check('t');

-- A posting list keeps one spelling of its key.
CALL twins($$
    CREATE TABLE padded (id int, c bpchar) WITH (fillfactor = 30);
    INSERT INTO padded SELECT i, 'a' || repeat(' ', i % 3) FROM generate_series(1, 60) i;
    CREATE INDEX padded_c ON padded (c)$$);
SELECT * FROM warm_check('padded');
CALL cheap($$UPDATE padded SET c = 'b' WHERE id <= 10$$);
SELECT * FROM warm_check('padded');
SELECT * FROM warm_stale('padded');

-- Every built-in kind of BRIN summary, with nulls, and ranges that have no summary.
CALL twins($$
    CREATE TABLE wide (id int, v varchar, n numeric, u uuid, ts timestamp, r int4range, ip inet, b box)
    WITH (fillfactor = 30);
    CREATE INDEX wide_brin ON wide USING brin (id, v, r, ip, b) WITH (pages_per_range = 2);
    CREATE INDEX ON wide USING brin (id int4_bloom_ops, v text_bloom_ops, n numeric_bloom_ops);
    CREATE INDEX ON wide USING brin (n numeric_minmax_multi_ops (values_per_range = 8),
        u uuid_minmax_multi_ops, ts timestamp_minmax_multi_ops, ip inet_minmax_multi_ops);
    CREATE INDEX ON wide USING brin ((id * 2)) WHERE n > 3;
    CREATE INDEX ON wide (id);
    INSERT INTO wide
    SELECT i, nullif(i % 9, 0), nullif(i % 50, 0) / 3.0, md5(i::text)::uuid, '2020-01-01'::date + i,
           int4range(i, i + i % 3), (ARRAY['10.0.0.0/8', '::1']::inet[])[i % 3] + i,
           box(point(i, 0), point(0, CASE i WHEN 5 THEN 'NaN'::float8 ELSE i END))
    FROM generate_series(1, 400) i$$);
SELECT * FROM warm_check('wide');
SELECT brin_summarize_new_values('wide_brin') > 0 AS summarised;
CALL cheap('UPDATE wide SET id = -id, v = NULL, n = n + 100, r = NULL WHERE id % 2 = 0');
SELECT * FROM warm_check('wide');

-- Versions older than an index, on which its expression fails, and one that the expression rejected.
CALL twins('CREATE TABLE d (id int, a int) WITH (fillfactor = 50);
            CREATE INDEX ON d (a);
            INSERT INTO d VALUES (1, 0), (2, 2)');
BEGIN;
DECLARE older CURSOR FOR SELECT * FROM warm_check('d');
CALL cheap('UPDATE d SET a = 1 WHERE id = 1');
CREATE INDEX ON d ((100 / a));
SELECT * FROM warm_check('d');
FETCH ALL FROM older;
COMMIT;
UPDATE d SET a = 0 WHERE id = 2;
SELECT * FROM warm_check('d');

-- An update that is rolled back, and an index whose build failed.
BEGIN;
CALL cheap('UPDATE d SET a = 7');
SELECT * FROM warm_check('d');
ROLLBACK;
CREATE UNIQUE INDEX CONCURRENTLY d_invalid ON d ((a * 0));
SELECT * FROM warm_check('d');
SELECT * FROM warm_stale('d');

-- Added and dropped columns, other kinds of index, and tables with no page or no column.
CALL twins($$ALTER TABLE d ADD gone text DEFAULT 'x', ADD later int DEFAULT 5;
             CREATE INDEX ON d (later);
             CREATE INDEX ON d USING gist (id);
             CREATE INDEX ON d USING gin ((ARRAY[id]))$$);
CALL cheap('UPDATE d SET later = 6 WHERE id = 1');
CALL twins('ALTER TABLE d DROP gone');
SELECT * FROM warm_check('d');
CREATE TEMP TABLE nothing () USING warm;
CREATE INDEX ON nothing ((1));
SELECT * FROM warm_check('nothing');
SELECT * FROM warm_stale('nothing');
INSERT INTO nothing DEFAULT VALUES;
SELECT * FROM warm_check('nothing');
CREATE MATERIALIZED VIEW unfilled USING warm AS SELECT 1 AS a WITH NO DATA;
SELECT * FROM warm_check('unfilled');
DROP TABLE nothing;
CALL finish();
