"""Physical replication: reading a standby, promotion, and the way back."""

from functools import partial

import documents
import psycopg2
import pytest
import workload
from client import Session, sized
from conftest import Start, Watch, with_and_without_checksums
from oracle import (
    assert_checker_passes,
    assert_scans_agree,
    assert_slow_cursor_agrees,
    assert_sound,
    assert_vacuum_cleans,
    force,
)
from workload import AWAY, BACK, CONSISTENCY_CHECKING, Load, contents, statement

from harness.cluster import Cluster

pytestmark = with_and_without_checksums

# Replay waits for a conflicting query, so a wrong answer means a conflict that wasn't logged.
REPLICATION = {
    "max_standby_streaming_delay": -1,
    "wal_consistency_checking": CONSISTENCY_CHECKING,
    "wal_keep_size": "2GB",
    "wal_retrieve_retry_interval": "100ms",
}


def assert_replicated(primary: Cluster, standby: Cluster) -> None:
    primary.wait_for_replay(standby)
    assert contents(Session(standby)) == contents(Session(primary))
    assert_sound(Session(standby))


def read_under_load(primary: Cluster, standby: Cluster, commits: int) -> None:
    session = Session(primary)
    before = session.counter("n_idx_writes")
    with Load(primary, writers=2) as load:
        load.repeat(statement("VACUUM (TRUNCATE OFF) t, ledger"), pause=0.3)
        load.repeat(assert_scans_agree, pause=0.2)
        # Replay doesn't wait for an index-only scan's pin, so one can go wrong on heap too.
        load.repeat(partial(assert_scans_agree, index_only=False), on=standby, pause=0.05)
        load.repeat(assert_slow_cursor_agrees, on=standby, pause=0.1)
        load.repeat(assert_checker_passes, on=standby, pause=0.2)
        load.wait(commits, runs=3)
    assert session.counter("n_idx_writes") > before
    assert_replicated(primary, standby)


@pytest.mark.parametrize("feedback", ["off", "on"])
def test_standby_is_read_promoted_and_switched_back(
    start: Start, watch: Watch, feedback: str
) -> None:
    primary = start(**REPLICATION, hot_standby_feedback=feedback, wal_receiver_status_interval=1)
    workload.create(primary)
    standby = watch(primary.standby())
    for _ in range(2):
        read_under_load(primary, standby, sized(300, 8000))
        primary.stop()
        standby.promote()
        primary.follow(standby)
        primary, standby = standby, primary.start()
    workload.leave_stale_entries(Session(primary))
    assert_replicated(primary, standby)


def test_documents_are_read_on_a_standby_and_edited_after_its_promotion(
    start: Start, watch: Watch, checksums: bool
) -> None:
    primary = start(**REPLICATION, hot_standby_feedback=checksums, wal_receiver_status_interval=1)
    writer = documents.create(primary)
    documents.leave_stale_terms(writer)
    standby = watch(primary.standby())
    with Load(primary, writers=0) as load:
        load.repeat(documents.Editor(), pause=0.01)
        load.repeat(statement("VACUUM (TRUNCATE OFF) documents"), pause=0.2)
        load.repeat(documents.assert_scans_agree, pause=0.2)
        load.repeat(documents.assert_sound, on=standby, pause=0.05)
        load.wait(commits=0, runs=sized(6, 200))
    documents.leave_stale_terms(writer)
    primary.wait_for_replay(standby)
    session = Session(standby)
    assert documents.contents(session) == documents.contents(writer)
    documents.assert_sound(session)
    standby.promote()
    documents.assert_vacuum_cleans(session)
    documents.leave_stale_terms(session)
    documents.assert_sound(session)


def test_a_standby_s_bitmap_outlives_the_stale_terms(start: Start, watch: Watch) -> None:
    """A cursor has made its bitmap when replay removes the terms and the notes."""
    primary = start(**REPLICATION)
    writer = documents.create(primary)
    writer.run("VACUUM FREEZE documents")
    # The cursors rest on the first page, which is left alone so that replay needn't wait for it.
    writer.run(f"{documents.RETAG} AND id > 100")
    writer.run("UPDATE documents SET words = 'all w1' WHERE id % 8 = 3 AND id > 100")
    assert documents.shortcuts(writer) == (62, 25)
    standby = watch(primary.standby())
    primary.wait_for_replay(standby)

    reader, cursors = Session(standby), {}
    reader.run("BEGIN; SET LOCAL effective_io_concurrency = 0")
    conditions = {"had": "tags @> '{2}'", "lacks": "is_open AND words @@ 'all & !w3'::tsquery"}
    force(reader, "Bitmap Heap Scan")
    for name, condition in conditions.items():
        query = f"SELECT id FROM documents WHERE {condition}"
        assert "Bitmap Index Scan on gin_" in reader.plan(query)
        cursors[name] = reader.run(f"DECLARE {name} CURSOR FOR {query}; FETCH 1 FROM {name}")
    assert documents.with_stale_terms(writer) == {"gin_tags", "gin_open"}
    writer.run("VACUUM documents")
    assert writer.value("SELECT max(noted_pages) FROM warm_stale('documents')") == 0
    primary.wait_for_replay(standby)
    found = {name: sorted(rows + reader.run(f"FETCH ALL {name}")) for name, rows in cursors.items()}
    assert found["had"] == [(n,) for n in range(2, 101, 8)]
    assert found["lacks"] == [(n,) for n in range(1, 201) if n % 8 != 3 or n > 100]


