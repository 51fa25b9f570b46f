"""Crashes: at random under load, at each pause point, and with prepared transactions."""

import random
import time

import documents
import psycopg2
import psycopg2.errors
import pytest
import workload
from client import Session, sized
from conftest import Start, with_and_without_checksums
from oracle import assert_scans_agree, assert_sound, assert_vacuum_cleans
from workload import AWAY, BACK, CONSISTENCY_CHECKING, Load, contents, statement

from harness.cluster import Cluster, wait_until

pytestmark = with_and_without_checksums


def commits(session: Session, writers: int) -> list[int]:
    query = "SELECT commits FROM ledger WHERE writer < %s ORDER BY writer"
    return [count for (count,) in session.run(query, writers)]


def test_kill_under_load_loses_no_acknowledged_commit(start: Start) -> None:
    # With so few buffers, the kill finds some of the changed pages on disk and some not.
    server = start(wal_consistency_checking=CONSISTENCY_CHECKING, shared_buffers="1MB")
    session = workload.create(server)
    writers, cheap, total = 3, 0, 0
    for _ in range(sized(3, 200)):
        before = commits(session, writers)
        with Load(server, writers) as load:
            load.repeat(statement("VACUUM t, ledger"), pause=random.uniform(0.05, 0.6))
            load.repeat(statement("CHECKPOINT"), pause=random.uniform(0.1, 1))
            load.repeat(assert_scans_agree, pause=random.uniform(0, 0.3))
            load.wait(commits=30)
            written = session.counter("n_idx_writes")
            time.sleep(random.uniform(0, 0.4))
            load.kill_server()
        assert written > 0
        session = Session(server.start())
        after = commits(session, writers)
        for old, acknowledged, new in zip(before, load.acknowledged, after, strict=True):
            # A writer's last commit may have been made, but not yet acknowledged.
            assert new - old in (acknowledged, acknowledged + 1)
        assert_sound(session)
        cheap, total = cheap + written, total + sum(load.acknowledged)
    assert_vacuum_cleans(session)
    print(f"{total} acknowledged commits, at least {cheap} index writes on the cheap path")


def test_kill_under_load_loses_no_term_and_no_kept_value(start: Start) -> None:
    server = start(wal_consistency_checking=CONSISTENCY_CHECKING, shared_buffers="1MB")
    session = documents.create(server)
    for _ in range(sized(2, 200)):
        documents.leave_stale_terms(session)
        before, editor = documents.edits(session), documents.Editor()
        with Load(server, writers=0) as load:
            load.repeat(editor)
            load.repeat(statement("VACUUM documents"), pause=random.uniform(0.05, 0.3))
            load.repeat(statement("CHECKPOINT"), pause=random.uniform(0.1, 0.4))
            load.repeat(documents.assert_scans_agree, pause=random.uniform(0, 0.3))
            load.wait(commits=0, runs=1)
            time.sleep(random.uniform(0, 0.4))
            load.kill_server()
        session = Session(server.start())
        assert documents.edits(session) - before - editor.acknowledged in (0, editor.AT_ONCE)
        documents.assert_sound(session)
    documents.assert_vacuum_cleans(session)


LEAVE = f"UPDATE t SET {AWAY}, state = 'doing' WHERE id IN (2, 502)"
RETURN = f"UPDATE t SET {BACK} WHERE id % 10 = 0"
ROTATE = "UPDATE t SET token = token + 5000 WHERE id % 10 = 0"
LINKED_BY_HEAP = "SET warm.test_mode = heap_links; UPDATE t SET a = 9 WHERE id = 501"
SCAN = "SET enable_seqscan = off; SET enable_bitmapscan = off; SELECT sum(id) FROM t WHERE a >= 0"
CRASHES = [
    ("update_before_link", LEAVE),
    ("update_before_link", LINKED_BY_HEAP),
    ("update_before_insert", LEAVE),
    ("update_before_insert", ROTATE),
    ("update_before_insert", RETURN),
    ("update_after_probe", LEAVE),
    ("update_after_probe", RETURN),
    ("update_after_probe", ROTATE),
    ("purge_before_lock", SCAN),
    ("fetch_before_recheck", SCAN),
    ("vacuum_after_collect", "VACUUM t"),
    ("vacuum_after_sweep", "VACUUM t"),
    ("vacuum_before_free", "VACUUM t"),
    ("vacuum_between_passes", "VACUUM t"),
    ("vacuum_beside_workers", "VACUUM t"),
    ("vacuum_after_page", "VACUUM t"),
    ("vacuum_before_last_pass", "VACUUM t"),
    ("build_page", "REINDEX INDEX t_a"),
    ("build_page", "REINDEX INDEX CONCURRENTLY t_a"),
    ("validate_page", "REINDEX INDEX CONCURRENTLY t_a"),
]


