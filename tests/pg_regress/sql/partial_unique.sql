-- Rows enter and leave a partial unique index on the cheap path.
CALL fresh();
CALL twins($$CREATE TABLE jobs (id int PRIMARY KEY, key text, status text, n int) WITH (fillfactor = 30);
             CREATE UNIQUE INDEX one_doing ON jobs (key) WHERE status = 'doing';
             INSERT INTO jobs VALUES (1, 'k', 'todo'), (2, 'k', 'todo'), (3, NULL, 'todo'), (4, NULL, 'todo')$$);
\set doing 'SELECT key FROM jobs WHERE status = $$doing$$'
\set upsert 'ON CONFLICT (key) WHERE status = $$doing$$ DO'

CALL cheap($$UPDATE jobs SET status = 'doing' WHERE id = 1$$, writes => 1);
CALL fails($$UPDATE jobs SET status = 'doing' WHERE id = 2$$, '23505', 'one_doing');
CALL fails($$INSERT INTO jobs VALUES (5, 'k', 'doing')$$, '23505', 'one_doing');
CALL finds(:'doing', 'k');
-- The entry left behind stops nobody.
CALL cheap($$UPDATE jobs SET status = 'done' WHERE id = 1$$, writes => 0);
CALL finds(:'doing', 'none');
CALL cheap($$UPDATE jobs SET status = 'doing' WHERE id = 2$$);
CALL finds(:'doing', 'k');
-- Nor does it let its own row back in unchecked.
CALL fails($$UPDATE jobs SET status = 'doing' WHERE id = 1$$, '23505', 'one_doing');
CALL cheap($$UPDATE jobs SET status = 'done' WHERE id = 2$$, writes => 0);
CALL cheap($$UPDATE jobs SET status = 'doing' WHERE id = 1$$);
CALL fails($$INSERT INTO jobs VALUES (5, 'k', 'doing')$$, '23505', 'one_doing');
CALL sound();

-- Coming back while the old entry may yet be needed is an ordinary update. Changing key inside is cheap.
BEGIN;
CALL cheap($$UPDATE jobs SET status = 'todo' WHERE id = 1$$);
CALL takes('entry_clash', $$UPDATE jobs SET status = 'doing' WHERE id = 1$$);
COMMIT;
CALL cheap($$UPDATE jobs SET key = 'j' WHERE id = 1$$, writes => 1);
CALL finds(:'doing', 'j');

-- A row comes back under another key: its old entry says nothing about the old key.
CALL cheap($$UPDATE jobs SET status = 'todo' WHERE id = 1$$);
CALL cheap($$UPDATE jobs SET status = 'doing', key = 'm' WHERE id = 1$$, writes => 1);
CALL twins($$INSERT INTO jobs VALUES (5, 'j', 'doing')$$);
CALL fails($$INSERT INTO jobs VALUES (6, 'm', 'doing')$$, '23505', 'one_doing');
CALL finds(:'doing', 'j m');

-- ON CONFLICT infers the index, passes over stale entries, and may itself move a row out.
CALL cheap($$INSERT INTO jobs VALUES (6, 'm', 'doing') $$ || :'upsert' || $$ UPDATE SET status = 'done'$$, writes => 0);
CALL twins($$INSERT INTO jobs VALUES (6, 'm', 'doing') $$ || :'upsert' || $$ UPDATE SET n = 1$$);
CALL twins($$INSERT INTO jobs VALUES (7, 'm', 'doing') $$ || :'upsert' || $$ NOTHING$$);
CALL twins($$INSERT INTO jobs VALUES (7, 'm', 'doing') $$ || :'upsert' || $$ UPDATE SET n = 2$$);
CALL finds($$SELECT id, status, n FROM jobs WHERE key = 'm'$$, '1,done, 6,doing,2', scans => '');
CALL fails($$INSERT INTO jobs VALUES (1, 'm') ON CONFLICT (id) DO UPDATE SET status = 'doing'$$, '23505', 'one_doing');

-- Within one statement, and with NULL keys.
CALL twins($$INSERT INTO jobs VALUES (8, 'x', 'todo'), (9, 'x', 'todo')$$);
CALL fails($$UPDATE jobs SET status = 'doing' WHERE key = 'x'$$, '23505', 'one_doing');
CALL cheap($$UPDATE jobs SET status = 'doing' WHERE key IS NULL$$, writes => 1);
CALL finds(:'doing', '4 rows');
VACUUM jobs;
CALL swept('jobs');

-- Unique where b IS NULL: an upsert with b set neither conflicts nor enters.
CALL fresh_t(0);
CALL twins('DROP INDEX t_a; CREATE UNIQUE INDEX t_a ON t (a) NULLS NOT DISTINCT WHERE b IS NULL; INSERT INTO t VALUES (1, 10)');
CALL twins('INSERT INTO t VALUES (2, 10, 20), (3, 10, 20) ON CONFLICT (a) WHERE b IS NULL DO UPDATE SET pad = 1');
CALL yields($$entries('t_a')$$, '1');
CALL cheap('UPDATE t SET b = 20 WHERE id = 1', writes => 1);
CALL cheap('UPDATE t SET a = NULL, b = NULL WHERE id = 2', writes => 2);
CALL fails('UPDATE t SET a = NULL, b = NULL WHERE id = 3', '23505', 't_a');
CALL cheap('UPDATE t SET b = 20 WHERE id = 2');
CALL cheap('UPDATE t SET a = NULL, b = NULL WHERE id = 3');
CALL finds('SELECT a FROM t WHERE b IS NULL AND a IS NULL', '1 rows');
CALL sound();

