"""Running a scenario on a heap table and on a warm one, and holding statements that wait."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import psycopg2
from client import Session

from harness.cluster import Cluster, wait_until

_POOL = ThreadPoolExecutor(8)


def on_both(server: Cluster, scenario: Callable[[Callable[[], Session], str], object]) -> object:
    """Plays `scenario(connect, method)` in a schema of its own for each access method, which is the
    default there. Returns the outcome, which must be the same."""

    def play(method: str) -> object:
        def connect() -> Session:
            session = Session(server)
            session.run(f"SET search_path = {method}, public")
            session.run(f"SET default_table_access_method = {method}")
            return session

        server.psql(f"CREATE SCHEMA IF NOT EXISTS {method}")
        return scenario(connect, method)

    expected = play("heap")
    assert play("warm") == expected
    return expected


def outcome(session: Session, sql: str) -> object:
    """The rows, or the SQLSTATE."""
    try:
        return session.run(sql)
    except psycopg2.Error as error:
        return error.pgcode


def begin(session: Session, sql: str, observer: Session) -> Future[object]:
    """Returns once the statement has ended, or waits for a lock or a pin."""
    waits = (
        "SELECT wait_event_type = 'BufferPin' OR pg_blocking_pids(pid) <> '{}'"
        " FROM pg_stat_get_activity(%s)"
    )
    pid = session.connection.get_backend_pid()
    running = _POOL.submit(outcome, session, sql)

    def is_at_rest() -> bool:
        observer.run("SELECT pg_stat_clear_snapshot()")
        return running.done() or bool(observer.value(waits, pid))

    wait_until(is_at_rest, sql)
    return running
