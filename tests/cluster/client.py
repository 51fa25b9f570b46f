"""A database session, and the size of a test."""

import os
import weakref
from contextlib import contextmanager

import psycopg2

from harness.cluster import DEADLINE


def sized(quick, soak):
    """Chooses between the everyday form of a test and the long one."""
    return soak if os.environ.get("WARM_SOAK") == "1" else quick


class Session:
    """A connection in autocommit mode."""

    _open = weakref.WeakSet()

    def __init__(self, cluster, dbname="postgres"):
        timeout = f"-c statement_timeout={DEADLINE:.0f}s"
        self.connection = psycopg2.connect(cluster.dsn(dbname), options=timeout)
        self.connection.autocommit = True
        self._open.add(self)

    @classmethod
    def close_all(cls):
        for session in list(cls._open):
            session.connection.close()

    def run(self, sql, *parameters):
        """Returns the last statement's rows."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def value(self, sql, *parameters):
        [(value,)] = self.run(sql, *parameters)
        return value

    def plan(self, query):
        return "\n".join(line for (line,) in self.run(f"EXPLAIN (COSTS OFF) {query}"))

    @contextmanager
    def snapshot(self):
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            if not self.connection.closed:
                self.run("ROLLBACK")

    def counter(self, name, table="t"):
        """A column of warm_stat_tables."""
        query = f"SELECT coalesce(sum({name}), 0) FROM warm_stat_tables WHERE relid = %s::regclass"
        return int(self.value(query, table))

    def stale_entries(self, table="t"):
        return int(self.value("SELECT sum(stale_entries) FROM warm_stale(%s)", table))

    def access_method(self, table="t"):
        query = (
            "SELECT amname FROM pg_am a, pg_class c WHERE a.oid = relam AND c.oid = %s::regclass"
        )
        return self.value(query, table)
