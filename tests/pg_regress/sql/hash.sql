-- Changed hash indexes.
CALL fresh_t();
CALL twins('DROP INDEX t_b; CREATE INDEX t_b ON t USING hash (b)');
-- A key in another bucket than the given one, however often that splits.
CREATE FUNCTION other_bucket(key int) RETURNS int LANGUAGE sql
RETURN (SELECT min(k) FROM generate_series(key + 1, key + 100) k WHERE (hashint4(k) # hashint4(key)) & 1 = 1);
SELECT other_bucket(20) AS away \gset
\set by_hash 'scans => ''index bitmap'''

CALL cheap('UPDATE t SET a = 11', writes => 1);
CALL finds('SELECT a FROM t WHERE b = 20', '11', :by_hash);
CALL cheap('UPDATE t SET b = ' || :away, writes => 1);
CALL finds('SELECT a FROM t WHERE b = 20', 'none', :by_hash);
CALL finds('SELECT a FROM t WHERE b = ' || :away, '11', :by_hash);
-- The stale entry is dropped before the executor's own test of the key could hide it.
CALL yields($$measured('warm', 'SELECT a FROM t WHERE b = 20')->'Rows Removed by Index Recheck'$$, '0');
-- Back again once every bucket has split.
CALL twins('INSERT INTO t SELECT i, i, i FROM generate_series(1001, 5000) i');
CALL at_least(pages('t_b'), 10);
CALL finds('SELECT a FROM t WHERE b = 20', 'none', :by_hash);
CALL cheap('UPDATE t SET b = 20 WHERE id = 1');
CALL yields($$entries('t_b')$$, '4002');
CALL finds('SELECT a FROM t WHERE b = 20', '11', :by_hash);
CALL finds(format('SELECT a FROM t WHERE b IN (20, %s)', :away), '11', 'bitmap');
-- NULL has no entry.
CALL cheap('UPDATE t SET b = NULL WHERE id = 1');
CALL finds('SELECT a FROM t WHERE b = 20', 'none', :by_hash);
VACUUM t;
CALL swept('t');
CALL cheap('UPDATE t SET b = 20 WHERE id = 1', writes => 1);
CALL finds('SELECT a FROM t WHERE b = 20', '11', :by_hash);

-- Many rows move while the buckets split under them, and onto one key with overflow pages.
CALL cheap('UPDATE t SET b = b + 10000 WHERE id % 2 = 0', share => 0.8);
CALL cheap('UPDATE t SET b = 7 WHERE id % 3 = 0', share => 0.7);
CALL cheap('UPDATE t SET b = id WHERE id % 4 = 0', share => 0.6);
CALL finds('SELECT id FROM t WHERE b = 7', '1000 rows', :by_hash);
CALL finds('SELECT k, (SELECT sum(id) FROM t WHERE b = k) FROM generate_series(1001, 1500) k', '500 rows', :by_hash);
CALL finds('SELECT k, (SELECT sum(id) FROM t WHERE b = k) FROM generate_series(11001, 11500) k', '500 rows', :by_hash);
CALL sound();
VACUUM t;
CALL swept('t');

-- A bucket holds one entry for a row, so a second code for the same bucket is an ordinary update.
CALL fresh_t();
CALL twins('DROP INDEX t_b; CREATE INDEX t_b ON t USING hash (b)');
SELECT min(k) AS neighbour FROM generate_series(21, 100000) k WHERE (hashint4(k) # hashint4(20)) & 1023 = 0 \gset
CALL takes('entry_clash', 'UPDATE t SET b = ' || :neighbour);
CALL finds('SELECT a FROM t WHERE b = 20', 'none', :by_hash);
CALL finds('SELECT a FROM t WHERE b = ' || :neighbour, '10', :by_hash);

-- Two keys with one code are one entry, and so are two spellings of one key.
CALL fresh();
CALL twins('CREATE TABLE t (k int8, n numeric); CREATE INDEX t_k ON t USING hash (k); CREATE INDEX t_n ON t USING hash (n);
            INSERT INTO t VALUES (1, 1.0)');
CALL yields('hashint8(1) = hashint8(4294967296)');
CALL cheap('UPDATE t SET k = 4294967296, n = 1.00', writes => 0);
CALL finds('SELECT k FROM t WHERE k = 1::int8', 'none', :by_hash);
CALL finds('SELECT k FROM t WHERE k = 4294967296', '4294967296', :by_hash);
CALL finds('SELECT n FROM t WHERE n = 1', '1.00', :by_hash);
VACUUM t;
CALL swept('t');

-- Partial and expression indexes, a large key, a probe of another type, and a rollback.
CALL fresh_t();
CALL twins('DROP INDEX t_a, t_b; UPDATE t SET pad = noise(1, 500);
            CREATE INDEX t_part ON t USING hash (a) WHERE b > 0; CREATE INDEX t_lower ON t USING hash (lower(pad))');
CALL cheap('UPDATE t SET pad = upper(pad), b = 21', writes => 0);
CALL cheap('UPDATE t SET b = 0', writes => 0);
CALL finds('SELECT id FROM t WHERE a = 10 AND b > 0', 'none', :by_hash, via => 't_part');
CALL cheap('UPDATE t SET b = 1');
CALL finds('SELECT id FROM t WHERE a = 10::int8 AND b > 0', '1', :by_hash, via => 't_part');
SELECT min(k) AS seed FROM generate_series(2, 30) k WHERE (hashtext(noise(k, 500)) # hashtext(noise(1, 500))) & 1 = 1 \gset
BEGIN;
CALL cheap(format('UPDATE t SET pad = noise(%s, 500)', :seed), writes => 1);
CALL finds('SELECT id FROM t WHERE lower(pad) = noise(1, 500)', 'none', :by_hash);
ROLLBACK;
CALL finds('SELECT id FROM t WHERE lower(pad) = noise(1, 500)', '1', :by_hash);
CALL cheap(format('UPDATE t SET pad = noise(%s, 500), b = 0', :seed));
VACUUM t;
CALL swept('t');
CALL finds(format('SELECT id FROM t WHERE lower(pad) = noise(%s, 500)', :seed), '1', :by_hash);
CALL finish();
