"""The ratios to heap that the project aims for, each tied to the figure that measures it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from bench.results import Figure, Result


class Target(NamedTuple):
    measure: str
    scenario: str
    label: str
    speedup: float
    wal_saving: float | None = None

    def figure(self, results: Sequence[Result]) -> Figure | None:
        figures = (f for r in results if r.scenario == self.scenario for f in r.figures)
        return next((figure for figure in figures if figure.label == self.label), None)


_WRITES = ("inserts", "HOT updates", "updates of every index", "updates of every index but the key")
_SCANS = ("index scans", "index-only scans", "bitmap scans")

TARGETS = [
    Target("Beyond the cache", "beyond-cache", "fillfactor 90: updates", 2.2, 2.8),
    Target("Cached, in a server-side loop", "loop", "loop: updates", 3.3, 2.6),
    Target("One of 64 indexes changed", "indexes", "1 of 64 indexes: updates", 4.5, 15),
    Target("Polled job queue", "queue", "polled queue: jobs", 1.2),
    *(Target(w[0].upper() + w[1:], "parity", f"writes: {w}", 0.97) for w in _WRITES),
    *(
        Target(f"Vacuumed table: {scans}", "parity", f"vacuumed table: {scans}", 0.97)
        for scans in ("sequential scans", *_SCANS)
    ),
    *(
        Target(f"A fifth updated: {scans}", "stale-scans", f"a fifth updated: {scans}", 0.9)
        for scans in (*_SCANS, "one whole index scan")
    ),
    Target("A fifth updated: VACUUM", "vacuum", "a fifth updated: VACUUM", 1),
]
