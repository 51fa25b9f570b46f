"""Autovacuum comes for stale entries, freezes in time, and says what it did."""

import re

import pytest
import workload
from client import Session, sized
from conftest import Start
from oracle import assert_sound, assert_vacuum_cleans

from harness.cluster import wait_until

AUTOVACUUM = {
    "autovacuum": "on",
    "autovacuum_max_workers": 1,
    "autovacuum_naptime": 1,
    "log_autovacuum_min_duration": 0,
}
ROWS = 5000


def create(session: Session, table: str, access_method: str) -> None:
    session.run(
        f"CREATE TABLE {table} (id int PRIMARY KEY, a int) USING {access_method}"
        f" WITH (fillfactor = 70); CREATE INDEX {table}_a ON {table} (a);"
        f"INSERT INTO {table} SELECT n, n FROM generate_series(1, {ROWS}) n"
    )
    session.run("SELECT pg_stat_force_next_flush()")
    session.run(f"VACUUM ANALYZE {table}")


def update_a_25th(session: Session, table: str, turn: int) -> None:
    session.run(f"UPDATE {table} SET a = a + {ROWS} WHERE id % 25 = {turn % 25}")
    session.run(f"SELECT count(*) FROM {table}")  # Prunes, as a busy table's readers would.
    session.run("SELECT pg_stat_force_next_flush()")


def statistic(session: Session, table: str, name: str) -> int:
    return int(session.value(f"SELECT {name} FROM pg_stat_user_tables WHERE relname = %s", table))


def report(stale: int, notes: int) -> str:
    """A pattern for our part of VACUUM's report on a table from `create`, with no dead rows."""
    return (
        r'warm vacuum of "public.t": rounds: 1, indexes scanned: 1\s+'
        rf"stale entries: {stale} removed\s+notes: {notes} removed, 0 remain\s+"
        r'dead item identifiers: 0 removed, 0 remain\s+index "t_a": pages: \d+ in total'
    )


def noted_pages(session: Session) -> int:
    return int(session.value("SELECT max(noted_pages) FROM warm_stale('t')"))


def wait_for_a_visit(session: Session) -> None:
    """Gives autovacuum work on the newest table, which it takes last, and waits for its end."""
    visits = statistic(session, "canary", "autovacuum_count")
    session.run(
        "INSERT INTO canary VALUES (1); DELETE FROM canary; SELECT pg_stat_force_next_flush()"
    )
    wait_until(lambda: statistic(session, "canary", "autovacuum_count") > visits, "autovacuum")


def test_autovacuum_comes_about_as_often_as_on_heap(start: Start) -> None:
    server = start()
    session = Session(server)
    create(session, "t", "warm")
    create(session, "twin", "heap")
    session.run("CREATE TABLE canary (n int) WITH (autovacuum_vacuum_threshold = 0)")
    session = Session(server.restart(AUTOVACUUM))
    turns = sized(13, 100)
    for turn in range(turns):
        for table in ("t", "twin"):
            update_a_25th(session, table, turn)
        wait_for_a_visit(session)

    assert session.counter("n_tup_warm_upd") > 0.95 * turns * ROWS / 25
    warm, heap = (statistic(session, table, "autovacuum_count") for table in ("t", "twin"))
    assert heap >= 2
    assert abs(warm - heap) <= max(1, heap / 4)
    assert statistic(session, "t", "autoanalyze_count") > warm, "ANALYZE ran in between"
    assert session.counter("n_stale_removed_vacuum") > ROWS / 5


@pytest.mark.parametrize("crash", [False, True], ids=["analyzed_each_time", "counters_lost"])
def test_autovacuum_comes_for_stale_entries(start: Start, crash: bool) -> None:
    server = start()
    session = Session(server)
    create(session, "t", "warm")
    for turn in range(8):
        update_a_25th(session, "t", turn)
        session.run("ANALYZE t")
    stale, notes = session.stale_entries(), noted_pages(session)
    assert stale == session.counter("n_tup_warm_upd") == 8 * ROWS / 25
    if crash:
        server.kill()
        session = Session(server.start())
        assert statistic(session, "t", "n_dead_tup") == 0
        session.run("ANALYZE t")

    server.reload(AUTOVACUUM)
    wait_until(lambda: 'LOG:  warm vacuum of "public.t"' in server.log(), "our part in the log")
    assert re.search(report(stale, notes), server.log())
    assert session.counter("n_stale_removed_vacuum") == stale
    assert session.stale_entries() == 0
    assert statistic(session, "t", "autovacuum_count") == 1


def test_our_part_shows_in_vacuum_verbose(start: Start) -> None:
    session = Session(start())
    create(session, "t", "warm")
    update_a_25th(session, "t", 0)
    notes = noted_pages(session)
    session.run("VACUUM VERBOSE t")
    assert re.search(report(ROWS // 25, notes), "".join(session.connection.notices))


@pytest.mark.parametrize("failsafe", [False, True], ids=["with_index_cleanup", "failsafe"])
def test_vacuum_to_prevent_wraparound(start: Start, failsafe: bool) -> None:
    server = start()
    session = workload.create(server)
    session.run("ALTER TABLE t SET (autovacuum_enabled = off)")
    workload.leave_stale_entries(session)
    stale = session.stale_entries()
    session.run("SET synchronous_commit = off")
    session.run("DO 'BEGIN FOR n IN 1..110000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END'")

    limits = {"autovacuum_freeze_max_age": 100_000} | (
        {"vacuum_failsafe_age": 0} if failsafe else {}
    )
    session = Session(server.restart(AUTOVACUUM | limits))
    server.wait_for("SELECT age(relfrozenxid) < 100000 FROM pg_class WHERE relname = 't'")
    session.run("BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE; COMMIT")  # Waits for the rest of it.
    assert 'to prevent wraparound of table "postgres.public.t"' in server.log()
    bypassed = 'bypassing nonessential maintenance of table "postgres.public.t"' in server.log()
    assert bypassed == failsafe
    assert session.stale_entries() == (stale if failsafe else 0)
    assert_sound(session)
    assert_vacuum_cleans(session)


@pytest.mark.parametrize(
    ("point", "phase", "rounds"),
    [("vacuum_after_collect", "scanning heap", 0), ("vacuum_after_sweep", "vacuuming indexes", 1)],
)
def test_our_part_shows_in_pg_stat_progress_vacuum(
    start: Start, point: str, phase: str, rounds: int
) -> None:
    server = start()
    session = workload.create(server)
    workload.leave_stale_entries(session)
    progress = (
        "SELECT relid::regclass::text, phase, heap_blks_total, heap_blks_scanned > 0,"
        " index_vacuum_count FROM pg_stat_progress_vacuum"
    )
    blocks = session.value("SELECT pg_relation_size('t') / 8192")
    with workload.paused(server, point, "VACUUM t"):
        assert session.run(progress) == [("t", phase, blocks, True, rounds)]
    assert session.run(progress) == []
