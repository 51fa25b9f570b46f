"""Throughput and WARM share over time, as SVG: a row of two charts for each traced figure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import matplotlib.figure
from matplotlib.axes import Axes

from bench.results import Result, Sample
from bench.workload import Variant

_STYLES = {
    Variant.HEAP: ("heap", "#0072b2", "solid"),
    Variant.WARM: ("warm", "#d55e00", "solid"),
    Variant.MINIMAL: ("minimal limit", "#555555", "dashed"),
    Variant.HOT: ("HOT limit", "#555555", "dotted"),
}
# Text stays text, and equal results give an equal file.
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "warm", "font.size": 9})


def _draw(chart: Axes, variant: Variant, samples: Sequence[Sample], field: str) -> None:
    """For each second, the median of that field of its ticks over the rounds."""
    values = defaultdict(list)
    for tick in sorted((t for sample in samples for t in sample.trace), key=lambda t: t.second):
        if (value := getattr(tick, field)) is not None:
            values[round(tick.second)].append(value)
    label, color, style = _STYLES[variant]
    chart.plot([*values], [*map(median, values.values())], label=label, color=color, ls=style)


def write_plot(result: Result, folder: Path) -> Path | None:
    """Write the scenario's plot, if a traced step lasted long enough to have one."""
    path = folder / f"{result.scenario}.svg"
    traced = [f for f in result.figures if any(s.trace for s in f.samples[Variant.WARM])]
    if not traced:
        path.unlink(missing_ok=True)
        return None
    plot = matplotlib.figure.Figure(figsize=(9, 0.3 + 2.3 * len(traced)), layout="constrained")
    rows = plot.subplots(len(traced), 2, sharex="row", squeeze=False)
    for figure, (rates, shares) in zip(traced, rows, strict=True):
        for variant, samples in figure.samples.items():
            _draw(rates, variant, samples, "rate")
        _draw(shares, Variant.WARM, figure.samples[Variant.WARM], "warm_share")
        rates.set(ylabel=f"{figure.unit}s a second", ylim=(0, 1.1 * rates.dataLim.y1))
        rates.yaxis.set_major_formatter("{x:,.0f}")
        shares.set(ylabel="WARM share", ylim=(-0.05, 1.05))
        shares.yaxis.set_major_formatter("{x:.0%}")
        for chart in (rates, shares):
            chart.set(title=figure.label, xlabel="seconds", xlim=(0, None))
            chart.grid(axis="y", color="#dddddd")
    lines = {line.get_label(): line for chart in plot.axes for line in chart.lines}
    plot.legend(handles=lines.values(), loc="outside upper left", ncols=4, frameon=False)
    plot.savefig(path, metadata={"Date": None})
    return path
