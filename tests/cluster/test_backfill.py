"""warm_backfill, against a plain UPDATE of a heap twin."""

import re
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any

import psycopg2
import pytest
from client import Session
from conftest import ALARMS, SETTINGS, Start, Watch

from harness.cluster import Cluster, wait_until

SET, DUE = "v = id, n = n + 1", "v IS NULL"
COLUMNS = "id int, v int, n int DEFAULT 0, pad text DEFAULT repeat('x', 150)"
PLAIN = (
    f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id)); CREATE INDEX ON t (v); CREATE INDEX ON t (pad)"
)
# More than a call lists at once.
MANY = 21_000
_NUMBERS = count()


def load(rows: int = 1500) -> str:
    return f"INSERT INTO t (id) SELECT generate_series(1, {rows})"


def trigger(when: str, body: str, how: str = "FOR EACH ROW") -> str:
    kind = "CONSTRAINT TRIGGER" if "DEFERRED" in how else "TRIGGER"
    return f"""CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$;
        CREATE {kind} fire {when} UPDATE ON t {how} EXECUTE FUNCTION fire()"""


@pytest.fixture(scope="module")
def server() -> Iterator[Cluster]:
    with Cluster(settings=SETTINGS) as cluster:
        cluster.psql("CREATE EXTENSION warm_am; CREATE ROLE clerk")
        yield cluster
        assert ALARMS.findall(cluster.log()) == []


class Place:
    """A new schema, in which a script has made tables of one access method."""

    def __init__(self, server: Cluster, script: str, method: str = "warm") -> None:
        self.server, self.schema = server, f"place{next(_NUMBERS)}"
        self.session = self.connect()
        self.session.run(
            f"""CREATE SCHEMA {self.schema}; GRANT USAGE ON SCHEMA {self.schema} TO clerk;
            SET default_table_access_method = {method}; {script}"""
        )
        self.pid = self.session.value("SELECT pg_backend_pid()")

    def connect(self) -> Session:
        session = Session(self.server)
        session.run(f"SET search_path = {self.schema}, public")
        return session

    def call(self, assignments: str = SET, condition: str = DUE, more: str = "") -> list[str]:
        """Returns the notices."""
        self.notices: list[str] = []
        self.session.connection.notices = _Collector(self.notices)
        self.session.run(f"CALL warm_backfill('t', %s, %s{more})", assignments, condition)
        return self.notices

    def refusal(self, *arguments: str) -> Any:
        with pytest.raises(psycopg2.Error) as caught:
            self.call(*arguments)
        return caught.value.diag

    @contextmanager
    def calling(self, *arguments: str) -> Iterator[Future[list[str]]]:
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(self.call, *arguments)
            try:
                yield future
                future.exception()
            finally:
                if not future.done():
                    self.session.connection.cancel()

    def await_blocked_by(self, other: Session) -> None:
        query = f"SELECT pg_backend_pid() = ANY (pg_blocking_pids({self.pid}))"
        wait_until(lambda: other.value(query), "the call to wait for a lock")

    def changes(self) -> dict[int, int]:
        """How many rows have been changed how often."""
        return dict(self.connect().run("SELECT n, count(*) FROM t GROUP BY n"))

    def count(self, counter: str, tables: str = "true") -> int:
        self.session.run("SELECT pg_stat_force_next_flush()")
        return int(
            self.session.value(
                f"SELECT sum({counter}) FROM pg_stat_user_tables"
                f" JOIN pg_statio_user_tables USING (relid, schemaname, relname)"
                f" WHERE schemaname = current_schema AND {tables}"
            )
        )


class _Collector:
    """The client trims a list of notices, and nothing else."""

    def __init__(self, notices: list[str]) -> None:
        self.append = notices.append


@pytest.fixture(autouse=True)
def _close_sessions() -> Iterator[None]:
    yield
    Session.close_all()


