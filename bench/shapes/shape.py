"""The terms in which a shape is described. Nothing here talks to a server.

The table is always called `subject`. `bench.shapes.sql` lists the functions and variables that a
shape's SQL may use.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

_SHRINK = 10


@dataclass(frozen=True)
class Index:
    keys: str
    where: str = "true"
    method: str = "btree"
    unique: bool = False
    include: str = ""


@dataclass(frozen=True)
class Statement:
    """One transaction of a step, in PL/pgSQL.

    The client numbered `owner % clients` runs it. Statements that must reach a row in order need
    equal owners. The owner `client` makes every client run it, each on its own part of the rows.
    """

    sql: str
    owner: str = "step"
    every: int = 1  # It runs only in steps whose number is a multiple of this.


@dataclass(frozen=True)
class Source:
    """Where the shape comes from, and how far."""

    links: Mapping[str, str]  # The address for each project's name.
    read: str
    assumed: str


@dataclass(frozen=True)
class Shape:
    name: str
    kind: str
    source: Source
    columns: Mapping[str, str]  # For each definition, its value in the new row numbered `n`.
    key: str
    indexes: Sequence[Index]
    statements: Sequence[Statement]
    steps: int  # In each round.
    probes: Sequence[str]  # Conditions that an index can serve, and that match rows at the end.
    rows: int = 20_000
    batch: int = 0  # How many rows a step is handed. A round must hand out no row twice.
    fillfactor: int = 100
    generated: Sequence[str] = ()  # The definitions of further, generated columns.
    extension: str = ""
    changes_index: bool = True  # If not, its cheap updates are HOT, and none is WARM.
    is_queue: bool = False  # Which client gets which row is then left to chance.

    def shrunk(self) -> Shape:
        """A tenth of the rows, and a tenth of the work."""
        rows = self.rows // _SHRINK
        if self.steps >= 100:
            return replace(self, rows=rows, steps=self.steps // _SHRINK)
        return replace(self, rows=rows, batch=self.batch // _SHRINK)


def indexes(*keys: str, where: str = "true") -> list[Index]:
    """Plain btrees."""
    return [Index(each, where) for each in keys]


def github(project: str, path: str) -> str:
    return f"https://github.com/{project}/{path}"
