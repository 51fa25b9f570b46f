"""Uniqueness checks that can't judge a stale entry where the btree asks about it."""

import pytest
from both import begin, on_both, outcome
from conftest import Start

DISTRUST = """
    CREATE FUNCTION spell(int) RETURNS text IMMUTABLE LANGUAGE sql RETURN textin(int4out($1));
    CREATE CAST (int AS text) WITH FUNCTION spell(int)
"""
# Row 1 leaves a stale entry for key 10, and row 2 keeps key 20.
PARTIAL = """
    CREATE TABLE t (id int PRIMARY KEY, k int, state text, n int);
    CREATE UNIQUE INDEX ON t (k) WHERE state = 'v' || 1;
    INSERT INTO t VALUES (1, 10, 'v1'), (2, 20, 'v1');
    UPDATE t SET state = 'done' WHERE id = 1
"""
UPSERT = "ON CONFLICT (k) WHERE state = 'v' || 1 DO UPDATE SET n = 1"


def insert(key: int, row: int = 3, clause: str = "") -> str:
    return f"INSERT INTO t VALUES ({row}, {key}, 'v1') {clause} RETURNING id"


def distrusted(connect, method):
    session = connect()
    session.run(f"DROP CAST IF EXISTS (int AS text); {PARTIAL}")
    session.run(DISTRUST)
    assert method == "heap" or session.stale_entries() == 1
    return session


@pytest.fixture(params=["", "late_verdicts"])
def server(start: Start, request: pytest.FixtureRequest):
    return start(**{"warm.test_mode": request.param})


def test_code_that_is_no_longer_trusted(server) -> None:
    def scenario(connect, method):
        session, outcomes = distrusted(connect, method), []
        for key in (10, 20):
            for clause in ("", "ON CONFLICT DO NOTHING", UPSERT):
                session.run("BEGIN")
                outcomes.append(outcome(session, insert(key, clause=clause)))
                session.run("ROLLBACK")
        return outcomes

    assert on_both(server, scenario) == [[(3,)]] * 3 + ["23505", [], [(2,)]]


@pytest.mark.parametrize(
    ("end", "expected"), [("COMMIT", [[(3,)], "23505"]), ("ROLLBACK", ["23505", "23505"])]
)
def test_such_a_check_waits_as_heaps_does(server, end: str, expected: list[object]) -> None:
    def scenario(connect, method):
        holder = distrusted(connect, method)
        holder.run("BEGIN; UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2")
        assert connect().run(insert(10, row=9)) == [(9,)]
        waiters = [begin(connect(), insert(20, row), holder) for row in (3, 4)]
        assert not any(waiter.done() for waiter in waiters)
        holder.run(end)
        # Either of the two may win.
        outcomes = [waiter.result() for waiter in waiters]
        return sorted(([(3,)] if each == [(4,)] else each for each in outcomes), key=str)[::-1]

    assert on_both(server, scenario) == expected


def test_a_predicate_that_follows_a_setting(server) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(
            "CREATE TABLE t (id int, k int, j jsonb); CREATE INDEX ON t (k);"
            "CREATE UNIQUE INDEX ON t (k) WHERE length(jsonb_send(j)) > 6;"
            """INSERT INTO t VALUES (1, 10, '"éé"'), (2, 20, '1');"""
            "UPDATE t SET k = 21 WHERE id = 2"
        )
        assert session.counter("n_tup_warm_upd") == (method == "warm")
        session.run("SET client_encoding = LATIN1")
        duplicate = """INSERT INTO t VALUES (3, 10, '"long enough"') {} RETURNING id"""
        return [outcome(session, duplicate.format(end)) for end in ("", "ON CONFLICT DO NOTHING")]

    assert on_both(server, scenario) == ["23505", []]


def test_a_check_waits_for_a_late_rival_before_it_has_an_entry(start: Start) -> None:
    def scenario(connect, method):
        holder, row = connect(), """INSERT INTO t VALUES ({}, 10, '"long enough"')"""
        holder.run(
            "CREATE TABLE t (id int, k int, j jsonb); CREATE INDEX ON t (k);"
            "CREATE UNIQUE INDEX ON t (k) WHERE length(jsonb_send(j)) > 6;"
            "INSERT INTO t VALUES (1, 20, '1'); UPDATE t SET k = 21"
        )
        assert holder.counter("n_tup_warm_upd") == (method == "warm")
        session = connect()
        pid = session.value("SELECT pg_backend_pid()")
        holder.run("SELECT pg_advisory_lock(4242)")
        # Heap has no pause point, and is held up before it has stored the row.
        pause = "SET warm.test_point = unique_after_rivals; SET warm.test_action = wait"
        session.run(pause)
        wait = "SELECT pg_advisory_xact_lock_shared(4242);" * (method == "heap")
        waiter = begin(session, wait + row.format(3), holder)
        assert not waiter.done()
        holder.run(f"BEGIN; {row.format(2)}; SELECT pg_advisory_unlock(4242)")
        server.wait_for(f"SELECT wait_event = 'transactionid' FROM pg_stat_get_activity({pid})")
        again = outcome(holder, f"DELETE FROM t WHERE id = 2; {row.format(4)}; COMMIT")
        return again, waiter.result()

    server = start()
    assert on_both(server, scenario) == ([], "23505")


