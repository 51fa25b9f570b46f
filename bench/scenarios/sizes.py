"""How costs move with the number of indexes, the width of a row and the number of rows."""

from __future__ import annotations

from bench.scenarios import accounts as a
from bench.workload import Case, Scenario, Step, Table, scaled

_BUMP = a.PICK + "UPDATE counters SET n = n + :delta WHERE id = :aid;"


def counters(
    rows: int, others: int, padding: int = 0, fillfactor: int = 90, start: str = "0"
) -> Table:
    """A key, an indexed counter, `others` indexed columns that never change, and padding."""
    names = [f"c{n}" for n in range(others)]
    values = [f"hashint8(i * 64 + {n})" for n in range(others)]
    return Table(
        name="counters",
        columns=", ".join(["id int", "n int", *(f"{name} int" for name in names), "pad text"]),
        key="id",
        rows=rows,
        load=", ".join(["SELECT i", start, *values, f"repeat('x', {padding})"]),
        changed=("(n)",),
        unchanged=tuple(f"({name})" for name in names),
        fillfactor=fillfactor,
    )


def _indexes(scale: float) -> list[Case]:
    rows = scaled(50_000, scale)
    return [
        Case(
            f"1 of {count} indexes",
            counters(rows, count - 2, padding=4 * (64 - count)),  # Rows of one width.
            [Step("updates", _BUMP, seconds=seconds, clients=4)],
            rounds,
        )
        for count, seconds, rounds in ((2, 1, 2), (6, 1, 2), (16, 1, 2), (64, 2, 5))
    ]


def _width(scale: float) -> list[Case]:
    rows = scaled(10_000, scale)
    step = Step("updates", _BUMP, transactions=rows // 4, clients=1)
    return [
        Case(f"{width} unchanged bytes", counters(rows, 2, width, fillfactor=70), [step], 1)
        for width in (10, 100, 500, 1500)
    ]


def _growth(scale: float) -> list[Case]:
    small = scaled(20_000, scale)
    return [
        Case(f"{n:,} rows", a.spread_accounts(n), a.fifth_then_vacuum(n), autovacuum=False)
        for n in (small, 10 * small)
    ]


INDEXES = Scenario("indexes", "One changed index among many", _indexes)
WIDTH = Scenario("width", "WAL per update as the unchanged part of the row widens", _width)
GROWTH = Scenario("growth", "Updates and VACUUM at ten times the rows", _growth)
