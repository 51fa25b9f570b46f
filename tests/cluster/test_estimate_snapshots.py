"""A watch gives its snapshot up between bursts, or ends early where it can't."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from client import Session
from conftest import Start
from psycopg2 import errors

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
    Session(server).run("CREATE TABLE t AS SELECT 1 AS a")
    scripts = [
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM {}",
        "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM {}",
        "BEGIN; INSERT INTO t VALUES (2); SELECT * FROM {}",
        "BEGIN; DECLARE c CURSOR FOR TABLE t; SELECT * FROM {}",
        "BEGIN; DECLARE c CURSOR FOR SELECT * FROM {} FULL JOIN t ON true; FETCH c",
        "SELECT * FROM {} FULL JOIN t ON true",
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
