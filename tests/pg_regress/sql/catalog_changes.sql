-- No DDL changes which indexes are rechecked, or makes two entries of a row one.

-- A function's marks and its name decide nothing.
CALL fresh();
CALL twins($$CREATE TABLE t (id int, email text, state text) WITH (fillfactor = 20);
             CREATE UNIQUE INDEX t_email ON t (lower(email)) WHERE state <> 'gone';
             CREATE UNIQUE INDEX t_id ON t (id) WHERE state = 'new';
             INSERT INTO t SELECT i, 'u' || i, 'new' FROM generate_series(1, 10) i$$);
ALTER FUNCTION lower(text) LEAKPROOF;
CALL takes('ineligible', $$UPDATE t SET state = 'gone' WHERE id = 1$$);
ALTER FUNCTION lower(text) NOT LEAKPROOF;
CALL cheap($$UPDATE t SET state = 'old' WHERE id BETWEEN 2 AND 6$$, writes => 0);
BEGIN;
ALTER FUNCTION texteq(text, text) NOT LEAKPROOF;
ALTER FUNCTION quote_ident(text) RENAME TO quoted;
ALTER FUNCTION texteq(text, text) RENAME TO quote_ident;
CALL twins('ALTER TABLE t SET (fillfactor = 21)');
CALL finds($$SELECT id FROM t WHERE state = 'new' AND id > 0$$, '7 8 9 10');
CALL twins($$INSERT INTO t VALUES (2, 'u1', 'new')$$);
ROLLBACK;
VACUUM t;
CALL swept('t');

-- An attribute is dropped from a composite key, however deep, under stale entries.
CREATE PROCEDURE public.drops_attribute(key_type text, old text, new text) LANGUAGE plpgsql AS $$
BEGIN
    CALL fresh();
    CALL twins(format($q$
        CREATE TYPE pair AS (x int, y int); CREATE TYPE nest AS (p pair); CREATE DOMAIN pairs AS pair[];
        CREATE TABLE t (id int, key %1$s) WITH (fillfactor = 20);
        CREATE INDEX t_key ON t (key);
        INSERT INTO t SELECT id, %2$s FROM generate_series(1, 20) id$q$, key_type, old));
    CALL cheap(format('UPDATE t SET key = %s', new), writes => 1);
    CALL twins('ALTER TYPE pair DROP ATTRIBUTE y');
    CALL takes('ineligible', 'UPDATE t SET key = NULL WHERE id = 1');
    CALL yields($q$SELECT count(*) FROM warm_check('t')$q$, '0');
    CALL finds('SELECT count(*) FROM (SELECT key FROM t ORDER BY key OFFSET 0) s', '20', 'index only');
END $$;
CALL drops_attribute('pair', '(id, 0)::pair', '(id, 1)');
VACUUM t;
CALL yields($$entries('t_key'), noted_pages('t')$$, '(20,0)');
CALL drops_attribute('nest', 'ROW((id, 0)::pair)::nest', 'ROW((id, 1)::pair)');
VACUUM t;
CALL yields($$entries('t_key'), noted_pages('t')$$, '(20,0)');
CALL drops_attribute('pairs', 'ARRAY[(id, 0)::pair]', 'ARRAY[(id, 1)::pair]');
VACUUM t;
CALL yields($$entries('t_key'), noted_pages('t'), (SELECT reason FROM warm_indexes('t'))$$,
            '(20,0,"an attribute has been dropped from a composite type in its key")');
DROP PROCEDURE drops_attribute;

-- An operator class's comparison is replaced by a coarser one.
CALL fresh();
CREATE FUNCTION compare(a int, b int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN sign(a - b); END';
CREATE OPERATOR CLASS own_ops FOR TYPE int USING btree AS
    OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 compare(int, int);
CALL twins('CREATE TABLE t (a int) WITH (fillfactor = 20); CREATE INDEX t_a ON t (a warm.own_ops);
            INSERT INTO t SELECT 10 * i FROM generate_series(1, 20) i');
CALL cheap('UPDATE t SET a = a + 1', writes => 1);
CREATE OR REPLACE FUNCTION compare(a int, b int) RETURNS int LANGUAGE plpgsql IMMUTABLE
AS 'BEGIN RETURN sign(a / 10 - b / 10); END';
CALL finds('SELECT a FROM t WHERE a > 0', '20 rows', 'index only');
VACUUM t;
CALL swept('t');

-- A new cast changes what || runs. The index is given no more stale entries, and asks to be rebuilt.
CALL fresh();
CALL twins($$CREATE TABLE t (s text, n int) WITH (fillfactor = 20); CREATE INDEX t_joined ON t ((s || n));
             INSERT INTO t SELECT 'n', i FROM generate_series(1, 20) i$$);
CALL cheap('UPDATE t SET n = n + 100', writes => 1);
CREATE FUNCTION digits(n int) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS 'BEGIN RETURN textin(int4out(n)); END';
CREATE CAST (int AS text) WITH FUNCTION digits(int);
CALL takes('ineligible', 'UPDATE t SET n = 0 WHERE n = 101');
\connect
CALL use_warm();
CALL yields($$SELECT reason ~ 'needs a REINDEX' FROM warm_indexes('t')$$);
CALL finds($$SELECT n FROM t WHERE s || n > ''$$, '20 rows', 'index bitmap');
VACUUM t;
CALL yields($$entries('t_joined'), (SELECT reason ~ 'needs a REINDEX' FROM warm_indexes('t'))$$, '(39,t)');
REINDEX INDEX t_joined;
CALL yields($$SELECT reason !~ 'REINDEX' FROM warm_indexes('t')$$);
VACUUM t;
DROP CAST (int AS text);
CALL swept('t');
CALL finish();
