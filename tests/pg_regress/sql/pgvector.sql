-- An HNSW index is left alone when another indexed column changes.
CREATE EXTENSION vector;
CALL fresh();
CALL twins($$CREATE TABLE items (id int PRIMARY KEY, seen int, small vector(3), large vector(1000)) WITH (fillfactor = 20);
             INSERT INTO items SELECT i, i, ARRAY[i, 0, 0], array_fill(i, '{1000}') FROM generate_series(1, 50) i;
             CREATE INDEX items_seen ON items (seen);
             CREATE INDEX items_small ON items USING hnsw (small vector_l2_ops);
             CREATE INDEX items_large ON items USING hnsw (large vector_l2_ops)$$);
\set changed_at 'greatest(last_change($$items_small$$), last_change($$items_large$$))'
SELECT :changed_at AS before \gset
\set nearest 'SELECT id, seen FROM items ORDER BY small <-> $$[0,0,0]$$ LIMIT 2'

CALL cheap('UPDATE items SET seen = seen + 100', writes => 1);
-- As an ORM does, which writes every column back.
CALL cheap('UPDATE items SET seen = seen + 100, small = small::text::vector, large = large::text::vector', writes => 1);
CALL require(:changed_at = :'before', 'an HNSW index was written');
CALL finds(:'nearest', '1,201 2,202', 'index');
CALL finds($$SELECT seen FROM items ORDER BY large <-> array_fill(0, '{1000}')::vector LIMIT 1$$, '201', 'index');

CALL takes('ineligible', $$UPDATE items SET seen = 0, small = '[0,0,0]' WHERE id = 9$$);
CALL twins('DELETE FROM items WHERE id = 1');
VACUUM items;
CALL swept('items');
CALL finds(:'nearest', '9,0 2,202', 'index');
CALL cheap('UPDATE items SET seen = seen + 1', writes => 1);
REINDEX INDEX items_small;
CALL finds(:'nearest', '9,1 2,203', 'index');
CALL finish();
DROP EXTENSION vector;
