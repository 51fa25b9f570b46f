"""The table in schema.sql, and concurrent work on it."""

import random
import threading
from pathlib import Path

import psycopg2
import psycopg2.errors
from client import Session

from harness.cluster import wait_until

CONSISTENCY_CHECKING = "heap,heap2,btree,hash"


def create(cluster, access_method="warm"):
    """Creates the tables, and returns a session."""
    session = Session(cluster)
    schema = Path(__file__).with_name("schema.sql").read_text()
    session.run(f"SET LOCAL default_table_access_method = {access_method}; {schema}")
    return session


def churn(session, transactions=30):
    for _ in range(transactions):
        session.run("SELECT churn(0, 20)")


def leave_stale_entries(session):
    """Churns a warm table, and makes sure that the cheap path left something behind."""
    before = session.counter("n_idx_writes")
    churn(session)
    assert session.counter("n_idx_writes") > before + 100
    assert session.stale_entries() > 0


def contents(session):
    return [session.run(f"SELECT * FROM {table} ORDER BY 1") for table in ("t", "ledger")]


def statement(sql):
    """A job that runs one statement."""
    return lambda session: session.run(sql)


class Load:
    """Writers, and other jobs, each repeated in a session of its own for the length of a block.

    A job's failure is raised from `wait` or at the end of the block.
    """

    def __init__(self, cluster, writers=3):
        self.acknowledged = [0] * writers
        self._cluster = cluster
        self._stop = threading.Event()
        self._killing = False
        self._failures = []
        self._threads = []
        self._runs = []

    def __enter__(self):
        for writer in range(len(self.acknowledged)):
            self.repeat(lambda session, writer=writer: self._write(session, writer))
        return self

    def __exit__(self, *_exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self._raise_failure()

    def repeat(self, job, *, on=None, pause=0.0):
        session = Session(on or self._cluster)
        self._runs.append(0)
        thread = threading.Thread(target=self._loop, args=(len(self._threads), job, session, pause))
        self._threads.append(thread)
        thread.start()

    def wait(self, commits, runs=0):
        """Waits for so many commits in all, and so many runs of every job."""

        def progress():
            self._raise_failure()
            return min(sum(self.acknowledged), commits), min(*self._runs, runs)

        # The deadline is for any progress at all, so a long run needs no longer one.
        while (last := progress()) != (commits, runs):
            wait_until(lambda last=last: progress() != last, "the load to advance")

    def kill_server(self):
        self._killing = True
        self._cluster.kill()

    def _write(self, session, writer):
        end = "ROLLBACK" if random.random() < 0.1 else "COMMIT"
        try:
            session.run(f"BEGIN; SELECT churn({writer}, {random.randint(1, 8)}); {end}")
        except psycopg2.errors.DeadlockDetected:
            # Writers lock rows in order, but wait for each other's unique keys in any.
            session.run("ROLLBACK")
        else:
            self.acknowledged[writer] += end == "COMMIT"

    def _loop(self, number, job, session, pause):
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

    def _raise_failure(self):
        if self._failures:
            raise self._failures[0]