def test_a_rival_leaves_the_key_during_the_wait(server) -> None:
    def scenario(connect, method):
        holder, session = connect(), connect()
        holder.run(f"DROP CAST IF EXISTS (int AS text); {PARTIAL}")
        holder.run("BEGIN; UPDATE t SET k = 21 WHERE id = 2")
        session.run(DISTRUST)
        waiter = begin(session, insert(20), holder)
        assert not waiter.done()
        holder.run("UPDATE t SET n = 1 WHERE id = 2; COMMIT")
        return waiter.result()

    assert on_both(server, scenario) == [(3,)]


def test_a_stale_entry_that_a_rebuild_has_made(server) -> None:
    def scenario(connect, method):
        session, old = connect(), connect()
        session.run(
            "DROP CAST IF EXISTS (int AS text); CREATE TABLE t (id int, k int);"
            "CREATE INDEX t_k ON t (k); INSERT INTO t VALUES (1, 1)"
        )
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        session.run("UPDATE t SET k = 2")
        session.run("CREATE UNIQUE INDEX t_v ON t (('v' || k))")
        session.run("REINDEX INDEX t_v")
        old.run("COMMIT")
        session.run(f"{DISTRUST}; SET enable_seqscan = off; SET enable_bitmapscan = off")
        found = session.run("SELECT id, k FROM t WHERE 'v' || k > ''")
        return found, outcome(session, "INSERT INTO t VALUES (2, 1) RETURNING id")

    assert on_both(server, scenario) == ([(1, 2)], [(2,)])


def test_a_null_key_looks_at_no_other_row(start: Start) -> None:
    def scenario(connect, method):
        session, rows = connect(), "INSERT INTO t SELECT FROM generate_series(1, 300)"
        session.run("CREATE TABLE t (j jsonb); CREATE UNIQUE INDEX ON t (jsonb_send(j))")
        session.run(f"{rows}; {rows}")
        [explained] = session.value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {rows}")
        return explained["Plan"]["Shared Hit Blocks"] < 5 * 300

    assert on_both(start(), scenario) is True


def test_a_key_in_a_toast_table_that_is_locked(start: Start) -> None:
    server = start()

    def scenario(connect, method):
        session, locker = connect(), connect()
        session.run(
            "CREATE TABLE t (id int, k text UNIQUE) WITH (toast_tuple_target = 128);"
            "ALTER TABLE t ALTER k SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, 'short');"
            "UPDATE t SET k = repeat('x', 2200)"
        )
        assert method == "heap" or session.stale_entries() == 1
        index = session.value(
            "SELECT indexrelid::regclass::text FROM pg_index, pg_class c"
            " WHERE c.oid = 't'::regclass AND indrelid = reltoastrelid"
        )
        locker.run(f"BEGIN; REINDEX INDEX {index}")
        inserted = begin(session, "INSERT INTO t VALUES (2, 'short') RETURNING id", locker)
        locker.run("COMMIT")
        return inserted.result(), outcome(session, "INSERT INTO t VALUES (3, repeat('x', 2200))")

    assert on_both(server, scenario) == ([(2,)], "23505")


@pytest.mark.parametrize("invalidate", ["ANALYZE t", "CREATE CAST (uuid AS bytea) WITH INOUT"])
def test_a_deferred_check_after_an_invalidation(start: Start, invalidate: str) -> None:
    def scenario(connect, method):
        session, other = connect(), connect()
        session.run(
            "DROP CAST IF EXISTS (uuid AS bytea);"
            "CREATE TABLE t (id int PRIMARY KEY, k int, m int);"
            "CREATE UNIQUE INDEX t_k ON t (k); CREATE UNIQUE INDEX t_m ON t (m);"
            "INSERT INTO t VALUES (1, 10, 10); UPDATE t SET k = 11, m = 11"
        )
        assert method == "heap" or session.stale_entries() == 2
        for index in ("t_k", "t_m"):
            session.run(f"ALTER TABLE t ADD UNIQUE USING INDEX {index} INITIALLY DEFERRED")
        other.run("BEGIN; INSERT INTO t VALUES (2, 10, 10)")
        session.run("BEGIN; INSERT INTO t VALUES (3, 10, 10)")
        other.run("ROLLBACK")
        other.run(invalidate)
        return outcome(session, "COMMIT"), outcome(session, "INSERT INTO t VALUES (4, 11, 0)")

    assert on_both(start(), scenario) == ([], "23505")
