"""The WARM proposal's benchmark, and the questions that its author left open."""

from __future__ import annotations

from dataclasses import replace

from bench.scenarios import accounts as a
from bench.workload import Case, Profile, Scenario, Step, scaled

_MIX = (
    a.PROPOSAL.script
    + """\\set other random(1, :rows)
SELECT * FROM pgbench_accounts WHERE aid = :other;
SELECT * FROM pgbench_accounts WHERE filler1 = md5(:other || ':0');
SELECT aid FROM pgbench_accounts WHERE abalance > :delta ORDER BY abalance LIMIT 10;
"""
)


def _proposal(rows: int, fillfactor: int, seconds: int, rounds: int) -> Case:
    updates = replace(a.PROPOSAL, seconds=seconds, traced=True)
    return Case(
        f"fillfactor {fillfactor}", a.accounts(rows, fillfactor), [updates, a.READS], rounds
    )


def _cached(scale: float) -> list[Case]:
    rows = scaled(a.ROWS, scale)
    table = a.accounts(rows)
    most = replace(
        table, changed=table.changed + table.unchanged[:3], unchanged=table.unchanged[3:]
    )
    return [
        _proposal(rows, 100, seconds=3, rounds=2),
        _proposal(rows, 90, seconds=3, rounds=2),
        Case("one write, three reads", table, [Step("mix", _MIX, clients=16)]),
        Case(
            "4 of 6 indexes changed",
            most,
            [Step("updates", a.update(*a.new_fillers(3)), clients=16)],
        ),
    ]


def _beyond_cache(scale: float, fillfactor: int) -> list[Case]:
    """A round outlasts several autovacuums. Full pages first need time to make room."""
    updates = replace(a.PROPOSAL, seconds=20, full_seconds=300, traced=True)
    settling = [replace(updates, name="settling", full_seconds=60)] if fillfactor == 100 else []
    table = a.accounts(scaled(1_000_000, scale), fillfactor)
    steps = [*settling, updates, a.READS]
    name, rounds = f"fillfactor {fillfactor}", 1 if settling else 2
    return [Case(name, table, steps, rounds=1, full_rounds=rounds, with_limits=False)]


BEYOND_CACHE = Scenario(
    "beyond-cache",
    "The proposal's table and script, far beyond the cache",
    lambda scale: _beyond_cache(scale, 90),
    Profile.BEYOND_CACHE,
)
BEYOND_CACHE_FULL_PAGES = Scenario(
    "beyond-cache-100",
    "The proposal's table and script, far beyond the cache, with full pages",
    lambda scale: _beyond_cache(scale, 100),
    Profile.BEYOND_CACHE,
)
LOOP = Scenario(
    "loop",
    "The proposal's table, cached, updated in a server-side loop",
    lambda scale: [
        Case("loop", a.accounts(scaled(a.ROWS, scale)), [replace(a.LOOP, seconds=2)], rounds=5)
    ],
)
CACHED = Scenario("cached", "The proposal's table and script, cached", _cached)
