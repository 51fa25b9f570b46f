-- A poll that finds nothing reads at most twice heap's buffers, however the rows have changed.
CALL fresh();
CREATE PROCEDURE polls_cheaply(query text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM buffers('heap', query), buffers('warm', query);
    CALL at_most(buffers('warm', query), 2 * buffers('heap', query));
END $$;

-- Heartbeats, while some snapshot is always a beat old: no row's last version is ever old enough.
CALL twins('CREATE TABLE t (id int PRIMARY KEY, seen int) WITH (fillfactor = 10); CREATE INDEX t_seen ON t (seen);
            INSERT INTO t SELECT i, i FROM generate_series(1, 500) i');
DO $$
BEGIN
    PERFORM dblink_connect(name, format('host=%L port=%s dbname=%L user=%L', current_setting('unix_socket_directories'),
                                        current_setting('port'), current_database(), current_user))
    FROM unnest('{0, 1}'::text[]) name;
    FOR beat IN 1..8 LOOP
        PERFORM dblink_exec((beat % 2)::text, 'BEGIN; ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields($s$true$s$)');
        CALL cheap('UPDATE t SET seen = seen + 1000', writes => 1);
        COMMIT;
    END LOOP;
END $$;
CALL polls_cheaply('SELECT id FROM t WHERE seen < 5000');
-- The keys that the snapshots see are still there.
SELECT name, seen.* FROM unnest('{0, 1}'::text[]) name,
     dblink(name, 'SET enable_seqscan = off; SELECT count(*), min(seen) FROM warm.t WHERE seen > 0') seen (count int, min int);
SELECT dblink_disconnect(name) FROM unnest('{0, 1}'::text[]) name;
CALL finds('SELECT seen FROM t WHERE seen > 0', '500 rows');
CALL sound();

-- A queue behind a hash index. The codes of 1 and 3 never share a bucket.
CALL twins('CREATE TABLE jobs (id int PRIMARY KEY, state int) WITH (fillfactor = 90); CREATE INDEX jobs_state ON jobs USING hash (state)');
CALL cheap('INSERT INTO jobs VALUES ($1, 1); UPDATE jobs SET state = 3 WHERE id = $1', share => 0.95, times => 1500);
CALL polls_cheaply('SELECT id FROM jobs WHERE state = 1');
CALL yields($$entries('jobs_state') - counter('jobs', 'n_ordinary_page_full') <= 1500$$);
CALL at_least(counter('jobs', 'n_stale_removed_scan'), 1400);

-- The index knows of the deletions, and does not grow for them.
CALL yields($$SELECT ntuples FROM hash_metapage_info(get_raw_page('jobs_state', 0))$$, entries('jobs_state')::text);

-- A scan that stops early deletes too. Live entries stay, and rows can return.
CALL cheap('UPDATE jobs SET state = 1 WHERE id % 50 = 0', writes => 1);
CALL cheap('UPDATE jobs SET state = 3 WHERE id % 50 = 0 AND id <> 750');
SELECT counter('jobs', 'n_stale_removed_scan') AS removed \gset
CALL finds('SELECT id FROM jobs WHERE state = 1 LIMIT 1', '750', 'index');
CALL at_least(counter('jobs', 'n_stale_removed_scan'), :removed + 8);
CALL finds('SELECT id FROM jobs WHERE state = 1', '750', 'index bitmap');
CALL finds('SELECT id FROM jobs WHERE state = 3', '1499 rows', 'index bitmap');

-- Not while the change may still roll back.
BEGIN;
CALL cheap('UPDATE jobs SET state = 1 WHERE id % 50 = 1');
CALL finds('SELECT id FROM jobs WHERE state = 3', '1469 rows', 'index');
ROLLBACK;
CALL finds('SELECT id FROM jobs WHERE state = 3', '1499 rows', 'index bitmap');
VACUUM jobs;
CALL swept('jobs');
CALL finish();
