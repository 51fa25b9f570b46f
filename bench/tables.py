"""Results as Markdown tables, padded so that they also read well in a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from bench.results import Figure, Metric, Result, rate, times, wal_each
from bench.workload import Variant

NONE = "–"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], *, padded: bool = True) -> str:
    """Padding only hinders where cells hold links or sentences."""
    columns = zip(header, *rows, strict=True)
    widths = [max(3, *map(len, column)) if padded else 3 for column in columns]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))} |"
        for row in (header, rule, *rows)
    )


def _both(figure: Figure, metric: Metric, form: str = ",.0f", unit: float = 1) -> str:
    values = (figure.median(variant, metric) / unit for variant in (Variant.HEAP, Variant.WARM))
    return " / ".join(format(value, form) for value in values)


def _megabytes(figure: Figure, name: str) -> str:
    return _both(figure, attrgetter(name), ",.1f", 2**20)


def _limit(figure: Figure, variant: Variant) -> str:
    ratios = (figure.speedup(variant), figure.wal_saving(variant))
    return ", ".join(times(ratio.median) for ratio in ratios if ratio) or NONE


def _limits(figure: Figure) -> list[str]:
    return [_limit(figure, Variant.MINIMAL), _limit(figure, Variant.HOT)]


_LIMITS = ["Minimal limit", "HOT limit"]


def speed_table(result: Result) -> str:
    header = ["Case", "Per second, heap / warm", "Speed", "WAL bytes each, heap / warm", "Less WAL"]
    rows = [
        [
            f.label,
            f"{_both(f, rate)} {f.unit}s",
            str(f.speedup()),
            _both(f, wal_each),
            str(f.wal_saving() or NONE),
            NONE if (share := f.warm_share()) is None else f"{share:.1%}",
            *_limits(f),
        ]
        for f in result.figures
    ]
    return table([*header, "WARM share", *_LIMITS], rows)


def conditions_table(result: Result) -> str:
    header = ["Case (heap / warm)", "Rows", "Clients", "Rounds", "Seconds"]
    header += ["Table MB", "Indexes MB", "Peak memory MB", "Autovacuums", "Checkpoints"]
    rows = [
        [
            f.label,
            f"{f.rows:,}",
            str(f.clients),
            str(len(f.samples[Variant.HEAP])),
            _both(f, attrgetter("seconds"), ".2f"),
            *(_megabytes(f, name) for name in ("table_bytes", "index_bytes", "peak_memory")),
            *(_both(f, attrgetter(name), "g") for name in ("autovacuums", "checkpoints")),
        ]
        for f in result.figures
    ]
    return table(header, rows)


def costs_table(result: Result) -> str:
    """What each VACUUM cost, and how many times less than heap's."""

    def cost(figure: Figure, name: str, form: str = ",.0f", unit: float = 1) -> str:
        saving = figure.ratio(Variant.HEAP, Variant.WARM, attrgetter(name))
        both = _both(figure, attrgetter(name), form, unit)
        return f"{both} ({saving.median:.1f}×)" if saving else both

    header = ["Case (heap / warm)", "Rounds", "Blocks read", "Blocks dirtied", "WAL MB", "Seconds"]
    rows = [
        [
            f.label,
            str(len(f.samples[Variant.HEAP])),
            cost(f, "blocks_read"),
            cost(f, "blocks_dirtied"),
            cost(f, "wal_bytes", unit=2**20),
            cost(f, "seconds", ".1f"),
            *(_megabytes(f, name) for name in ("peak_memory", "table_bytes", "index_bytes")),
        ]
        for f in result.figures
    ]
    return table([*header, "Peak memory MB", "Table MB", "Indexes MB"], rows)


def scenario_tables(result: Result) -> str:
    if any(f.median(Variant.HEAP, attrgetter("blocks_read")) for f in result.figures):
        return costs_table(result)
    return f"{speed_table(result)}\n\n{conditions_table(result)}"
