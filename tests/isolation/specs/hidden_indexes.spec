# An index that lacks a chain's older keys stays hidden from the snapshots that see them, also where
# the server forgets to hide it, or only the planner would know.

setup { CALL fresh(); }
setup {
    CALL twins($$CREATE TABLE t (id int, n int, tags int[], s varchar(10)) WITH (fillfactor = 20, parallel_workers = 1);
                 INSERT INTO t SELECT i, i, ARRAY[i], 'k' || i FROM generate_series(1, 2000) i;
                 CREATE INDEX t_old ON t (n, tags, s);
                 CREATE INDEX t_hash ON t USING hash (n) WITH (fillfactor = 10) WHERE id <> 8;
                 ANALYZE t$$);
}
teardown { CALL finish(); }

session old
setup { CALL new_session(); SET enable_seqscan = off; }
step plan_index { SET enable_bitmapscan = off; PREPARE q AS SELECT id FROM t WHERE n = 7 AND id <> 8; EXECUTE q; }
step plan_bitmap { SET enable_indexscan = off; PREPARE q AS SELECT id FROM t WHERE n IN (7, 8, 9, 5007) AND id <> 8 ORDER BY id; EXECUTE q; }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL yields('true'); }
step execute { EXECUTE q; }
step forget { DEALLOCATE q; }
step sees_old {
    CALL yields('SELECT id FROM t WHERE n = 7', '7');
    CALL yields($$SELECT id FROM t WHERE tags @> ARRAY[7]$$, '7');
    CALL yields($$SELECT id FROM t WHERE s = 'k7'$$, '7');
    CALL yields($$SELECT id FROM t WHERE lower(s || n::float8) = 'k77'$$, '7');
}
step commit { COMMIT; }

session writer
setup { CALL new_session(); }
step update { CALL cheap($$UPDATE t SET n = n + 5000, tags = ARRAY[0], s = 'new' WHERE id <= 100$$, share => 0.8); }
step drop_old { CALL twins('DROP INDEX t_old'); }
step parallel { CALL twins('CREATE INDEX ON t USING gin (tags); CREATE INDEX ON t USING brin (n) WITH (pages_per_range = 1)'); }
step reindex_table { CALL twins('REINDEX TABLE t'); }
step create { CALL twins('CREATE INDEX t_s ON t (s)'); }
step widen { CALL twins('ALTER TABLE t ALTER s TYPE varchar(20); ALTER TABLE t ALTER s TYPE text'); }
step lock_index { BEGIN; ALTER INDEX t_hash SET TABLESPACE pg_default; }
step create_unsteady { CALL twins('CREATE INDEX t_unsteady ON t (lower(s || n::float8))'); }
step reindex_unsteady { CALL twins('REINDEX INDEX t_unsteady'); }
step no_stale_entry { CALL yields($$entries('t_unsteady')$$, '2000'); }
step create_unique { CALL twins('CREATE UNIQUE INDEX t_lower ON t (lower(s))'); }
step change_case { CALL cheap('UPDATE t SET s = upper(s) WHERE id = 8'); }
step reindex_unique { REINDEX INDEX t_lower; CALL yields($$SELECT NOT indcheckxmin FROM pg_index WHERE indexrelid = 't_lower'::regclass$$); }
step finish_reindex { REINDEX INDEX t_hash; COMMIT; }

permutation snapshot update drop_old parallel sees_old commit
permutation snapshot update drop_old parallel reindex_table sees_old commit
permutation snapshot update drop_old create widen sees_old commit
permutation drop_old plan_index snapshot update lock_index execute finish_reindex execute commit forget
permutation drop_old plan_bitmap snapshot update lock_index execute finish_reindex execute commit forget
permutation snapshot update create_unsteady reindex_unsteady no_stale_entry sees_old commit
# An index that has one key for each chain lacks nothing.
permutation create_unique snapshot change_case reindex_unique sees_old commit
