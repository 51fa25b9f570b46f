# An adoption beside other sessions.

setup { CALL fresh_t(20); }
setup { ALTER TABLE t SET ACCESS METHOD heap; CREATE ROLE regress_warm_stranger; }
teardown { CALL finish(); DROP ROLE regress_warm_stranger; }

session owner
setup { CALL new_session(); RESET ROLE; }
step begin { BEGIN; }
step impatient { SET lock_timeout = '10ms'; }
step patient { RESET lock_timeout; }
step as_stranger { SELECT set_config('my.t', 't'::regclass::oid::text, false) IS NULL; SET ROLE regress_warm_stranger; }
step adopt { SELECT warm_adopt('t'); }
step adopt_by_oid { SELECT warm_adopt(current_setting('my.t')::oid); }
step change { CALL takes('disabled', 'UPDATE t SET a = a + 100'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }
step prepare { PREPARE TRANSACTION 'adoption'; }

session other
setup { CALL new_session(); }
step read { BEGIN; SELECT count(*) FROM t WHERE a = 1; }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step end { COMMIT; }
step also_adopt { SELECT warm_adopt('t'); }
step commit_prepared { COMMIT PREPARED 'adoption'; }
step cheap { CALL cheap('UPDATE t SET b = b + 100', writes => 1); }
step compare { CALL finds('SELECT a FROM t WHERE a > 0', '20 rows'); CALL finds('SELECT b FROM t WHERE b > 0', '20 rows'); }

session writer
setup { CALL new_session(); }
step write { CALL cheap('UPDATE t SET a = a + 100', writes => 1); }

# A session that knew the table as heap, or whose snapshot does, uses it as warm.
permutation read adopt end write compare cheap compare
permutation snapshot adopt write compare end compare
permutation begin adopt change prepare commit_prepared cheap compare
permutation begin adopt change rollback compare

permutation read impatient adopt(*) patient end also_adopt
permutation begin adopt also_adopt commit cheap

# Somebody who does not own the table is refused without queueing for its lock.
permutation read as_stranger adopt_by_oid end
