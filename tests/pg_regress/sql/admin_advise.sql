-- warm_advise lists the update-heavy tables, and its SQL can be run as it is.
CALL fresh();
CREATE PROCEDURE make(name text, updates int, pad int = 0, method text = 'heap', fillfactor int = 100)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE TABLE %1$I (id int PRIMARY KEY, a int, b int, pad text) USING %2$I WITH (fillfactor = %3$s);
                    CREATE INDEX ON %1$I (a); CREATE INDEX ON %1$I (b);
                    INSERT INTO %1$I SELECT i, i, i, noise(i, %5$s) FROM generate_series(1, %4$s) i;
                    UPDATE %1$I SET a = -a;
                    ANALYZE %1$I', name, method, fillfactor, updates, pad);
END $$;
CALL make('It''s "odd"; 100%', 500);
CALL make('wide', 300, pad => 30);
CALL make('roomy', 200, fillfactor => 40);
CALL make('adopted', 150, method => 'warm', fillfactor => 40);
CALL make('quiet', 99);
CALL make('one_index', 140);
DROP INDEX one_index_a_idx, one_index_b_idx;
CALL make('deferred', 130);
DROP INDEX deferred_a_idx, deferred_b_idx;
ALTER TABLE deferred DROP CONSTRAINT deferred_pkey, ADD PRIMARY KEY (id) DEFERRABLE, ADD UNIQUE (a) DEFERRABLE;
CALL make('no_index', 120);
ALTER TABLE no_index DROP id, DROP a, DROP b;
CALL make('all_hot', 50, fillfactor => 10);
UPDATE all_hot SET pad = 'x';
UPDATE all_hot SET pad = 'y';
SELECT pg_stat_force_next_flush();

CREATE VIEW advice AS SELECT * FROM warm_advise() WHERE schemaname = 'warm';
SELECT relname, relid = format('%I', relname)::regclass AS has_relid, access_method, n_tup_upd, n_tup_non_hot_upd,
       n_indexes, max_idx_writes_saved, fillfactor, suggested_fillfactor FROM advice;
\pset format unaligned
SELECT blockers, sql FROM advice;
-- A lower fillfactor is advised only where tables make no room of their own.
SET warm.auto_room = off;
SELECT sql FROM advice;
SELECT caveat, count(*) FROM advice GROUP BY 1 ORDER BY 2 DESC, min(relid);
SELECT relname, n_tup_upd, n_tup_non_hot_upd FROM warm_advise(50) WHERE schemaname = 'warm' AND n_tup_non_hot_upd < 100;

-- A user gets the tables that they may read in full. A monitor gets all, but no row widths.
CREATE ROLE regress_warm_watcher;
BEGIN;
GRANT USAGE ON SCHEMA warm TO regress_warm_watcher;
GRANT SELECT ON advice, wide, roomy TO regress_warm_watcher;
ALTER TABLE roomy ENABLE ROW LEVEL SECURITY;
SET ROLE regress_warm_watcher;
SELECT relname, suggested_fillfactor FROM advice;
RESET ROLE;
REVOKE SELECT ON wide FROM regress_warm_watcher;
GRANT pg_monitor TO regress_warm_watcher;
SET ROLE regress_warm_watcher;
SELECT relname, suggested_fillfactor FROM advice;
ROLLBACK;
SET ROLE regress_warm_watcher;
SELECT count(*) FROM public.warm_advise(0);
RESET ROLE;
DROP ROLE regress_warm_watcher;

SET search_path = '';
SELECT sql FROM warm.advice WHERE sql IS NOT NULL \gexec
CALL public.use_warm();
SELECT relname, access_method, fillfactor, sql FROM advice;
CALL finish();
