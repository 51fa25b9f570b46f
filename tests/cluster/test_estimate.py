"""warm_estimate and warm_advise, beside updates and locks."""

import pytest
from client import Session
from conftest import Start, Watch
from psycopg2 import errors
from watching import COLUMNS, FILL, ROWS, create, new_watcher, one_by_one, watched

from harness.cluster import Cluster

MANY_TAGS = "tags = ARRAY(SELECT generate_series(-id - 20, -id))"
ESTIMATE = """
    SELECT updates_seen, cheap_share, idx_writes_heap, idx_writes_warm, blockers::text::text[],
           verdict
    FROM warm_estimate('t', '0 s')
"""


def in_batches(change: str, count: int = 4) -> str:
    update = f"UPDATE t SET {change} WHERE id BETWEEN 200 * n - 199 AND 200 * n"
    return f"DO $$BEGIN FOR n IN 1..{count} LOOP {update}; COMMIT; END LOOP; END$$"


def estimate(server: Cluster, *work: str) -> tuple:
    [row] = watched(server, ESTIMATE, *work)
    return row


@pytest.mark.parametrize(
    ("change", "cheap", "heap", "warm", "blockers", "verdict"),
    [
        ("a = a + 1", 1, 5, 1, [], "adopt"),
        ("a = -a", 1, 6, 2, [], "adopt"),
        ("c = -c", 1, 5, 0, [], "adopt"),
        ("plain = 1", 1, 0, 0, [], "no gain"),
        ("tags = tags || tags", 1, 5, 0, [], "adopt"),
        ("a = a + 1, tags = '{}'", 1, 5, 2, [], "no gain"),
        (f"a = a + 1, {MANY_TAGS}", 0, 5, 5, ["t_tags"], "no gain"),
        ("b = b + 1", 0, 5, 5, ["t_c"], "no gain"),
    ],
)
def test_the_estimate_is_what_adoption_then_gives(
    start: Start, change: str, cheap: int, heap: int, warm: int, blockers: list, verdict: str
) -> None:
    server = start()
    session = create(server, options="WITH (fillfactor = 80)")
    session.run("SELECT warm_adopt('t')")
    session.run(one_by_one(change))
    [(warm_updates, written, saved)] = session.run(
        "SELECT n_tup_warm_upd, n_idx_writes, n_idx_writes_saved FROM warm_stat_tables"
    )
    if cheap and heap:
        assert (warm_updates, written) == (300, 300 * warm)
        assert written + saved == pytest.approx(300 * heap, rel=0.01)
    else:
        assert warm_updates == 0
    blocked = "SELECT indexrelname FROM warm_stat_indexes WHERE n_upd_blocked = 300"
    assert [name for (name,) in session.run(blocked)] == blockers

    session.run("DROP TABLE t")
    create(server, options="WITH (fillfactor = 80)")
    near = [pytest.approx(figure, abs=0.05) for figure in (cheap, heap, warm)]
    assert estimate(server, one_by_one(change)) == (300, *near, blockers, verdict)


@pytest.mark.parametrize(("how", "options"), [("TABLE", "USING warm"), ("UNLOGGED TABLE", "")])
def test_other_kinds_of_table(start: Start, how: str, options: str) -> None:
    server = start()
    create(server, how, options).run(one_by_one("b = -b"))
    seen, _, heap, _, blockers, verdict = estimate(server, one_by_one("a = a + 1"))
    assert (seen, heap, blockers, verdict) == (300, 5, [], "adopt")


def test_partitions_add_up_and_a_moved_row_is_no_update(start: Start) -> None:
    server = start()
    Session(server).run(
        f"CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (2000) USING warm;"
        f"CREATE TABLE rest PARTITION OF t DEFAULT; {FILL}"
    )
    others = ["UPDATE t SET id = -id WHERE id = 1", "DELETE FROM t WHERE id = 2"]
    others += ["SELECT FROM t WHERE id = 3 FOR UPDATE"]
    others += ["BEGIN; UPDATE t SET a = 0 WHERE id = 4; ROLLBACK"]
    others += ["BEGIN; UPDATE t SET a = 0 WHERE id = 5"]
    others += ["SAVEPOINT s; UPDATE t SET tags = NULL WHERE id = 5; ROLLBACK TO s"]
    seen, *_, blockers, verdict = estimate(server, one_by_one("a = a + 1"), *others)
    assert (seen, blockers, verdict) == (301, [], "adopt")


def test_a_pass_over_full_pages_gains_nothing(start: Start) -> None:
    server = start()
    create(server)
    seen, cheap, *_, verdict = estimate(server, in_batches("a = a + 1"))
    assert (seen, verdict) == (800, "no gain") and cheap < 0.2


