"""The table in schema.sql, and concurrent work on it."""

import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import psycopg2
import psycopg2.errors
from client import Rows, Session

from harness.cluster import Cluster, wait_until

Job = Callable[[Session], object]

CONSISTENCY_CHECKING = "heap,heap2,btree,hash,gin"

# Adding 300 takes each first value of b to another hash bucket, so these updates are all cheap.
AWAY = "a = a + 300, b = b + 300"
BACK = "a = a - 300, b = b - 300"


def create(cluster: Cluster, access_method: str = "warm", dbname: str = "postgres") -> Session:
    """Creates the tables, and returns a session."""
    session = Session(cluster, dbname)
    schema = Path(__file__).with_name("schema.sql").read_text()
    session.run(f"SET LOCAL default_table_access_method = {access_method}; {schema}")
    return session


def churn(session: Session, transactions: int = 30) -> None:
    for _ in range(transactions):
        session.run("SELECT churn(0, 20)")


def leave_stale_entries(session: Session) -> None:
    """Churns a warm table, and makes sure that the cheap path left something behind."""
    before = session.counter("n_idx_writes")
    churn(session)
    assert session.counter("n_idx_writes") > before + 100
    assert session.stale_entries() > 0


def contents(session: Session) -> list[Rows]:
    return [session.run(f"SELECT * FROM {table} ORDER BY 1") for table in ("t", "ledger")]


@contextmanager
def paused(cluster: Cluster, point: str, sql: str) -> Iterator[None]:
    """Holds a statement at a pause point for the length of a block, and then lets it finish."""
    gate, worker = Session(cluster), Session(cluster)
    gate.run("SELECT pg_advisory_lock(4242)")
    worker.run(f"SET warm.test_point = {point}; SET warm.test_action = wait")
    waiting = "SELECT count(*) FROM pg_locks WHERE objid = 4242 AND NOT granted"
    with ThreadPoolExecutor() as pool:
        finished = pool.submit(worker.run, sql)
        try:
            wait_until(lambda: gate.value(waiting) or finished.done(), point)
            assert not finished.done(), finished.exception() or f"{point} was not reached"
            yield
        finally:
            gate.run("SELECT pg_advisory_unlock(4242)")
        finished.result()


def statement(sql: str) -> Job:
    """A job that runs one statement."""
    return lambda session: session.run(sql)


class Load:
    """Writers, and other jobs, each repeated in a session of its own for the length of a block.

    A job's failure is raised from `wait` or at the end of the block.
    """

    def __init__(self, cluster: Cluster, writers: int = 3) -> None:
        self.acknowledged = [0] * writers
        self._cluster = cluster
        self._stop = threading.Event()
        self._killing = False
        self._failures: list[Exception] = []
        self._threads: list[threading.Thread] = []
        self._runs: list[int] = []

    def __enter__(self) -> Self:
        for writer in range(len(self.acknowledged)):
            self.repeat(partial(self._write, writer))
        return self

    def __exit__(self, *_exception: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self._raise_failure()

    def repeat(self, job: Job, *, on: Cluster | None = None, pause: float = 0.0) -> None:
        session = Session(on or self._cluster)
        self._runs.append(0)
        thread = threading.Thread(target=self._loop, args=(len(self._threads), job, session, pause))
        self._threads.append(thread)
        thread.start()

    def wait(self, commits: int, runs: int = 0) -> None:
        """Waits for so many commits in all, and so many runs of every job."""

        def progress() -> tuple[int, int]:
            self._raise_failure()
            return min(sum(self.acknowledged), commits), min(*self._runs, runs)

        def has_advanced() -> bool:
            return progress() != last

        # The deadline is for any progress at all, so a long run needs no longer one.
        while (last := progress()) != (commits, runs):
            wait_until(has_advanced, "the load to advance")

    def kill_server(self) -> None:
        self._killing = True
        self._cluster.kill()

    def _write(self, writer: int, session: Session) -> None:
        end = "ROLLBACK" if random.random() < 0.1 else "COMMIT"
        try:
            session.run(f"BEGIN; SELECT churn({writer}, {random.randint(1, 8)}); {end}")
        except psycopg2.errors.DeadlockDetected:
            # Writers lock rows in order, but wait for each other's unique keys in any.
            session.run("ROLLBACK")
        except psycopg2.errors.InternalError_ as error:
            # The server's own race, on heap too: an update of a key-shared row, whose last updater
            # is marked as rolled back but still listed as running. It fails before it writes.
            if "new multixact has more than one updating member" not in str(error):
                raise
            session.run("ROLLBACK")
        else:
            self.acknowledged[writer] += end == "COMMIT"

    def _loop(self, number: int, job: Job, session: Session, pause: float) -> None:
        try:
            while not self._stop.wait(pause):
                job(session)
                self._runs[number] += 1
        except Exception as failure:
            lost = isinstance(failure, psycopg2.Error) and session.connection.closed
            if not (lost and self._killing):
                self._failures.append(failure)
        finally:
            session.connection.close()

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures[0]
