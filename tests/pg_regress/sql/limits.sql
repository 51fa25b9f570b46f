-- A table with 1,600 columns.
CALL fresh();
SELECT format('CREATE TABLE wide (%s)', string_agg(format('c%s "char"', i), ', ')) AS create_wide,
       format('CREATE INDEX wide_32 ON wide (%s)', string_agg('c' || i, ', ') FILTER (WHERE i % 50 = 0)) AS create_32,
       format('INSERT INTO wide VALUES (%s)', string_agg($$'a'$$, ', ')) AS insert_row
FROM generate_series(1, 1600) i \gset
CALL twins(:'create_wide');
CALL twins(:'create_32');
CALL twins('CREATE INDEX ON wide (c1); CREATE INDEX ON wide (c1599); CREATE INDEX ON wide (c1600)');
CALL twins(:'insert_row');
CALL cheap($$UPDATE wide SET c1600 = 'b'$$, writes => 2);
CALL cheap($$UPDATE wide SET c1 = 'b', c1599 = NULL$$, writes => 2);
CALL cheap($$UPDATE wide SET c1600 = 'a', c800 = 'b'$$);
CALL finds($$SELECT c1600 FROM wide WHERE c1600 >= 'a'$$, 'a');
CALL finds($$SELECT c1599 FROM wide WHERE c1599 >= 'a'$$, 'none');
CALL finds($$SELECT c800, c1600 FROM wide WHERE c50 = 'a'$$, 'b,a');
VACUUM wide;
CALL swept('wide');

-- A table with 200 indexes.
CALL fresh();
SELECT format('CREATE TABLE t (%s); %s; INSERT INTO t VALUES (%s)', string_agg(format('c%s int', i), ', '),
              string_agg(format('CREATE INDEX ON t (c%s)', i), '; '), string_agg('0', ', ')) AS create_t,
       'UPDATE t SET ' || string_agg(format('c%1$s = c%1$s + 1', i), ', ') AS update_all
FROM generate_series(1, 200) i \gset
CALL twins(:'create_t');
CALL cheap('UPDATE t SET c200 = 5', writes => 1);
CALL yields($$counter('t', 'n_idx_writes_saved')$$, '199');
CALL cheap('UPDATE t SET c1 = 5, c65 = 5, c129 = 5', writes => 3);
-- Writing them all would save nothing, and skipping one too little, unless it may be costly.
CALL takes('no_gain', :'update_all');
CALL twins('ALTER TABLE t ADD still int; CREATE INDEX ON t (still)');
CALL takes('no_gain', :'update_all');
CALL twins('CREATE INDEX ON t USING gin ((ARRAY[still]))');
CALL cheap(:'update_all', writes => 200);
CALL cheap('UPDATE t SET c200 = 0');
CALL finds('SELECT c200 FROM t WHERE c200 >= 0', '0');
CALL finds('SELECT c129 FROM t WHERE c129 >= 0', '8');
VACUUM t;
CALL swept('t');
CALL finish();
