"""Index code that raises an internal error, which only a subtransaction can survive."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from both import on_both, outcome
from client import Session
from conftest import Start, Watch

# The first asks for more memory than the server gives at once, and the second knows no such kind.
PADDED = ("pg_catalog.bpchar('x', n, true)", 2_000_000_000, 20, 30)
PRIVILEGES = ('cardinality(acldefault(n::"char", 10))', ord("?"), ord("r"), ord("s"))


@pytest.mark.parametrize("kind", ["btree", "brin"])
@pytest.mark.parametrize(("key", "bad", "good", "other"), [PADDED, PRIVILEGES])
def test_a_version_that_is_older_than_the_index(
    start: Start, kind: str, key: str, bad: int, good: int, other: int
) -> None:
    def scenario(connect, method):
        session, old = connect(), connect()
        session.run(f"CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, {bad})")
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        session.run(f"UPDATE t SET n = {good}")
        session.run(f"CREATE INDEX i ON t USING {kind} (({key})); CREATE INDEX ON t (n)")
        session.run(f"UPDATE t SET n = {other}; SET enable_seqscan = off")
        statements = [f"SELECT id FROM t ORDER BY {key}", "VACUUM t", "REINDEX INDEX i"]
        if kind == "brin":  # From 17 it is then built in parallel.
            statements += ["ALTER TABLE t SET (parallel_workers = 1)", "REINDEX INDEX i"]
        return [found for each in statements if (found := outcome(session, each))]

    assert on_both(start(), scenario) == [[(1,)]]


def test_a_conflict_with_recovery_leaves_the_session_alive(start: Start, watch: Watch) -> None:
    primary, key = start(), "regexp_replace(b, '[0-9]+', '#', 'g')"
    session = Session(primary)
    session.run(
        "CREATE TABLE t (id int, b text) USING warm WITH (fillfactor = 40); CREATE INDEX ON t (b);"
        "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 2000) n"
    )
    session.run("UPDATE t SET b = b || 'x'")
    assert session.counter("n_tup_warm_upd") > 0
    session.run(f"CREATE INDEX ON t ({key})")
    standby = watch(primary.backup())
    standby.follow(primary)
    standby.start({"max_standby_streaming_delay": 0})
    reader = Session(standby)
    scan = f"SELECT sum(id) FROM t WHERE {key} > '' AND n > 0"
    reader.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
    assert "Index Scan" in reader.plan(scan.replace("n > 0", "true"))
    for _ in range(5):
        with ThreadPoolExecutor() as pool:
            query = f"SELECT sum(({scan})) FROM generate_series(1, 200000) n"
            running = pool.submit(outcome, reader, query)
            standby.wait_for("SELECT count(*) > 0 FROM pg_locks WHERE relation = 't'::regclass")
            session.run("BEGIN; LOCK t; SELECT pg_logical_emit_message(true, 'a', 'b'); COMMIT")
        assert running.result() == "40001"
        assert reader.value("SELECT count(*) FROM t") == 2000
