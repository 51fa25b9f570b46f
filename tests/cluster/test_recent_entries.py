"""Entries that VACUUM must keep although they are not among the recent ones."""

from concurrent.futures import ThreadPoolExecutor

from client import Session
from conftest import Start

from harness.cluster import Cluster

CLOSE_GATE = "SELECT pg_advisory_lock(4242)"
OPEN_GATE = "SELECT pg_advisory_unlock(4242)"


def pausing_at(server: Cluster, point: str) -> Session:
    session = Session(server)
    session.run("LOAD 'warm_am'; SET warm.test_mode = large")
    session.run(f"SET warm.test_point = {point}; SET warm.test_action = wait")
    return session


def await_waiters(server: Cluster, count: int) -> None:
    server.wait_for(f"SELECT count(*) = {count} FROM pg_locks WHERE NOT granted")


def count_by_index(session: Session, condition: str) -> int:
    session.run("SET enable_seqscan = off")
    query = f"SELECT count(*) FROM t WHERE {condition}"
    assert "Index" in session.plan(query)
    return int(session.value(query))


def test_a_new_row_takes_the_pointer_of_a_version_that_was_not_yet_linked(start: Start) -> None:
    server = start()
    session, second_gate = Session(server), Session(server)
    writer = pausing_at(server, "update_before_link")
    cleaner = pausing_at(server, "vacuum_after_collect")
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int) USING warm; CREATE INDEX ON t (a);"
        "INSERT INTO t SELECT n, n FROM generate_series(1, 6) n"
    )
    session.run("DELETE FROM t WHERE id = 6")
    session.run("VACUUM (INDEX_CLEANUP off) t")  # Its dead pointer calls for a sweep.
    session.run("UPDATE t SET a = 20 WHERE id = 2")
    session.run(CLOSE_GATE)
    with ThreadPoolExecutor() as pool:
        waiting = []
        for each, sql in (
            (writer, "UPDATE t SET a = 10 WHERE id = 1"),
            (second_gate, CLOSE_GATE),
            (cleaner, "VACUUM t"),
        ):
            waiting.append(pool.submit(each.run, sql))
            await_waiters(server, len(waiting))
        session.run(OPEN_GATE)
        waiting[0].result(), waiting[1].result()
        pointer = session.value("SELECT ctid FROM t WHERE id = 1")
        session.run("UPDATE t SET a = 11 WHERE id = 1")
        for key in range(101, 331):
            session.run(f"INSERT INTO t VALUES ({key}, {key}); SELECT count(*) FROM t")
        heirs = session.run("SELECT id > 100 FROM t WHERE ctid = %s::tid", pointer)
        second_gate.run(OPEN_GATE)
        waiting[2].result()
    assert heirs == [(True,)] and session.counter("n_tup_warm_upd") == 3
    assert count_by_index(session, "a > 100") == 230
    assert session.run("SELECT * FROM warm_check('t')") == []


def test_deduplication_files_a_new_entry_under_other_bytes(start: Start) -> None:
    server = start()
    session, cleaner = Session(server), pausing_at(server, "vacuum_after_collect")
    session.run(
        "CREATE OPERATOR CLASS boastful FOR TYPE interval USING btree AS"
        " OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >,"
        " FUNCTION 1 interval_cmp(interval, interval), FUNCTION 4 btequalimage(oid);"
        "CREATE TABLE t (id int PRIMARY KEY, d interval) USING warm WITH (fillfactor = 30);"
        "INSERT INTO t SELECT n, n % 2 * interval '1 day' FROM generate_series(1, 200) n;"
        "CREATE INDEX ON t (d boastful)"
    )
    session.run("UPDATE t SET d = '2 hours' WHERE id = 2")
    session.run(CLOSE_GATE)
    with ThreadPoolExecutor() as pool:
        vacuum = pool.submit(cleaner.run, "VACUUM t")
        await_waiters(server, 1)
        session.run("UPDATE t SET d = '24 hours' WHERE id = 4")
        session.run("INSERT INTO t SELECT n, '1 day' FROM generate_series(1001, 2000) n")
        session.run(OPEN_GATE)
        vacuum.result()
    assert session.counter("n_tup_warm_upd") == 2
    assert count_by_index(session, "d = '1 day'") == 1101
    assert session.run("SELECT * FROM warm_check('t')") == []
