-- Nothing is preloaded, so any statement may be the first by which a session meets the table and its
-- stale entries. Rows 1 to 6 have each left their key's entry behind, and row 7 holds its key.
CALL fresh();
CALL twins('CREATE TABLE jobs (id int, key int, doing bool, a int) WITH (fillfactor = 50);
            CREATE UNIQUE INDEX one_doing ON jobs (key) WHERE doing; CREATE INDEX jobs_a ON jobs (a);
            INSERT INTO jobs SELECT i, i, true, i FROM generate_series(1, 7) i;
            INSERT INTO jobs VALUES (14, 4, false), (15, 5, false)');
CALL cheap('UPDATE jobs SET doing = false, a = a + 100 WHERE id < 7', writes => 1);

-- Uniqueness checks.
\connect
INSERT INTO warm.jobs VALUES (11, 1, true);
\connect
INSERT INTO warm.jobs VALUES (12, 2, true) ON CONFLICT DO NOTHING;
\connect
COPY warm.jobs (id, key, doing) FROM stdin;
13	3	true
\.
\connect
UPDATE warm.jobs SET doing = true WHERE id = 14;
\connect
SET warm.enabled = off;
UPDATE warm.jobs SET doing = true WHERE id = 15;
\connect
INSERT INTO warm.jobs VALUES (17, 7, true);
INSERT INTO heap.jobs VALUES (11, 1, true), (12, 2, true), (13, 3, true);
UPDATE heap.jobs SET doing = true WHERE id IN (14, 15);

-- Scans.
\connect
CALL yields($$scan('warm', 'index', 'SELECT key FROM jobs WHERE doing')$$, '{1,2,3,4,5,7}');
\connect
CALL yields($$scan('warm', 'only', 'SELECT a FROM jobs WHERE a < 103')$$, '{7,101,102}');
\connect
CALL yields($$scan('warm', 'bitmap', 'SELECT a FROM jobs WHERE a < 100')$$, '{7}');

\connect
VACUUM warm.jobs;
CALL use_warm();
CALL swept('jobs');
CALL finish();
