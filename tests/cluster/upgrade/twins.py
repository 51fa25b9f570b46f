"""A warm table t beside a heap twin, with an index whose scans are compared."""

from dataclasses import dataclass

from client import Session
from oracle import FETCHING, force


@dataclass(frozen=True)
class Twins:
    """`{t}` in a statement stands for either table. The index is named `{t}_x`."""

    columns: str
    row: str  # In terms of id.
    index: str
    condition: str  # One that the index serves.

    def run(self, session: Session, statement: str) -> None:
        for table in ("t", "twin"):
            session.run(statement.format(t=table))

    def create(self, session: Session) -> None:
        for table, method in (("t", "warm"), ("twin", "heap")):
            session.run(
                f"CREATE TABLE {table} (id int, {self.columns}) USING {method}"
                " WITH (fillfactor = 30);"
                f"INSERT INTO {table} SELECT id, {self.row} FROM generate_series(1, 500) id"
            )
        self.run(session, self.index)

    def scans_that_differ(self, session: Session) -> list[str]:
        query = f"SELECT x::text FROM {{t}} x WHERE {self.condition}"
        differing = []
        with session.snapshot():
            for scan in FETCHING:
                force(session, scan)
                plan = session.plan(query.format(t="t"))
                assert scan in plan and "t_x" in plan, plan
                ours, heaps = (sorted(session.run(query.format(t=t))) for t in ("t", "twin"))
                assert heaps
                if ours != heaps:
                    differing.append(scan)
        return differing

    def assert_sound(self, session: Session, but_for: str = "") -> None:
        assert session.run("SELECT * FROM warm_check('t') WHERE message <> %s", but_for) == []
        assert self.scans_that_differ(session) == []
