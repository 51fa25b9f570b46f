"""Index code that raises an internal error, which only a subtransaction can survive."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from both import begin, on_both, outcome
from client import Session
from conftest import Start, Watch

# The first asks for more memory than the server gives at once, and the second knows no such kind.
PADDED = ("pg_catalog.bpchar('x', n, true)", 2_000_000_000, 20, 30)
PRIVILEGES = ('cardinality(acldefault(n::"char", 10))', ord("?"), ord("r"), ord("s"))

PARALLEL = """SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
    SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0;
    SET enable_seqscan = off; SET enable_bitmapscan = off"""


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


@pytest.mark.parametrize("work", ["scan", "stale"])
def test_a_conflict_with_recovery_leaves_the_session_alive(
    start: Start, watch: Watch, work: str
) -> None:
    primary, key = start(), "regexp_replace(b, '[0-9]+', '#', 'g')"
    session = Session(primary)
    session.run(
        "CREATE TABLE t (id int, b text) USING warm WITH (fillfactor = 40); CREATE INDEX ON t (b);"
        "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 2000) n"
    )
    session.run("UPDATE t SET b = b || 'x'")
    assert session.counter("n_tup_warm_upd") > 0
    session.run(f"CREATE INDEX ON t ({key})")
    if work == "stale":  # On a primary, these versions' keys are formed in subtransactions.
        session.run("BEGIN; UPDATE t SET b = b || 'y'; ROLLBACK")
    standby = watch(primary.backup())
    standby.follow(primary)
    standby.start({"max_standby_streaming_delay": 0})
    scan = f"SELECT sum(id) FROM t WHERE {key} > '' AND n > 0"
    stale = "SELECT count(*) FROM warm_stale(o.tableoid) WHERE n > 0"
    repeated = scan if work == "scan" else stale
    query = f"SELECT sum(({repeated})) FROM t o, generate_series(1, 1000) n"
    counts = []
    for _ in range(10):
        reader, logged = Session(standby), standby.log_size()
        reader.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
        assert "Index Scan" in reader.plan(scan.replace("n > 0", "true"))
        with ThreadPoolExecutor() as pool:
            running = pool.submit(outcome, reader, query)
            standby.wait_for("SELECT count(*) > 0 FROM pg_locks WHERE relation = 't'::regclass")
            session.run("BEGIN; LOCK t; SELECT pg_logical_emit_message(true, 'a', 'b'); COMMIT")
        assert running.result() == "40001"
        assert "ERROR:  canceling statement due to conflict with recovery" in standby.log(logged)
        counts.append(outcome(reader, "SELECT count(*) FROM t"))
        primary.wait_for_replay(standby)
    # Recovery repeats its signal after 5 ms. Before 17, that ends a session that is still rolling
    # back, on heap too. So on a busy machine one may be lost after its statement's error.
    survived = any if standby.installation.major < 17 else all
    assert survived(count == [(2000,)] for count in counts), counts


def test_a_version_that_a_concurrent_build_has_left_out(start: Start) -> None:
    key, bad, good, other = PADDED

    def scenario(connect, method):
        session, writer = connect(), connect()
        session.run(f"CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, {bad})")
        writer.run("BEGIN; SELECT pg_current_xact_id()")
        session.run(f"UPDATE t SET n = {good}")
        session.run(f"CREATE INDEX CONCURRENTLY ON t (({key}))")
        session.run(f"UPDATE t SET n = {other}")
        found = outcome(session, "VACUUM t")
        writer.run("COMMIT")
        return found

    assert on_both(start(), scenario) == []


def test_vacuum_goes_on_reporting_after_a_failure(start: Start) -> None:
    server = start()
    session, old = Session(server), Session(server)
    session.run("CREATE TABLE t (v text) USING warm; INSERT INTO t VALUES ('word'), ('0')")
    session.run("DELETE FROM t WHERE v = '0'")  # Its dead pointer calls for a sweep.
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_advisory_lock(4242)")
    for sql in ("UPDATE t SET v = '1'", "CREATE INDEX ON t ((v::int))", "UPDATE t SET v = '2'"):
        session.run(sql)
    assert session.counter("n_tup_warm_upd") == 1
    session.run("SET warm.test_point = vacuum_after_collect; SET warm.test_action = wait")
    vacuum = begin(session, "VACUUM t", old)
    progress = "SELECT relid::regclass::text, heap_blks_total FROM pg_stat_progress_vacuum"
    assert Session(server).run(progress) == [("t", 1)]
    old.run("SELECT pg_advisory_unlock(4242)")
    assert vacuum.result() == []


def test_a_parallel_query_that_writes(start: Start) -> None:
    def scenario(connect, method):
        session, key = connect(), "at AT TIME ZONE 'UTC'"
        session.run(
            f"CREATE TABLE t (at timestamptz) WITH (fillfactor = 30); CREATE INDEX ON t (({key}));"
            "INSERT INTO t SELECT to_timestamp(n) FROM generate_series(1, 3000) n"
        )
        session.run(f"BEGIN; UPDATE t SET at = at + '1 day'; {PARALLEL}")
        assert method == "heap" or session.counter("n_tup_warm_upd") > 0
        copy = f"CREATE TABLE copied AS SELECT * FROM t WHERE {key} > '1960-01-01'"
        assert "Parallel Index Scan" in session.plan(copy)
        return outcome(session, f"{copy}; SELECT count(*) FROM copied")

    assert on_both(start(), scenario) == [(3000,)]


def test_a_function_that_catches_an_error_by_itself(start: Start) -> None:
    def scenario(connect, method):
        session, test = connect(), "xml_is_well_formed_document(body)"
        if outcome(session, "SELECT xml_is_well_formed_document('')") == "0A000":
            pytest.skip("this server has no XML")
        session.run(
            "CREATE TABLE t (id int, body text); INSERT INTO t VALUES (1, '<a/>');"
            f"CREATE INDEX ON t ({test}); CREATE INDEX ON t (id) WHERE {test}"
        )
        return [outcome(session, f"UPDATE t SET body = '{body}'") for body in ("<a", "<b")]

    assert on_both(start(), scenario) == [[], []]


def test_a_workers_error_reaches_a_leader_that_is_rechecking(start: Start) -> None:
    session, key = Session(start()), "length(regexp_replace(repeat(b, 300), '[0-9]+', '#', 'g'))"
    session.run(
        "CREATE TABLE t (id int, b text) USING warm WITH (fillfactor = 40); CREATE INDEX ON t (b);"
        "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 1200) n"
    )
    session.run("UPDATE t SET b = md5(b)")
    assert session.counter("n_tup_warm_upd") > 1000
    session.run(f"CREATE INDEX ON t ({key}, b); {PARALLEL}; SET statement_timeout = '60s'")
    session.run(
        "CREATE FUNCTION only_leader(n int) RETURNS int PARALLEL SAFE LANGUAGE sql"
        f" RETURN n / (pg_backend_pid() = {session.value('SELECT pg_backend_pid()')})::int"
    )
    query = f"SELECT sum(only_leader(id)) FROM t WHERE {key} > 0"
    assert "Parallel Index Scan" in session.plan(query)
    # On a busy machine the leader may be done before a worker starts.
    outcomes = [outcome(session, query) for _ in range(4)]
    assert [each for each in outcomes if each not in ("22012", [(1200 * 1201 // 2,)])] == []
