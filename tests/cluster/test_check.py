"""warm_check raises no false alarm, whatever happens between its first look and its second."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Semaphore

import pytest
from client import Rows, Session, sized
from conftest import Start, Watch
from psycopg2.errors import FeatureNotSupported, InsufficientPrivilege, QueryCanceled
from workload import Load, statement

from harness.cluster import Cluster

CHECK = "SELECT * FROM warm_check('t')"
INDEXES = {
    "btree": "(a)",
    "expression": "((a * 2)) WHERE a % 3 <> 0",
    "partial_unique": "(id) WHERE a < 100000",
    "hash": "USING hash (a)",
}


def create(server: Cluster, *kinds: str) -> Session:
    """A table of 1,000 rows, half of which have stale entries."""
    session = Session(server)
    session.run(
        "CREATE TABLE t (id int, a int) USING warm WITH (fillfactor = 25);"
        "INSERT INTO t SELECT n, n FROM generate_series(1, 1000) n"
    )
    for kind in kinds:
        session.run(f"CREATE {'UNIQUE' * ('unique' in kind)} INDEX t_{kind} ON t {INDEXES[kind]}")
    session.run("UPDATE t SET a = a + 100000 WHERE id % 2 = 0")
    assert session.stale_entries() > 0
    return session


@contextmanager
def paused(server: Cluster, point: str, sql: str = CHECK) -> Iterator[Future[Rows]]:
    """Runs a statement in a session of its own, which waits at `point` for the block to end."""
    gate, session = Session(server), Session(server)
    gate.run("SELECT pg_advisory_lock(4242)")
    session.run(f"LOAD 'warm_am'; SET warm.test_point = {point}; SET warm.test_action = wait")
    with ThreadPoolExecutor() as pool:
        result = pool.submit(session.run, sql)
        try:
            server.wait_for("SELECT bool_or(NOT granted) FROM pg_locks WHERE locktype = 'advisory'")
            yield result
        finally:
            gate.run("SELECT pg_advisory_unlock(4242)")


def add_gated_index(session: Session, row: int) -> None:
    """An index whose expression waits at one row while advisory lock 1 is held."""
    session.run(
        "CREATE FUNCTION gated(id int, a int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$BEGIN"
        f" IF id = {row} THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN a; END$$;"
        "CREATE INDEX t_gated ON t (gated(id, a))"
    )


def change_everything(session: Session) -> None:
    """Sweeps, frees and reuses roots, revives keys, extends the table and splits index pages."""
    for change in [
        "VACUUM t",
        "INSERT INTO t SELECT n, -n FROM generate_series(2001, 5000) n",
        "UPDATE t SET a = id WHERE id % 4 = 0 AND id <= 1000",
        "UPDATE t SET a = a + 200000 WHERE id % 4 = 1",
        "BEGIN; UPDATE t SET a = a + 300000 WHERE id % 4 = 2; ROLLBACK",
        "DELETE FROM t WHERE id % 8 = 3",
    ]:
        session.run(change)


@pytest.mark.parametrize("kind", INDEXES)
def test_changes_after_the_table_was_read(start: Start, kind: str) -> None:
    server = start()
    session = create(server, kind)
    session.run("DELETE FROM t WHERE id % 10 = 7")
    with paused(server, "check_after_table") as problems:
        change_everything(session)
    assert problems.result() == []
    assert session.counter("n_stale_removed_vacuum") > 0


def test_a_suspect_entry_goes_and_its_root_is_reused(start: Start) -> None:
    """The checker has copied a leaf with the entries of rows that it has not seen."""
    server = start()
    session = create(server, "btree")
    session.run("DROP INDEX t_btree")
    add_gated_index(session, row=999)
    session.run("SELECT pg_advisory_lock(1)")
    with paused(server, "check_before_confirm") as problems:
        session.run("BEGIN")
        first = session.run(
            "INSERT INTO t SELECT n, -n FROM generate_series(1, 9) n RETURNING ctid"
        )
        session.run("ROLLBACK; SELECT pg_advisory_unlock(1)")
        server.wait_for("SELECT bool_or(NOT granted) FROM pg_locks WHERE objid = 4242")
        session.run("VACUUM (INDEX_CLEANUP on) t")
        again = session.run(
            "INSERT INTO t SELECT n, -n - 50 FROM generate_series(1, 900) n RETURNING ctid"
        )
        assert set(first) & set(again)
    assert problems.result() == []


@pytest.mark.parametrize(
    "point", ["update_before_link", "update_before_insert", "update_after_probe"]
)
def test_beside_an_unfinished_update(start: Start, point: str) -> None:
    server = start()
    session = create(server, *INDEXES)
    cheap = session.counter("n_tup_warm_upd")
    with paused(server, point, "UPDATE t SET a = -a WHERE id = 2") as update:
        assert session.run(CHECK) == []
    update.result()
    assert session.counter("n_tup_warm_upd") == cheap + 1


@pytest.mark.parametrize("point", ["vacuum_after_collect", "vacuum_after_sweep"])
def test_beside_an_unfinished_vacuum(start: Start, point: str) -> None:
    server = start()
    session = create(server, *INDEXES)
    session.run("DELETE FROM t WHERE id % 10 = 7")
    with paused(server, point, "VACUUM t") as vacuum:
        assert session.run(CHECK) == []
    vacuum.result()


def test_beside_constant_splits(start: Start) -> None:
    """Few distinct keys make long buckets and posting lists, and VACUUM empties whole leaves."""
    server = start()
    session = create(server, "btree", "hash")
    session.run(
        "CREATE SEQUENCE s START 2000;"
        "CREATE INDEX ON t USING brin (a) WITH (pages_per_range = 1);"
        "CREATE INDEX ON t ((id::text || repeat('-', 300)))"
    )

    # Each check allows so many. Otherwise a slow one lets the table grow, and the next is slower.
    batches = Semaphore(0)

    def insert(session: Session) -> None:
        if batches.acquire(blocking=False):
            session.run(
                "INSERT INTO t SELECT nextval('s'), n * (n % 2) FROM generate_series(1, 200) n"
            )

    def check(session: Session) -> None:
        batches.release(10)
        assert session.run(CHECK) == []
        assert session.stale_entries() >= 0

    with Load(server, writers=0) as load:
        for change in [
            "UPDATE t SET a = (a + 1) % 7 WHERE id > (SELECT last_value - 300 FROM s)",
            "DELETE FROM t WHERE id < (SELECT last_value - 3000 FROM s) AND id % 1000 > 100",
            "VACUUM t",
        ]:
            load.repeat(statement(change), pause=0.02)
        load.repeat(insert, pause=0.02)
        load.repeat(check, pause=0)
        load.wait(commits=0, runs=sized(15, 300))
        # However fast the checks are, they must see many rows come and go.
        server.wait_for("SELECT last_value > 12000 FROM s")


def test_a_locked_version_with_the_flag_of_an_abandoned_update(start: Start) -> None:
    """Lockers that follow an update leave the flag, beside a multixact with no updater."""
    server = start()
    session = create(server, "btree")
    session.run("BEGIN; UPDATE t SET a = -1 WHERE id = 1")
    session.run("SAVEPOINT s; UPDATE t SET a = -2 WHERE id = 1; ROLLBACK TO s")
    for locker in (Session(server), Session(server)):
        locker.run("BEGIN; SELECT FROM t WHERE id = 1 FOR KEY SHARE")
    assert session.run(CHECK) == []
    session.run("COMMIT")
    assert session.run(CHECK) == []


def test_on_a_standby_while_the_primary_changes_everything(start: Start, watch: Watch) -> None:
    primary = start()
    session = create(primary, "btree", "hash")
    session.run("VACUUM (INDEX_CLEANUP off) t")
    standby = watch(primary.standby(settings={"hot_standby_feedback": "on"}))
    primary.wait_for_replay(standby)
    with paused(standby, "check_after_table") as problems:
        change_everything(session)
        primary.wait_for_replay(standby)
    assert problems.result() == []


def test_on_a_standby_while_an_index_is_dropped(start: Start, watch: Watch) -> None:
    """The drop does not wait for the standby, and writers stop maintaining the index."""
    primary = start()
    session = create(primary, "btree")
    session.run("DROP INDEX t_btree")
    add_gated_index(session, row=1)
    standby = watch(primary.standby(settings={"hot_standby_feedback": "on"}))
    primary.wait_for_replay(standby)
    gate = Session(standby)
    gate.run("SELECT pg_advisory_lock(1)")
    with paused(standby, "none") as problems:
        # The state in which DROP INDEX CONCURRENTLY leaves an index before its last step.
        session.run(
            "UPDATE pg_index SET indisvalid = false, indisready = false, indislive = false"
            " WHERE indrelid = 't'::regclass; ALTER TABLE t SET (fillfactor = 100)"
        )
        session.run("UPDATE t SET a = -a WHERE id = 999")
        primary.wait_for_replay(standby)
        gate.run("SELECT pg_advisory_unlock(1)")
    assert problems.result() == []


def test_on_a_standby_when_the_next_index_is_gone(start: Start, watch: Watch) -> None:
    primary = start()
    session = create(primary, "btree", "hash")
    standby = watch(primary.standby(settings={"hot_standby_feedback": "on"}))
    primary.wait_for_replay(standby)
    with paused(standby, "check_after_table") as problems:
        session.run("DROP INDEX CONCURRENTLY t_hash")
        primary.wait_for_replay(standby)
    assert problems.result() == []


def test_a_standby_has_nothing_of_an_unlogged_table(start: Start, watch: Watch) -> None:
    primary = start()
    primary.psql(
        "CREATE TABLE t (a int) PARTITION BY LIST (a);"
        "CREATE UNLOGGED TABLE unlogged PARTITION OF t DEFAULT USING warm"
    )
    reader = Session(watch(primary.standby()))
    with pytest.raises(FeatureNotSupported, match="during recovery"):
        reader.run("SELECT warm_check('unlogged')")
    assert reader.run(CHECK) == []
    assert "skipping partition public.unlogged" in reader.connection.notices[0]


def test_cancel(start: Start) -> None:
    """The first row cancels the check, and each counts itself, by functions that never stop for
    a cancel themselves."""
    session = Session(start())
    session.run(
        "CREATE SEQUENCE calls;"
        "CREATE TABLE t USING warm AS SELECT CASE n WHEN 1 THEN pg_backend_pid() END AS pid,"
        " 'calls'::regclass AS counter FROM generate_series(1, 5000) n"
    )
    define = "CREATE OR REPLACE FUNCTION {} LANGUAGE internal IMMUTABLE STRICT AS '{}'".format
    session.run(define("counted(regclass) RETURNS bigint", "nextval_oid"))
    session.run(define("cancels(int) RETURNS bool", "int4_bool"))
    session.run("CREATE INDEX ON t (cancels(pid), counted(counter)); ALTER SEQUENCE calls RESTART")
    session.run(define("cancels(int) RETURNS bool", "pg_cancel_backend"))
    with pytest.raises(QueryCanceled):
        session.run(CHECK)
    rows_of_a_page = session.value("SELECT count(*) FROM t WHERE ctid < '(1,0)'")
    assert 0 < session.value("SELECT last_value FROM calls") <= rows_of_a_page


def test_memory_is_bounded(start: Start) -> None:
    """Remembering the whole table would take 4 MB, and holding its problems much more."""
    server = start()
    server.psql(
        "CREATE TABLE t (a int) USING warm; CREATE INDEX ON t ((a::text));"
        "UPDATE pg_index SET indisready = false WHERE indrelid = 't'::regclass;"
        "INSERT INTO t SELECT generate_series(1, 500000);"
        "UPDATE pg_index SET indisready = true WHERE indrelid = 't'::regclass;"
        "CREATE TABLE small USING warm AS SELECT 1 AS a; CREATE INDEX ON small ((a::text))"
    )
    session = Session(server)
    session.run("SET maintenance_work_mem = '1MB'; SET work_mem = '64kB'")
    # The peak of all mapped memory, in which shared buffers are a constant.
    peak_kb = r"SELECT substring(pg_read_file('/proc/self/status') FROM 'VmPeak:\s*(\d+)')::int"
    session.run(f"SELECT count(*) FROM warm_check('small'); {peak_kb}")
    before = session.value(peak_kb)
    assert session.value("SELECT count(*) FROM warm_check('t')") == 500_000
    assert session.value(peak_kb) - before < 2048


@pytest.mark.parametrize("call", ["warm_check(%s)", "warm_stale(%s)", "warm_chains(%s, 0)"])
def test_refusals_do_not_wait_for_a_lock(start: Start, call: str) -> None:
    server = start()
    owner, other = create(server, "btree"), Session(server)
    owner.run("CREATE ROLE stranger; CREATE TEMP TABLE own USING warm AS SELECT 1")
    temporary = owner.value("SELECT 'own'::regclass::oid")
    owner.run("BEGIN; LOCK t, own")
    with pytest.raises(FeatureNotSupported, match="temporary tables of other sessions"):
        other.run(f"SELECT {call}", temporary)
    other.run("SET ROLE stranger")
    with pytest.raises(InsufficientPrivilege):
        other.run(f"SELECT {call}", "t")