@pytest.mark.parametrize("promote", [False, True], ids=["in_recovery", "promoted"])
def test_standby_cursors_outlive_the_note(start: Start, watch: Watch, promote: bool) -> None:
    """A cursor has read stale entries from the index when replay removes them and the note."""
    primary = start(**REPLICATION)
    writer = Session(primary)
    writer.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, pad char(200))"
        " USING warm WITH (fillfactor = 30);"
        "INSERT INTO t SELECT n, n, '' FROM generate_series(1, 200) n; CREATE INDEX ON t (a)"
    )
    writer.run("VACUUM FREEZE t")
    # The cursors rest on the first page, which is left alone so that replay needn't wait for it.
    writer.run("UPDATE t SET a = a + 1000 WHERE id > 100")
    assert writer.counter("n_tup_warm_upd") == 100
    standby = watch(primary.standby())
    primary.wait_for_replay(standby)

    query = "SELECT id, a FROM t WHERE a < 1150"
    readers = {scan: Session(standby) for scan in ("Index Scan", "Bitmap Heap Scan")}
    for scan, reader in readers.items():
        reader.run("BEGIN; SET LOCAL effective_io_concurrency = 0")
        force(reader, scan)
        assert scan in reader.plan(query)
        assert reader.run(f"DECLARE c CURSOR FOR {query}; FETCH 1 FROM c") == [(1, 1)]

    assert writer.stale_entries() == 100
    writer.run("VACUUM t")
    assert writer.run("SELECT max(noted_pages), max(stale_entries) FROM warm_stale('t')") == [
        (0, 0)
    ]
    primary.wait_for_replay(standby)
    if promote:
        standby.promote()
    expected = [(n, n if n <= 100 else n + 1000) for n in range(2, 150)]
    for scan, reader in readers.items():
        assert sorted(reader.run("FETCH ALL FROM c")) == expected, scan


def test_keys_that_a_standby_saw_stale_are_reused(start: Start, watch: Watch) -> None:
    """Whatever a standby's scans learn about stale entries must not hide them once reused."""
    primary = start(**REPLICATION)
    writer = workload.create(primary)
    standby = watch(primary.standby())
    away, back = (f"UPDATE t SET {change} WHERE id % 5 = 0" for change in (AWAY, BACK))
    for update in (away, back, away):
        writer.run(update)
        assert_replicated(primary, standby)
    assert writer.counter("n_tup_warm_upd") == 600
    standby.promote()
    session = Session(standby)
    session.run(back)
    assert session.counter("n_tup_warm_upd") == 200
    assert_sound(session)
    assert_vacuum_cleans(session)


def test_truncation_does_not_lock_a_standby_during_the_sweep(start: Start, watch: Watch) -> None:
    """A standby holds the exclusive lock of a truncation until the VACUUM commits."""
    primary = start(**REPLICATION)
    writer = Session(primary)
    writer.run(
        "CREATE TABLE t (id int, a int) USING warm WITH (fillfactor = 50); CREATE INDEX ON t (a);"
        "INSERT INTO t SELECT n, n FROM generate_series(1, 5000) n; DELETE FROM t WHERE id > 1000"
    )
    writer.run("VACUUM (TRUNCATE OFF) t")
    writer.run("UPDATE t SET a = -a WHERE id = 1")
    assert writer.counter("n_tup_warm_upd") == 1
    size = "SELECT pg_relation_size('t')"
    before = writer.value(size)
    standby = watch(primary.standby())
    with workload.paused(primary, "vacuum_after_collect", "VACUUM t"):
        primary.wait_for_replay(standby)
        assert Session(standby).value("SET lock_timeout = 1; SELECT count(*) FROM t") == 1000
    assert writer.value(size) < before / 4


