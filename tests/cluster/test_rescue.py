"""warm_rescue: the way out for a damaged table, or for a server without the library."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import psycopg2
import pytest
import workload
from client import Session
from conftest import Start, Watch, without_the_extension
from oracle import PROBES, assert_sound, force
from pages import Page
from psycopg2 import errors

INVALID = "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid ORDER BY 1"


def rescue(session: Session, table: str = "t") -> list[str]:
    """Leaves the indexes invalid, and returns the commands that the call asks for."""
    del session.connection.notices[:]
    session.run("CALL warm_rescue(%s, rebuild => false)", table)
    return [notice.partition("run: ")[2].strip() for notice in session.connection.notices]


def answers(session: Session, scan: str) -> list[object]:
    with session.snapshot():
        force(session, scan)
        return [
            sorted(session.run(f"SELECT ({columns})::text FROM t WHERE {condition.format(k=3)}"))
            for _, _, columns, condition in PROBES
        ]


def assert_right_answers(session: Session) -> None:
    expected = answers(session, "Seq Scan")
    for scan in ("Index Scan", "Index Only Scan", "Bitmap Heap Scan"):
        assert answers(session, scan) == expected


def test_by_default_the_commit_rebuilds_the_indexes(start: Start, watch: Watch) -> None:
    server = start()
    session = workload.create(server)
    workload.leave_stale_entries(session)
    expected = workload.contents(session)
    session = Session(
        watch(server.backup(pg_config=without_the_extension(server).pg_config)).start()
    )
    for table in ("t", "ledger"):
        session.run("CALL warm_rescue(%s)", table)
        assert (session.access_method(table), session.run(INVALID)) == ("heap", [])
    assert session.connection.notices == []
    assert workload.contents(session) == expected
    assert_sound(session)


TWO_TABLES = """
    DROP TABLE IF EXISTS p, u; CREATE EXTENSION IF NOT EXISTS warm_am;
    CREATE TABLE p (id int PRIMARY KEY, a int) PARTITION BY LIST (id); CREATE INDEX ON p (a);
    CREATE TABLE t PARTITION OF p DEFAULT USING warm; CREATE TABLE u (id int UNIQUE) USING warm;
    INSERT INTO p VALUES (1, 1)
