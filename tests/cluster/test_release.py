"""warm_release on a busy table, and what it says of those in its way."""

from concurrent.futures import ThreadPoolExecutor

import psycopg2
import psycopg2.errors
import pytest
import workload
from client import Session, sized
from conftest import Start, Watch
from oracle import assert_scans_agree, assert_sound
from workload import Load

from harness.cluster import wait_until

WAITERS = "SELECT count(*) FROM pg_locks WHERE NOT granted"


def refusal(session: Session, sqlstate: str, max_wait: str = "50 ms") -> str:
    """The detail of a release's error, after which the table must be warm and whole."""
    with pytest.raises(psycopg2.Error) as caught:
        session.run("CALL warm_release('t', %s)", max_wait)
    assert caught.value.pgcode == sqlstate
    assert caught.value.diag.message_primary == 'cannot release table "t"'
    assert session.access_method() == "warm"
    return str(caught.value.diag.message_detail)


def assert_releases(session: Session) -> None:
    workload.leave_stale_entries(session)
    session.run("CALL warm_release('t', '1 min')")
    assert session.access_method() == "heap"
    assert_sound(session)


def await_cheap_updates(session: Session, count: int) -> None:
    goal = session.counter("n_tup_warm_upd") + count
    wait_until(lambda: session.counter("n_tup_warm_upd") >= goal, "cheap updates")


def hold_at(point: str, owner: Session, other: Session) -> None:
    other.run("SELECT pg_advisory_lock(4242)")
    owner.run(f"SET warm.test_point = {point}; SET warm.test_action = wait")


def test_round_trips_under_load(start: Start) -> None:
    server = start()
    session = workload.create(server)
    with Load(server, writers=4) as load:
        load.repeat(assert_scans_agree, pause=0.05)
        for _ in range(sized(3, 60)):
            await_cheap_updates(session, 300)
            session.run("CALL warm_release('t', '1 min')")
            assert session.access_method() == "heap"
            assert_scans_agree(session)
            session.run("SELECT warm_adopt('t')")
    assert_sound(session)


def test_no_updater_of_a_hot_page_misses_the_suspension(start: Start) -> None:
    """A release commits many times, and each is a moment at which one might."""
    server = start()
    session = Session(server)
    session.run(
        """CREATE TABLE t (id int PRIMARY KEY, a bigint) USING warm WITH (fillfactor = 20);
        CREATE INDEX ON t (a);
        INSERT INTO t SELECT n, n FROM generate_series(0, 7) n"""
    )
    with Load(server, writers=0) as load:
        for row in range(8):
            load.repeat(workload.statement(f"UPDATE t SET a = a + 8 WHERE id = {row}"))
        for _ in range(sized(300, 3000)):
            await_cheap_updates(session, 1)
            session.run("CALL warm_release('t', '1 min')")
            session.run("SELECT warm_adopt('t')")
    assert session.run("SELECT * FROM warm_check('t')") == []
    session.run("SET enable_seqscan = off")
    assert session.value("SELECT count(*) FROM t WHERE a >= 0") == 8


def test_names_a_session(start: Start) -> None:
    server = start()
    owner, other = workload.create(server), Session(server)
    process = f"process {other.value('SELECT pg_backend_pid()')}"
    with other.snapshot():
        other.run("SELECT")
        workload.leave_stale_entries(owner)
        assert refusal(owner, "55006") == f"Old versions of its rows are kept for {process}."

    other.run("BEGIN; SELECT count(*) FROM t")
    assert refusal(owner, "55P03") == f"It is in use by {process}."
    owner.run("SET lock_timeout = '10ms'")
    assert refusal(owner, "55P03", max_wait="1 day") == f"It is in use by {process}."
    owner.run("RESET lock_timeout")
    other.run("COMMIT")

    # A cursor keeps only its own page from being pruned, so that must hold an old key. With room
    # to spare, the cursor doesn't prune the page itself.
    owner.run("ALTER TABLE t SET (fillfactor = 100)")
    owner.run("UPDATE t SET seen = nextval('clock') WHERE ctid = (SELECT min(ctid) FROM t)")
    other.run("BEGIN; DECLARE open CURSOR FOR SELECT * FROM t; FETCH open")
    assert owner.value("SELECT count(*) FROM warm_chains('t', 0) WHERE state = 'dead'") == 1
    assert refusal(owner, "55006").endswith(f"while it is read by {process}.")
    other.run("COMMIT")
    assert_releases(owner)


