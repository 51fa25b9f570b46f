-- Tables and indexes keep their size under endless updates.
SET enable_seqscan = off;

-- A rising key, with VACUUM after each round: emptied leaves are used again.
CALL fresh();
CALL twins('CREATE TABLE t (id int PRIMARY KEY, updated_at int) WITH (fillfactor = 40);
            CREATE INDEX t_updated_at ON t (updated_at);
            INSERT INTO t SELECT i, i FROM generate_series(1, 3000) i');
\set round 'CALL cheap($$UPDATE t SET updated_at = updated_at + 3000$$, writes => 1); VACUUM warm.t, heap.t;'
:round :round :round :round :round
:round :round :round :round :round
CALL at_most(pages('t_updated_at'), 1.25 * pages('heap.t_updated_at'));
CALL swept('t');

-- Counters within a fixed range, with no VACUUM and no scan of their indexes: one jumps, one steps.
CALL fresh();
CALL twins('CREATE TABLE t (id int PRIMARY KEY, jumps int, steps int) WITH (fillfactor = 80);
            INSERT INTO t SELECT i, hashint4(i) & 65535, i FROM generate_series(1, 4000) i;
            CREATE INDEX t_jumps ON t (jumps); CREATE INDEX t_steps ON t (steps)');
SELECT pages('t_jumps') AS jumps_size, pages('t_steps') AS steps_size \gset
CALL cheap('UPDATE t SET jumps = hashint4(jumps + $1) & 65535, steps = (steps + 1) % 4000
            WHERE id = ANY (ARRAY(SELECT generate_series($1 % 100 + 1, 4000, 100)))', share => 0.98, times => 600);
CALL at_most(pages('t_jumps'), 2 * :jumps_size);
CALL at_most(pages('t_steps'), 2 * :steps_size);
CALL at_least(counter('t', 'n_stale_removed_insert'), 30000);
CALL finds('SELECT jumps FROM t WHERE jumps >= 0', '4000 rows');
CALL finds('SELECT steps FROM t WHERE steps >= 0', '4000 rows');
CALL sound();

-- Heartbeats of 200 workers, with no VACUUM, and a monitor that looks for the longest silent.
CALL fresh();
CALL twins($$CREATE TABLE workers (id int PRIMARY KEY, host text UNIQUE, last_seen int) WITH (fillfactor = 90);
             CREATE INDEX workers_last_seen ON workers (last_seen);
             INSERT INTO workers SELECT i, 'host ' || i, i - 200 FROM generate_series(0, 199) i$$);
\set silent 'SELECT id FROM workers ORDER BY last_seen LIMIT 10'
\set beat 'UPDATE workers SET last_seen = last_seen + 200 WHERE id BETWEEN $1 % 50 * 4 AND $1 % 50 * 4 + 3; ' :silent
\set sizes 'pages($$workers$$), entries($$workers_pkey$$), entries($$workers_host_key$$)'
-- As under HOT, each row comes to need a second line pointer, so at first a few move to the last page.
SELECT pages('workers') AS first_size \gset
CALL cheap(:'beat', writes => 1, share => 0.9, times => 150);
CALL yields($$pages('workers')$$, :'first_size');
SELECT ROW(:sizes) AS settled_sizes \gset
CALL cheap(:'beat', writes => 1, times => 600);
CALL yields(:'sizes', :'settled_sizes');
CALL at_most(pages('workers_last_seen'), 2);
CALL at_most(buffers('warm', :'silent'), buffers('heap', :'silent') + 8);
CALL finds(:'silent', '10 rows', 'index');
CALL finish();
