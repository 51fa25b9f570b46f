"""What the manual tells an administrator to do works, and is needed."""

import re
from functools import partial
from pathlib import Path

import pytest
from client import Session
from conftest import Start, Watch, without_the_extension
from psycopg2 import errors

from harness.cluster import ClusterError, wait_until

TABLE = "CREATE TABLE t (id int PRIMARY KEY, a int) USING warm; INSERT INTO t VALUES (1, 1)"


def test_an_owner_pauses_a_database_from_a_fresh_session(start: Start) -> None:
    server = start()
    server.psql("CREATE ROLE app; ALTER DATABASE postgres OWNER TO app")
    session = Session(server)
    session.run("SET ROLE app")
    pause = "ALTER DATABASE postgres SET warm.enabled = off"
    with pytest.raises(errors.InsufficientPrivilege):
        session.run(pause)
    assert session.run("TABLE warm_stat_tables") == []
    session.run(pause)
    assert Session(server).value("SHOW warm.enabled") == "off"
    session.run("RESET ROLE")
    session.run("ALTER SYSTEM SET warm.enabled = off")


@pytest.mark.parametrize("table", ["whole", "part"])
def test_a_second_adoption_does_not_wait_for_readers(start: Start, table: str) -> None:
    session = Session(server := start())
    session.run(
        """CREATE TABLE whole (id int) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF whole DEFAULT; SELECT warm_adopt('whole')"""
    )
    reader = Session(server)
    reader.run("BEGIN; TABLE whole")
    assert session.value(f"SET lock_timeout = '1s'; SELECT warm_adopt('{table}')") == 0
    assert "skipping" in session.connection.notices[-1]


def test_conversions_are_logged_with_ddl(start: Start) -> None:
    server = start()
    session = Session(server)
    session.run(f"{TABLE}; CREATE TABLE quiet (a int); SELECT warm_adopt('quiet')")
    session.run("SET log_statement = ddl")
    for call in ("CALL warm_release('t')", "SELECT warm_adopt('t')", "CALL warm_rescue('t')"):
        session.run(call)
    lines = [line for line in server.log().splitlines() if "LOG:  warm_am: " in line]
    assert [line.partition("warm_am: ")[2] for line in lines] == [
        f"{done} table public.t" for done in ("released", "adopted", "rescued")
    ]


def test_adoption_mentions_standbys_if_there_are_any(start: Start, watch: Watch) -> None:
    server = start()
    session = Session(server)
    session.run("CREATE ROLE app; CREATE TABLE t (a int); ALTER TABLE t OWNER TO app")

    def is_mentioned() -> bool:
        del session.connection.notices[:]
        session.run("BEGIN; SET LOCAL ROLE app; SELECT warm_adopt('t'); ROLLBACK")
        return "standbys need the warm_am library" in "".join(session.connection.notices)

    assert not is_mentioned()
    session.run("SELECT pg_create_physical_replication_slot('resting')")
    assert is_mentioned()
    session.run("SELECT pg_drop_replication_slot('resting')")
    watch(server.standby())
    server.wait_for("SELECT count(*) > 0 FROM pg_stat_replication WHERE state = 'streaming'")
    assert is_mentioned()
    session.run("REVOKE SELECT ON pg_stat_replication FROM PUBLIC")
    assert not is_mentioned()


def test_restoring_in_one_transaction_without_the_extension(start: Start, watch: Watch) -> None:
    server = start()
    bare = watch(server.backup(pg_config=without_the_extension(server).pg_config)).start()
    server.psql(TABLE)
    dump = server.root / "dump"
    server.run("pg_dump", "--format=custom", "--file", dump, "postgres")
    bare.psql("CREATE DATABASE copy TEMPLATE template0")
    restore = ("pg_restore", "--single-transaction", "--no-table-access-method", "-d", "copy", dump)
    with pytest.raises(ClusterError, match="warm_am"):
        bare.run(*restore)
    items = server.run("pg_restore", "--list", dump).stdout.splitlines(keepends=True)
    chosen = bare.write("items", "".join(item for item in items if "warm_am" not in item))
    bare.run(*restore, "--use-list", chosen)
    assert Session(bare, "copy").run("TABLE t") == [(1, 1)]


def test_pg_amcheck_reads_the_btrees_of_a_schema(start: Start) -> None:
    server = start()
    server.psql(TABLE)
    said = server.run("pg_amcheck", "--verbose", "--schema=public", "postgres").stderr
    assert 'checking btree index "postgres.public.t_pkey"' in said
    assert "checking heap table" not in said