def test_names_a_session_that_comes_just_before_the_lock(start: Start) -> None:
    server = start()
    owner, other = workload.create(server), Session(server)
    pid = other.value("SELECT pg_backend_pid()")
    hold_at("release_before_lock", owner, other)
    with ThreadPoolExecutor() as pool:
        detail = pool.submit(refusal, owner, "55P03")
        wait_until(lambda: other.value(WAITERS) == 1, "the release to pause")
        other.run("BEGIN; SELECT count(*) FROM t; SELECT pg_advisory_unlock(4242)")
        assert detail.result() == f"It is in use by process {pid}."
    other.run("COMMIT")
    assert_releases(owner)


def test_version_15_waits_for_the_old_keys_of_a_brin_column(start: Start) -> None:
    """They leave no note. From 16, heap has such chains itself."""
    server = start()
    owner, other = Session(server), Session(server)
    if int(owner.value("SHOW server_version_num")) >= 160000:
        pytest.skip("the update is a HOT one")
    owner.run(
        """CREATE TABLE t (id int PRIMARY KEY, a int) USING warm;
        CREATE INDEX ON t USING brin (a);
        INSERT INTO t VALUES (1, 1)"""
    )
    with other.snapshot():
        other.run("SELECT")
        owner.run("UPDATE t SET a = 2")
        assert owner.counter("n_tup_warm_upd") == 1
        assert refusal(owner, "55006").startswith("Old versions")
    owner.run("CALL warm_release('t')")
    assert owner.access_method() == "heap"


def test_names_a_prepared_transaction(start: Start) -> None:
    owner = workload.create(start(max_prepared_transactions=1))
    name = "prepared transaction 'left open'"
    owner.run("BEGIN; CREATE TABLE elsewhere (); PREPARE TRANSACTION 'left open'")
    workload.leave_stale_entries(owner)
    assert refusal(owner, "55006") == f"Old versions of its rows are kept for {name}."
    owner.run("ROLLBACK PREPARED 'left open'")

    owner.run("BEGIN; SELECT churn(0, 20); PREPARE TRANSACTION 'left open'")
    assert refusal(owner, "55P03") == f"It is in use by {name}."
    owner.run("COMMIT PREPARED 'left open'")
    assert_releases(owner)


def test_names_a_replication_slot(start: Start, watch: Watch) -> None:
    primary = start()
    owner = workload.create(primary)
    owner.run("SELECT pg_create_physical_replication_slot('behind')")
    standby = watch(primary.standby())
    for setting in ("primary_slot_name = behind", "hot_standby_feedback = on"):
        standby.psql(f"ALTER SYSTEM SET {setting}")
    standby.psql("SELECT pg_reload_conf()")
    holds = "SELECT xmin IS NOT NULL FROM pg_replication_slots"
    wait_until(lambda: owner.value(holds), "the standby's feedback")
    standby.stop()

    workload.leave_stale_entries(owner)
    expected = "Old versions of its rows are kept for replication slot 'behind'."
    assert refusal(owner, "55006") == expected
    owner.run("SELECT pg_drop_replication_slot('behind')")
    assert_releases(owner)


def test_a_standby_cancels_a_snapshot_that_needs_old_keys(start: Start, watch: Watch) -> None:
    primary = start(max_standby_streaming_delay=0)
    owner = workload.create(primary)
    standby = watch(primary.standby())
    reader = Session(standby)
    with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction):
        reader.run("CALL warm_release('t')")
    assert reader.value("SELECT count(*) FROM warm_indexes('t') WHERE is_cheap") > 0

    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    assert_releases(owner)
    primary.wait_for_replay(standby)
    with pytest.raises(psycopg2.OperationalError):
        reader.run("SELECT count(*) FROM t")
    assert "row versions that must be removed" in standby.log()
    assert_sound(Session(standby))


def test_the_cheap_path_reopens_when_the_backend_dies(start: Start) -> None:
    server = start()
    owner, other = workload.create(server), Session(server)
    pid = owner.value("SELECT pg_backend_pid()")
    hold_at("release_after_suspend", owner, other)
    with ThreadPoolExecutor() as pool:
        release = pool.submit(owner.run, "CALL warm_release('t')")
        wait_until(lambda: other.value(WAITERS) == 1, "the release to pause")
        workload.churn(other)
        assert other.counter("n_tup_warm_upd") == 0 < other.counter("n_ordinary_disabled")
        assert other.value("SELECT pg_terminate_backend(%s, 60000)", pid)
        assert isinstance(release.exception(), psycopg2.OperationalError)
    assert_releases(other)
