"""Plans that use an index which is newer than their snapshot."""

import pytest
from client import Session
from conftest import Start
from psycopg2.errors import SerializationFailure

from harness.cluster import Cluster

TABLE = """CREATE TABLE t (id int, a int, val text, p point) USING warm WITH (fillfactor = 30);
    INSERT INTO t SELECT i, i, i, point(i, i) FROM generate_series(1, 2000) i;
    INSERT INTO t VALUES (0, 0, 'word');
    CREATE INDEX t_old ON t (a, val)"""
FAILS = None


def answer(server: Cluster, change: str, index: str, query: str, scan: str, unique: str = ""):
    """What a kept plan gives under a snapshot from before `change` and `index`."""
    exporter, reader = Session(server), Session(server)
    reader.run(TABLE)
    reader.run("VACUUM ANALYZE t")
    snapshot = exporter.value("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()")
    reader.run(f"UPDATE t SET {change} WHERE id = 50; DROP INDEX t_old")
    assert reader.counter("n_tup_warm_upd") == 1
    reader.run(f"CREATE {unique} INDEX t_new ON t {index}")
    other = "bitmapscan" if scan == "index" else "indexscan"
    # The planner takes the index only while its own snapshot is newer.
    reader.run(f"SET enable_seqscan = off; SET enable_{other} = off; PREPARE q AS {query}")
    assert "t_new" in reader.plan("EXECUTE q")
    reader.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{snapshot}'")
    try:
        return reader.run("EXECUTE q")
    except SerializationFailure:
        return FAILS


@pytest.mark.parametrize(
    ("kind", "scan", "rows"),
    [
        ("btree", "index", FAILS),
        ("btree", "bitmap", [(50,)]),
        ("hash", "index", [(50,)]),
        ("hash", "bitmap", [(50,)]),
        ("brin", "bitmap", [(50,)]),
    ],
)
def test_an_older_key(start: Start, kind: str, scan: str, rows) -> None:
    query = "SELECT id FROM t WHERE a = 50"
    assert answer(start(), "a = 5000", f"USING {kind} (a)", query, scan) == rows


@pytest.mark.parametrize(("key", "rows"), [("50::int8", [(50,)]), ("NULL::int", [])])
def test_a_hash_key_that_is_null_or_of_another_type(start: Start, key: str, rows) -> None:
    query = f"SELECT id FROM t WHERE a = (SELECT {key})"
    assert answer(start(), "a = 5000", "USING hash (a)", query, "index") == rows


NEAR = "p <@ box '(50,50),(50,50)'"


@pytest.mark.parametrize(
    ("index", "query", "rows"),
    [
        ("(id) INCLUDE (a)", "SELECT a FROM t WHERE id = 50", FAILS),
        ("USING gist (p) WHERE a = 5000", f"SELECT id FROM t WHERE {NEAR} AND a = 5000", FAILS),
        ("(id) WHERE a = 5000", "SELECT id FROM t WHERE id > 0 AND a = 5000", []),
        ("USING gist (p)", f"SELECT a FROM t WHERE {NEAR}", [(50,)]),
        ("USING gist (p) WHERE a > 0", f"SELECT a FROM t WHERE {NEAR} AND a > 0", [(50,)]),
    ],
)
def test_a_change_beside_the_key(start: Start, index: str, query: str, rows) -> None:
    assert answer(start(), "a = 5000", index, query, "index") == rows


@pytest.mark.parametrize(("kind", "rows"), [("hash", [(50,)]), ("btree", FAILS)])
def test_a_bitmap_keeps_to_its_predicate(start: Start, kind: str, rows) -> None:
    index = f"USING {kind} ((val::int)) WHERE a > 0"
    query = "SELECT id FROM t WHERE a > 0 AND val::int = 50"
    assert answer(start(), "val = '5000'", index, query, "bitmap") == rows


@pytest.mark.parametrize("scan", ["index", "bitmap"])
def test_a_row_enters_a_unique_index_whose_predicate_is_unsteady(start: Start, scan: str) -> None:
    predicate = "initcap(val) = 'Live'"
    server, index = start(), f"(id) WHERE {predicate}"
    query = f"SELECT id FROM t WHERE id = 50 AND {predicate}"
    assert answer(server, "val = 'live'", index, query, scan, "UNIQUE") is FAILS
