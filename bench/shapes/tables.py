"""The shapes' results as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from bench.results import times
from bench.shapes.catalog import SHAPES
from bench.shapes.results import Comparison
from bench.shapes.shape import Shape
from bench.tables import NONE, table

PUBLISHED_CLIENTS = (1, 4)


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


def _credit(shape: Shape) -> str:
    return ", ".join(f"[{name}]({address})" for name, address in shape.source.links.items())


def summary_table(measured: Sequence[Comparison]) -> str:
    """The greatest gain first."""
    shapes = _by_shape(measured, PUBLISHED_CLIENTS)
    shapes.sort(key=lambda row: -next(run.wal_saving for run in row[1] if run))
    rows = [
        [shape.kind, _credit(shape), *(times(run.wal_saving) if run else NONE for run in runs)]
        for shape, runs in shapes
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