def test_leaving_waits_for_temporary_tables_and_logical_slots(start: Start) -> None:
    server = start(wal_level="logical")
    session, other = Session(server), Session(server)
    session.run("CREATE PUBLICATION everything FOR ALL TABLES")
    session.run("SELECT pg_create_logical_replication_slot('behind', 'pgoutput')")
    session.run(TABLE)
    session.run("CALL warm_release('t')")
    other.run("CREATE TEMP TABLE theirs (a int) USING warm")
    with pytest.raises(errors.DependentObjectsStillExist, match="theirs"):
        session.run("DROP EXTENSION warm_am")
    other.connection.close()
    server.wait_for("SELECT count(*) = 0 FROM warm_stat_tables")
    session.run("DROP EXTENSION warm_am")

    changes = (
        "SELECT count(*) FROM pg_logical_slot_peek_binary_changes("
        "'behind', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')"
    )
    assert session.value(changes) > 0
    server.stop()
    server.installation = without_the_extension(server)
    with pytest.raises(errors.UndefinedFile, match="warm_am"):
        Session(server.start()).run(changes)


def test_the_examples_of_choosing_take_their_paths(start: Start) -> None:
    page = (Path(__file__).parents[2] / "docs" / "choosing.md").read_text(encoding="utf-8")
    [table] = re.findall(r"```sql\n(CREATE TABLE orders.*?)```", page, re.S)
    examples = re.findall(r"\| `([^`]+)` \| `(\w+ = [^`]+)` \| `(n_\w+)` \|", page)
    assert len(examples) >= 20
    session, wrong = Session(start()), []
    for index, assignment, counter in examples:
        session.run(table)
        if index.startswith("ADD "):
            session.run(f"ALTER TABLE orders {index}")
        else:
            keys = index.removeprefix("UNIQUE ")
            session.run(f"CREATE {index.removesuffix(keys)}INDEX ON orders {keys}")
        session.run(f"UPDATE orders SET {assignment}")
        if session.value(f"SELECT {counter} FROM warm_stat_tables") != 1:
            wrong.append((index, assignment))
        session.run("DROP TABLE orders; DROP FUNCTION domain_of")
    assert wrong == []


def test_alter_system_pauses_open_sessions(start: Start) -> None:
    server = start()
    pooled, admin = Session(server), Session(server)
    pooled.run(TABLE)
    admin.run("TABLE warm_stat_tables")
    for command, shown in (("SET warm.enabled = off", "off"), ("RESET warm.enabled", "on")):
        admin.run(f"ALTER SYSTEM {command}")
        admin.run("SELECT pg_reload_conf()")
        query = f"SELECT current_setting('warm.enabled') = '{shown}'"
        wait_until(partial(pooled.value, query), "the reload")
        pooled.run("UPDATE t SET id = id + 1")
    assert (pooled.counter("n_ordinary_disabled"), pooled.counter("n_tup_warm_upd")) == (1, 1)


def test_like_does_not_copy_the_access_method(start: Start) -> None:
    session = Session(start())
    session.run(f"{TABLE}; CREATE TABLE plain (LIKE t INCLUDING ALL)")
    session.run("CREATE TABLE named (LIKE t INCLUDING ALL) USING warm")
    assert session.run("SELECT relname FROM warm_stat_tables ORDER BY 1") == [("named",), ("t",)]


def test_a_default_for_the_whole_server_reaches_too_far(start: Start) -> None:
    server = start(default_table_access_method="warm")
    server.psql("CREATE DATABASE other TEMPLATE template0")
    with pytest.raises(errors.UndefinedObject, match="warm"):
        Session(server, "other").run("CREATE TABLE t (a int)")
    server.psql(TABLE)
    dump = server.root / "dump"
    server.run("pg_dump", "--format=custom", "--file", dump, "postgres")
    server.run("pg_restore", "--no-table-access-method", "-d", "other", dump)
    assert Session(server, "other").run("SELECT relname FROM warm_stat_tables") == [("t",)]


def test_a_missing_library_breaks_sizes_and_a_whole_vacuum(start: Start) -> None:
    server = start()
    server.psql(TABLE)
    server.stop()
    server.installation = without_the_extension(server)
    server.start()
    assert "t" in server.run_psql("\\dt").split("|")
    for command in ("\\dt+", "VACUUM"):
        with pytest.raises(ClusterError, match="warm_am"):
            server.run_psql(command)
