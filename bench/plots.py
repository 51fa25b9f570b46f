"""Throughput and WARM share over time, as SVG: a row of two charts for each traced figure."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from statistics import median

from bench.results import Figure, Result, Sample, Tick
from bench.workload import Variant

Line = list[tuple[int, float]]

_WIDTH, _HEIGHT = 420, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 400, 30, 170
_LEGEND = 26
_STYLES = {
    Variant.HEAP: 'stroke="#0072b2" stroke-width="2"',
    Variant.WARM: 'stroke="#d55e00" stroke-width="2"',
    Variant.MINIMAL: 'stroke="#555" stroke-dasharray="6 3"',
    Variant.HOT: 'stroke="#555" stroke-dasharray="2 3"',
}
_NAMES = {Variant.MINIMAL: "minimal limit", Variant.HOT: "HOT limit"}


def _line(samples: Sequence[Sample], value: Callable[[Tick], float | None]) -> Line:
    """For each second, the median over the rounds."""
    seconds = defaultdict(list)
    for tick in (tick for sample in samples for tick in sample.trace):
        if (number := value(tick)) is not None:
            seconds[round(tick.second)].append(number)
    return sorted((second, median(numbers)) for second, numbers in seconds.items())


def _axis(highest: float) -> range:
    """Round whole numbers from zero to `highest` or just beyond."""
    highest = max(highest, 1)
    power = 10 ** max(0, math.floor(math.log10(highest / 5)))
    step = next(n * power for n in (1, 2, 5, 10) if n * power * 5 >= highest)
    return range(0, math.ceil(highest / step) * step + 1, step)


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _chart(title: str, lines: Mapping[Variant, Line], xs: range, ys: range) -> str:
    def x_of(second: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * second / xs[-1]

    def y_of(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * value / ys[-1]

    parts = [_text(8, 16, title, "start"), _text((_LEFT + _RIGHT) / 2, _BOTTOM + 30, "seconds")]
    parts += [_text(x_of(x), _BOTTOM + 15, str(x)) for x in xs]
    for y in ys:
        parts.append(f'<path d="M{_LEFT} {y_of(y):.0f}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 6, y_of(y) + 4, f"{y:,}", "end"))
    for variant, line in lines.items():
        points = " ".join(f"{x_of(x):.1f},{y_of(y):.1f}" for x, y in line)
        parts.append(f'<polyline points="{points}" fill="none" {_STYLES[variant]}/>')
    return "\n".join(parts)


def _charts(figure: Figure) -> list[str]:
    rates = {v: _line(samples, lambda tick: tick.rate) for v, samples in figure.samples.items()}
    points = [point for line in rates.values() for point in line]
    if not points:
        return []
    xs, ys = _axis(max(x for x, _ in points)), _axis(max(y for _, y in points))
    charts = [_chart(f"{figure.case}: {figure.unit}s a second", rates, xs, ys)]
    if shares := _line(figure.samples[Variant.WARM], lambda tick: tick.warm_share):
        percent = {Variant.WARM: [(second, 100 * share) for second, share in shares]}
        charts.append(_chart(f"{figure.case}: WARM share, %", percent, xs, _axis(100)))
    return charts


def write_plot(result: Result, folder: Path) -> Path | None:
    """Write the scenario's plot, if a traced step lasted long enough to have one."""
    path = folder / f"{result.scenario}.svg"
    rows = [charts for figure in result.figures if (charts := _charts(figure))]
    if not rows:
        path.unlink(missing_ok=True)
        return None
    width, height = 2 * _WIDTH, _LEGEND + len(rows) * _HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    drawn = [v for v in _STYLES if any(v in figure.samples for figure in result.figures)]
    for place, variant in enumerate(drawn):
        parts.append(f'<path d="M{8 + 130 * place} 12h24" {_STYLES[variant]}/>')
        parts.append(_text(38 + 130 * place, 16, _NAMES.get(variant, variant), "start"))
    parts += [
        f'<g transform="translate({column * _WIDTH} {_LEGEND + row * _HEIGHT})">\n{chart}\n</g>'
        for row, charts in enumerate(rows)
        for column, chart in enumerate(charts)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")
    return path
