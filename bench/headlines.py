"""The few figures that the manual and the README show, as Markdown."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bench.instructions.results import Count
from bench.results import Figure, Ratio, Result, times
from bench.tables import NONE, table

# A figure that is below this in every one of several rounds is shown, whether or not it is listed.
_CLEAR_LOSS = 0.95


class Headline(NamedTuple):
    work: str
    scenario: str
    label: str  # Or its end, if the rest depends on the scale. The last such figure counts.
    counted: str = ""  # The work in `bench.instructions` that resembles it.
    in_readme: bool = False

    def figure(self, results: Sequence[Result]) -> Figure | None:
        figures = [f for r in results if r.scenario == self.scenario for f in r.figures]
        return next((f for f in reversed(figures) if f.label.endswith(self.label)), None)


GAINS = [
    Headline(
        "Updates of one index in six, a million rows, beyond the cache",
        "beyond-cache",
        "fillfactor 90: updates",
        in_readme=True,
    ),
    Headline("The same, loaded at fillfactor 100", "beyond-cache-100", "fillfactor 100: updates"),
    Headline(
        "Updates of one index in six, cached, in a server-side loop",
        "loop",
        "loop: updates",
        "1-of-6",
        True,
    ),
    Headline("Updates of one index in 64", "indexes", "1 of 64 indexes: updates", "1-of-64", True),
    Headline("A timestamp changes beside a trigram index", "trigram", "trigram index: updates"),
    Headline("Heartbeats of 200 workers", "heartbeat", "200 workers: heartbeats"),
    Headline("A polled job queue", "queue", "polled queue: jobs", in_readme=True),
    Headline(
        "VACUUM after a fifth of the rows changed", "vacuum", "a fifth updated: VACUUM", "vacuum-6"
    ),
    Headline(
        "VACUUM beyond the cache, after one index in 16 changed in 2% of ten million rows",
        "vacuum-scale",
        "rows: 2% updated",
        in_readme=True,
    ),
]
_FIFTH = "after a fifth of the rows changed"
LOSSES = [
    Headline("Inserts", "parity", "writes: inserts", "inserts"),
    Headline("HOT updates", "parity", "writes: HOT updates", "hot"),
    Headline("Updates of one index in two", "indexes", "1 of 2 indexes: updates", "1-of-2"),
    Headline(
        "Updates of five indexes in six",
        "parity",
        "writes: updates of every index but the key",
        "5-of-6",
    ),
    Headline("Updates of every index", "parity", "writes: updates of every index", "6-of-6"),
    Headline("Upserts over 100 keys", "upsert", "100 keys: 4 clients", "upserts"),
    Headline("One write to three reads", "cached", "one write, three reads: mix"),
    Headline("Lookups right after updates", "cached", "fillfactor 90: reads afterwards", "lookups"),
    Headline(
        "Lookups after updates, under an old snapshot",
        "held-snapshot",
        "snapshot held: reads afterwards",
    ),
    Headline(
        "Index scans of a vacuumed table", "parity", "vacuumed table: index scans", "clean-scan"
    ),
    *(
        Headline(
            f"{kind.capitalize()} scans {_FIFTH}",
            "stale-scans",
            f"a fifth updated: {kind} scans",
            f"ordered-{kind}",
        )
        for kind in ("index", "index-only", "bitmap")
    ),
]

Measured = list[tuple[Headline, Figure, Ratio]]


def _measured(headlines: Sequence[Headline], results: Sequence[Result]) -> Measured:
    figures = ((headline, headline.figure(results)) for headline in headlines)
    return [(h, f, speed) for h, f in figures if f and (speed := f.speedup())]


def gains(results: Sequence[Result]) -> Measured:
    return _measured(GAINS, results)


def losses(results: Sequence[Result]) -> Measured:
    listed = [headline.figure(results) for headline in (*GAINS, *LOSSES)]
    others = [
        Headline(f"{result.title} ({figure.label})", result.scenario, figure.label)
        for result in results
        for figure in result.figures
        if figure not in listed
    ]
    clear = [row for row in _measured(others, results) if row[2].low < row[2].high < _CLEAR_LOSS]
    return _measured(LOSSES, results) + clear


def _wal(figure: Figure) -> str:
    saving = figure.wal_saving()
    return times(saving.median) if saving else NONE


def manual_table(measured: Measured, counts: Mapping[str, Count]) -> str:
    def instructions(name: str) -> str:
        return f"{counts[name].saving:.2f}×" if name in counts else NONE

    rows = [[h.work, str(speed), _wal(f), instructions(h.counted)] for h, f, speed in measured]
    return table(["Work", "Speed", "Less WAL", "Fewer instructions"], rows, padded=False)


def readme_table(results: Sequence[Result]) -> str:
    rows = [[h.work, times(s.median), _wal(f)] for h, f, s in gains(results) if h.in_readme]
    if measured := losses(results):
        worst, figure, speed = min(measured, key=lambda row: row[2].median)
        work = worst.work[0].lower() + worst.work[1:]
        rows.append([f"A loss: {work}", times(speed.median), _wal(figure)])
    return table(["Work", "Speed", "Less WAL"], rows, padded=False)
