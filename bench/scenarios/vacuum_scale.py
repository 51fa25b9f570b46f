"""VACUUM of a table with 16 indexes, far beyond the cache, at two sizes."""

from __future__ import annotations

from dataclasses import replace

from bench.scenarios.sizes import counters
from bench.workload import Case, Profile, Scenario, Step, scaled

_STATEMENTS = "CREATE EXTENSION pg_stat_statements"


def _update(one_in: int, remainder: int) -> str:
    return f"UPDATE counters SET n = hashint4(n # id) WHERE id % {one_in} = {remainder};"


_CHANGES = {
    "0.5% updated": _update(200, 0),
    "2% updated": _update(50, 1),
    "2% updated, 0.1% deleted": _update(50, 2) + "DELETE FROM counters WHERE id % 1000 = 3;",
}


def _case(rows: int, rounds: int) -> Case:
    table = replace(counters(rows, 14, start="hashint8(-i)"), before=_STATEMENTS)
    # With no workers, like autovacuum.
    script = "VACUUM (PARALLEL 0) counters;"
    once = Step("", script, transactions=1, clients=1, operations=rows, unit="row", cheap=False)
    steps = [replace(once, name=name, before=sql) for name, sql in _CHANGES.items()]
    return Case(f"{rows:,} rows", table, steps, rounds, full_rounds=rounds, autovacuum=False)


def _cases(scale: float) -> list[Case]:
    small = scaled(1_000_000, scale)
    return [_case(small, rounds=3), _case(10 * small, rounds=1)]


VACUUM_SCALE = Scenario(
    "vacuum-scale", "VACUUM beyond the cache, with one of 16 indexes changed", _cases, Profile.COLD
)
