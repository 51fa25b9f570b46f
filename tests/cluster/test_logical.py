"""Rows that travel between servers: logical replication and postgres_fdw."""

import psycopg2.errors
import pytest
import workload
from client import Session, sized
from conftest import Start
from oracle import assert_sound, force
from workload import Load, contents

from harness.cluster import wait_until


@pytest.mark.parametrize(
    ("source", "target", "identity"),
    [("warm", "heap", "DEFAULT"), ("heap", "warm", "DEFAULT"), ("warm", "warm", "FULL")],
)
def test_logical_replication(start: Start, source: str, target: str, identity: str) -> None:
    publisher = start(wal_level="logical")
    subscriber = start(wal_retrieve_retry_interval="100ms")
    origin, replica = workload.create(publisher, source), workload.create(subscriber, target)
    origin.run(f"ALTER TABLE t REPLICA IDENTITY {identity}; CREATE PUBLICATION p FOR ALL TABLES")
    workload.churn(origin)
    replica.run("TRUNCATE t, ledger")
    if identity == "FULL":
        # From version 16, apply then finds each row through an index that has stale entries.
        replica.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    replica.run("CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p", publisher.dsn())
    subscriber.wait_for("SELECT count(*) = 2 FROM pg_subscription_rel WHERE srsubstate = 'r'")

    with Load(publisher, writers=2) as load:
        load.wait(commits=sized(200, 5000))
    expected = contents(origin)
    wait_until(lambda: contents(replica) == expected, "the subscriber to catch up")

    if identity == "FULL":
        replica.run("ALTER TABLE t ADD PRIMARY KEY (id)")
    for session, access_method in ((origin, source), (replica, target)):
        assert (session.counter("n_idx_writes") > 100) == (access_method == "warm")
        assert_sound(session)


@pytest.mark.parametrize("identity", ["DEFAULT", "USING INDEX t_token_key"])
def test_rows_are_found_by_an_identity_that_changes(start: Start, identity: str) -> None:
    publisher, subscriber = start(wal_level="logical"), start(wal_retrieve_retry_interval="100ms")
    origin, replica = Session(publisher), Session(subscriber)
    for session in (origin, replica):
        session.run(
            "CREATE TABLE t (id int PRIMARY KEY, token int NOT NULL UNIQUE, n int) USING warm;"
            f"ALTER TABLE t REPLICA IDENTITY {identity}"
        )
    origin.run("CREATE PUBLICATION p FOR TABLE t")
    subscribe = "CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p WITH (copy_data = off)"
    replica.run(subscribe, publisher.dsn())
    # Each key passes from row to row, and so has stale entries ahead of its live one.
    origin.run("INSERT INTO t SELECT n, n, 0 FROM generate_series(1, 5) n")
    for key in range(5, 0, -1):
        origin.run("UPDATE t SET id = id + 1, token = token + 1 WHERE id = %s", key)
    origin.run("UPDATE t SET n = id")
    origin.run("DELETE FROM t WHERE id = 3")

    rows = [(n, n, n) for n in (2, 4, 5, 6)]
    wait_until(lambda: replica.run("TABLE t ORDER BY 1") == rows, "the subscriber to catch up")
    assert origin.counter("n_tup_warm_upd") == 5
    assert replica.counter("n_tup_warm_upd") == (0 if subscriber.installation.major >= 18 else 5)
    assert replica.run("SELECT * FROM warm_check('t')") == []


def test_a_conflict_in_a_partial_unique_index_is_reported_as_on_heap(start: Start) -> None:
    publisher, subscriber = start(wal_level="logical"), start(wal_retrieve_retry_interval="100ms")
    origin, replica = Session(publisher), Session(subscriber)
    table = "CREATE TABLE t (id int PRIMARY KEY, k int, doing bool, a int)"
    origin.run(f"{table}; CREATE PUBLICATION p FOR TABLE t")
    replica.run(
        f"{table} USING warm; CREATE INDEX ON t (a);"
        "CREATE UNIQUE INDEX t_doing ON t (k) WHERE doing; INSERT INTO t VALUES (0, 7, true, 0)"
    )
    subscribe = "CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p WITH (copy_data = off)"
    replica.run(subscribe, publisher.dsn())
    origin.run("INSERT INTO t VALUES (1, 7, false, 0); UPDATE t SET a = 1")
    origin.run("UPDATE t SET doing = true")

    error = 'ERROR:  duplicate key value violates unique constraint "t_doing"'
    if subscriber.installation.major >= 18:
        error = 'ERROR:  conflict detected on relation "public.t": conflict=update_exists'
    wait_until(lambda: error in subscriber.log(), "the conflict")
    assert replica.counter("n_tup_warm_upd") == 1

    replica.run("UPDATE t SET doing = false WHERE id = 0")
    subscriber.wait_for("SELECT doing FROM t WHERE id = 1")
    assert replica.run("SELECT * FROM warm_check('t')") == []


def test_partitioned_table_with_a_foreign_partition(start: Start) -> None:
    far_server = start()
    near, far = Session(start()), Session(far_server)
    columns = "(id int, a int, b int)"
    indexes = "CREATE UNIQUE INDEX ON t (id); CREATE INDEX ON t (a); CREATE INDEX ON t (b)"
    far.run(f"CREATE TABLE t {columns} USING warm WITH (fillfactor = 20); {indexes}")
    near.run(
        f"""CREATE EXTENSION postgres_fdw;
        CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %s, port %s);
        CREATE USER MAPPING FOR CURRENT_USER SERVER far;
        CREATE TABLE parent {columns} PARTITION BY RANGE (id);
        CREATE TABLE t PARTITION OF parent FOR VALUES FROM (0) TO (100) WITH (fillfactor = 20);
        {indexes};
        CREATE FOREIGN TABLE remote PARTITION OF parent FOR VALUES FROM (100) TO (300)
            SERVER far OPTIONS (table_name 't');
        INSERT INTO parent SELECT n, n, n FROM generate_series(0, 199) n;
        CREATE TABLE twin AS TABLE parent;
        SELECT warm_adopt('parent')""",
        far_server.host,
        str(far_server.port),
    )
    far.run("ALTER DATABASE postgres SET enable_seqscan = off")
    near.run("SELECT postgres_fdw_disconnect_all()")
    for change in (
        "SET a = a + 1000",
        "SET a = a - 1000 WHERE id % 2 = 0",
        "SET b = b + 1 + 0 * random() WHERE a >= 1000",  # Too volatile to send: row by row.
        "SET id = id + 200, a = 7 WHERE id < 10",  # Moves rows to the other server.
    ):
        near.run(f"UPDATE parent {change}; UPDATE twin {change}")
    with pytest.raises(psycopg2.errors.UniqueViolation, match="t_id_idx"):
        near.run("UPDATE parent SET id = 150, a = 0 WHERE id = 50")

    for session in (near, far):
        assert session.counter("n_tup_warm_upd") == 200
        assert session.run("SELECT * FROM warm_check('t')") == []
    for scan in ("Index Scan", "Bitmap Heap Scan"):
        for condition in ("a < 1000", "a > 0", "b > 50"):
            with near.snapshot():
                force(near, scan)
                rows = [
                    near.run(f"SELECT * FROM {t} WHERE {condition}") for t in ("parent", "twin")
                ]
            assert sorted(rows[0]) == sorted(rows[1]) != []