"""
CALL = "CALL warm_rescue('p')"


def test_nothing_gets_round_the_rebuild(start: Start) -> None:
    session = Session(start(max_prepared_transactions=1, default_table_access_method="warm"))
    session.run("CREATE ROLE app")
    for statements, error in (
        (f"SET CONSTRAINTS ALL IMMEDIATE; {CALL}; INSERT INTO p VALUES (1); DELETE FROM p"
         " WHERE a IS NULL", None),
        (f"{CALL}; SET CONSTRAINTS ALL IMMEDIATE; CALL warm_rescue('u')", None),
        (f"SET LOCAL session_replication_role = replica; {CALL}", None),
        (f"SAVEPOINT s; CALL warm_rescue('u'); ROLLBACK TO s; {CALL}", None),
        (f"{CALL}; SAVEPOINT s; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s", None),
        (f"{CALL}; SAVEPOINT s; REINDEX TABLE t; ROLLBACK TO s", None),
        (f"{CALL}; CALL warm_rescue('u'); DROP TABLE u; DROP EXTENSION warm_am", None),
        (f"{CALL}; ALTER INDEX t_a_idx RENAME TO \"o;d'd\"; SET LOCAL ROLE app", None),
        (f"{CALL}; INSERT INTO p VALUES (1)", errors.UniqueViolation),
        (f"{CALL}; DISCARD TEMP", errors.ObjectInUse),
        (f"{CALL}; PREPARE TRANSACTION 'x'", errors.FeatureNotSupported),
    ):  # fmt: skip
        session.run(TWO_TABLES)
        session.run("UPDATE p SET a = 2")
        assert session.stale_entries() == 1
        with pytest.raises(error) if error else nullcontext():
            session.run(f"BEGIN; {statements}; COMMIT")
        session.run("ROLLBACK")
        assert session.access_method() == ("warm" if error else "heap"), statements
        assert session.run(INVALID) == [], statements
        with session.snapshot():
            force(session, "Index Scan")
            assert session.run("SELECT id FROM p WHERE a = 1") == []
            assert session.run("SELECT id FROM p WHERE a = 2") == [(1,)]


def test_an_index_that_was_never_built_stays_so(start: Start) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE t (a int) USING warm; INSERT INTO t VALUES (1), (1);CREATE INDEX ON t (a)"
    )
    with pytest.raises(errors.UniqueViolation):
        session.run("CREATE UNIQUE INDEX CONCURRENTLY failed ON t (a)")
    session.run("CALL warm_rescue('t')")
    assert (session.access_method(), session.run(INVALID)) == ("heap", [("failed",)])


def test_warm_children_by_inheritance_are_pointed_out(start: Start) -> None:
    session = Session(start())
    session.run("CREATE TABLE t (a int) USING warm; CREATE TABLE child () INHERITS (t) USING warm")
    session.run("CALL warm_rescue('t')")
    assert "inherit from public.t stay warm" in session.connection.notices[-1]
    assert [session.access_method(table) for table in ("t", "child")] == ["heap", "warm"]


def test_without_the_library(start: Start, watch: Watch) -> None:
    server = start()
    session = workload.create(server)
    session.run("CREATE MATERIALIZED VIEW m USING warm AS SELECT 1 AS one; CREATE INDEX ON m (one)")
    workload.leave_stale_entries(session)
    expected = workload.contents(session)
    bare = without_the_extension(server)
    session = Session(watch(server.backup(pg_config=bare.pg_config)).start())
    with pytest.raises(errors.UndefinedFile, match="warm_am"):
        session.run("TABLE t")

    commands = rescue(session) + rescue(session, "ledger") + rescue(session, "m")
    invalid = [name for (name,) in session.run(INVALID)]
    assert sorted(commands) == sorted(f"REINDEX INDEX public.{name};" for name in invalid)
    valid = "SELECT FROM pg_index WHERE indrelid = 't'::regclass AND indisvalid"
    assert invalid and session.run(f"{valid} AND NOT indisexclusion") == []
    assert workload.contents(session) == expected and session.run("TABLE m") == [(1,)]
    assert_right_answers(session)
    for _ in range(3):
        session.run("UPDATE t SET a = (a + 1) % 8, b = (b + 1) % 8, level = level + 1")
    assert_right_answers(session)
    session.run("VACUUM FREEZE t")
    assert session.value("SELECT age(relfrozenxid) FROM pg_class WHERE relname = 't'") == 0
    assert_right_answers(session)

    for command in commands:
        session.run(command)
    assert session.run(INVALID) == []
    assert session.run("SELECT * FROM verify_heapam('t')") == []
    assert_sound(session)
    session.run("DROP EXTENSION warm_am")


@pytest.mark.parametrize(("xmin", "surgery"), [(100, "freeze"), (4_000_000_000, "kill")])
def test_a_damaged_row_is_mended_with_pg_surgery(start: Start, xmin: int, surgery: str) -> None:
    server = start(ignore_checksum_failure="on", log_min_messages="error")
    session = Session(server)
    session.run(
        "CREATE EXTENSION pg_surgery;"
        "CREATE TABLE t (id int PRIMARY KEY, a int) USING warm WITH (fillfactor = 70);"
        "CREATE INDEX ON t (a); INSERT INTO t SELECT n, n FROM generate_series(1, 200) n"
    )
    session.run("UPDATE t SET a = -a WHERE id % 10 = 0")
    assert session.stale_entries() == 20
    page = Page(server.datadir / session.value("SELECT pg_relation_filepath('t')"), 0)
    server.stop()
    page.put("I", page.start(1), xmin)
    if surgery == "kill":
        hints_at, xmin_hints = page.start(1) + 20, 0x0300
        page.put("H", hints_at, page.get("H", hints_at) & ~xmin_hints)
    session = Session(server.start())
    operation = f"SELECT heap_force_{surgery}('t', ARRAY['(0,1)']::tid[])"
    with pytest.raises((errors.DataCorrupted, errors.UndefinedFile)):
        session.run("VACUUM FREEZE t")
    with pytest.raises(errors.FeatureNotSupported):
        session.run(operation)

    if surgery == "kill":
        with pytest.raises(errors.UndefinedFile, match="cannot rebuild index t_"):
            session.run("CALL warm_rescue('t')")
        assert session.access_method() == "warm"
    by_hand = "REINDEX TABLE t" if surgery == "freeze" else ""
    session.run(f"BEGIN; CALL warm_rescue('t'); {operation}; {by_hand}; COMMIT")
    assert session.run(INVALID) == []
    session.run("VACUUM FREEZE t")
    session.run("SELECT warm_adopt('t'); SET enable_seqscan = off")
    assert "t_a_idx" in session.plan("SELECT count(*) FROM t WHERE a > 0")
    assert session.value("SELECT count(*) FROM t WHERE a > 0") == 180 - (surgery == "kill")
    assert session.run("SELECT * FROM warm_check('t')") == []


def test_kept_plans_and_old_snapshots_stay_right(start: Start) -> None:
    server = start()
    session, reader = workload.create(server), Session(server)
    query = "SELECT count(*) FROM t WHERE a = 3"
    reader.run(f"SET enable_seqscan = off; PREPARE kept AS {query}")
    assert "t_a" in reader.plan("EXECUTE kept")
    with reader.snapshot():
        reader.run("SELECT 1")
        session.run(f"UPDATE t SET {workload.AWAY}")
        assert session.counter("n_tup_warm_upd") == 1000
        commands = rescue(session)
        assert (reader.value("EXECUTE kept"), session.value(query)) == (125, 0)
    assert reader.value("EXECUTE kept") == 0
    with reader.snapshot():
        reader.run("SELECT 1")
        session.run(f"UPDATE t SET {workload.BACK} WHERE id = 3")
        session.run("".join(commands))
        assert reader.value("EXECUTE kept") == 0
    assert_sound(session)


def test_no_upsert_follows_a_stale_entry(start: Start) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE p (k int, u int, who text, UNIQUE (k, u)) PARTITION BY LIST (k);"
        "CREATE TABLE t PARTITION OF p DEFAULT USING warm; INSERT INTO p VALUES (0, 1, 'first')"
    )
    session.run("UPDATE p SET u = 2")
    assert session.stale_entries() == 1
    [command] = rescue(session, "p")
    assert "uniqueness is not enforced" in session.connection.notices[0]
    insert = "INSERT INTO {} VALUES (0, 1, 'second') ON CONFLICT {}"
    for table in ("p", "t"):
        with pytest.raises(psycopg2.Error, match="arbiter|no unique or exclusion constraint"):
            session.run(insert.format(table, "(k, u) DO UPDATE SET who = 'lost'"))
    session.run(insert.format("t", "DO NOTHING"))
    session.run(command)
    assert session.run("SELECT u, who FROM p ORDER BY u") == [(1, "second"), (2, "first")]


@pytest.mark.parametrize("rebuild", [False, True])
def test_a_subscription_loses_no_change(start: Start, rebuild: bool) -> None:
    source, target = start(wal_level="logical"), start()
    source.psql(
        "CREATE TABLE t (id int, a int); ALTER TABLE t REPLICA IDENTITY FULL;"
        "CREATE PUBLICATION everything FOR TABLE t"
    )
    target.psql("CREATE TABLE t (id int, a int) USING warm; CREATE INDEX ON t (a)")
    session = Session(target)
    session.run("CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION everything", source.dsn())
    target.wait_for("SELECT srsubstate = 'r' FROM pg_subscription_rel")
    session.run("CALL warm_rescue('t', %s)", rebuild)
    assert len(session.run(INVALID)) == (not rebuild)
    source.psql(
        "INSERT INTO t VALUES (1, 1), (2, 2); UPDATE t SET a = 9 WHERE id = 1;"
        "DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 3)"
    )
    target.wait_for("SELECT EXISTS (SELECT FROM t WHERE id = 3)")
    session.run("REINDEX INDEX t_a_idx")
    assert session.run(INVALID) == []
    assert session.run("SELECT * FROM t ORDER BY id") == [(1, 9), (3, 3)]


def test_a_rollback_leaves_the_table_warm(start: Start) -> None:
    session = workload.create(start())
    workload.leave_stale_entries(session)
    session.run("BEGIN")
    rescue(session)
    workload.churn(session, 3)
    rows = session.value("SELECT count(*) FROM t WHERE id > 0")
    session.run("ROLLBACK")
    assert (rows, session.access_method()) == (1000, "warm")
    assert session.run(INVALID) == []
    assert_sound(session)


def test_an_index_that_is_made_while_it_waits_is_not_missed(start: Start) -> None:
    server = start()
    session, builder = Session(server), Session(server)
    session.run("CREATE TABLE t (a int) USING warm")
    builder.run("BEGIN; CREATE INDEX late ON t (a)")
    with ThreadPoolExecutor() as pool:
        commands = pool.submit(rescue, session)
        server.wait_for("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted")
        builder.run("COMMIT")
        assert commands.result() == ["REINDEX INDEX public.late;"]


def test_partitions_and_indexes_that_hold_nothing_stale(start: Start) -> None:
    session = Session(start())
    session.run(
        'CREATE TABLE "o;d\'d" (a int, r int4range) PARTITION BY LIST (a);'
        'CREATE TABLE middle PARTITION OF "o;d\'d" FOR VALUES IN (1, 2) PARTITION BY LIST (a);'
        'CREATE TABLE "le af" PARTITION OF middle FOR VALUES IN (1);'
        'ALTER TABLE "le af" ADD EXCLUDE USING gist (r WITH &&), ADD EXCLUDE (a WITH =);'
        'CREATE INDEX ON "o;d\'d" (a);'
        "SELECT warm_adopt(%s);"
        "CREATE TABLE plain PARTITION OF middle FOR VALUES IN (2) USING heap",
        '"o;d\'d"',
    )
    assert rescue(session, '"o;d\'d"') == ['REINDEX INDEX public."le af_a_idx";']
    assert session.run(INVALID) == [('"le af_a_idx"',)]
    session.run("DROP EXTENSION warm_am")


def test_bad_input(start: Start) -> None:
    server = start()
    session, other = Session(server), Session(server)
    session.run(
        "CREATE ROLE owner; CREATE TABLE t (a int PRIMARY KEY) USING warm;"
        "ALTER TABLE t OWNER TO owner; CREATE TABLE plain (a int)"
    )
    other.run("CREATE TEMP TABLE theirs (a int) USING warm")
    theirs = other.value("SELECT 'theirs'::regclass::oid")
    for before, argument, error in (
        ("", "NULL", errors.NullValueNotAllowed),
        ("", "'t', NULL", errors.NullValueNotAllowed),
        ("", "7::oid", errors.UndefinedTable),
        ("", "'plain'", errors.WrongObjectType),
        ("", "'t_pkey'", errors.WrongObjectType),
        ("", "'warm_stat_tables'", errors.WrongObjectType),
        ("", f"{theirs}::oid", errors.FeatureNotSupported),
        ("SET LOCAL ROLE owner", "'t'", errors.InsufficientPrivilege),
        ("SET TRANSACTION READ ONLY", "'t'", errors.ReadOnlySqlTransaction),
        ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "'t'", errors.InvalidTransactionState),
        ("DECLARE c CURSOR FOR TABLE t", "'t'", errors.ObjectInUse),
    ):
        session.run(f"BEGIN; {before}")
        with pytest.raises(error):
            session.run(f"CALL warm_rescue({argument})")
        session.run("ROLLBACK")
    assert (session.access_method(), session.run(INVALID)) == ("warm", [])
