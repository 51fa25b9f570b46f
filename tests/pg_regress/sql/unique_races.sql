-- Two transactions contend for one key of a unique index, in every combination of the first row's
-- history, their actions, the first one's fate and the isolation level. Whether the second waits,
-- what it returns or reports, and the rows that result must be the same on both twins.
--
-- A row takes the key by entering a partial index, and in a second run by changing its own key.
CALL fresh();
CALL twins($$CREATE TABLE jobs (id int PRIMARY KEY, key int, status text, n int DEFAULT 0,
                                token int GENERATED ALWAYS AS (CASE status WHEN 'doing' THEN key ELSE id + 100000 END) STORED)
             WITH (fillfactor = 10);
             CREATE INDEX ON jobs (n)$$);

-- In these statements $1 is the key, and the id of the first row. The second row's id is -$1, and
-- its address $2. $3 is the index's definition.
CREATE TABLE actions (name text, statement text) USING heap;
INSERT INTO actions VALUES
    ('enter', $$UPDATE jobs SET status = 'doing' WHERE id = $1$$),
    ('leave', $$UPDATE jobs SET status = 'done' WHERE id = $1$$),
    ('touch', $$UPDATE jobs SET n = n + 1 WHERE id = $1$$),
    ('rekey', $$UPDATE jobs SET key = -key WHERE id = $1$$),
    ('delete', $$DELETE FROM jobs WHERE id = $1$$),
    ('lock', $$DO 'BEGIN PERFORM FROM jobs WHERE id = $1 FOR UPDATE; END'$$),
    ('savepoint', 'SAVEPOINT s'), ('undo', 'ROLLBACK TO s'),
    ('begin', 'BEGIN'), ('rollback', 'ROLLBACK'),
    -- By TID, since a predicate lock on the primary key would meet only heap's insertions there.
    ('rival enters', $$UPDATE jobs SET status = 'doing' WHERE ctid = '$2'$$),
    ('insert', $$INSERT INTO jobs VALUES ($1 + 10000, $1, 'doing')$$),
    ('insert or skip', $$INSERT INTO jobs VALUES ($1 + 10000, $1, 'doing') ON CONFLICT DO NOTHING$$),
    ('insert or evict', $$INSERT INTO jobs VALUES ($1 + 10000, $1, 'doing')
                          ON CONFLICT $3 DO UPDATE SET status = 'evicted'$$);

CREATE TABLE races USING heap AS
SELECT row_number() OVER ()::int AS key, string_to_array(history, ' ') AS history, string_to_array(first, ' ') AS first,
       second, fate, level
FROM (VALUES ('', 'enter'), ('', 'enter leave'), ('', 'savepoint enter undo'),
             ('enter', 'leave'), ('enter', 'touch'), ('enter', 'lock'), ('enter', 'delete'),
             ('enter', 'leave enter'), ('enter', 'leave rekey enter'), ('enter', 'savepoint leave undo'),
             ('enter leave', 'enter'), ('enter leave', 'touch'), ('enter leave', 'delete'), ('enter leave', 'rekey enter'),
             ('begin enter rollback', 'enter'), ('begin enter rollback', 'touch')) h (history, first),
     unnest('{rival enters, enter, insert, insert or skip, insert or evict}'::text[]) second,
     unnest('{COMMIT, ROLLBACK}'::text[]) fate,
     unnest('{READ COMMITTED, REPEATABLE READ, SERIALIZABLE}'::text[]) level;

