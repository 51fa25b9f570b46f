"""The counters are true, outlast a clean restart, and reach Prometheus."""

import fcntl

import pytest
from client import Session
from conftest import Start, Watch
from exporter import needs_exporter, scrape

from harness.cluster import Cluster

FILE = "pg_stat_tmp/warm_am.counters"
TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, a int, b int, tags numeric[]) USING warm
        WITH (fillfactor = 30);
    INSERT INTO t SELECT n, n, n, '{}' FROM generate_series(1, 1000) n;
    CREATE INDEX t_a ON t (a); CREATE INDEX t_b ON t USING hash (b) WITH (fillfactor = 10);
    CREATE INDEX t_low ON t (id) WHERE a > 0; CREATE INDEX t_tags ON t USING gin (tags)
"""
WORK = "UPDATE t SET a = -a WHERE id <= 100; UPDATE t SET tags = '{1}' WHERE id > 993"


def everything(session: Session) -> list:
    return session.run("TABLE warm_stat_tables") + session.run(
        "SELECT * FROM warm_stat_indexes ORDER BY indexrelid"
    )


def of_indexes(session: Session, columns: str) -> dict:
    rows = session.run(f"SELECT indexrelname, {columns} FROM warm_stat_indexes")
    return {name: tuple(rest) for name, *rest in rows if any(rest)}


def busy(server: Cluster) -> Session:
    session = Session(server)
    session.run(TABLE)
    session.run(WORK)
    return session


@pytest.mark.parametrize(("updates", "error"), [(200, 0), (20000, 0.02)])
def test_only_partial_indexes_that_take_the_row_are_saved(
    start: Start, updates: int, error: float
) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, p int) USING warm WITH (fillfactor = 40);"
        f"INSERT INTO t SELECT n, n, n % 4 FROM generate_series(1, {updates}) n;"
        "CREATE INDEX ON t (a); CREATE INDEX ON t (a) WHERE p = 0;"
        + "".join(f"CREATE INDEX ON t (id) WHERE p = {p};" for p in range(2, 12))
    )
    session.run("UPDATE t SET a = -a")
    assert session.counter("n_tup_warm_upd") == updates
    assert session.counter("n_idx_writes") == updates * 1.25
    assert session.counter("n_idx_writes_saved") == pytest.approx(updates * 1.5, rel=error)


def test_each_index_has_its_counts(start: Start) -> None:
    server = start()
    session, reader = busy(server), Session(server)

    def assert_estimates(**expected: int) -> None:
        counted = session.run("SELECT index::text, stale_entries FROM warm_stale('t')")
        assert {name: count for name, count in counted if count} == expected
        assert of_indexes(session, "n_stale_estimate") == {k: (n,) for k, n in expected.items()}

    assert of_indexes(session, "n_writes, n_upd_blocked") == {"t_a": (100, 0), "t_tags": (0, 7)}
    assert_estimates(t_a=100, t_low=100)
    session.run("UPDATE t SET a = -a WHERE id <= 10")
    assert_estimates(t_a=100, t_low=90)
    session.run("REINDEX INDEX t_low; SELECT bt_index_check('t_a', true)")
    assert_estimates(t_a=100)
    session.run("DELETE FROM t WHERE id BETWEEN 91 AND 100")
    session.run("VACUUM (INDEX_CLEANUP on) t")
    assert_estimates()
    assert of_indexes(session, "n_stale_removed") == {"t_a": (90,)}

    with reader.snapshot():
        reader.run("SELECT 1")
        session.run("UPDATE t SET a = a + 5000 WHERE id BETWEEN 201 AND 500")
        session.run("VACUUM t")
        assert_estimates(t_a=300)
    session.run("SELECT pg_current_xact_id()")  # Until then the server keeps VACUUM's horizon.
    session.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
    for _ in range(5):
        assert session.value("SELECT count(*) FROM t WHERE a BETWEEN 201 AND 500") == 0
    by_scans = session.counter("n_stale_removed_scan")
    assert by_scans > 0 and of_indexes(session, "n_stale_removed") == {"t_a": (90 + by_scans,)}
    assert_estimates(**({"t_a": 300 - by_scans} if by_scans < 300 else {}))


def test_a_clean_restart_keeps_the_counters_and_a_reset(start: Start) -> None:
    server = start()
    session = busy(server)
    server.psql("UPDATE t SET b = -b WHERE id = 500")
    before = everything(session)
    assert session.counter("n_tup_warm_upd") == 101
    for _ in range(2):
        server.restart()
        session = Session(server.restart())
        assert everything(session) == before
    session.run("UPDATE t SET a = 0 WHERE id = 501")
    session = Session(server.restart())
    assert session.counter("n_tup_warm_upd") == 102

    began = session.value("SELECT stats_reset FROM warm_stat_tables")
    server.psql("SELECT warm_stat_reset()")
    session = Session(server.restart())
    assert session.counter("n_tup_warm_upd") == 0
    assert of_indexes(session, "n_writes, n_upd_blocked") == {}
    assert of_indexes(session, "n_stale_estimate")["t_a"] == (101,)
    assert session.value("SELECT min(stats_reset) FROM warm_stat_indexes") > began


@pytest.mark.parametrize("mishap", ["crash", "garbage", "directory", "standby"])
def test_otherwise_they_start_again(start: Start, watch: Watch, mishap: str) -> None:
    server = start()
    unsaved = busy(server)
    began = unsaved.value("SELECT stats_reset FROM warm_stat_tables")
    server.psql("UPDATE t SET a = 0 WHERE id = 500")
    if mishap == "standby":
        server = watch(server.restart().standby())
        server.promote()
    else:
        server.stop("immediate" if mishap == "crash" else "fast")
        if mishap == "garbage":
            server.write(f"data/{FILE}", "x" * 1000)
        elif mishap == "directory":
            (server.datadir / FILE).unlink()
            server.mkdir(f"data/{FILE}")
        server.start()
    session = Session(server)
    session.run("UPDATE t SET a = 0 WHERE id = 501")
    assert session.counter("n_tup_warm_upd") == 1
    assert session.value("SELECT stats_reset FROM warm_stat_tables") > began
    assert (FILE in server.log()) == (mishap == "directory")


def test_a_stalled_holder_of_the_file_stops_no_update(start: Start) -> None:
    server = start()
    session = busy(server)
    with (server.datadir / FILE).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        server.psql("UPDATE t SET a = 0 WHERE id = 500", timeout=60)
    assert session.counter("n_tup_warm_upd") == 101


@needs_exporter
@pytest.mark.parametrize("schema", ["public", "warm"])
def test_postgres_exporter_serves_the_queries(start: Start, schema: str) -> None:
    server = start()
    server.psql(
        f"DROP EXTENSION warm_am; CREATE SCHEMA IF NOT EXISTS {schema};"
        f"CREATE EXTENSION warm_am SCHEMA {schema}; GRANT USAGE ON SCHEMA {schema} TO PUBLIC;"
        "CREATE ROLE exporter LOGIN IN ROLE pg_monitor;"
        f"ALTER ROLE exporter SET search_path = {schema}"
    )
    busy(server)
    lines = scrape(server, "exporter")

    def metric(name: str, label: str = "") -> float:
        [line] = [line for line in lines if line.startswith(name + "{") and label in line]
        return float(line.split()[-1])

    assert "pg_exporter_last_scrape_error 0" in lines
    assert metric("warm_table_updates_total", 'path="warm"') == 100
    assert metric("warm_table_updates_total", 'path="ineligible"') == 7
    assert metric("warm_table_index_writes_total", 'relname="t"') == 100
    assert metric("warm_table_index_writes_saved_total") == 300
    assert metric("warm_table_fillfactor") == 30
    assert metric("warm_table_stats_reset_seconds") > 1e9
    assert metric("warm_index_writes_total", '"t_a"') == 100
    assert metric("warm_index_updates_blocked_total", '"t_tags"') == 7
    assert metric("warm_index_stale_removed_total", '"t_a"') == 0
    assert metric("warm_index_stale_entries", '"t_low"') == 100
