"""A database session, and the size of a test."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg2

from harness.cluster import DEADLINE, Cluster

Rows = list[tuple[Any, ...]]


def sized(quick: int, soak: int) -> int:
    """Chooses between the everyday form of a test and the long one."""
    return soak if os.environ.get("WARM_SOAK") == "1" else quick


class Session:
    """A connection in autocommit mode."""

    _open: weakref.WeakSet["Session"] = weakref.WeakSet()

    def __init__(self, cluster: Cluster, dbname: str = "postgres") -> None:
        timeout = f"-c statement_timeout={DEADLINE:.0f}s"
        self.connection = psycopg2.connect(cluster.dsn(dbname), options=timeout)
        self.connection.autocommit = True
        self._open.add(self)

    @classmethod
    def close_all(cls) -> None:
        for session in list(cls._open):
            session.connection.close()

    def run(self, sql: str, *parameters: object) -> Rows:
        """Returns the last statement's rows."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return list(cursor.fetchall()) if cursor.description else []

    def value(self, sql: str, *parameters: object) -> Any:
        [(value,)] = self.run(sql, *parameters)
        return value

    def plan(self, query: str) -> str:
        return "\n".join(line for (line,) in self.run(f"EXPLAIN (COSTS OFF) {query}"))

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            if not self.connection.closed:
                self.run("ROLLBACK")

    def counter(self, name: str, table: str = "t") -> int:
        """A column of warm_stat_tables."""
        query = f"SELECT coalesce(sum({name}), 0) FROM warm_stat_tables WHERE relid = %s::regclass"
        return int(self.value(query, table))

    def stale_entries(self, table: str = "t") -> int:
        return int(self.value("SELECT sum(stale_entries) FROM warm_stale(%s)", table))

    def access_method(self, table: str = "t") -> str:
        query = (
            "SELECT amname FROM pg_am a, pg_class c WHERE a.oid = relam AND c.oid = %s::regclass"
        )
        return str(self.value(query, table))
