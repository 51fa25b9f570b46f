"""Whatever prunes the old versions, `n_dead_tup` goes on calling for the VACUUM that is due."""

import contextlib
import io

import psycopg2
import pytest
from client import Session
from conftest import Start
from roomy_table import create, on_both, update

ROWS = 20_000
ABOUT_ALL = pytest.approx(ROWS, rel=0.1)


def dead(session: Session) -> int:
    session.run("SELECT pg_stat_force_next_flush()")
    return int(session.value("SELECT pg_stat_get_dead_tuples('t'::regclass)"))


@on_both
def test_an_update_that_commits_after_a_vacuum(start: Start, method: str) -> None:
    server = start()
    session, writer = create(server, method, ROWS), Session(server)
    writer.run("BEGIN; UPDATE t SET a = a + 1")
    session.run("VACUUM t")
    writer.run("COMMIT; SELECT sum(id) FROM t")
    assert dead(writer) == ABOUT_ALL


@on_both
def test_a_copy_as_the_first_statement(start: Start, method: str) -> None:
    server = start()
    update(create(server, method, ROWS), "a = a + 1")
    session = Session(server)
    session.connection.cursor().copy_expert("COPY t TO STDOUT", io.StringIO())
    assert dead(session) == ABOUT_ALL


@on_both
@pytest.mark.parametrize("inside", ["PERFORM FROM t LIMIT 1", "GRANT SELECT ON t TO public"])
def test_a_statement_inside_a_scan(start: Start, method: str, inside: str) -> None:
    session = create(start(), method, ROWS)
    update(session, "a = a + 1")
    session.run(
        "DO $$DECLARE n int; BEGIN FOR n IN SELECT id FROM t LOOP"
        f" IF n % 1000 = 1 THEN {inside}; END IF; END LOOP; END$$"
    )
    assert dead(session) == ABOUT_ALL


@on_both
@pytest.mark.parametrize(
    "pruning", [f"SELECT sum(1 / (id - {ROWS})) FROM t", "CREATE INDEX CONCURRENTLY ON t (id)"]
)
def test_analyze_makes_up_what_a_scan_missed(start: Start, method: str, pruning: str) -> None:
    session = create(start(), method, ROWS)
    update(session, "a = a + 1")
    with contextlib.suppress(psycopg2.DataError):
        session.run(pruning)
    dead(session)
    session.run("ANALYZE t")
    assert dead(session) == ABOUT_ALL


@on_both
def test_analyze_makes_up_for_a_restart(start: Start, method: str) -> None:
    server = start()
    update(create(server, method, ROWS), "a = a + 1")
    server.restart()
    session = Session(server)
    session.run("SELECT sum(id) FROM t")
    dead(session)
    session.run("ANALYZE t")
    assert dead(session) == ABOUT_ALL


@on_both
def test_a_rewrite_leaves_nothing_to_count(start: Start, method: str) -> None:
    session = create(start(), method, ROWS)
    update(session, "a = a + 1")
    session.run("TRUNCATE t; INSERT INTO t SELECT n, n FROM generate_series(1, 1000) n")
    dead(session)
    session.run("ANALYZE t")
    assert dead(session) == 0


@on_both
@pytest.mark.parametrize("change", ["DELETE FROM t", "UPDATE t SET a = a + 1"])
def test_repeated_analyze_adds_nothing(start: Start, method: str, change: str) -> None:
    session = create(start(), method, ROWS)
    session.run(f"{change} WHERE id > {ROWS - 1000}")
    for _ in range(4):
        assert dead(session) == pytest.approx(1000, rel=0.02)
        session.run("ANALYZE t")
