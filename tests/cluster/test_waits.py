"""A warm table waits, holds locks and fails to serialize only where a heap does."""

import pytest
from both import begin, on_both, outcome
from conftest import Start
from oracle import force


def test_no_hash_bucket_is_pinned_while_an_index_waits_for_a_lock(start: Start) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(
            "CREATE TABLE ranks (c int, rank int);"
            "CREATE FUNCTION rank_of(x int) RETURNS int IMMUTABLE LANGUAGE plpgsql"
            f" AS $$BEGIN RETURN (SELECT rank FROM {method}.ranks WHERE c = x); END$$;"
            "CREATE TABLE t (id int PRIMARY KEY, h int, c int) WITH (fillfactor = 50);"
            "CREATE INDEX ON t USING hash (h); CREATE INDEX ON t (rank_of(c));"
            "INSERT INTO t SELECT n, n, n FROM generate_series(1, 100) n;"
            "DELETE FROM t WHERE id > 90"
        )
        session.run("BEGIN; LOCK ranks")
        update = begin(connect(), "UPDATE t SET h = -3, c = -1 WHERE id = 1", session)
        vacuum = begin(connect(), "VACUUM (TRUNCATE off) t", session)
        states = update.done(), vacuum.done()
        session.run("COMMIT")
        assert update.result() == vacuum.result() == []
        assert session.counter("n_tup_warm_upd") == (method == "warm")
        return states

    assert on_both(start(), scenario) == (False, True)


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ("false", "id = 9000", ""),
        ("false", "id % 20 = 0", "(INDEX_CLEANUP on)"),
        ("id = 9000", "false", ""),
        ("id = 9000", "id % 200 = 1", ""),
    ],
)
def test_vacuum_passes_an_idle_cursor_where_heaps_does(
    start: Start, before: str, after: str, options: str
) -> None:
    def scenario(connect, method):
        session, reader = connect(), connect()
        session.run(
            "CREATE TABLE t (id int PRIMARY KEY, a int) WITH (fillfactor = 30);"
            "CREATE INDEX ON t (a); INSERT INTO t SELECT n, n FROM generate_series(1, 10000) n"
        )
        session.run("VACUUM ANALYZE t")
        for _ in range(20):
            session.run(f"UPDATE t SET a = a + 10000 WHERE {before}")
        reader.run("BEGIN")
        force(reader, "Index Only Scan")
        reader.run("DECLARE c CURSOR FOR SELECT a FROM t ORDER BY a; FETCH 10 FROM c")
        session.run(f"UPDATE t SET a = a + 10000 WHERE {after}")
        vacuum = begin(connect(), f"VACUUM {options} t", session)
        has_ended = vacuum.done()
        reader.run("COMMIT")
        assert vacuum.result() == []
        if method == "warm":
            estimate = session.value("SELECT sum(n_stale_estimate) FROM warm_stat_indexes")
            assert session.stale_entries() == estimate > 0
            session.run("VACUUM t")
            assert session.stale_entries() == 0
        return has_ended

    assert on_both(start(), scenario) is True


@pytest.mark.parametrize("kind", ["btree", "hash"])
def test_a_stale_entry_in_a_bitmap_is_no_serializable_read(start: Start, kind: str) -> None:
    def scenario(connect, method):
        sessions, outcomes = [connect(), connect()], []
        sessions[0].run(
            "CREATE TABLE t (id int PRIMARY KEY, state int, result int) WITH (fillfactor = 30);"
            "INSERT INTO t SELECT n, (n % 500 = 0 OR n = 1)::int, 0"
            " FROM generate_series(1, 1500) n;"
            f"CREATE INDEX ON t USING {kind} (state); UPDATE t SET state = 3 WHERE id % 500 = 0"
        )
        assert sessions[0].counter("n_tup_warm_upd") == 3 * (method == "warm")
        # In the second round each gives its row the key that the other has looked for.
        for change in ("result = 1", "state = 1"):
            for session in sessions:
                session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
                force(session, "Bitmap Heap Scan")
                assert session.value("SELECT count(result) FROM t WHERE state = 1") == 1
            for session, row in zip(sessions, (500, 1000), strict=True):
                session.run(f"UPDATE t SET {change} WHERE id = {row}")
            outcomes += [outcome(session, "COMMIT") for session in sessions]
        return outcomes

    assert on_both(start(), scenario) == [[], [], [], "40001"]


def test_a_serializable_bitmap_looks_at_a_page_without_a_note_once(start: Start) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(
            "CREATE TABLE t (k int, n int) WITH (autovacuum_enabled = off);"
            "INSERT INTO t SELECT n % 100 FROM generate_series(1, 20000) n; CREATE INDEX ON t (k)"
        )
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        force(session, "Bitmap Heap Scan")
        query = "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT sum(n) FROM t WHERE k < 50"
        [explained] = session.value(query)
        pages = session.value("SELECT pg_relation_size('t') / 8192")
        return explained["Plan"]["Shared Hit Blocks"] < 3 * pages

    assert on_both(start(), scenario) is True


def test_a_transaction_keeps_no_more_locks(start: Start) -> None:
    def scenario(connect, method):
        session, counts = connect(), []
        session.run(
            "CREATE TABLE t (day int, token text, n int, long text, UNIQUE (token, day))"
            " PARTITION BY LIST (day); ALTER TABLE t ALTER long SET STORAGE EXTERNAL;"
            "CREATE INDEX ON t (n, long);"
            + "".join(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES IN ({n});" for n in range(5))
        )
        rows = "INSERT INTO t SELECT n, '{}', 0, {} FROM generate_series(0, 4) n"
        session.run(rows.format("a", "repeat('x', 2200)"))
        for statement in (
            rows.format("b", "NULL"),
            rows.format("a", "NULL") + " ON CONFLICT (token, day) DO UPDATE SET n = 1",
            "SELECT day FROM t WHERE n >= 0",
        ):
            session.run(f"BEGIN; SET LOCAL enable_bitmapscan = off; {statement}")
            counts.append(
                session.value("SELECT count(*) FROM pg_locks WHERE locktype = 'relation'")
            )
            session.run("COMMIT")
        assert session.counter("n_tup_warm_upd", "t0") == (method == "warm")
        return counts

    on_both(start(enable_seqscan="off"), scenario)
