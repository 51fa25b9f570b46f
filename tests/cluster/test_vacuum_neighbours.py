"""VACUUM beside other sessions' work, and what it leaves in the catalogs, on heap and on warm."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from client import Session
from conftest import Start
from roomy_table import create, of_class, on_both, update

from harness.cluster import Cluster, wait_until

BY_INDEX = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off"
LEAF = 366  # Entries on a newly built leaf.


def use_ids(session: Session, count: int) -> None:
    session.run(
        f"DO $$BEGIN FOR n IN 1..{count} LOOP PERFORM txid_current(); COMMIT; END LOOP; END$$"
    )


@contextmanager
def vacuum_held_at(server: Cluster, key: int) -> Iterator[None]:
    """An index-only cursor's pin stops a VACUUM at the leaf of `key`."""
    reader, cleaner, watcher = (Session(server) for _ in range(3))
    reader.run(BY_INDEX)
    reader.run(f"BEGIN; DECLARE c CURSOR FOR SELECT a FROM t WHERE a >= {key}; MOVE 1 IN c")
    waiters = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'BufferPin'"
    with ThreadPoolExecutor() as pool:
        vacuum = pool.submit(cleaner.run, "VACUUM t")
        try:
            wait_until(lambda: watcher.value(waiters), "VACUUM to wait for the pin")
            yield
        finally:
            reader.run("COMMIT")
        vacuum.result()


@on_both
def test_both_halves_of_a_split_leaf_are_swept(start: Start, method: str) -> None:
    server = start()
    session = create(server, method, 30 * LEAF)
    session.run(f"DELETE FROM t WHERE id <= {10 * LEAF}")
    for _ in range(3):  # Then the index has low blocks to use again.
        session.run("VACUUM t")
        session.run("SELECT txid_current()")
    low, high = 15 * LEAF, 17 * LEAF
    update(session, f"a = a + 1000000 WHERE id > {low} AND id <= {high}")
    session.run(BY_INDEX)
    old_keys = "SELECT count(id) FROM t WHERE id > 0 AND a > 10 * %s AND a <= 10 * %s"
    with vacuum_held_at(server, 10 * (12 * LEAF + 5)):
        # The right half goes to a block that VACUUM has passed, and a scan clears the left one.
        keys = f"generate_series({10 * high - 500}, {10 * high}) a WHERE a % 10 <> 0 LIMIT 60"
        session.run(f"INSERT INTO t SELECT 0, a FROM {keys}")
        assert session.value(old_keys, low + LEAF, low + LEAF + 250) == 0
    assert session.value(old_keys, low, high) == 0
    assert session.value("SELECT count(id) FROM t WHERE a > 0") == 20 * LEAF + 60


@on_both
def test_cluster_keeps_old_versions_beside_other_vacuums(start: Start, method: str) -> None:
    server = start()
    session, reader, cleaner = create(server, method, 100_000), Session(server), Session(server)
    # Tables share their signals by a hash. This finds one that shares those of t.
    table = "SELECT (oid::int8 << 32) + %s::regclass::int8 FROM pg_database WHERE datname = %s"

    def place(name: str) -> int:
        return (int(session.value(table, name, "postgres")) * 0x9E3779B97F4A7C15 >> 32) % 256

    for n in range(5000):
        cleaner.run(f"CREATE TABLE other_{n} (a int) USING warm")
        if place(other := f"other_{n}") == place("t"):
            break
    cleaner.run(f"CREATE INDEX ON {other} (a); INSERT INTO {other} VALUES (1)")
    session.run("DROP INDEX t_a")
    with reader.snapshot(), ThreadPoolExecutor() as pool:
        reader.run("SELECT 1")
        session.run("UPDATE t SET a = a + 1")
        session.run("CREATE INDEX t_a ON t (a); ALTER TABLE t CLUSTER ON t_a")
        session.run("SET enable_sort = off; SET random_page_cost = 0.1")
        clustering = pool.submit(session.run, "CLUSTER VERBOSE t USING t_a")
        while not clustering.done():
            cleaner.run(f"BEGIN; UPDATE {other} SET a = 2; ROLLBACK")
            cleaner.run(f"VACUUM {other}")
        clustering.result()
        assert "using index scan" in "".join(session.connection.notices)
        assert reader.value("SELECT count(*) FROM t") == 100_000
    assert cleaner.counter("n_stale_removed_vacuum", other) > 1


@on_both
def test_relfrozenxid_advances_with_no_aggressive_vacuum(start: Start, method: str) -> None:
    session = create(start(vacuum_freeze_min_age=1500), method, 100_000)
    for _ in range(5):
        use_ids(session, 1000)
        update(session, "a = a + 1")
        session.run("VACUUM t")
        assert of_class(session, "age(relfrozenxid)") < 1.5 * 1500


@on_both
def test_relfrozenxid_advances_under_scattered_updates(start: Start, method: str) -> None:
    session = create(start(vacuum_freeze_min_age=1000), method, 100_000)
    for n in range(4):
        use_ids(session, 2000)
        update(session, f"a = a + 1 WHERE id % 900 = {1 + 90 * n}")
        session.run("VACUUM t")
        assert of_class(session, "age(relfrozenxid)") < 1.5 * 1000


