"""After the upgrade the released library opens no warm table, wherever it is still loaded."""

from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest
from client import Session
from psycopg2.errors import UndefinedFunction

from upgrade.releases import UPGRADE, new_session, old_session, version

READS = ["TABLE {}", "SELECT a FROM {} WHERE a = 1", "COPY {} TO STDOUT"]
WRITES = ["INSERT INTO {} VALUES (2)", "UPDATE {} SET a = 3", "DELETE FROM {}", "VACUUM {}"]


@pytest.fixture
def old(server):
    """A session of the released library, which has used the table t."""
    session = old_session(server)
    session.run(
        "CREATE TABLE t (a int) USING warm; CREATE INDEX ON t (a);"
        "INSERT INTO t VALUES (0); UPDATE t SET a = 1; CREATE TABLE plain AS TABLE t"
    )
    return session


def assert_refuses(session, statements=READS + WRITES, table="t"):
    for statement in statements:
        with pytest.raises(UndefinedFunction, match="warm_handler_format_"):
            session.run(statement.format(table))


def test_an_idle_session(server, old):
    old.run(
        "CREATE MATERIALIZED VIEW m USING warm AS TABLE t;"
        "CREATE TABLE parent (a int) PARTITION BY LIST (a);"
        "CREATE TABLE child PARTITION OF parent DEFAULT USING warm;"
        "CREATE TEMP TABLE own USING warm AS TABLE t;"
        "PREPARE planned AS TABLE t; EXECUTE planned; TABLE m; TABLE parent; TABLE own"
    )
    new = new_session(server)
    new.run(UPGRADE)
    assert_refuses(old)
    assert_refuses(old, ["EXECUTE planned", "TABLE m", "TABLE parent", "TABLE own"])
    assert_refuses(old, ["INSERT INTO parent VALUES (1)", "CREATE TABLE u (a int) USING warm"])
    assert old.run("TABLE plain") == new.run("TABLE t") == [(1,)]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_transaction_that_has_not_used_the_table(server, old, isolation):
    old.run(f"BEGIN ISOLATION LEVEL {isolation}; TABLE plain")
    new_session(server).run(UPGRADE)
    assert_refuses(old, ["TABLE t"])


@pytest.mark.parametrize("use", ["TABLE t", "UPDATE t SET a = 1", "DECLARE c CURSOR FOR TABLE t"])
def test_the_upgrade_waits_for_a_transaction_that_has(server, old, use):
    old.run(f"BEGIN; {use}")
    new = new_session(server)
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(new.run, UPGRADE)
        try:
            server.wait_for("SELECT bool_or(NOT granted) FROM pg_locks WHERE locktype = 'relation'")
            assert old.run("UPDATE t SET a = 5 RETURNING a") == [(5,)]
            assert not upgrade.done()
        finally:
            old.run("COMMIT")
        upgrade.result()
    assert_refuses(old)
    assert new.run("TABLE t") == [(5,)]


def test_a_query_that_waited_for_the_upgrade(server, old):
    new = new_session(server)
    new.run(f"BEGIN; {UPGRADE}")
    with ThreadPoolExecutor() as pool:
        refusal = pool.submit(assert_refuses, old, ["TABLE t"])
        try:
            server.wait_for("SELECT bool_or(NOT granted) FROM pg_locks WHERE locktype = 'relation'")
        finally:
            new.run("COMMIT")
        refusal.result()


@pytest.mark.parametrize(
    "becoming_warm",
    [
        "CREATE TABLE late USING warm AS TABLE plain",
        "ALTER TABLE plain RENAME TO late; SELECT warm_adopt('late')",
        "ALTER TABLE plain RENAME TO late; ALTER TABLE late SET ACCESS METHOD warm",
    ],
    ids=["created", "adopted", "rewritten"],
)
def test_a_table_that_the_upgrade_could_not_see(server, old, becoming_warm):
    old.run(f"BEGIN; {becoming_warm}; TABLE late")
    new = new_session(server)
    new.run(UPGRADE)
    old.run("COMMIT")
    assert_refuses(old, table="late")
    assert new.run("TABLE late") == [(1,)]


def test_the_old_library_cannot_run_the_upgrade(server, release, old):
    new = new_session(server)
    assert_refuses(old, [UPGRADE])
    assert version(new) == release
    assert old.run("TABLE t") == [(1,)]


def test_when_the_old_file_is_put_back(server, old):
    new_session(server).run(UPGRADE)
    assert_refuses(old_session(server))
    assert_refuses(Session(server.restart()))
    assert new_session(server).run("TABLE t") == [(1,)]


def test_a_standby_that_has_the_old_library(server, old, old_installation, watch):
    settings = {"max_standby_streaming_delay": "100ms"}
    standby = watch(server.standby(pg_config=old_installation.pg_config, settings=settings))
    idle, busy = Session(standby), Session(standby)
    new = new_session(server)
    new.run("UPDATE t SET a = 2")
    server.wait_for_replay(standby)
    assert idle.run("TABLE t") == busy.run("BEGIN; TABLE t") == [(2,)]

    new.run(UPGRADE)
    server.wait_for_replay(standby)
    with pytest.raises(psycopg2.OperationalError):
        busy.run("TABLE t")
    assert "User was holding a relation lock for too long" in standby.log()
    assert_refuses(idle, READS)
    assert_refuses(Session(standby), READS)

    new.run("UPDATE t SET a = 3")
    server.wait_for_replay(standby)
    standby.stop()
    standby.installation = server.installation
    assert Session(standby.start()).run("TABLE t") == [(3,)]
