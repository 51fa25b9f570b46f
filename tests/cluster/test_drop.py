"""A cascade takes a warm table only where it would take a heap one, or names the extension."""

import pytest
from client import Session
from conftest import Start
from psycopg2 import errors

from harness.cluster import Cluster

ROLES = "CREATE ROLE app; CREATE ROLE books; CREATE ROLE admin SUPERUSER"
TABLES = r"SELECT relname FROM pg_class WHERE relname LIKE '%\_' || {} AND relkind IN ('r','m','p')"
ELSEWHERE = "CREATE TABLE other.t_{am} (a int) USING {am}"
PARTITION = "CREATE TABLE other.t_{am} PARTITION OF {}.parent_{am} DEFAULT USING {am}"
PARENT = "CREATE TABLE {}.parent_{am} (a int) PARTITION BY LIST (a)"
OWNED = ELSEWHERE + "; ALTER TABLE other.t_{am} OWNER TO books"
RESET = "DROP SCHEMA public CASCADE"


def partition_under(schema: str) -> str:
    return f"{PARENT}; {PARTITION}".replace("{}", schema)


def nested(statement: str) -> str:
    return f"DO $$BEGIN {statement}; END$$"


# The tables, and a statement that would leave them if they were heaps.
REFUSED = [
    (ELSEWHERE, f"SET ROLE app; {RESET}"),
    (ELSEWHERE, nested(RESET)),
    (
        ELSEWHERE,
        f"CREATE FUNCTION other.f() RETURNS void AS '{RESET}' LANGUAGE sql; SELECT other.f()",
    ),
    (ELSEWHERE, f"SET session_replication_role = replica; {RESET}"),
    (ELSEWHERE, "DROP EXTENSION plpgsql CASCADE"),
    (ELSEWHERE, "ALTER EXTENSION plpgsql DROP LANGUAGE plpgsql; DROP LANGUAGE plpgsql CASCADE"),
    (OWNED, "DROP OWNED BY admin CASCADE"),
    (OWNED, nested("DROP OWNED BY admin CASCADE")),
    (OWNED, "ALTER SCHEMA public OWNER TO app; DROP OWNED BY app CASCADE"),
    ("CREATE MATERIALIZED VIEW other.m_{am} USING {am} AS SELECT 1", RESET),
    (partition_under("other"), RESET),
    ("CREATE DOMAIN d_{am} int; CREATE TABLE other.t_{am} (a d_{am}) USING {am}", RESET),
    ("", nested(f"{ELSEWHERE.format(am='warm')}; {RESET}")),
]
# The same, but heaps would go too.
ALLOWED = [
    ("CREATE TABLE t_{am} (a int) USING {am}", f"SET ROLE app; {RESET}"),
    ("CREATE TABLE t_{am} (a int) USING {am}", nested(RESET)),
    (ELSEWHERE, "DROP SCHEMA public, other CASCADE"),
    (ELSEWHERE, nested(f"DROP TABLE other.t_warm, other.t_heap; {RESET}")),
    (partition_under("public"), RESET),
    ("CREATE TABLE p_{am} (); CREATE TABLE other.t_{am} () INHERITS (p_{am}) USING {am}", RESET),
    (
        "CREATE TABLE t_{am} (a int);"
        "CREATE MATERIALIZED VIEW other.m_{am} USING {am} AS SELECT a FROM t_{am}",
        RESET,
    ),
    (OWNED, "DROP OWNED BY books, admin CASCADE"),
]


@pytest.fixture
def server(start: Start) -> Cluster:
    server = start()
    server.psql(ROLES)
    return server


def database(server: Cluster, tables: str, version: str | None = None) -> Session:
    """Returns a session that has not loaded the library."""
    server.psql("DROP DATABASE IF EXISTS shop (FORCE); CREATE DATABASE shop OWNER app")
    twins = ";".join(tables.format(am=am) for am in ("heap", "warm"))
    wanted = f"VERSION '{version}'" if version else ""
    server.psql(
        f"SET ROLE admin; CREATE EXTENSION warm_am {wanted}; RESET ROLE;"
        f"CREATE SCHEMA other; {twins}",
        "shop",
    )
    return Session(server, "shop")