-- The predicates and keys of job queues: each case takes two rows through the index in turn.
CALL fresh();
CREATE TYPE public.job_state AS ENUM ('todo', 'doing', 'retry', 'done');
CREATE PROCEDURE in_turn(path text, definition text, key text = $$'k'$$) LANGUAGE plpgsql AS $$
DECLARE
    enter text := $q$UPDATE jobs SET state = 'doing', label = 'doing', busy = true, worker = 1 WHERE id = $q$;
    leave text := $q$UPDATE jobs SET state = 'done', label = 'done', busy = false, worker = NULL WHERE id = $q$;
BEGIN
    CALL twins(format($q$CREATE TABLE jobs (id int, key text, n numeric, state job_state, label varchar, busy bool, worker int);
                         CREATE UNIQUE INDEX once ON jobs %s;
                         INSERT INTO jobs SELECT i, %s, round(1, i), 'done', 'done', false FROM generate_series(1, 2) i$q$,
                      definition, key));
    FOR id IN 1..2 LOOP
        CALL takes(path, enter || id);
        CALL fails(enter || 3 - id, '23505', 'once');
        CALL takes(path, leave || id);
        COMMIT;
    END LOOP;
    CALL twins(enter || 1);
    CALL fails(enter || 2, '23505', 'once');
    CALL sound();
    CALL twins('DROP TABLE jobs');
END $$;
CALL in_turn('cheap', $$(key) WHERE state = 'doing'$$);
CALL in_turn('cheap', $$(key) WHERE state < 'done'$$);
CALL in_turn('cheap', $$(key) WHERE state IN ('doing', 'retry')$$);
CALL in_turn('cheap', $$(key) WHERE label = 'doing' AND key IS NOT NULL$$);
CALL in_turn('cheap', $$(key) WHERE label NOT IN ('done', 'failed')$$);
CALL in_turn('cheap', $$(key, n DESC) WHERE busy$$);
CALL in_turn('cheap', $$(n) INCLUDE (id) WHERE worker IS NOT NULL OR NOT (busy IS NOT TRUE)$$);
CALL in_turn('cheap', $$(key) WHERE busy$$, $$repeat('compressed ', 1000)$$);
CALL in_turn('cheap', $$(key) WHERE busy$$, 'noise(1, 75)');
-- What can't be tested under a leaf's lock is left to ordinary updates.
CALL in_turn('ineligible', $$(lower(key)) WHERE busy$$);
CALL in_turn('ineligible', $$(key) WHERE upper(label) = 'DOING'$$);

-- A chain with a stale entry later gets a key, or a predicate column, that is stored out of line.
CALL twins($$CREATE TABLE jobs (id int, key text, status text);
             CREATE UNIQUE INDEX one_doing ON jobs (key) WHERE status = 'doing';
             INSERT INTO jobs VALUES (1, 'k', 'doing'), (2, 'j', 'doing')$$);
CALL cheap($$UPDATE jobs SET status = 'done'$$);
CALL twins('UPDATE jobs SET key = noise(1, 75) WHERE id = 1; UPDATE jobs SET status = noise(1, 500) WHERE id = 2');
CALL twins($$INSERT INTO jobs VALUES (3, 'k', 'doing'), (4, 'j', 'doing')$$);
CALL twins($$UPDATE jobs SET status = 'doing' WHERE id = 1$$);
CALL fails($$INSERT INTO jobs VALUES (5, noise(1, 75), 'doing')$$, '23505', 'one_doing');
CALL fails($$UPDATE jobs SET status = 'doing' WHERE id = 2$$, '23505', 'one_doing');
CALL finds($$SELECT length(key) FROM jobs WHERE status = 'doing'$$, '1 1 2400');
VACUUM jobs;
CALL swept('jobs');

-- One key with several leaves of stale entries, which a uniqueness check must walk to the end.
CALL twins($$TRUNCATE jobs; ALTER TABLE jobs SET (fillfactor = 25); CREATE INDEX ON jobs (id);
             ALTER INDEX one_doing SET (deduplicate_items = off);
             INSERT INTO jobs SELECT i, noise(1, 5), 'todo' FROM generate_series(1, 150) i$$);
BEGIN;
DO $$
BEGIN
    FOR id IN REVERSE 150..2 LOOP
        CALL twins(format($q$UPDATE jobs SET status = 'doing' WHERE id = %1$s; UPDATE jobs SET status = 'done' WHERE id = %1$s$q$, id));
    END LOOP;
END $$;
CALL at_least(pages('one_doing'), 4);
CALL twins($$INSERT INTO jobs VALUES (151, noise(1, 5), 'doing')$$);
CALL fails($$UPDATE jobs SET status = 'doing' WHERE id = 1$$, '23505', 'one_doing');
COMMIT;
CALL at_least(counter('jobs', 'n_tup_warm_upd'), 298);
-- Once no snapshot needs them, the next check deletes what it has walked past.
CALL cheap($$UPDATE jobs SET status = 'done' WHERE id = 151$$, writes => 0);
CALL cheap($$UPDATE jobs SET status = 'doing' WHERE id = 1$$, writes => 1);
CALL yields($$entries('one_doing')$$, '1');
CALL finds($$SELECT id FROM jobs WHERE status = 'doing'$$, '1', 'index bitmap');
CALL finish();
DROP TYPE job_state;
