-- A polled queue with no VACUUM: workers claim the oldest job, and finish or retry it.
CALL fresh();
CALL twins($$
    CREATE TABLE jobs (id int PRIMARY KEY, queue text, state text, run_at int, lock_key int, attempt int,
                       args jsonb) WITH (fillfactor = 70);
    CREATE INDEX jobs_ready ON jobs (queue, run_at, id) WHERE state = 'ready';
    CREATE INDEX jobs_state ON jobs (state, run_at);
    CREATE UNIQUE INDEX jobs_locked ON jobs (lock_key) WHERE state = 'doing';
    CREATE INDEX jobs_args ON jobs USING gin (args);
    INSERT INTO jobs SELECT i, 'mail', 'ready', i, i % 7, 0, jsonb_build_object('n', i) FROM generate_series(1, 600) i$$);
SELECT last_change('jobs_args') AS args_changed_at \gset
SET enable_seqscan = off;
SET enable_bitmapscan = off;
\set oldest 'SELECT id FROM jobs WHERE queue = $$mail$$ AND state = $$ready$$ ORDER BY run_at, id LIMIT 1'

-- Each transaction finishes the job in hand and claims the next. Every fifth job fails once.
CALL cheap(format($$
    UPDATE jobs SET state = CASE WHEN id %% 5 = 0 AND attempt = 1 THEN 'ready' ELSE 'done' END, run_at = run_at + 20
    WHERE state = 'doing';
    UPDATE jobs SET state = 'doing', attempt = attempt + 1 WHERE id = (%s FOR UPDATE SKIP LOCKED)$$, :'oldest'),
    times => 600);
CALL require(last_change('jobs_args') = :'args_changed_at', 'the GIN index was written');

-- A poll doesn't wade through finished jobs: it meets fewer stale entries than make up one deletion.
CALL at_most(buffers('warm', :'oldest'), buffers('heap', :'oldest') + 8);
CALL at_most(entries('jobs_ready'), 120);
CALL finds(:'oldest', '1 rows');
CALL finds($$SELECT state, count(*) FROM jobs WHERE state > '' GROUP BY 1$$, '3 rows');
CALL finds($$SELECT lock_key FROM jobs WHERE state = 'doing' AND lock_key >= 0$$, '1 rows');
CALL at_most(pages('jobs'), pages('heap.jobs'));
VACUUM jobs;
CALL swept('jobs');
CALL finish();