def left(session: Session) -> list[int]:
    return [len(session.run(TABLES.format(am))) for am in ("'heap'", "'warm'")]


def assert_refused(session: Session, statement: str) -> None:
    before = left(session)
    for _ in range(2):  # The second time, the library is loaded from the start.
        with pytest.raises(errors.DependentObjectsStillExist, match=r"table \w+\.\w+_warm needs"):
            session.run(statement)
    assert left(session) == before


@pytest.mark.parametrize("version", ["0.1.0", None])
def test_tables_that_would_stay_on_heap(server: Cluster, version: str | None) -> None:
    for tables, statement in REFUSED:
        assert_refused(database(server, tables, version), statement)


def test_tables_that_would_go_on_heap(server: Cluster) -> None:
    for tables, statement in ALLOWED:
        session = database(server, tables)
        assert 0 not in left(session)
        session.run(statement)
        assert left(session) == [0, 0], statement
        assert session.run("SELECT FROM pg_am WHERE amname = 'warm'") == []


def test_naming_the_extension(server: Cluster) -> None:
    drop = "DROP EXTENSION warm_am CASCADE"
    alias = """DO $$BEGIN EXECUTE 'CREATE ACCESS METHOD alias TYPE TABLE HANDLER '
        || (SELECT amhandler::text FROM pg_am WHERE amname = 'warm'); END$$;
        ALTER TABLE other.t_warm SET ACCESS METHOD alias"""
    for statement in (
        drop,
        nested(drop),
        f"{drop}; {RESET}",
        "DROP EXTENSION warm_am, plpgsql CASCADE",
        f"ALTER LANGUAGE plpgsql OWNER TO admin; {drop}",
        f"{alias}; {nested(drop)}",
    ):
        session = database(server, ELSEWHERE)
        session.run(statement)
        assert left(session)[1] == 0
        assert session.run("TABLE other.t_heap") == []


def test_tables_that_its_snapshot_does_not_show(server: Cluster) -> None:
    session, other = database(server, ""), Session(server, "shop")
    with session.snapshot():
        session.run("SELECT")
        other.run("CREATE TEMP TABLE t_warm (a int) USING warm")
        with pytest.raises(errors.DependentObjectsStillExist, match="t_warm needs"):
            session.run(RESET)
    assert other.run("TABLE t_warm") == []


def test_a_partitioned_table_with_only_heap_partitions(server: Cluster) -> None:
    """Dropping these does not load the library."""
    if server.installation.major < 17:
        pytest.skip("a partitioned table has an access method from 17")
    tables = (
        "CREATE TABLE other.p_{am} (a int) PARTITION BY LIST (a) USING {am};"
        "CREATE TABLE other.t_{am} PARTITION OF other.p_{am} DEFAULT USING heap"
    )
    for statement in (f"SET ROLE app; {RESET}", nested("DROP OWNED BY admin CASCADE")):
        assert_refused(database(server, tables), statement)


def test_the_installer_need_not_stay_a_superuser(server: Cluster) -> None:
    parent = PARENT.replace("{}", "other") + " USING {am}"
    session = database(server, parent if server.installation.major >= 17 else ELSEWHERE)
    session.run("ALTER ROLE admin NOSUPERUSER; CREATE SCHEMA empty; DROP SCHEMA empty")
    session.run("REASSIGN OWNED BY admin TO app; DROP ROLE admin")
    assert_refused(session, RESET)


def test_no_extension_in_a_temporary_schema(server: Cluster) -> None:
    session = database(server, "")
    session.run("DROP EXTENSION warm_am; SET search_path = pg_temp; CREATE TABLE first ()")
    # The latest minor releases refuse that themselves.
    with pytest.raises((errors.FeatureNotSupported, errors.ReservedName), match="temp"):
        session.run("CREATE EXTENSION warm_am")
    # The others find no function there.
    with pytest.raises((errors.UndefinedFunction, errors.ReservedName)):
        session.run("CREATE EXTENSION warm_am VERSION '0.2.0'")
