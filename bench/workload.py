"""The terms in which a scenario is described. Nothing here talks to a server."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

SCAN_TYPES = ("seqscan", "indexscan", "indexonlyscan", "bitmapscan")
PREWARM = (
    "SELECT sum(pg_prewarm(oid)) FROM pg_class"
    " WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')"
)


class Variant(StrEnum):
    """A table under test. The last two are heap tables that bound what warm can gain."""

    HEAP = "heap"
    WARM = "warm"
    MINIMAL = "minimal"  # The primary key and the changed indexes only.
    HOT = "hot"  # The changed indexes dropped, so that updates are HOT.

    @property
    def is_limit(self) -> bool:
        return self in (Variant.MINIMAL, Variant.HOT)


class Profile(StrEnum):
    """The server's settings; see `bench.server.SETTINGS`."""

    CACHED = "cached"
    BEYOND_CACHE = "beyond the cache"
    COLD = "cold"  # Each step starts with an empty cache, and its blocks are counted.
    DEMO = "demo"
    SHAPES = "shapes"
    INSTRUCTIONS = "instructions"


@dataclass(frozen=True)
class Table:
    """A table and its load. An index is given as the text after `CREATE INDEX ON name`."""

    name: str
    columns: str
    key: str
    rows: int
    load: str  # What follows `INSERT INTO name`; `i` counts the rows from 1.
    changed: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    fillfactor: int = 90
    unlogged: bool = False
    before: str = ""  # SQL run first.
    after: str = ""  # SQL run last, on the vacuumed table.

    def limits(self) -> list[Variant]:
        """The limits that differ from the heap table itself."""
        if not self.changed:
            return []
        return [Variant.MINIMAL, Variant.HOT] if self.unchanged else [Variant.HOT]

    def script(self, variant: Variant, warm_method: str = "warm") -> str:
        """SQL that builds the table in an empty database."""
        indexes = (
            *(() if variant is Variant.HOT else self.changed),
            *(() if variant is Variant.MINIMAL else self.unchanged),
        )
        method = warm_method if variant is Variant.WARM else "heap"
        statements = [
            f"SET default_table_access_method = {method}",
            self.before,
            f"CREATE {'UNLOGGED ' if self.unlogged else ''}TABLE {self.name} ({self.columns})"
            f" WITH (fillfactor = {self.fillfactor})",
            f"INSERT INTO {self.name} {self.load} FROM generate_series(1::bigint, {self.rows}) i",
            f"ALTER TABLE {self.name} ADD PRIMARY KEY ({self.key})",
            *(f"CREATE INDEX ON {self.name} {index}" for index in indexes),
            "VACUUM (FREEZE, ANALYZE)",
            self.after,
        ]
        return "".join(f"{statement};\n" for statement in statements if statement)


@dataclass(frozen=True)
class Step:
    """One pgbench run, which gives one line of the results. `:rows` is the table's row count."""

    name: str
    script: str
    seconds: int = 1  # In the short preset.
    full_seconds: int | None = None  # In the full preset, if not the usual multiple.
    transactions: int | None = None  # For each client, in place of a time.
    clients: int = 2
    operations: int = 1  # How many `unit`s one run of the script does.
    unit: str = "transaction"
    cheap: bool = True  # Its updates suit the cheap path: the limits run it, and warm must take it.
    traced: bool = False  # Plot it over time.
    session: str = ""  # Settings of the clients' sessions, as in PGOPTIONS.
    before: str = ""  # Cheap updates to make first. They are not measured.


@dataclass(frozen=True)
class Case:
    """Each round runs the steps, in order, on a fresh copy of the table."""

    name: str
    table: Table
    steps: Sequence[Step]
    rounds: int = 2  # In the short preset.
    full_rounds: int = 3  # The fewest in the full preset.
    autovacuum: bool = True
    hold_snapshot: bool = False
    with_limits: bool = True


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    cases: Callable[[float], Sequence[Case]]  # Given the scale.
    profile: Profile = Profile.CACHED


def scaled(rows: int, scale: float) -> int:
    return max(1000, round(rows * scale))


def at_clients(step: Step, *counts: int) -> list[Step]:
    """The same step at several numbers of clients."""
    return [replace(step, name=f"{n} client{'s' * (n > 1)}", clients=n) for n in counts]