def test_heaps_writes_are_foreseen_while_repeated_passes_settle(start: Start) -> None:
    """The rows that one batch moves take the room that a later one would have had."""
    server = start()
    watched, twin = Session(server), Session(server)
    twin.run("CREATE SCHEMA twin; SET search_path = twin")
    for session in (watched, twin):
        session.run(f"CREATE TABLE t ({COLUMNS}) WITH (fillfactor = 85); {FILL}")
    one_pass = in_batches("plain = n", ROWS // 200)

    def run_pass(session: Session) -> int:
        """Returns the table's HOT updates so far."""
        session.run(one_pass)
        session.run("SELECT pg_stat_force_next_flush()")
        session.run("VACUUM t")
        return session.value("SELECT pg_stat_get_tuples_hot_updated('t'::regclass)")

    before = [run_pass(session) for session in (watched, twin) for _ in range(2)][-1]
    written = 5 * (1 - (run_pass(twin) - before) / ROWS)
    assert written > 1
    assert estimate(server, one_pass)[2] == pytest.approx(written, rel=0.15)


def test_the_estimate_is_the_same_while_transaction_ids_wrap(start: Start) -> None:
    server, wrap = start(synchronous_commit="off"), 2**32
    server.psql("VACUUM FREEZE")
    server.stop()
    first = wrap - 1000
    server.run("pg_resetwal", "-x", first, "-u", first, server.datadir)
    (server.datadir / "pg_xact/0FFF").write_bytes(bytes(32 * 8192))
    server.own(server.datadir / "pg_xact/0FFF")
    server.start()
    one_pass, results = in_batches("plain = n", ROWS // 200), []
    for begin in (wrap - 500, wrap - 10):
        session = create(server, options="WITH (fillfactor = 85)")
        for command in [one_pass, "SELECT pg_stat_force_next_flush()", "VACUUM t"] * 2:
            session.run(command)
        while session.value("SELECT txid_current()") < begin:
            pass
        results.append(estimate(server, one_pass))
        session.run("DROP TABLE t")
    assert session.value("SELECT txid_current()") > wrap
    assert results[0] == results[1] and results[0][2] > 1


def test_busy_rows_that_the_watch_drives_off_their_pages_still_count_as_hot(start: Start) -> None:
    """After the backfill, the statistics say that few updates are HOT."""
    server = start(synchronous_commit="off")
    session = create(server)
    session.run("UPDATE t SET a = a + 1")
    for command in ["VACUUM FULL t", "DELETE FROM t WHERE id % 30 = 7", "VACUUM t"]:
        session.run(command)
    update = "UPDATE t SET plain = n WHERE id = n % 50 * 60 + 1"
    work = f"DO $$BEGIN FOR n IN 1..3000 LOOP {update}; COMMIT; END LOOP; END$$"
    session.run(work)
    session.run("SELECT pg_stat_force_next_flush()")
    assert session.value("SELECT pg_stat_get_tuples_hot_updated('t'::regclass)") == 3000
    assert estimate(server, work)[2:] == (0, 0, [], "no gain")


@pytest.mark.parametrize(
    ("work", "verdict"),
    [(one_by_one("plain = 1"), "no gain"), (in_batches("plain = n", 20), "adopt")],
)
def test_full_pages_with_no_statistics_gain_only_under_batches(
    start: Start, work: str, verdict: str
) -> None:
    server = start()
    create(server)
    assert estimate(server, work, work)[5] == verdict


def test_children_by_inheritance_are_said_to_be_left_out(start: Start) -> None:
    session = create(start(), options="USING warm")
    session.run("CREATE TABLE child () INHERITS (t) USING warm")
    for call in ["warm_estimate('t', '0 s')", "warm_check('t')", "warm_bloat('t')"]:
        session.connection.notices.clear()
        session.run(f"SELECT * FROM {call}")
        [notice] = session.connection.notices
        assert "the tables that inherit from public.t are left out" in notice
    session.connection.notices.clear()
    assert session.run("SELECT * FROM warm_check_database()") == session.connection.notices == []


def test_rows_that_outgrow_their_pages(start: Start) -> None:
    server = start()
    create(server).run("ALTER TABLE t ADD body text")
    grow = "UPDATE t SET a = a + 1, body = repeat('x', 1000) WHERE id <= 1000"
    seen, cheap, heap, warm, *_ = estimate(server, grow)
    assert seen == 1000 and 0 <= cheap <= 1 and 1 <= warm <= heap == 5


def test_a_compressed_key_that_is_written_back_is_no_hot_update(start: Start) -> None:
    server = start()
    session = create(server, options="WITH (fillfactor = 30)")
    change = "body = repeat('x', 3000) || id"
    session.run(f"ALTER TABLE t ADD body text; CREATE INDEX ON t (body); UPDATE t SET {change}")
    session.run("VACUUM FULL t")
    _, _, heap, warm, _, verdict = estimate(server, one_by_one(change))
    assert (heap, round(warm), verdict) == (6, 0, "adopt")


def test_an_older_snapshot_does_not_lengthen_the_watch(start: Start) -> None:
    server = start()
    session, watcher = create(server), new_watcher(server)
    with watcher.snapshot():
        watcher.run("SELECT 1")
        session.run(one_by_one("a = a + 1"))
        [row] = watched(server, ESTIMATE, "UPDATE t SET a = 0 WHERE id = 7", watcher=watcher)
    assert row[0] == 1


def test_few_updates_give_no_verdict(start: Start) -> None:
    server = start()
    create(server).run(one_by_one("a = a + 1"))
    assert estimate(server) == (0, None, None, None, [], "too few updates")
    assert estimate(server, one_by_one("a = 0", 5))[::5] == (5, "too few updates")


def test_no_lock_is_held_while_watching_and_no_users_code_is_run(start: Start) -> None:
    server = start()
    function = "CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS"
    create(server).run(f"{function} 'BEGIN RETURN $1; END'; CREATE INDEX t_f ON t (f(a))")
    work = ["BEGIN; LOCK t NOWAIT; COMMIT", one_by_one("a = a + 1")]
    work += [f"{function} 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); END'"]
    assert estimate(server, *work)[4:] == (["t_f"], "no gain")
    with pytest.raises(errors.UndefinedTable):
        estimate(server, "DROP TABLE t")


def test_only_changed_pages_are_read_and_none_is_written(start: Start) -> None:
    session = new_watcher(server := start())
    session.run("CREATE TABLE t AS SELECT n AS id, n AS a FROM generate_series(1, 300000) n")
    session.run("CREATE INDEX ON t (id); SET stats_fetch_consistency = none")
    reads = "SELECT pg_stat_get_xact_blocks_fetched('t'::regclass)"
    before = session.value(f"BEGIN; {reads}")
    [row] = watched(server, ESTIMATE, "UPDATE t SET a = 0 WHERE id = 7", watcher=session)
    assert row[0] == 1
    assert session.value(reads) - before < 10
    assert session.value("SELECT pg_current_xact_id_if_assigned()") is None


def test_bad_input_is_refused(start: Start, watch: Watch) -> None:
    server = start()
    session = create(server)
    session.run("CREATE VIEW v AS TABLE t; CREATE ROLE stranger")
    for arguments, error in [
        ("NULL", errors.NullValueNotAllowed),
        ("'t', NULL", errors.NullValueNotAllowed),
        ("'t', '-1 s'", errors.InvalidParameterValue),
        ("'v'", errors.WrongObjectType),
        ("'pg_class'", errors.WrongObjectType),
        ("0", errors.UndefinedTable),
    ]:
        with pytest.raises(error):
            session.run(f"SELECT * FROM warm_estimate({arguments})")
    with pytest.raises(errors.QueryCanceled):
        session.run("SET statement_timeout = 100; SELECT * FROM warm_estimate('t', '9999 years')")
    with pytest.raises(errors.InsufficientPrivilege):
        session.run(f"SET ROLE stranger; {ESTIMATE}")
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        Session(watch(server.standby())).run(ESTIMATE)


ADVICE = "SELECT n_indexes, max_idx_writes_saved, caveat FROM warm_advise() WHERE relname = 't'"


def create_busy(server: Cluster) -> Session:
    session = create(server, options="WITH (fillfactor = 80)")
    session.run(one_by_one("tags = '{}'"))
    session.run("SELECT pg_stat_force_next_flush()")
    return session


def test_advice_learns_from_a_warm_table(start: Start) -> None:
    session = create_busy(start())
    [(_, promised, caveat)] = session.run(ADVICE)
    assert promised == 300 * 5 and "warm_estimate()" in caveat
    session.run("SELECT warm_adopt('t')")
    session.run(one_by_one(MANY_TAGS, 100))
    [(_, promised, caveat)] = session.run(ADVICE)
    assert promised == 0 and "warm_stat_indexes" in caveat
    session.run("SET warm.enabled = off; UPDATE t SET a = 0 WHERE id = 1")
    assert session.run(ADVICE)[0][1] == 5
    assert session.run(f"SELECT warm_stat_reset(); {ADVICE}")[0][1] == 0


@pytest.mark.parametrize("command", ["LOCK t", "REINDEX INDEX t_a", "DROP TABLE t"])
def test_advice_waits_behind_no_lock(start: Start, command: str) -> None:
    server = start()
    session = create_busy(server)
    holder = Session(server)
    holder.run(f"BEGIN; {command}")
    [(indexes, promised, caveat)] = session.run(f"SET statement_timeout = '20s'; {ADVICE}")
    assert (indexes, promised) == (6, 0) and "locked" in caveat
    assert session.value("SHOW lock_timeout") == "0"


def test_advice_survives_a_dropped_table(start: Start) -> None:
    server = start()
    session = create_busy(server)
    with session.snapshot():
        assert session.run(ADVICE)
        Session(server).run("SET lock_timeout = '20s'; DROP TABLE t")
        assert session.value("SELECT count(*) FROM pg_class WHERE relname = 't'") == 1
        assert session.run(ADVICE) == []


def test_advice_takes_a_gin_index_for_cheap_unless_its_terms_are_unknown(start: Start) -> None:
    session = create_busy(start())
    session.run("CREATE INDEX t_words ON t USING gin (to_tsvector('simple', pad))")
    session.run("DROP INDEX t_id, t_a, t_b, t_c, t_few")
    [([blocker], sql)] = session.run("SELECT blockers, sql FROM warm_advise()")
    assert blocker.startswith("public.t_words: ") and "warm_adopt" in sql