@on_both
def test_late_truncation_keeps_the_count_of_rows(start: Start, method: str) -> None:
    session = create(start(), method, 200_000)
    session.run("DELETE FROM t WHERE id > 20000")
    session.run("VACUUM (TRUNCATE off) t")
    pages = of_class(session, "relpages")
    session.run("VACUUM t")
    assert of_class(session, "relpages") < pages / 9
    assert of_class(session, "reltuples") == pytest.approx(20_000, rel=0.05)


@on_both
def test_no_lock_is_awaited_to_cut_off_a_few_pages(start: Start, method: str) -> None:
    server = start()
    session, reader = create(server, method, 100_000), Session(server)
    session.run("DELETE FROM t WHERE id > 99800")
    update(session, "a = a + 1 WHERE id % 50 = 0")
    with reader.snapshot():
        reader.run("SELECT FROM t LIMIT 1")
        session.run("VACUUM VERBOSE t")
    said = "".join(session.connection.notices)
    assert "finished vacuuming" in said and "stopping truncate" not in said


@on_both
def test_updates_during_a_vacuum_call_for_the_next(start: Start, method: str) -> None:
    server = start()
    session = create(server, method, 100_000)
    update(session, "a = a + 1 WHERE id % 20 = 0")
    with vacuum_held_at(server, 10):
        update(session, "a = a + 2 WHERE id % 2 = 0")
    session.run("SELECT count(*) FROM t; ANALYZE t")
    assert 40_000 < session.value("SELECT pg_stat_get_dead_tuples('t'::regclass)") < 60_000


@on_both
def test_rows_inserted_during_a_vacuum_are_expected(start: Start, method: str) -> None:
    server = start()
    session = create(server, method, 100_000)
    update(session, "a = a + 1 WHERE id % 20 = 0")
    with vacuum_held_at(server, 20):
        session.run("INSERT INTO t SELECT n, 10 * n FROM generate_series(100001, 200000) n")
    plan = session.value("EXPLAIN (FORMAT JSON) SELECT * FROM t")[0]["Plan"]
    assert plan["Plan Rows"] == pytest.approx(200_000, rel=0.05)


@on_both
def test_the_count_of_rows_does_not_drift(start: Start, method: str) -> None:
    session = create(start(), method, 200_000)
    session.run("DELETE FROM t WHERE id / 900 % 2 = 1 AND id < 199000")
    session.run("VACUUM t")
    for _ in range(4):
        update(session, "a = a + 1 WHERE id % 30 = 0")
        session.run("VACUUM t")
    rows = session.value("SELECT count(*) FROM t")
    assert of_class(session, "reltuples") == pytest.approx(rows, rel=0.05)


@on_both
def test_an_index_may_deduplicate_against_its_operator_class(start: Start, method: str) -> None:
    """As one on an interval does that was built before 15.5."""
    server = start()
    family = "ALTER OPERATOR FAMILY interval_ops USING btree"
    Session(server).run(
        "CREATE FUNCTION yes(oid) RETURNS bool LANGUAGE sql AS 'SELECT true';"
        f"{family} ADD FUNCTION 4 (interval, interval) yes(oid);"
        f"CREATE TABLE t (id int, a interval) USING {method} WITH (fillfactor = 40);"
        "INSERT INTO t SELECT n, CASE n WHEN 5 THEN interval '1 hour' ELSE '1 day' END"
        " FROM generate_series(1, 300) n; CREATE INDEX ON t (a);"
        f"{family} DROP FUNCTION 4 (interval, interval)"
    )
    session = Session(server)
    update(session, "a = '24 hours' WHERE id = 5")
    session.run("VACUUM t")
    session.run(BY_INDEX)
    assert session.value("SELECT count(id) FROM t WHERE a = '1 day'") == 300


@on_both
def test_your_own_operator_class_may_do_the_same(start: Start, method: str) -> None:
    server = start()
    Session(server).run(
        "CREATE FUNCTION yes(oid) RETURNS bool LANGUAGE sql RETURN true;"
        "CREATE FUNCTION cmp(interval, interval) RETURNS int IMMUTABLE RETURN interval_cmp($1, $2);"
        "CREATE OPERATOR CLASS own FOR TYPE interval USING btree AS OPERATOR 1 <, OPERATOR 2 <=,"
        " OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 cmp(interval, interval);"
        "ALTER OPERATOR FAMILY own USING btree ADD FUNCTION 4 (interval, interval) yes(oid);"
        f"CREATE TABLE t (id int, a interval) USING {method} WITH (fillfactor = 40);"
        "INSERT INTO t SELECT n, CASE n WHEN 5 THEN interval '1 hour' ELSE '1 day' END"
        " FROM generate_series(1, 300) n; CREATE INDEX ON t (a own);"
        "ALTER OPERATOR FAMILY own USING btree DROP FUNCTION 4 (interval, interval)"
    )
    session = Session(server)
    session.run(f"UPDATE t SET a = '24 hours' WHERE id = 5; {BY_INDEX}")
    assert session.value("SELECT count(id) FROM t WHERE a = '1 day'") == 300
    if method == "warm":
        assert "needs a REINDEX" in session.value("SELECT reason FROM warm_indexes('t')")
    session.run("REINDEX TABLE t")
    update(session, "a = '0' WHERE id = 8")
    assert session.value("SELECT count(id) FROM t WHERE a = '1 day'") == 299