def crash(server: Cluster, session: Session, point: str, sql: str) -> None:
    session.run(f"SET warm.test_point = {point}; SET warm.test_action = crash")
    with pytest.raises(psycopg2.OperationalError):
        session.run(sql)
    wait_until(lambda: not server.running, "the server to go down")
    assert "terminated by signal 9" in server.log()


@pytest.mark.parametrize(("point", "sql"), CRASHES, ids=[point for point, _ in CRASHES])
def test_crash_at_pause_point(start: Start, point: str, sql: str) -> None:
    server = start(wal_consistency_checking=CONSISTENCY_CHECKING, restart_after_crash="off")
    session = workload.create(server)
    session.run(f"UPDATE t SET {AWAY} WHERE id % 10 = 0")
    assert session.counter("n_tup_warm_upd") == 100
    # VACUUM has dead rows to remove too.
    session.run("BEGIN; INSERT INTO t (id, a) SELECT -n, n FROM generate_series(1, 50) n; ROLLBACK")
    before = contents(session)

    session.run("SET warm.test_mode = 'witnesses large'; SET min_parallel_index_scan_size = 0")
    crash(server, session, point, sql)

    session = Session(server.start())
    assert contents(session) == before
    assert_sound(session)
    session.run(sql)
    assert_sound(session)
    session.run("DROP INDEX IF EXISTS t_a_ccnew")
    workload.leave_stale_entries(session)
    assert_vacuum_cleans(session)


def test_crash_at_pause_points_among_terms(start: Start) -> None:
    """Each crash meets what the one before it has left."""
    server = start(wal_consistency_checking=CONSISTENCY_CHECKING, restart_after_crash="off")
    session = documents.create(server)
    for point in ("vacuum_before_terms", "vacuum_after_sweep", "vacuum_before_free"):
        crash(server, session, "update_after_term", documents.RETAG)
        session = Session(server.start())
        documents.assert_sound(session)
        session.run(documents.RETAG)
        assert documents.shortcuts(session) == (100, 50)
        before = documents.contents(session)
        crash(server, session, point, "VACUUM documents")
        session = Session(server.start())
        assert documents.contents(session) == before
        documents.assert_sound(session)
    documents.assert_vacuum_cleans(session)


def test_unlogged_table_is_empty_and_usable_after_a_crash(start: Start) -> None:
    server = start()
    session = workload.create(server)
    session.run("ALTER TABLE t SET UNLOGGED; ALTER TABLE ledger SET UNLOGGED")
    session.run("CREATE TABLE saved_t AS TABLE t; CREATE TABLE saved_ledger AS TABLE ledger")
    workload.leave_stale_entries(session)
    session.run("CHECKPOINT")
    server.kill()

    session = Session(server.start())
    assert contents(session) == [[], []]
    session.run("INSERT INTO t TABLE saved_t; INSERT INTO ledger TABLE saved_ledger")
    workload.leave_stale_entries(session)
    assert_sound(session)


def test_prepared_transactions_outlive_a_crash_and_vacuum(start: Start) -> None:
    server = start(max_prepared_transactions=2, wal_consistency_checking=CONSISTENCY_CHECKING)
    session = workload.create(server)
    for name, rows in (("kept", "id <= 10"), ("undone", "id BETWEEN 101 AND 110")):
        session.run(
            f"BEGIN; UPDATE t SET {AWAY}, state = 'doing' WHERE {rows};PREPARE TRANSACTION '{name}'"
        )
    assert session.counter("n_tup_warm_upd") == 20
    server.kill()

    session = Session(server.start())
    session.run("VACUUM t")
    assert_sound(session)
    assert session.value("SELECT count(*) FROM t WHERE a >= 300") == 0
    # Rows 201 and 301 have the lock keys of rows 1 and 101.
    claim = "UPDATE t SET state = 'doing' WHERE id = %s"
    for row in (201, 301):
        with pytest.raises(psycopg2.errors.LockNotAvailable):
            session.run(f"SET LOCAL lock_timeout = 20; {claim}", row)

    session.run("COMMIT PREPARED 'kept'")
    session.run("ROLLBACK PREPARED 'undone'")
    with pytest.raises(psycopg2.errors.UniqueViolation, match="t_doing"):
        session.run(claim, 201)
    session.run(claim, 301)
    assert session.run("SELECT count(*), max(id) FROM t WHERE a >= 300") == [(10, 10)]
    assert_sound(session)
    assert_vacuum_cleans(session)
