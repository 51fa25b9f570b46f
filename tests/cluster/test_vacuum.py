"""What VACUUM costs beside heap's, and that readers neither hold it up nor are misled by it."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import workload
from client import Session, sized
from conftest import Start
from oracle import (
    assert_scans_agree,
    assert_slow_cursor_agrees,
    assert_sound,
    assert_vacuum_cleans,
)

ROWS = 300_000
TABLES = {"warm": "t", "heap": "twin"}


def create_twins(session: Session, rows: int = ROWS) -> None:
    for access_method, table in TABLES.items():
        session.run(
            f"CREATE TABLE {table} (id int, a int, b int, pad char(40) DEFAULT '')"
            f" USING {access_method} WITH (fillfactor = 80);"
            f"INSERT INTO {table} SELECT n, hashint4(n), n FROM generate_series(1, {rows}) n;"
            f"CREATE UNIQUE INDEX ON {table} (id); CREATE INDEX ON {table} (a);"
            f"CREATE INDEX ON {table} (b)"
        )
        session.run(f"VACUUM (FREEZE, ANALYZE) {table}")


def on_twins(session: Session, sql: str) -> None:
    for table in TABLES.values():
        session.run(sql.format(table))


def report(session: Session, options: str = "VERBOSE", table: str = "t") -> str:
    del session.connection.notices[:]
    session.run(f"VACUUM ({options}) {table}")
    return "".join(session.connection.notices)


def table_buffers(session: Session) -> int:
    session.run("SELECT pg_stat_force_next_flush()")
    query = "SELECT heap_blks_read + heap_blks_hit FROM pg_statio_user_tables WHERE relname = 't'"
    return int(session.value(query))


def buffers_of_vacuum(session: Session, table: str) -> int:
    """The buffers that the table and its indexes are asked for, cached or not."""
    query = (
        "SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit"
        " FROM pg_statio_user_tables WHERE relname = %s"
    )
    session.run("SELECT pg_stat_force_next_flush()")
    before = session.value(query, table)
    session.run(f"VACUUM (PARALLEL 0) {table}")
    session.run("SELECT pg_stat_force_next_flush()")
    return int(session.value(query, table) - before)


@pytest.mark.parametrize("deletes", [False, True], ids=["updates", "with_deletes"])
def test_a_large_table_takes_two_passes_and_one_round(start: Start, deletes: bool) -> None:
    session = Session(start(shared_buffers="8MB"))
    create_twins(session)
    on_twins(session, "UPDATE {} SET a = hashint4(-id) WHERE id % 10 = 0")
    assert session.counter("n_tup_warm_upd") == ROWS / 10
    if deletes:
        on_twins(session, "DELETE FROM {} WHERE id % 1000 = 1")
    session.run("CHECKPOINT")
    session.run(f"SET maintenance_work_mem = {ROWS * 4 // 1024}")
    warm, heap = (buffers_of_vacuum(session, table) for table in TABLES.values())
    assert warm <= 1.05 * heap
    assert session.stale_entries() == 0
    assert session.value("SELECT relallvisible = relpages FROM pg_class WHERE relname = 't'")

    session.run("UPDATE t SET a = hashint4(id) WHERE id % 10 = 0; DELETE FROM t WHERE id % 99 = 2")
    assert "rounds: 1, indexes scanned: 3" in report(session, "VERBOSE, PARALLEL 0")


def test_updates_of_every_page_cost_a_running_vacuum_no_reads(start: Start) -> None:
    server = start(shared_buffers="8MB")
    session, cleaner = Session(server), Session(server)
    create_twins(session)
    session.run("UPDATE t SET a = hashint4(-id) WHERE id % 10 = 0")
    cleaner.run("LOAD 'warm_am'")
    cleaner.run("SET warm.test_point = vacuum_after_collect; SET warm.test_action = wait")
    session.run("SELECT pg_advisory_lock(4242)")
    with ThreadPoolExecutor() as pool:
        said = pool.submit(report, cleaner)
        server.wait_for("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted")
        session.run("UPDATE t SET a = hashint4(-id) WHERE id % 20 = 1")
        assert session.counter("n_tup_warm_upd") == ROWS * 0.15
        before = table_buffers(session)
        session.run("SELECT pg_advisory_unlock(4242)")
        removed = re.search(r"stale entries: (\d+) removed", said.result())
    # A few are mistaken for recent entries.
    assert removed and 0.95 * ROWS / 10 < int(removed[1]) <= ROWS / 10
    pages = session.value("SELECT pg_relation_size('t') / 8192")
    assert table_buffers(cleaner) - before < 3.5 * pages
    report(session)
    assert session.stale_entries() == 0
    assert session.run("SELECT * FROM warm_check('t')") == []


def test_notes_go_beside_a_reader_that_never_ends(start: Start) -> None:
    server = start()
    session, reader = Session(server), Session(server)
    create_twins(session, 20_000)
    on_twins(session, "UPDATE {} SET a = hashint4(-id) WHERE id % 10 = 0")
    with reader.snapshot():
        reader.run("SELECT count(*) FROM t, twin WHERE false")
        assert re.search(r"notes: [1-9]\d* removed, 0 remain", report(session))
        session.run("VACUUM twin")
        session.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
        for table in TABLES.values():
            query = f"EXPLAIN (ANALYZE, FORMAT JSON) SELECT b FROM {table} WHERE b > 0"
            assert session.value(query)[0]["Plan"]["Heap Fetches"] == 0
        assert session.run("SELECT n_dead_tup FROM pg_stat_user_tables") == [(0,), (0,)]


@pytest.mark.parametrize("option", ["INDEX_CLEANUP on", "FREEZE"])
@pytest.mark.parametrize("point", ["vacuum_after_collect", "vacuum_before_last_pass"])
def test_a_vacuum_that_fails_is_not_counted(start: Start, option: str, point: str) -> None:
    session = workload.create(start())
    workload.leave_stale_entries(session)
    session.run("SELECT pg_stat_force_next_flush()")
    counts = "SELECT n_dead_tup, vacuum_count FROM pg_stat_user_tables WHERE relname = 't'"
    [(dead, vacuums)] = session.run(counts)
    age = "SELECT age(relfrozenxid) FROM pg_class WHERE relname = 't'"
    assert dead > 0 and session.value(age) > 30

    session.run(f"SET warm.test_point = {point}; SET warm.test_action = error")
    with pytest.raises(Exception, match="test error"):
        session.run(f"VACUUM ({option}) t")
    assert session.run(counts) == [(dead, vacuums)]
    if option == "FREEZE":
        assert session.value(age) == 0, "freezing comes first"
    session.run("RESET warm.test_point")
    session.run(f"VACUUM ({option}) t")
    assert session.run(counts) == [(0, vacuums + 1)]


def test_workers_take_the_indexes_that_only_lose_dead_pointers(start: Start) -> None:
    session = Session(start(min_parallel_index_scan_size=0))
    create_twins(session, 20_000)
    session.run("CREATE INDEX t_gin ON t USING gin ((ARRAY[b]))")
    session.run("UPDATE t SET a = hashint4(-id) WHERE id % 10 = 0; DELETE FROM t WHERE id % 10 = 1")
    assert session.counter("n_tup_warm_upd") == 2000
    said = report(session, "VERBOSE, PARALLEL 2")
    assert "launched 2 parallel vacuum workers for index vacuuming" in said
    assert "stale entries: 2000 removed" in said
    entries = "SELECT DISTINCT entries, stale_entries, noted_pages FROM warm_stale('t')"
    assert session.run(f"{entries} WHERE entries IS NOT NULL") == [(18_000, 0, 0)]
    # The freed pointers are used again, and no index still leads to them.
    session.run("INSERT INTO t SELECT -n, 0, 0 FROM generate_series(1, 4000) n")
    session.run("SET enable_seqscan = off")
    assert session.value("SELECT count(*) FROM t WHERE ARRAY[b] && '{1, 11, 19991, 2}'") == 1
    assert session.run("SELECT * FROM warm_check('t')") == []

    session.run("DELETE FROM t WHERE id % 10 = 2")
    assert "launched" not in report(session, "VERBOSE, PARALLEL 0")


@pytest.mark.parametrize("mode", ["large short_rounds", "collisions", "witnesses"])
def test_rare_paths_under_load(start: Start, mode: str) -> None:
    server = start(min_parallel_index_scan_size=0, **{"warm.test_mode": mode})
    session = workload.create(server)
    with workload.Load(server, writers=2) as load:
        load.repeat(workload.statement("VACUUM (INDEX_CLEANUP on) t"), pause=0.02)
        load.repeat(assert_scans_agree)
        load.repeat(assert_slow_cursor_agrees)
        load.wait(commits=sized(1000, 40_000), runs=5)
    assert_sound(session)
    if mode == "collisions":
        session.run("SET warm.test_mode = ''")  # Or no VACUUM could tell the entries apart.
    else:
        assert session.counter("n_stale_removed_vacuum") > 0
    assert_vacuum_cleans(session)


def test_restricted_vacuum_frees_only_dead_pointers(start: Start) -> None:
    session = Session(start(autovacuum="off"))
    create_twins(session, 2000)
    session.run("UPDATE t SET a = a # 1 WHERE id % 10 = 1; DELETE FROM t WHERE id % 10 = 2")
    session.run("SET warm.test_mode = no_signals")
    said = report(session)
    assert "dead item identifiers: 200 removed, 0 remain" in said
    assert "stale entries: 0 removed" in said
    assert re.search(r"notes: 0 removed, [1-9]\d* remain", said)
    assert session.run("SELECT * FROM warm_check('t')") == []

    session.run("RESET warm.test_mode")
    said = report(session)
    assert "stale entries: 200 removed" in said
    assert re.search(r"notes: [1-9]\d* removed, 0 remain", said)
