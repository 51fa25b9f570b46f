-- warm_indexes gives the same verdicts on heap and on warm, and updates bear them out.
CALL fresh();
CREATE FUNCTION public.regress_twice(int) RETURNS int LANGUAGE sql IMMUTABLE RETURN $1 * 2;
CALL twins($$
    CREATE TABLE t (id int PRIMARY KEY, plain int, sum int, hashed int, ranged int, tags int[], span int4range,
                    lock_key int, doing bool, name text, own int, failed int, later int UNIQUE DEFERRABLE)
    WITH (fillfactor = 10);
    CREATE INDEX t_plain ON t (plain);
    CREATE INDEX t_sum ON t ((sum + 1));
    CREATE INDEX t_hash ON t USING hash (hashed);
    CREATE INDEX t_brin ON t USING brin (ranged);
    CREATE INDEX t_gin ON t USING gin (tags);
    ALTER TABLE t ADD CONSTRAINT t_apart EXCLUDE USING gist (span WITH &&);
    ALTER TABLE t ADD CONSTRAINT t_unequal EXCLUDE (id WITH =);
    CREATE UNIQUE INDEX t_doing ON t (lock_key) WHERE doing;
    CREATE UNIQUE INDEX t_long ON t (id) WHERE length(name) > 3;
    CREATE INDEX t_own ON t (regress_twice(own));
    INSERT INTO t VALUES (1, 1, 1, NULL, 1, '{1}', '[1,2)', 1, false, 'a', 1, 0)$$);
CREATE INDEX CONCURRENTLY t_failed ON t ((1 / failed));
SELECT * FROM warm_indexes('t');
SELECT index, is_cheap FROM warm_indexes('t') w
WHERE NOT EXISTS (SELECT FROM warm_indexes('heap.t') h
                  WHERE h.index = twin_of(w.index) AND h.is_cheap = w.is_cheap
                    AND h.reason IS NOT DISTINCT FROM w.reason);

CALL cheap('UPDATE t SET plain = 2, sum = 2, hashed = 2, ranged = 2, doing = true');
CALL cheap('UPDATE t SET lock_key = 2');
SELECT gin_clean_pending_list('t_gin');
CALL cheap($$UPDATE t SET tags = '{2}'$$);
CALL takes('ineligible', 'UPDATE t SET later = 2');
CALL takes('ineligible', 'UPDATE t SET id = 2');
CALL takes('ineligible', $$UPDATE t SET span = '[2,3)'$$);
CALL takes('ineligible', $$UPDATE t SET name = 'longer'$$);
CALL takes('ineligible', 'UPDATE t SET own = 2');
CALL takes('index_busy', 'UPDATE t SET failed = 2');

-- A partitioned table stands for its partitions. No lock is kept.
CREATE TABLE p (id int PRIMARY KEY, a int) PARTITION BY LIST (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1) USING warm;
CREATE TABLE p2 PARTITION OF p DEFAULT;
CREATE INDEX ON p2 (a);
CREATE TABLE bare (id int);
BEGIN;
SELECT * FROM warm_indexes('p') UNION ALL SELECT * FROM warm_indexes('bare');
SELECT count(*) FROM pg_locks l JOIN pg_class c ON c.oid = l.relation WHERE relnamespace = 'warm'::regnamespace;
COMMIT;

DROP TABLE p;
CALL finish();
DROP FUNCTION public.regress_twice;
