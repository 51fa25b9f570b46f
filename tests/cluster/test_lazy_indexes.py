"""An update opens only the indexes that it writes, and none is ever missed."""

from itertools import product

import pytest
from both import begin, on_both, outcome
from client import Session
from conftest import Start
from oracle import force

_COLUMNS = "abcdef"
_TABLE = (
    f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{c} int' for c in _COLUMNS)}, pad text)"
    " WITH (fillfactor = 20); ALTER TABLE t ALTER pad SET STORAGE PLAIN;"
    + "".join(f"CREATE INDEX {c} ON t ({c});" for c in _COLUMNS)
    + "INSERT INTO t SELECT n, n, n, n, n, n, n, '' FROM generate_series(1, 100) n"
)
_MOVE = "pad = repeat('x', 7000)"


def _by_each_index(session: Session, columns: str = _COLUMNS) -> list[object]:
    with session.snapshot():
        force(session, "Index Scan")
        queries = [f"SELECT id, {c} FROM t WHERE {c} > -1000" for c in ["id", *columns]]
        assert all("Index Scan" in session.plan(query) for query in queries)
        return [sorted(session.run(query)) for query in queries]


@pytest.mark.parametrize(
    ("setting", "change", "rows", "locked"),
    [
        ("on", "pad = 'x'", 50, 0),
        ("on", "a = a + 1", 1, 0),
        ("on", "a = a + 1", 50, 6),
        ("on", _MOVE, 1, 6),
        ("off", "pad = 'x'", 1, 6),
    ],
)
def test_the_locks_of_a_prepared_update(
    start: Start, setting: str, change: str, rows: int, locked: int
) -> None:
    session = Session(start(default_table_access_method="warm"))
    session.run(_TABLE)
    session.run(
        f"""SET warm.lazy_indexes = {setting};
        CREATE FUNCTION locked() RETURNS bigint LANGUAGE sql AS $$
            SELECT count(*) FROM pg_locks WHERE relation::regclass::text ~ '^[a-f]$' $$;
        PREPARE change AS UPDATE t SET {change} WHERE id <= {rows} RETURNING locked()"""
    )
    session.run("BEGIN; EXECUTE change; ROLLBACK")  # The planner locks them all.
    assert session.run("EXECUTE change")[-1] == (locked,)
    assert session.run("SELECT * FROM warm_check('t')") == []


def test_an_update_waits_only_for_the_index_that_it_writes(start: Start) -> None:
    server = start(default_table_access_method="warm")
    session, mover = Session(server), Session(server)
    session.run(_TABLE)
    for name, change in {"own": "a = a + 1", "other": "b = b + 1", "moving": _MOVE}.items():
        session.run(f"PREPARE {name} AS UPDATE t SET {change} WHERE id = 1")
        session.run(f"BEGIN; EXECUTE {name}; ROLLBACK")
    mover.run("BEGIN; ALTER INDEX a SET TABLESPACE pg_default")
    session.run("SET lock_timeout = '10ms'")
    found = [outcome(session, f"EXECUTE {name}") for name in ("own", "other", "moving")]
    assert found == ["55P03", [], "55P03"]
    mover.run("ROLLBACK")
    assert session.run("SELECT a, b, pad FROM t WHERE id = 1") == [(1, 2, "")]
    assert session.run("SELECT * FROM warm_check('t')") == []


def test_an_opening_that_fails_in_a_function_leaves_no_index_open(start: Start) -> None:
    server = start()
    session, mover = Session(server), Session(server)
    session.run(f"SET default_table_access_method = warm; {_TABLE}")
    session.run(
        """CREATE FUNCTION has_timed_out() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
            SET LOCAL work_mem = '8MB';
            RETURN 0;
        EXCEPTION WHEN lock_not_available THEN RETURN 1;
        END $$;
        SET plan_cache_mode = force_generic_plan;
        PREPARE touch AS UPDATE t SET pad = 'x' WHERE id = 1 RETURNING has_timed_out()"""
    )
    session.run("EXECUTE touch")
    assert session.run("BEGIN; EXECUTE touch") == [(0,)]
    mover.run("SET lock_timeout = '5s'; BEGIN; ALTER INDEX f SET TABLESPACE pg_default")
    session.run("COMMIT")
    session.run("SET lock_timeout = '10ms'")
    session.connection.notices.clear()
    assert session.run("EXECUTE touch") == [(1,)]
    assert not session.connection.notices


_FUNCTIONS = """
    CREATE FUNCTION failing(n int) RETURNS int LANGUAGE sql
    AS 'UPDATE t SET a = a / n WHERE id = 90 RETURNING a';
    CREATE FUNCTION nested(n int, change text) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('UPDATE t SET %s WHERE id = %s', change, n + 50);
        RETURN 1 / (n % 2);
    EXCEPTION WHEN division_by_zero THEN RETURN 0;
    END $$;
    CREATE FUNCTION copy_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO t (id, a) VALUES (NEW.id + 1000, NEW.a);
        RETURN NEW;
    END $$"""