@pytest.mark.parametrize("command", ["REINDEX", "DROP"])
def test_standby_cursor_outlives_its_index(start: Start, watch: Watch, command: str) -> None:
    """The primary retires an index without waiting for those who read it on a standby."""
    primary = start(**REPLICATION, hot_standby_feedback="on")
    writer = Session(primary)
    writer.run(
        "CREATE TABLE t (id int, a int) USING warm; CREATE INDEX t_a ON t (a);"
        "INSERT INTO t SELECT n, n FROM generate_series(1, 10) n"
    )
    writer.run("UPDATE t SET a = a - 100")
    assert writer.counter("n_tup_warm_upd") == 10
    standby = watch(primary.standby())
    primary.wait_for("SELECT backend_xmin IS NOT NULL FROM pg_stat_replication")

    reader = Session(standby)
    with reader.snapshot():
        force(reader, "Index Scan")
        query = "SELECT id FROM t ORDER BY a"
        assert "t_a" in reader.plan(query)
        assert reader.run(f"DECLARE c CURSOR FOR {query}; FETCH 1 FROM c") == [(1,)]
        writer.run(f"{command} INDEX CONCURRENTLY t_a")
        standby.wait_for("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted")
        reader.run("TABLE pg_language")  # A new lock makes the session catch up with the catalogs.
        assert reader.run("FETCH ALL FROM c") == [(n,) for n in range(2, 11)]


def test_pg_rewind(start: Start, watch: Watch, checksums: bool) -> None:
    old = start(**REPLICATION, wal_log_hints=not checksums)  # It needs one or the other.
    workload.leave_stale_entries(workload.create(old))
    new = watch(old.standby())
    old.wait_for_replay(new)
    new.promote()
    # Only the old primary removes the notes, so the rewind has to bring them back.
    assert_vacuum_cleans(Session(old))
    workload.leave_stale_entries(Session(old))
    Session(new).run("UPDATE t SET a = a + 1 WHERE id = 2")
    Session(new).run("CHECKPOINT")
    old.stop()

    old.run("pg_rewind", "--no-sync", "-D", old.datadir, "--source-server", new.dsn())
    old.follow(new)
    assert_replicated(new, old.start())
    workload.leave_stale_entries(Session(new))
    assert_replicated(new, old)
    old.promote()
    assert_vacuum_cleans(Session(old))


def test_adoption_and_release_reach_a_standby(start: Start, watch: Watch) -> None:
    primary = start(**REPLICATION)
    owner = workload.create(primary, "heap")
    standby = watch(primary.standby())
    reader = Session(standby)
    assert_sound(reader)  # It now has the table in its caches, as heap.

    owner.run("SELECT warm_adopt('t'), warm_adopt('ledger')")
    workload.leave_stale_entries(owner)
    primary.wait_for_replay(standby)
    assert reader.access_method() == "warm"
    assert reader.stale_entries() > 0
    assert_sound(reader)

    for table in ("t", "ledger"):
        owner.run(f"CALL warm_release('{table}')")
    owner.run("DROP EXTENSION warm_am")
    workload.churn(owner)
    primary.wait_for_replay(standby)
    assert reader.access_method() == "heap"
    assert_sound(reader)
    assert contents(reader) == contents(owner)


@pytest.mark.parametrize("is_needed", [False, True], ids=["after_the_update", "before_it"])
def test_a_scan_cleans_a_hash_bucket_under_a_standbys_snapshot(
    start: Start, watch: Watch, is_needed: bool
) -> None:
    """The snapshot keeps the entries of deleted rows, and is ended if it needs the stale ones."""
    primary = start(**{**REPLICATION, "max_standby_streaming_delay": 0})
    writer = Session(primary)
    writer.run(
        "CREATE TABLE t (id int, h int) USING warm WITH (fillfactor = 40);"
        "CREATE INDEX ON t USING hash (h); INSERT INTO t SELECT generate_series(1, 1000), 1;"
        "ALTER TABLE t SET (fillfactor = 100)"  # So that no reader prunes.
    )
    standby = watch(primary.standby())
    reader, count = Session(standby), "SELECT count(*) FROM t WHERE h = 1"
    update = statement("UPDATE t SET h = 3 WHERE id <= 50")
    for session in (writer, reader):
        session.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
    if not is_needed:
        update(writer)
    primary.wait_for_replay(standby)
    before = reader.value(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {count}")
    if is_needed:
        update(writer)
    writer.run("DELETE FROM t WHERE id > 500")
    assert (writer.value(count), writer.counter("n_stale_removed_scan")) == (450, 50)
    primary.wait_for_replay(standby)
    if is_needed:
        with pytest.raises(psycopg2.Error):
            reader.run(count)
        assert "row versions that must be removed" in standby.log()
    else:
        assert reader.value(count) == before == 950
