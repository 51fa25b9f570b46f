"""Builds and summaries that run beside writers, or in workers that tell nobody what they met."""

import pytest
from both import begin, on_both
from client import Session
from conftest import Start

GATED = """CREATE FUNCTION gated(x int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
    $$BEGIN IF x = 2 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN x; END$$"""


@pytest.mark.parametrize("summarise", ["SELECT brin_summarize_range('t_brin', 0)", "VACUUM t"])
def test_a_summary_covers_a_row_that_moves_behind_it(start: Start, summarise: str) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(
            f"{GATED}; CREATE TABLE t (id int PRIMARY KEY, seen int, c int);"
            "CREATE INDEX ON t (seen); CREATE INDEX t_brin ON t USING brin (gated(c));"
            "INSERT INTO t VALUES (1, 0, 1), (2, 0, 2), (3, 0, 3), (4, 0, 999);"
            "DELETE FROM t WHERE id = 1"
        )
        session.run("VACUUM t")
        session.run("SELECT brin_desummarize_range('t_brin', 0), pg_advisory_lock(1)")
        summariser = begin(connect(), summarise, session)
        assert session.value("UPDATE t SET seen = 1 WHERE id = 4 RETURNING ctid") == "(0,1)"
        assert session.counter("n_tup_warm_upd") == (method == "warm")
        session.run("SELECT pg_advisory_unlock(1)")
        assert isinstance(summariser.result(), list)
        session.run("SET enable_seqscan = off")
        return session.run("SELECT id FROM t WHERE gated(c) = 999")

    assert on_both(start(), scenario) == [(4,)]


BUILDS = {
    "hnsw": ("hnsw (v vector_l2_ops)", "ORDER BY v <-> '[7.1,0]' LIMIT 2", [(7,), (8,)]),
    "gin": ("gin (tags)", "AND tags @> '{7}'", [(7,)]),
    "btree": ("btree (id)", "AND id = 7", [(7,)]),
}
AFTERWARDS = {
    "commit": "",
    "reindex": "REINDEX INDEX built",
    "savepoint": "SAVEPOINT s; SELECT FROM t; ROLLBACK TO s",
    "retype": "ALTER TABLE t ALTER id TYPE int",
}


@pytest.mark.parametrize("kind", BUILDS)
def test_a_parallel_build_is_hidden_from_old_snapshots(start: Start, kind: str) -> None:
    server = start(min_parallel_table_scan_size=0, enable_seqscan="off", enable_sort="off")
    definition, condition, expected = BUILDS[kind]
    vector = "real[]"
    if kind == "hnsw":
        if not server.installation.has_extension("vector"):
            pytest.skip("this server has no pgvector")
        server.psql("CREATE EXTENSION vector")
        vector = "vector(2)"
    query = f"SELECT id FROM t WHERE live {condition}"

    def scenario(connect, method):
        session, answers = connect(), []
        for afterwards in AFTERWARDS.values():
            session.run(
                "DROP TABLE IF EXISTS t;"
                f"CREATE TABLE t (id int, live bool, tags int[], v {vector})"
                " WITH (fillfactor = 70, parallel_workers = 1); CREATE INDEX ON t (live);"
                "INSERT INTO t SELECT n, true, ARRAY[n], ARRAY[n, 0] FROM generate_series(1, 300) n"
            )
            old, also_old, builder = connect(), connect(), connect()
            for each in (old, also_old, builder):
                each.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            session.run("UPDATE t SET live = false WHERE id = 7")
            assert session.counter("n_tup_warm_upd") == (method == "warm")
            builder.run(f"CREATE INDEX built ON t USING {definition} WHERE live; {afterwards}")
            if afterwards:
                answers.append(builder.run(query))
            builder.run("COMMIT")
            answers.append(old.run(query))
            old.run("COMMIT")
            session.run("REINDEX INDEX built")
            answers.append(also_old.run(query))
            for each in (old, also_old, builder):
                each.connection.close()
        return answers

    assert on_both(server, scenario) == [expected] * 11


REBUILT = """CREATE TABLE t (id int PRIMARY KEY, h int); CREATE INDEX t_h ON t USING hash (h);
    INSERT INTO t SELECT n, n FROM generate_series(1, 50) n"""


def test_a_rebuild_that_was_rolled_back_owes_nothing(start: Start) -> None:
    def scenario(connect, method):
        session, other = connect(), connect()
        session.run(REBUILT)
        session.run("BEGIN; SAVEPOINT s; UPDATE t SET h = -h; REINDEX INDEX t_h; ROLLBACK TO s")
        other.run("BEGIN; DROP INDEX t_h")
        commit = begin(session, "COMMIT", other)
        has_ended = commit.done()
        other.run("COMMIT")
        return has_ended, commit.result()

    assert on_both(start(), scenario) == (True, [])


def test_a_prepared_rebuild_leaves_the_next_transaction_alone(start: Start) -> None:
    def scenario(connect, method):
        session, other = connect(), connect()
        session.run(REBUILT)
        session.run("BEGIN; UPDATE t SET h = -h; REINDEX INDEX t_h; PREPARE TRANSACTION 'x'")
        following = begin(session, "SELECT 1", other)
        has_ended = following.done()
        other.run("COMMIT PREPARED 'x'")
        return has_ended, following.result()

    assert on_both(start(max_prepared_transactions=1), scenario) == (True, [(1,)])


@pytest.mark.parametrize(
    "reader", ["count(*) FROM driver WHERE find(wanted) <> 1", "count(*) FROM warm_check('t')"]
)
def test_a_rebuild_is_hidden_from_functions_that_come_next(start: Start, reader: str) -> None:
    server = start(parallel_setup_cost=0, parallel_tuple_cost=0, min_parallel_table_scan_size=0)
    session = Session(server)
    session.run(f"SET default_table_access_method = warm; {REBUILT}")
    session.run(
        "CREATE TABLE driver USING heap AS SELECT generate_series(1, 50) AS wanted; ANALYZE driver;"
        "CREATE FUNCTION find(x int) RETURNS bigint STABLE PARALLEL SAFE"
        " LANGUAGE plpgsql AS $$BEGIN RETURN (SELECT count(*) FROM t WHERE h = x); END$$"
    )
    with session.snapshot():
        session.run("SET LOCAL enable_seqscan = off; SELECT 1")
        server.psql("UPDATE t SET h = -h")
        session.run("REINDEX INDEX t_h")
        assert session.run(f"SELECT {reader}") == [(0,)]
    assert session.counter("n_tup_warm_upd") > 0