def partitions(method: str, *bounds: str) -> str:
    parts = (f"CREATE TABLE p{n} PARTITION OF t {bound}" for n, bound in enumerate(bounds))
    return f"CREATE TABLE t ({COLUMNS}) PARTITION BY {method}; {'; '.join(parts)}"


HASHED = partitions("hash (id)", *(f"FOR VALUES WITH (MODULUS 8, REMAINDER {n})" for n in range(8)))
RANGED = partitions("range (id)", "FOR VALUES FROM (1) TO (700)", "DEFAULT")


def split_at(column: str, bound: str) -> str:
    """All rows are in the upper partition if the further column's default is at least `bound`."""
    return f"""CREATE TABLE t ({COLUMNS}, k {column}) PARTITION BY range (k);
        CREATE TABLE p PARTITION OF t FOR VALUES FROM ({bound}) TO (MAXVALUE); {load(100)}"""


LOG = "CREATE TABLE log (id int)"
SKIPPING = trigger(
    "BEFORE", "INSERT INTO log VALUES (NEW.id); RETURN CASE WHEN NEW.id % 30 = 0 THEN NEW END"
)
AS_CLERK = "GRANT SELECT, UPDATE ON t TO clerk; SET ROLE clerk"
GUARDED = f"""{PLAIN}; {load()}; ALTER TABLE t ENABLE ROW LEVEL SECURITY;
    CREATE POLICY reads ON t FOR SELECT USING (id % 2 = 0)"""
