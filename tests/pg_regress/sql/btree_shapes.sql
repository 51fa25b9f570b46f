-- Changed btrees of every shape.

-- Several columns: a row that moves within the scanned range comes once, in its new place.
CALL fresh_t(0);
CALL twins('DROP INDEX t_a, t_b; CREATE INDEX t_ab ON t (a, b);
            INSERT INTO t VALUES (1, 10, 1), (2, 10, 2), (3, 10, 3), (4, 11, NULL)');
CALL cheap('UPDATE t SET b = 4 WHERE id = 1', writes => 1);
CALL finds('SELECT a, b FROM t WHERE a = 10 ORDER BY a, b', '10,2 10,3 10,4');
CALL cheap('UPDATE t SET a = 10, b = 1 WHERE id = 4', writes => 1);
CALL cheap('UPDATE t SET b = NULL WHERE id = 2', writes => 1);
CALL finds('SELECT a, b FROM t WHERE a >= 10 ORDER BY a, b', '10,1 10,3 10,4 10,');
CALL finds('SELECT a, b FROM t WHERE (a, b) > (10, 1)', '10,3 10,4');
CALL finds('SELECT a, b FROM t WHERE b IN (1, 2)', '10,1');
VACUUM t;
CALL swept('t');

-- DESC and NULLS LAST, with a return to each key.
CALL twins('DROP INDEX t_ab; CREATE INDEX t_desc ON t (a DESC NULLS LAST, b NULLS FIRST)');
CALL cheap('UPDATE t SET a = nullif((id + $1) % 3, 0)', times => 7);
CALL finds('SELECT a, b FROM t ORDER BY a DESC NULLS LAST, b NULLS FIRST', '2,1 2,4 1,3 ,', 'index only');
CALL at_most(entries('t_desc'), 12);
VACUUM t;
CALL swept('t');

-- One column twice, and a btree without deduplication.
CALL twins('DROP INDEX t_desc; CREATE INDEX t_aa ON t (a, a DESC) WITH (deduplicate_items = off)');
CALL cheap('UPDATE t SET a = 5 + $1 % 2', times => 3);
CALL finds('SELECT a FROM t WHERE a > 0', '6 6 6 6');
CALL sound();

-- INCLUDE: a new key brings its payload, but a btree can't hold one key and row with two payloads.
CALL fresh_t();
CALL twins('DROP INDEX t_a, t_b; CREATE INDEX t_cover ON t (a) INCLUDE (b, pad)');
CALL cheap('UPDATE t SET a = 11, b = 21', writes => 1);
CALL finds('SELECT a, b FROM t WHERE a > 0', '11,21');
CALL cheap('UPDATE t SET a = 10, b = 20');
CALL finds('SELECT a, b FROM t WHERE a > 0', '10,20');
-- The old payload's entry gives way if no snapshot needs it. Otherwise the update is an ordinary one.
CALL cheap('UPDATE t SET a = 11, b = 23', writes => 1);
CALL yields($$entries('t_cover'), counter('t', 'n_stale_removed_insert')$$, '(2,1)');
CALL finds('SELECT a, b FROM t WHERE a > 0', '11,23');
BEGIN;
CALL cheap('UPDATE t SET a = 10, b = 20');
CALL takes('entry_clash', 'UPDATE t SET a = 11, b = 22');
COMMIT;
CALL finds('SELECT a, b FROM t WHERE a > 0', '11,22');
CALL takes('entry_clash', $$UPDATE t SET pad = 'x'$$);
CALL finds('SELECT a, b, pad FROM t WHERE a > 0', '11,22,x');
VACUUM t;
CALL swept('t');
CALL finds('SELECT a, b, pad FROM t WHERE a > 0', '11,22,x');

-- Partial: leave, move outside, come back, and come back under another key.
CALL fresh_t();
CALL twins('DROP INDEX t_a, t_b; CREATE INDEX t_part ON t (a) WHERE b > 0');
CALL cheap('UPDATE t SET b = 21', writes => 0);
CALL yields($$noted_pages('t')$$, '0');
CALL cheap('UPDATE t SET b = -1', writes => 0);
CALL finds('SELECT a FROM t WHERE b > 0', 'none');
CALL cheap('UPDATE t SET b = 1');
CALL finds('SELECT a FROM t WHERE b > 0', '10');
CALL cheap('UPDATE t SET b = NULL', writes => 0);
CALL cheap('UPDATE t SET a = 11', writes => 0);
CALL finds('SELECT a FROM t WHERE a > 0 AND b > 0', 'none');
CALL cheap('UPDATE t SET b = 2', writes => 1);
CALL finds('SELECT a FROM t WHERE b > 0', '11');
CALL cheap('UPDATE t SET b = 0');
VACUUM t;
CALL swept('t');
CALL finds('SELECT a FROM t WHERE b > 0', 'none');
-- A row that the index never held enters it.
CALL cheap('UPDATE t SET b = 3', writes => 1);
CALL finds('SELECT a FROM t WHERE b > 0', '11');
-- A bitmap scan must test the predicate even when the query needs no column.
CALL cheap('UPDATE t SET b = 0');
CALL finds('SELECT count(*) FROM t WHERE b > 0', '0');
CALL sound();

-- Expressions: the entry decides, not the column.
CALL fresh_t();
CALL twins($$UPDATE t SET pad = 'abc'; CREATE INDEX t_lower ON t (lower(pad))$$);
SELECT last_change('t_lower') AS before \gset
CALL cheap($$UPDATE t SET pad = 'ABC'$$, writes => 0);
CALL require(last_change('t_lower') = :'before', 'the index was written');
CALL finds($$SELECT pad FROM t WHERE lower(pad) = 'abc'$$, 'ABC', 'index bitmap');
CALL cheap($$UPDATE t SET pad = 'abd'$$, writes => 1);
CALL cheap($$UPDATE t SET pad = 'Abc'$$);
CALL finds($$SELECT pad FROM t WHERE lower(pad) >= 'a'$$, 'Abc', 'index bitmap');
CALL twins('CREATE INDEX t_sum ON t ((a + b), id) WHERE a < b');
CALL cheap('UPDATE t SET a = 11, b = 19', writes => 2);
CALL cheap('UPDATE t SET a = 12', writes => 2);
CALL finds('SELECT a, b FROM t WHERE a + b > 0 AND a < b', '12,19', 'index bitmap');
VACUUM t;
CALL swept('t');

-- A whole-row key changes with every column, and with the table's definition, so it never goes stale.
CALL fresh_t();
CALL twins('CREATE INDEX t_row ON t ((t))');
CALL takes('ineligible', $$UPDATE t SET pad = 'x'$$);
CALL takes('ineligible', $$UPDATE t SET a = 11, pad = 'y'$$);
CALL finds($$SELECT a, pad FROM t WHERE t > '(0,0,0,a)'::t$$, '11,y', 'index bitmap');
VACUUM t;
CALL swept('t');

-- Keys taken out of a document, and an operator class that isn't the default.
CALL fresh();
CALL twins($$CREATE TABLE docs (doc jsonb, title text);
             CREATE INDEX ON docs ((doc->>'state')); CREATE INDEX ON docs (((doc->'n')::int));
             CREATE INDEX ON docs (title text_pattern_ops);
             INSERT INTO docs VALUES ('{"state": "new", "n": 1}', 'alpha')$$);
CALL cheap($$UPDATE docs SET doc = doc || '{"other": true}'$$, writes => 0);
CALL cheap($$UPDATE docs SET doc = doc || '{"state": "done"}'$$, writes => 1);
CALL cheap($$UPDATE docs SET doc = doc - 'n', title = 'alps'$$, writes => 2);
CALL finds($$SELECT doc->>'state' FROM docs WHERE doc->>'state' > ''$$, 'done', 'index bitmap');
CALL finds($$SELECT title FROM docs WHERE (doc->'n')::int = 1$$, 'none', 'index bitmap');
CALL finds($$SELECT title FROM docs WHERE title ~>=~ 'al'$$, 'alps');
CALL finish();
