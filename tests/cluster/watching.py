"""A table, work on it, and an estimate whose one burst lasts exactly as long as that work."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from client import Rows, Session

from harness.cluster import Cluster

ROWS = 4000
COLUMNS = "id int, a int, b int, c int, plain int, tags int[], pad char(60) DEFAULT ''"
FILL = f"""
    INSERT INTO t SELECT n, n, n, n, 0, ARRAY[n] FROM generate_series(1, {ROWS}) n;
    CREATE UNIQUE INDEX t_id ON t (id); CREATE INDEX t_a ON t (a); CREATE INDEX t_b ON t (b);
    CREATE INDEX t_c ON t (abs(c)) INCLUDE (b); CREATE INDEX t_tags ON t USING gin (tags);
    CREATE INDEX t_few ON t (id) WHERE a < 0
"""


def create(server: Cluster, how: str = "TABLE", options: str = "") -> Session:
    session = Session(server)
    session.run(f"CREATE {how} t ({COLUMNS}) {options}; {FILL}")
    return session


def one_by_one(change: str, count: int = 300, table: str = "t") -> str:
    update = f"UPDATE {table} SET {change} WHERE id = n * 13 % {ROWS} + 1"
    return f"DO $$BEGIN FOR n IN 1..{count} LOOP {update}; COMMIT; END LOOP; END$$"


def new_watcher(server: Cluster) -> Session:
    """A session whose bursts wait for `watching`, and then have time for every page."""
    session = Session(server)
    session.run(
        "LOAD 'warm_am'; SET warm.test_mode = long_bursts;"
        "SET warm.test_point = estimate_before_look; SET warm.test_action = wait"
    )
    return session


@contextmanager
def watching(server: Cluster, query: str, watcher: Session | None = None) -> Iterator[Future[Rows]]:
    """The query must ask for a watch of no length. It sees what the block does."""
    gate = Session(server)
    gate.run("SELECT pg_advisory_lock(4242)")
    with ThreadPoolExecutor() as pool:
        result = pool.submit((watcher or new_watcher(server)).run, query)
        try:
            is_waiting = "SELECT bool_or(NOT granted) FROM pg_locks WHERE locktype = 'advisory'"
            while not (result.done() or gate.value(is_waiting)):
                pass
            yield result
        finally:
            gate.run("SELECT pg_advisory_unlock(4242)")


def watched(server: Cluster, query: str, *work: str, watcher: Session | None = None) -> Rows:
    session = Session(server)
    with watching(server, query, watcher) as result:
        for statement in work:
            session.run(statement)
    return result.result()