# A script, and what follows it in a tuple: the assignments and the condition.
CASES: dict[str, tuple[str, ...]] = {
    "empty": (PLAIN,),
    "some rows": (f"{PLAIN}; {load()}", SET, "v IS NULL AND id % 3 = 0 OR t.id = 1 AND n = 0"),
    "many rows": (f"{PLAIN}; {load(MANY)}",),
    "narrow rows": (f"CREATE TABLE t (id int PRIMARY KEY, v int, n int DEFAULT 0); {load()}",),
    "growing rows": (f"{PLAIN}; {load(300)}", f"{SET}, pad = repeat(md5(id::text), id % 50)"),
    "temporary": (f"CREATE TEMPORARY TABLE t ({COLUMNS}); CREATE INDEX ON t (v); {load()}",),
    "comments": (f"{PLAIN}; {load()}", f"{SET}, pad = '; $1)' -- WHERE", f"{DUE} -- ;"),
    "subqueries": (
        f"{PLAIN}; {load()}; {LOG}; INSERT INTO log SELECT generate_series(1, 900, 2)",
        "(v, n) = (SELECT max(id) + t.id, n + 1 FROM log)",
        "v IS NULL AND id IN (SELECT id FROM log)",
    ),
    "hash partitions": (f"{HASHED}; CREATE INDEX ON t (v); {load(MANY)}",),
    "changing partition": (
        f"""{RANGED}; CREATE TABLE odd (pad text, gone int, n int, v int, id int) USING heap;
        ALTER TABLE odd DROP gone; ALTER TABLE t ATTACH PARTITION odd FOR VALUES FROM (-900) TO (0);
        CREATE INDEX ON t (id); {load()}""",
        f"{SET}, id = 900 - id",
    ),
    "rounded bound": (
        split_at("float8 DEFAULT 0.196", "0.196") + "; SET extra_float_digits = -13",
    ),
    "bound in an ambiguous zone": (
        split_at("timestamptz DEFAULT '2020-01-01 +0'", "'2020-01-01 +0'")
        + "; SET datestyle = SQL; SET timezone = 'Asia/Shanghai'",
    ),
    "inheritance": (
        f"""{PLAIN}; {load()}; CREATE TABLE child (more int) INHERITS (t);
        INSERT INTO child SELECT * FROM t""",
    ),
    "skipping trigger": (f"{PLAIN}; {load()}; {LOG}; {SKIPPING}",),
    "many skipped": (f"{PLAIN}; {load(MANY)}; {LOG}; {SKIPPING}",),
    "moving trigger": (
        f"{RANGED}; {load()}; " + trigger("BEFORE", "NEW.id = 1000 - NEW.id; RETURN NEW"),
    ),
    "trigger that touches the next row": (
        f"{PLAIN}; {load()}; "
        + trigger(
            "AFTER",
            "UPDATE t SET pad = 'touched' WHERE id = NEW.id + 1; RETURN NULL",
            "FOR EACH ROW WHEN (NEW.n > OLD.n)",
        ),
    ),
    "trigger that ends the condition": (
        f"{PLAIN}; {load()}; "
        + trigger(
            "AFTER",
            "UPDATE t SET v = 1 WHERE id = NEW.id; RETURN NULL",
            "DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.v IS NULL)",
        ),
        "n = n + 1",
    ),
    "rule": (
        f"""{PLAIN}; {load()}; {LOG};
        CREATE RULE logs AS ON UPDATE TO t DO ALSO INSERT INTO log VALUES (OLD.id)""",
    ),
    "row security": (
        f"{GUARDED}; CREATE POLICY writes ON t FOR UPDATE USING (id % 3 = 0); {AS_CLERK}",
    ),
    "policy's check": (
        f"""{GUARDED}; CREATE POLICY writes ON t FOR UPDATE USING (true) WITH CHECK (n = 0);
        {AS_CLERK}""",
    ),
    "column privileges": (
        f"{RANGED}; {load()}; GRANT SELECT (v, n), UPDATE (v, n) ON t TO clerk; SET ROLE clerk",
        "v = 1, n = n + 1",
    ),
    "no right to a system column": (
        f"{PLAIN}; {load()}; GRANT SELECT (v), UPDATE (v) ON t TO clerk; SET ROLE clerk",
        "v = length(ctid::text)",
    ),
    "no right to a column, and no rows": (
        f"{PLAIN}; GRANT SELECT, UPDATE (v) ON t TO clerk; SET ROLE clerk",
    ),
    "no rights": (f"{PLAIN}; {load()}; SET ROLE clerk",),
    "check": (f"{PLAIN}; {load()}; ALTER TABLE t ADD CHECK (n = 0)",),
    "deferred key": (
        f"{PLAIN}; {load()}; ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES t INITIALLY DEFERRED",
        "v = -id",
    ),
    "trigger that wants a lock": (
        f"{PLAIN}; {load()}; " + trigger("BEFORE", "RAISE lock_not_available"),
    ),
    "no such column": (f"{PLAIN}; {load()}", "nothing = 1"),
    "no boolean": (f"{PLAIN}; {load()}", SET, "id"),
    "parameter": (f"{PLAIN}; {load()}", "pad = $2::text"),
    "materialized view": ("CREATE MATERIALIZED VIEW t AS SELECT 1 id, NULL::int v, 0 n",),
    "serializable": (f"{PLAIN}; {load()}; SET default_transaction_isolation = serializable",),
    "read only": (f"{PLAIN}; {load()}; SET default_transaction_read_only = on",),
    "no scans by address": (f"{RANGED}; {load(MANY)}; SET enable_tidscan = off",),
    "other operators": (
        f"""{PLAIN}; {load(MANY)}; CREATE FUNCTION never(tid, tid) RETURNS bool RETURN false;
        CREATE OPERATOR = (FUNCTION = never, LEFTARG = tid, RIGHTARG = tid);
        CREATE OPERATOR < (FUNCTION = never, LEFTARG = tid, RIGHTARG = tid);
        CREATE DOMAIN tid AS bool; CREATE DOMAIN oid AS bool;
        SELECT set_config('search_path', current_schema || ', pg_catalog, public', false)""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_does_what_update_does(server: Cluster, name: str) -> None:
    script, *given = CASES[name]
    assignments, condition = [*given, *(SET, DUE)[len(given) :]]

    def outcome(method: str, sql: str, *parameters: str) -> object:
        session, error = Place(server, script, method).session, None
        try:
            session.run(sql, *parameters)
        except psycopg2.Error as caught:
            error = caught.pgcode, caught.diag.constraint_name
        session.run("RESET ROLE")
        tables = ["t", *(["log"] if LOG in script else [])]
        digest = "SELECT count(*), sum(hashtext(r::text)), count(DISTINCT tableoid) FROM {} r"
        return error, [session.run(digest.format(table)) for table in tables]

    expected = outcome("heap", f"UPDATE t SET {assignments}\nWHERE {condition}")
    assert outcome("warm", "CALL warm_backfill('t', %s, %s)", assignments, condition) == expected


@pytest.mark.parametrize("rows", [3000, MANY])
def test_rows_stay_on_their_pages(server: Cluster, rows: int) -> None:
    place = Place(server, f"{PLAIN}; {load(rows)}")
    size = place.session.value("SELECT pg_relation_size('t')")
    assert place.call() == [f"NOTICE:  warm_backfill: {rows} rows changed\n"]
    assert place.count("n_tup_upd") == rows
    assert place.session.counter("n_tup_warm_upd") > 0.8 * rows
    assert place.session.value("SELECT pg_relation_size('t')") < 1.2 * size
    assert place.session.run("SELECT * FROM warm_check('t')") == []


def test_rows_for_which_there_is_no_line_pointer_leave_at_once(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; ALTER TABLE t ALTER pad DROP DEFAULT; {load()}")
    place.call()
    assert place.session.value("SELECT count(DISTINCT xmin::text) FROM t") <= 8
    assert place.session.counter("n_tup_warm_upd") > 300


def test_a_heap_table_gets_hot_updates(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; {load()}", "heap")
    place.call("n = n + 1", "n = 0")
    assert place.changes() == {1: 1500}
    assert place.count("n_tup_hot_upd") > 1200


def test_pages_with_room_take_one_transaction(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; ALTER TABLE t SET (fillfactor = 45); {load(900)}")
    place.call()
    assert place.session.value("SELECT count(DISTINCT xmin::text) FROM t") == 1
    assert place.session.counter("n_tup_warm_upd") == 900


def test_a_pass_reads_only_its_own_partition(server: Cluster) -> None:
    def pages_read(script: str) -> int:
        place = Place(server, f"{script}; CREATE INDEX ON t (id); {load(MANY)}")
        before = place.count("heap_blks_hit + heap_blks_read")
        place.call()
        return place.count("heap_blks_hit + heap_blks_read") - before

    assert pages_read(HASHED) < 1.2 * pages_read(f"CREATE TABLE t ({COLUMNS})")


def test_a_pass_reads_no_index_that_looks_small(server: Cluster) -> None:
    stale = "INSERT INTO t (id, v) SELECT n, n FROM generate_series(-2000, -1) n; ANALYZE t"
    place = Place(server, f"{PLAIN}; {stale}; {load(3000)}")
    place.call()
    assert place.count("idx_scan") <= 1


@pytest.mark.parametrize(
    ("assignments", "condition"),
    [
        ("v = 1; DROP TABLE t", DUE),
        ("v = 1;", DUE),
        ("v = 1 WHERE false", DUE),
        ("v = 1 FROM pg_am", DUE),
        ("v = 1 RETURNING 1", DUE),
        ("v = 1 /*", "*/ WHERE v IS NULL"),
        ("pad = '", "' WHERE v IS NULL"),
        ("", DUE),
        (SET, ""),
        (SET, "v IS NULL) OR (true"),
        (SET, "v IS NULL; DROP TABLE t"),
        (SET, "v IS NULL RETURNING 1"),
        (SET, "v IS NULL LIMIT 1"),
        (SET, "CURRENT OF c"),
    ],
)
def test_texts_are_no_more_than_they_should_be(
    server: Cluster, assignments: str, condition: str
) -> None:
    place = Place(server, f"{PLAIN}; {load(5)}")
    error = place.refusal(assignments, condition)
    assert (error.sqlstate, error.statement_position) == ("42601", None)
    assert place.session.value("SELECT count(*) FROM t WHERE v IS NULL") == 5


def test_odd_names_in_another_encoding(server: Cluster) -> None:
    server.psql("CREATE DATABASE latin ENCODING latin1 TEMPLATE template0")
    session, table = Session(server, "latin"), '''"é s"."a"";'ÿ"'''
    session.run(
        f"""CREATE EXTENSION warm_am; CREATE SCHEMA "é s";
        CREATE TABLE {table} ("ü" text, "select" int) PARTITION BY list ("ü");
        CREATE TABLE "ñ" PARTITION OF {table} FOR VALUES IN ('ß''') USING warm;
        INSERT INTO {table} SELECT 'ß''' FROM generate_series(1, {MANY});
        SET warm.test_mode = constant_notices"""
    )
    session.run(
        "CALL warm_backfill(%s, %s, %s)", table, "\"select\" = ascii('å')", '"select" ISNULL'
    )
    assert session.run(f"SELECT DISTINCT * FROM {table}") == [("ß'", 229)]
    assert any("in the table with OID" in notice for notice in session.connection.notices)


RESETTING = trigger(
    "AFTER",
    "UPDATE t SET v = NULL WHERE id = NEW.id; RETURN NULL",
    "DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.v IS NOT NULL)",
)


@pytest.mark.parametrize(
    ("script", "assignments", "condition"),
    [
        (PLAIN, SET, "true"),
        (PLAIN, SET, "id IN (SELECT id FROM t WHERE n < 2)"),
        (RANGED, "n = n + 1, id = id + 5000", DUE),
        (f"{PLAIN}; " + trigger("BEFORE", "NEW.v = NULL; RETURN NEW"), SET, DUE),
        (f"{PLAIN}; {RESETTING}", SET, DUE),
    ],
    ids=["constant", "subquery", "other partition", "trigger before", "trigger at commit"],
)
def test_a_condition_that_stays_true_commits_nothing(
    server: Cluster, script: str, assignments: str, condition: str
) -> None:
    place = Place(server, f"{script}; {load()}")
    error = place.refusal(assignments, condition)
    assert error.sqlstate == "22023"
    assert "a IS NULL" in error.message_hint
    assert place.changes() == {0: 1500}


def test_a_condition_that_comes_true_again_changes_no_row_twice(server: Cluster) -> None:
    place = Place(
        server, f"{PLAIN}; ALTER TABLE t ADD at timestamptz DEFAULT 'epoch'; {load(MANY)}"
    )
    assert place.refusal("n = n + 1, at = now()", "at <> now()").sqlstate == "22023"
    assert max(place.changes()) == 1


def test_a_trigger_that_keeps_adding_rows_ends_the_call(server: Cluster) -> None:
    copying = trigger("AFTER", "INSERT INTO t VALUES (0); RETURN NULL")
    place = Place(
        server, f"CREATE TABLE t (id int, v int, n int DEFAULT 0); {load(MANY)}; {copying}"
    )
    assert place.refusal().sqlstate == "55000"


@pytest.mark.parametrize("rows", [1500, MANY])
def test_ends_though_skipped_rows_look_recent(server: Cluster, rows: int) -> None:
    older = Session(server)
    older.run("BEGIN; SELECT pg_current_xact_id()")
    skipping = trigger("BEFORE", "RETURN CASE WHEN NEW.id <= 10 THEN NEW END")
    place = Place(server, f"{PLAIN}; {load(rows)}; {skipping}")
    place.call(SET, DUE, ", max_wait => '0'")
    assert place.changes() == {0: rows - 10, 1: 10}


@pytest.mark.parametrize("rows", [1500, MANY])
@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
@pytest.mark.parametrize(
    "lock",
    [
        "SELECT FROM t WHERE id = 5 FOR SHARE",
        "UPDATE t SET pad = repeat('y', 900) WHERE id = 5",
        "UPDATE t SET id = -5 WHERE id = 5",
    ],
    ids=["locked", "moved", "in another partition"],
)
def test_a_locked_row_is_waited_for_last_and_alone(
    server: Cluster, rows: int, isolation: str, lock: str
) -> None:
    place = Place(
        server, f"{RANGED}; {load(rows)}; SET default_transaction_isolation = '{isolation}'"
    )
    other = place.connect()
    other.run(f"BEGIN; {lock}")
    with place.calling(SET, DUE, ", max_wait => '0'") as call:
        place.await_blocked_by(other)
        assert place.changes() == {0: 1, 1: rows - 1}
        other.run("COMMIT")
    assert call.result()[-1].endswith(f": {rows} rows changed\n")
    assert place.changes() == {1: rows}


def test_no_row_is_held_during_a_wait_for_another_table(server: Cluster) -> None:
    place = Place(
        server,
        f"""{PLAIN}; {load(200)}; CREATE TABLE parent AS SELECT id FROM t;
        ALTER TABLE parent ADD PRIMARY KEY (id);
        ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES parent INITIALLY DEFERRED""",
    )
    other, third = place.connect(), place.connect()
    other.run("BEGIN; SELECT FROM parent WHERE id = 100 FOR UPDATE")
    with place.calling(SET, DUE, ", max_wait => '0'") as call:
        free = "SELECT id FROM t FOR UPDATE SKIP LOCKED"
        place.await_blocked_by(other)
        wait_until(lambda: len(third.run(free)) == 199, "one row to be held")
        other.run("COMMIT")
    call.result()
    assert place.changes() == {1: 200}


def test_the_callers_lock_timeout_holds(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; {load()}; SET lock_timeout = '80ms'")
    other = place.connect()
    other.run("BEGIN; SELECT FROM t WHERE id = 5 FOR UPDATE")
    assert place.refusal(SET, DUE, ", max_wait => '0'").sqlstate == "55P03"
    assert place.changes() == {0: 1, 1: 1499}


@pytest.mark.parametrize(
    "meanwhile",
    [
        "UPDATE t SET pad = repeat('y', 300) WHERE id IN (SELECT id FROM t WHERE n = 0)",
        "VACUUM FULL t",
        "CLUSTER t USING t_pkey",
    ],
)
def test_rows_that_move_between_passes_are_found(server: Cluster, meanwhile: str) -> None:
    place = Place(server, f"{PLAIN}; {load(MANY)}")
    holder, other = place.connect(), place.connect()
    holder.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    with place.calling(SET, DUE, ", max_wait => '1 hour'") as call:
        wait_until(lambda: 1 in place.changes(), "the first pass")
        server.wait_for(
            f"SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {place.pid}"
        )
        other.run(meanwhile)
        holder.run("COMMIT")
    assert len(call.result()) == 1
    assert place.changes() == {1: MANY}


def test_each_row_is_changed_once_beside_writers(server: Cluster) -> None:
    place = Place(server, f"{RANGED}; CREATE INDEX ON t (id); CREATE INDEX ON t (v); {load(4000)}")

    def write(session: Session, first: int) -> None:
        for step in count():
            row = first + 2 * (step * 37 % 300)
            change = f"id = -id, pad = repeat('y', {step % 500})"
            session.run(f"UPDATE t SET {change} WHERE id IN ({row}, -{row})")
            if call.done():
                return

    writers = place.connect(), place.connect()
    with place.calling() as call, ThreadPoolExecutor(2) as pool:
        list(pool.map(write, writers, (1, 2)))
    call.result()
    assert place.changes() == {1: 4000}
    assert place.session.run("SELECT * FROM warm_check('t')") == []


def test_a_throttled_call_can_be_cancelled_and_repeated(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; {load()}")
    with place.calling(SET, DUE, ", pause => '1 hour'") as call:
        wait_until(lambda: 1 in place.changes(), "the first pass")
        place.connect().run("SET lock_timeout = '1 min'; LOCK t")
        place.session.connection.cancel()
    assert isinstance(call.exception(), psycopg2.extensions.QueryCanceledError)
    left = place.changes()[0]
    assert place.call() == [f"NOTICE:  warm_backfill: {left} rows changed\n"]
    assert place.changes() == {1: 1500}


def test_names_the_holder_of_an_old_snapshot_and_goes_on(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; {load(MANY)}")
    holder = place.connect()
    with holder.snapshot():
        pid = holder.value("SELECT pg_backend_pid()")
        warning, _ = place.call(SET, DUE, ", max_wait => '20 ms'")
    assert f"kept for process {pid}. Until that ends, rows are changed in plain batches" in warning
    assert place.changes() == {1: MANY}


def test_reports_its_progress(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; {load(MANY)}; SET warm.test_mode = constant_notices")
    pattern = r'(\d+) rows changed so far; at page \d+ of \d+ in "t"'
    counts = [int(number) for number in re.findall(pattern, "".join(place.call()))]
    assert len(set(counts)) > 10
    assert counts == sorted(counts)


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [
        ("BEGIN; CALL warm_backfill('t', 'v = 1', 'v ISNULL')", "25001"),
        (
            "DO $$BEGIN CALL warm_backfill('t', 'v = 1', 'v ISNULL');"
            " EXCEPTION WHEN no_data_found THEN END$$",
            "25001",
        ),
        ("CALL warm_backfill(NULL, 'v = 1', 'v ISNULL')", "22004"),
        ("CALL warm_backfill('t', NULL, 'v ISNULL')", "22004"),
        ("CALL warm_backfill('t', 'v = 1', NULL)", "22004"),
        ("CALL warm_backfill('t', 'v = 1', 'v ISNULL', NULL)", "22004"),
        ("CALL warm_backfill('t', 'v = 1', 'v ISNULL', max_wait => '-1 s')", "22023"),
        ("CALL warm_backfill('t_pkey', 'v = 1', 'v ISNULL')", "42809"),
        ("CALL warm_backfill('pg_class', 'relpages = 1', 'false')", "42809"),
        ("CALL warm_backfill(0, 'v = 1', 'v ISNULL')", "42P01"),
    ],
)
def test_refuses(server: Cluster, sql: str, sqlstate: str) -> None:
    with pytest.raises(psycopg2.Error) as caught:
        Place(server, f"{PLAIN}; {load(5)}").session.run(sql)
    assert caught.value.pgcode == sqlstate


def test_runs_in_a_loop_of_a_do_block(server: Cluster) -> None:
    place = Place(server, f"{PLAIN}; {load()}")
    place.session.run(
        f"""DO $$DECLARE part int; BEGIN FOR part IN SELECT generate_series(0, 1) LOOP
            CALL warm_backfill('t', '{SET}', '{DUE} AND id % 2 = ' || part);
        END LOOP; END$$"""
    )
    assert place.changes() == {1: 1500}
    assert place.session.counter("n_tup_warm_upd") > 1000


def test_a_standby_refuses_and_replays(start: Start, watch: Watch) -> None:
    primary = start(wal_consistency_checking="heap,heap2,generic")
    primary.psql("CREATE ROLE clerk")
    place = Place(primary, f"{PLAIN}; {load(500)}")
    standby = watch(primary.standby())
    place.call()
    primary.wait_for_replay(standby)
    place.server = standby
    place.session = place.connect()
    assert place.refusal().sqlstate == "25006"
    assert place.changes() == {1: 500}
