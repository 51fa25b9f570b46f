"""The shapes' results as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from bench.results import times
from bench.shapes.catalog import SHAPES
from bench.shapes.results import Comparison
from bench.shapes.shape import Shape
from bench.tables import NONE, table

PUBLISHED_CLIENTS = (1, 4)

# The README has a line for each.
_KINDS = {
    "A status or a timestamp beside dozens of indexes": "gitlab-touch gitlab-life temporal",
    "Heartbeats, sessions and tokens": "shellhub multica neutree discourse",
    "Upserted counters, balances and objects": "rollup positions relstorage",
    "Job and message queues": "pgmq oban goodjob",
    "Documents and text": "gitlab-issues gitlab-edits medplum medplum-tag nango",
    "Embeddings, with another column updated": "pgvector pgvector-rows",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}

_DETAILS: Mapping[str, Callable[[Comparison], str]] = {
    "Less WAL": lambda c: times(c.wal_saving),
    "Fewer buffers": lambda c: times(c.heap.buffers / c.warm.buffers),
    "WARM": lambda c: f"{c.warm.warm_updates / c.warm.updates:.0%}",
    "HOT": lambda c: f"{c.warm.hot_updates / c.warm.updates:.0%}",
    "Page full": lambda c: f"{c.warm.page_full_updates / c.warm.updates:.0%}",
    "HOT on heap": lambda c: f"{c.heap.hot_updates / c.heap.updates:.0%}",
    "Table size": lambda c: times(c.warm.table_bytes / c.heap.table_bytes),
    "Index size": lambda c: times(c.warm.index_bytes / c.heap.index_bytes),
    "Fillfactor": lambda c: str(c.warm.fillfactor),
}


def _by_shape(
    measured: Sequence[Comparison], clients: Sequence[int]
) -> list[tuple[Shape, list[Comparison | None]]]:
    """The shapes that have results, each with its comparison for every number of clients."""
    found = {(each.shape, each.clients): each for each in measured}
    rows = [(shape, [found.get((name, n)) for n in clients]) for name, shape in SHAPES.items()]
    return [(shape, runs) for shape, runs in rows if any(runs)]


def _credit(*shapes: Shape) -> str:
    links = {name: address for shape in shapes for name, address in shape.source.links.items()}
    return ", ".join(f"[{name}]({address})" for name, address in links.items())


def _span(savings: Sequence[float]) -> str:
    ends = [times(pick(savings)) for pick in (min, max) if savings]
    return " to ".join(dict.fromkeys(ends)) or NONE


def summary_table(measured: Sequence[Comparison]) -> str:
    """A line for each kind of table, with its lowest and highest gain. The greatest comes first."""
    if missing := SHAPES.keys() - _KIND_OF.keys():
        raise ValueError(f"the shape '{min(missing)}' is in none of the README's kinds of table")
    kinds: dict[str, list[Comparison]] = {}
    for run in sorted(measured, key=lambda run: -run.wal_saving):
        if run.shape in SHAPES and run.clients in PUBLISHED_CLIENTS:
            kinds.setdefault(_KIND_OF[run.shape], []).append(run)
    rows = [
        [
            kind,
            _credit(*(SHAPES[name] for name in sorted({run.shape for run in runs}))),
            *(_span([r.wal_saving for r in runs if r.clients == n]) for n in PUBLISHED_CLIENTS),
        ]
        for kind, runs in kinds.items()
    ]
    savings = [f"Less WAL, {n} client{'s' * (n > 1)}" for n in PUBLISHED_CLIENTS]
    return table(["Kind of table", "Modelled on", *savings], rows, padded=False)


def details_table(measured: Sequence[Comparison], clients: Sequence[int]) -> str:
    """Each cell has a figure for every number of clients."""
    rows = [
        [
            f"`{shape.name}`",
            *(" / ".join(show(run) if run else NONE for run in runs) for show in _DETAILS.values()),
        ]
        for shape, runs in _by_shape(measured, clients)
    ]
    return table([f"Shape, clients: {' / '.join(map(str, clients))}", *_DETAILS], rows)


def sources_table() -> str:
    header = ["Shape", "Kind of table", "Rows", "Indexes", "Fillfactor", "Source"]
    rows = [
        [
            f"`{shape.name}`",
            shape.kind,
            *(f"{n:,}" for n in (shape.rows, 1 + len(shape.indexes), shape.fillfactor)),
            f"{_credit(shape)}: {shape.source.read}",
            shape.source.assumed,
        ]
        for shape in SHAPES.values()
    ]
    return table([*header, "Assumed"], rows, padded=False)


def conditions(measured: Sequence[Comparison]) -> str:
    runs = sorted({(each.date, each.server, each.hardware) for each in measured})
    return "\n".join(f"Measured on {date}: {server}, {machine}." for date, server, machine in runs)
