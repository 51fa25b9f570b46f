"""A table `t` with one index and room on its pages, for tests that run on heap and on warm."""

import pytest
from client import Session

from harness.cluster import Cluster

on_both = pytest.mark.parametrize("method", ["heap", "warm"])


def create(server: Cluster, method: str, rows: int) -> Session:
    session = Session(server)
    session.run(
        f"CREATE TABLE t (id int, a int) USING {method} WITH (fillfactor = 40);"
        f"INSERT INTO t SELECT n, 10 * n FROM generate_series(1, {rows}) n;"
        "CREATE INDEX t_a ON t (a)"
    )
    session.run("VACUUM ANALYZE t")
    return session


def update(session: Session, clauses: str) -> None:
    before = session.counter("n_tup_warm_upd")
    session.run(f"UPDATE t SET {clauses}; SELECT pg_stat_force_next_flush()")
    assert session.access_method() == "heap" or session.counter("n_tup_warm_upd") > before


def of_class(session: Session, expression: str) -> float:
    return float(session.value(f"SELECT {expression} FROM pg_class WHERE oid = 't'::regclass"))