-- The command tag or the error of a session's statement in flight.
CREATE FUNCTION outcome(session text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
    detail text;
BEGIN
    BEGIN
        SELECT tag INTO result FROM dblink_get_result(session) AS r (tag text);
    EXCEPTION WHEN OTHERS THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        result := concat_ws(' ', SQLSTATE, SQLERRM, detail);
    END;
    PERFORM FROM dblink_get_result(session) AS r (tag text);
    RETURN result;
END $$;

CREATE FUNCTION play(r races, twin text, definition text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    one text := twin || ' one';
    two text := twin || ' two';
    statements jsonb;
    action text;
    rival tid;
    pid int;
    waited bool := false;
    result text;
BEGIN
    SELECT t INTO rival FROM dblink(one, format($q$INSERT INTO jobs VALUES (%1$s, %1$s, 'todo');
        INSERT INTO jobs VALUES (-%1$s, %1$s, 'todo') RETURNING ctid$q$, r.key)) AS i (t tid);
    SELECT jsonb_object_agg(name, replace(replace(replace(statement, '$1', r.key::text), '$2', rival::text), '$3', definition))
    INTO statements FROM actions;
    FOREACH action IN ARRAY r.history LOOP
        PERFORM dblink_exec(one, statements->>action);
    END LOOP;
    PERFORM dblink_exec(one, 'BEGIN ISOLATION LEVEL ' || r.level);
    FOREACH action IN ARRAY r.first LOOP
        PERFORM dblink_exec(one, statements->>action);
    END LOOP;
    SELECT p INTO pid FROM dblink(two, format('BEGIN ISOLATION LEVEL %s; SELECT pg_backend_pid()', r.level)) AS b (p int);
    PERFORM dblink_send_query(two, statements->>r.second);
    WHILE dblink_is_busy(two) = 1 AND NOT waited LOOP
        PERFORM pg_sleep(0.0001);
        waited := pg_blocking_pids(pid) <> '{}';
    END LOOP;
    PERFORM dblink_exec(one, r.fate);
    result := outcome(two);
    PERFORM dblink_send_query(two, 'COMMIT');
    RETURN concat_ws(', ', CASE WHEN waited THEN 'waits' END, result, outcome(two));
END $$;

CREATE TABLE results (key int, on_heap text, on_warm text) USING heap;
CREATE PROCEDURE play_all(definition text) LANGUAGE plpgsql AS $$
DECLARE
    sessions text[] := '{heap one, heap two, warm one, warm two}';
    r races;
BEGIN
    CALL twins('CREATE UNIQUE INDEX one_doing ON jobs ' || definition);
    COMMIT;
    PERFORM dblink_connect(s, format($c$host=%L port=%s dbname=%L user=%L
                                        options='-c search_path=%s -c enable_seqscan=off -c jit=off'$c$,
                                     split_part(current_setting('unix_socket_directories'), ',', 1),
                                     current_setting('port'), current_database(), current_user, left(s, 4)))
    FROM unnest(sessions) s;
    FOR r IN SELECT * FROM races LOOP
        INSERT INTO results VALUES (r.key, play(r, 'heap', definition), play(r, 'warm', definition));
        COMMIT;
    END LOOP;
    PERFORM dblink_disconnect(s) FROM unnest(sessions) s;
END $$;

CREATE VIEW differences AS SELECT * FROM races JOIN results USING (key) WHERE on_warm IS DISTINCT FROM on_heap;
-- Each kind of outcome must come up.
CREATE VIEW outcomes AS
SELECT substring(on_warm FROM '^(?:waits, )?(?:\d+|[A-Z][A-Z0-9 ]+)') COLLATE "C" AS outcome, count(*)
FROM results GROUP BY 1 ORDER BY 1;

CALL play_all($$(key) WHERE status = 'doing'$$);
TABLE differences;
TABLE outcomes;
CALL at_least(counter('jobs', 'n_tup_warm_upd'), 900);
CALL finds($$SELECT key FROM jobs WHERE status = 'doing'$$);
CALL sound();

TRUNCATE results;
CALL twins('TRUNCATE jobs; DROP INDEX one_doing');
CALL play_all('(token)');
TABLE differences;
TABLE outcomes;
CALL at_least(counter('jobs', 'n_tup_warm_upd'), 1700);
CALL yields($$counter('jobs', 'n_ordinary_page_full') + counter('jobs', 'n_ordinary_ineligible')$$, '0');
CALL finds('SELECT token FROM jobs WHERE token < 50000');
CALL finish();
