"""A watch gives its snapshot up between bursts, or ends early where it can't."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from client import Session
from conftest import Start
from psycopg2 import errors
from watching import create, one_by_one, watched, watching

CALLS = ["warm_estimate('t', '1 hour')", "warm_estimate_database('1 hour')"]


def test_a_long_watch_lets_another_table_be_pruned(start: Start) -> None:
    """The page has room for 226 versions of its row."""
    server = start(synchronous_commit="off")
    session = Session(server)
    session.run("CREATE TABLE t (a int); CREATE TABLE counter AS SELECT 0 AS n")
    watchers = [Session(server) for _ in CALLS]
    pids = tuple(watcher.value("SELECT pg_backend_pid()") for watcher in watchers)
    theirs = f"FROM pg_stat_activity WHERE pid IN {pids}"
    with ThreadPoolExecutor() as pool:
        results = [
            pool.submit(watcher.run, f"SELECT * FROM {call}")
            for watcher, call in zip(watchers, CALLS, strict=True)
        ]
        try:
            server.wait_for(f"SELECT bool_and(wait_event_type = 'Extension') {theirs}")
            for turn in range(3):
                xid = session.value("SELECT txid_current()")
                if turn:
                    moved = f"count(*) FILTER (WHERE backend_xmin::text::bigint > {xid})"
                    server.wait_for(f"SELECT {moved} = 2 {theirs}")
                    session.run("VACUUM counter")
                for _ in range(150):
                    session.run("UPDATE counter SET n = n + 1")
        finally:
            for watcher in watchers:
                watcher.connection.cancel()
    assert all(isinstance(result.exception(), errors.QueryCanceled) for result in results)
    assert session.value("SELECT pg_relation_size('counter')") == 8192


def test_a_watch_whose_snapshot_must_stay_ends_after_one_burst(start: Start) -> None:
    server = start()
    Session(server).run(
        """CREATE TABLE t AS SELECT 1 AS a;
        CREATE FUNCTION peek() RETURNS int STABLE LANGUAGE sql AS 'TABLE t'"""
    )
    scripts = [
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM {}",
        "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM {}",
        "BEGIN; INSERT INTO t VALUES (2); SELECT * FROM {}",
        "BEGIN; DECLARE c CURSOR FOR TABLE t; SELECT * FROM {}",
        "BEGIN; DECLARE c CURSOR FOR SELECT * FROM {} FULL JOIN t ON true; FETCH c",
        "SELECT * FROM {} FULL JOIN t ON true",
        "SELECT peek(), (SELECT count(*) FROM {})",
        "CREATE TEMP TABLE kept AS SELECT * FROM {}",
        "DO $$BEGIN PERFORM FROM {}; END$$",
    ]

    def notices_of(script: str) -> list[str]:
        session = Session(server)
        session.run(script)
        return list(session.connection.notices)

    with ThreadPoolExecutor(2 * len(scripts)) as pool:
        all_scripts = [script.format(call) for script in scripts for call in CALLS]
        for [notice] in pool.map(notices_of, all_scripts):
            assert "the watch has ended early" in notice and "HINT" in notice


@pytest.mark.parametrize("script", ["{}", "BEGIN; DECLARE c CURSOR FOR {}; FETCH c"])
def test_a_watch_of_several_bursts_leaves_its_session_sound(start: Start, script: str) -> None:
    session = Session(start())
    session.run("CREATE TABLE t AS SELECT 1 AS a")
    query = "SELECT verdict FROM warm_estimate('t', '1.7 s')"
    assert session.run(script.format(query)) == [("too few updates",)]
    assert session.run("UPDATE t SET a = 2; TABLE t") == [(2,)]
    assert session.connection.notices == []


def test_a_watch_does_not_wait_for_a_toast_table(start: Start) -> None:
    server = start()
    session = create(server)
    toast = session.value("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'")
    work = [one_by_one("a = a + 1", 40), f"BEGIN; REINDEX TABLE {toast}"]
    assert watched(server, "SELECT updates_seen FROM warm_estimate('t', '0 s')", *work) == [(0,)]


@pytest.mark.parametrize(("words", "is_read"), [(1000, True), (100000, False)])
def test_a_watch_does_not_read_a_huge_indexed_value(
    start: Start, words: int, is_read: bool
) -> None:
    server = start()
    session = Session(server)
    session.run(
        f"""CREATE TABLE t (hits int, words text[]); CREATE INDEX ON t USING gin (words);
        INSERT INTO t SELECT 0, array_agg(md5(n::text)) FROM generate_series(1, {words}) n"""
    )
    reads = "pg_stat_get_xact_numscans(indexrelid) FROM pg_index, pg_class c"
    query = f"""BEGIN; CREATE TEMP TABLE seen AS SELECT * FROM warm_estimate('t', '0 s');
        SELECT (SELECT updates_seen FROM seen), {reads}
        WHERE relname = 't' AND indrelid = reltoastrelid"""
    with watching(server, query) as result:
        session.run("UPDATE t SET hits = 1")
    [(seen, scans)] = result.result()
    assert (seen, scans > 0) == (1, is_read)
