-- An index whose entry stays as it was is never written, whatever its kind.
CALL fresh();
CALL twins($$
    CREATE TABLE t (id int PRIMARY KEY, a int, email text, tags int[], span int4range, place point,
                    title text, doc jsonb, words tsvector, live bool) WITH (fillfactor = 10);
    CREATE INDEX t_a ON t (a);
    CREATE UNIQUE INDEX t_email ON t (lower(email));
    CREATE INDEX t_tags ON t USING gin (tags) WHERE live;
    CREATE INDEX t_title ON t USING gin (lower(title) gin_trgm_ops);
    CREATE INDEX t_doc ON t USING gin (doc);
    CREATE INDEX t_words ON t USING gin (words);
    CREATE INDEX t_place ON t USING gist (place);
    CREATE INDEX t_prefix ON t USING spgist (lower(title));
    CREATE INDEX t_hash ON t USING hash (id);
    ALTER TABLE t ADD CONSTRAINT t_span EXCLUDE USING gist (span WITH &&);
    INSERT INTO t SELECT i, i, 'user' || i, ARRAY[i], int4range(i, i + 1), point(i, i), 'title ' || i,
                         jsonb_build_object('n', i, 'text', noise(i, 200)),
                         array_to_tsvector(ARRAY(SELECT md5(i || '/' || j) FROM generate_series(1, 200) j)), i < 3
    FROM generate_series(1, 3) i$$);
CREATE FUNCTION others_changed_at() RETURNS pg_lsn LANGUAGE sql AS $$
    SELECT max(last_change(indexrelid)) FROM pg_index WHERE indrelid = 't'::regclass AND indexrelid <> 't_a'::regclass
$$;
SELECT others_changed_at() AS before \gset

CALL cheap('UPDATE t SET a = a + 10', writes => 1);
-- Columns change but their entries don't, or the row stays outside the predicate.
CALL cheap('UPDATE t SET a = a + 10, email = upper(email), title = upper(title)', writes => 1);
CALL cheap('UPDATE t SET a = a + 10, tags = ARRAY[7] WHERE NOT live', writes => 1);
-- Large values are written anew with the same content.
CALL cheap('UPDATE t SET a = a + 10, doc = doc::text::jsonb, words = words::text::tsvector', writes => 1);
CALL takes('hot', 'UPDATE t SET doc = doc::text::jsonb, words = words::text::tsvector');
CALL require(others_changed_at() = :'before', 'an unchanged index was written');

CALL finds($$SELECT a FROM t WHERE lower(email) = 'user1'$$, '31', 'index bitmap');
CALL finds($$SELECT a FROM t WHERE tags && '{1,3,7}' AND live$$, '31', 'bitmap');
CALL finds($$SELECT a FROM t WHERE lower(title) LIKE '%le 2'$$, '32', 'bitmap');
CALL finds($$SELECT a FROM t WHERE lower(title) ^@ 'title'$$, '31 32 43', 'index bitmap');
CALL finds($$SELECT a FROM t WHERE doc @> '{"n": 3}'$$, '43', 'bitmap');
CALL finds($$SELECT a FROM t WHERE words @@ md5('2/9')::tsquery$$, '32', 'bitmap');
CALL finds($$SELECT a FROM t WHERE words @@ !!md5('2/9')::tsquery$$, '31 43', 'bitmap');
CALL finds($$SELECT span FROM t WHERE span && '[2,9)'$$, '2 rows');
CALL finds($$SELECT place FROM t ORDER BY place <-> point '(3,3)'$$, '3 rows', 'index only');

-- A changed entry in any of them makes the update an ordinary one. In GIN, it does so for a row in the pending list.
CALL takes('ineligible', $$UPDATE t SET a = 1, email = 'other' WHERE id = 1$$);
CALL takes('entry_clash', $$UPDATE t SET a = 2, tags = '{8}' WHERE id = 1$$);
CALL takes('entry_clash', 'UPDATE t SET a = 3, live = false WHERE id = 2');
CALL cheap('UPDATE t SET a = 3, live = true WHERE id = 3', writes => 2);
CALL takes('entry_clash', $$UPDATE t SET a = 4, title = 'other' WHERE id = 1$$);
CALL takes('ineligible', $$UPDATE t SET a = 5, place = '(9,9)' WHERE id = 1$$);
CALL takes('ineligible', $$UPDATE t SET a = 6, span = '[8,9)' WHERE id = 1$$);
-- Large values of one length that differ only at the end.
CALL takes('entry_clash', $$UPDATE t SET doc = jsonb_set(doc, '{text}', to_jsonb(left(doc->>'text', -1) || 'z')) WHERE id = 2$$);
CALL finds($$SELECT id FROM t WHERE doc @> jsonb_build_object('text', left(noise(2, 200), -1) || 'z')$$, '2', 'bitmap', via => 't_doc');
CALL finds($$SELECT id FROM t WHERE tags && '{1,2,7,8}' AND live$$, '1 3', 'bitmap');
CALL finds('SELECT a FROM t WHERE a > 0', '3 3 6');
VACUUM t;
CALL swept('t');

-- Comparing has a bound: a value above 2 MB that is written anew counts as changed, unread.
CALL fresh();
CALL twins($$CREATE TABLE t (id int, a int, words text, body text);
             ALTER TABLE t ALTER words SET STORAGE MAIN, ALTER body SET STORAGE MAIN;
             CREATE INDEX t_a ON t (a); CREATE INDEX t_head ON t (left(body, 4));
             CREATE INDEX t_words ON t USING gist (words gist_trgm_ops);
             INSERT INTO t SELECT i, i, repeat('x', size), repeat('x', size)
             FROM (VALUES (1, 2000000), (2, 2200000)) v (i, size)$$);
CALL cheap('UPDATE t SET a = a + 10', writes => 1);
CALL cheap($$UPDATE t SET a = a + 10, words = words || '' WHERE id = 1$$, writes => 1);
CALL takes('ineligible', $$UPDATE t SET a = a + 10, words = words || '' WHERE id = 2$$);
-- A small entry taken from such a value is still compared.
CALL cheap($$UPDATE t SET body = body || ''$$, writes => 0);
CALL finds('SELECT a FROM t WHERE a > 0', '21 22');
CALL finds($$SELECT a FROM t WHERE left(body, 4) = 'xxxx'$$, '21 22', 'index bitmap');
CALL finish();

-- The server's code may call an old version's value an internal error. Heap never asks about that one.
CALL fresh();
CALL twins($$CREATE TEXT SEARCH CONFIGURATION gone (COPY = simple);
             CREATE TABLE t (id int PRIMARY KEY, language regconfig, body text);
             CREATE INDEX t_words ON t USING gin (to_tsvector(language, body));
             INSERT INTO t VALUES (1, 'gone', 'word');
             DROP TEXT SEARCH CONFIGURATION gone$$);
CALL takes('ineligible', $$UPDATE t SET language = 'simple'$$);
CALL finds($$SELECT id FROM t WHERE to_tsvector(language, body) @@ 'word'$$, '1', 'bitmap');
CALL finish();