_STATEMENTS = {
    "merge": """MERGE INTO t USING generate_series(98, 103) n ON id = n
        WHEN MATCHED THEN UPDATE SET a = -n WHEN NOT MATCHED THEN INSERT (id, b) VALUES (n, n)""",
    "with": f"""WITH x AS (UPDATE t SET a = -a WHERE id = 1),
        y AS (UPDATE t SET {_MOVE} WHERE id = 2 RETURNING id),
        z AS (INSERT INTO t (id, c) VALUES (200, 200)) SELECT * FROM y""",
    "nested": f"""UPDATE t SET b = nested(id, $${_MOVE}$$),
        pad = repeat('x', 7000 * (id / 4)) WHERE id <= 4""",
    "trigger": f"""CREATE TRIGGER copy_row BEFORE UPDATE ON t
        FOR EACH ROW EXECUTE FUNCTION copy_row(); UPDATE t SET {_MOVE} WHERE id <= 3""",
    "after a failure": f"""DO $$ DECLARE n int; BEGIN
            BEGIN n := failing(0); EXCEPTION WHEN division_by_zero THEN NULL; END;
            UPDATE t SET {_MOVE} WHERE id = 1;
            INSERT INTO t (id, d) VALUES (200, 200);
        END $$; ALTER TABLE t ADD later int""",
    "unique key": "UPDATE t SET id = id + 1 WHERE id = 1",
    "upsert": "INSERT INTO t (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET e = 0, " + _MOVE,
}


@pytest.mark.parametrize("name", _STATEMENTS)
def test_every_index_gets_its_entries(start: Start, name: str) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(f"{_TABLE}; {_FUNCTIONS}")
        result = outcome(session, _STATEMENTS[name])
        assert isinstance(result, list) or name == "unique key"
        assert method == "heap" or session.run("SELECT * FROM warm_check('t')") == []
        return result, _by_each_index(session), session.connection.notices

    on_both(start(), scenario)


_UNDONE = "BEGIN {}; RAISE 'undo'; EXCEPTION WHEN OTHERS THEN RAISE NOTICE '%', SQLSTATE; END"
_INSERT = "INSERT INTO t (id, a) VALUES (-1, -1)"
# Before the first row, heap itself needs the last query to forget a list that lacks the index.
_TRIALS = [
    ("ROW", _UNDONE.format("DROP INDEX a; PERFORM FROM t WHERE a = 1")),
    ("ROW", _UNDONE.format(f"{_INSERT}; REINDEX INDEX a")),
    ("STATEMENT", _UNDONE.format(f"{_INSERT}; REINDEX INDEX a")),
    ("STATEMENT", _UNDONE.format(f"DROP INDEX a; {_INSERT}") + "; PERFORM FROM t LIMIT 1"),
]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET a = -7 WHERE id = 7",
        "UPDATE t SET pad = 'x' WHERE id = 7",
        "UPDATE t SET a = -7 WHERE id = 0",
        _STATEMENTS["merge"],
    ],
)
def test_a_trigger_runs_index_commands(start: Start, statement: str) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(_TABLE)
        found = []
        for when, (each, body) in product(["BEFORE", "AFTER"], _TRIALS):
            session.run(
                f"""BEGIN; CREATE FUNCTION trial() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN {body}; RETURN NEW; END $$;
                CREATE TRIGGER trial {when} UPDATE ON t FOR EACH {each} EXECUTE FUNCTION trial()"""
            )
            session.run(statement)
            force(session, "Index Scan")
            found.append(session.run("SELECT id, a FROM t WHERE a > -1000 ORDER BY a, id"))
            session.run("ROLLBACK")
        assert method == "heap" or session.run("SELECT * FROM warm_check('t')") == []
        return found, session.connection.notices

    on_both(start(), scenario)


@pytest.mark.parametrize("partitions", [2, 70])
def test_a_row_moves_into_a_partition_that_is_being_updated(start: Start, partitions: int) -> None:
    def scenario(connect, _method):
        session = connect()
        session.run(
            "CREATE TABLE t (id int, part int, a int) PARTITION BY LIST (part);"
            + "".join(
                f"CREATE TABLE t{n} PARTITION OF t FOR VALUES IN ({n});" for n in range(partitions)
            )
            + "CREATE INDEX ON t (id); CREATE INDEX ON t (a);"
            f"INSERT INTO t SELECT n, n % {partitions}, n FROM generate_series(1, 210) n"
        )
        session.run(f"UPDATE t SET a = -a, part = (part + id % 3) % {partitions}")
        return _by_each_index(session, "a")

    assert [len(rows) for rows in on_both(start(), scenario)] == [210, 210]


@pytest.mark.parametrize(
    "command",
    [
        "CREATE UNIQUE INDEX CONCURRENTLY ON t (a, id)",
        "REINDEX INDEX CONCURRENTLY a",
        "REINDEX TABLE CONCURRENTLY t",
        "DROP INDEX CONCURRENTLY f",
    ],
)
def test_index_commands_begin_between_two_rows(start: Start, command: str) -> None:
    server = start(default_table_access_method="warm")
    gate, updater, builder = (Session(server) for _ in range(3))
    gate.run(_TABLE)
    gate.run("SELECT pg_advisory_lock(3)")
    update = """UPDATE t SET a = -a, pad = repeat('x', 7000 * (id % 2) * (id / 3))
        WHERE id <= 6 AND pg_advisory_xact_lock(id) IS NOT NULL"""
    running = [begin(updater, update, gate), begin(builder, command, gate)]
    assert not any(each.done() for each in running)
    gate.run("SELECT pg_advisory_unlock(3)")
    assert [each.result() for each in running] == [[], []]
    assert gate.run("SELECT * FROM warm_check('t')") == []
    assert _by_each_index(gate, "a")[1] == [(n, -n if n <= 6 else n) for n in range(1, 101)]
