"""Runs a scenario: its cases, in alternating rounds."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from functools import partial

from bench.measure import Meter
from bench.options import Options
from bench.results import Figure, Result, Sample, Tick, rate, wal_each
from bench.server import Server, hardware, held_snapshot
from bench.workload import Case, Profile, Scenario, Step, Variant
from harness.cluster import ClusterError


def schedule(case: Case, options: Options) -> list[tuple[int, Variant]]:
    """Rounds and variants in running order. Heap and warm take turns at going first."""
    has_limits = case.with_limits and any(step.cheap for step in case.steps)
    limits = case.table.limits() if has_limits else []
    runs: list[tuple[int, Variant]] = []
    for number in range(1, options.rounds_of(case, Variant.HEAP) + 1):
        pair = [Variant.HEAP, Variant.WARM]
        order = [*(pair if number % 2 else reversed(pair)), *limits]
        runs += [(number, v) for v in order if number <= options.rounds_of(case, v)]
    return runs


def steps_of(case: Case, variant: Variant) -> list[Step]:
    return [step for step in case.steps if step.cheap or not variant.is_limit]


def timed_seconds(scenario: Scenario, options: Options) -> int:
    """How long the steps that run by the clock take together."""
    lengths = (
        options.length_of(step)
        for case in scenario.cases(options.scale)
        for _, variant in schedule(case, options)
        for step in steps_of(case, variant)
    )
    return sum(amount for option, amount in lengths if option == "--time")


def run_scenario(server: Server, scenario: Scenario, options: Options) -> Result:
    started = time.monotonic()
    server.use(scenario.profile)
    result = Result(
        scenario=scenario.name,
        title=scenario.title,
        date=datetime.now(UTC).date().isoformat(),
        hardware=hardware(),
        server=server.version(),
        preset=options.preset,
        settings=server.settings,
        notes=list(server.notes),
    )
    if options.warm_method == "heap":
        result.notes.append("A heap table stands in for warm: the ratios show noise alone.")
    for note in result.notes:
        print(f"  {note}", file=sys.stderr)
    for case in scenario.cases(options.scale):
        result.figures += _run_case(server, case, options)
    result.seconds = round(time.monotonic() - started, 1)
    return result


def _run_case(server: Server, case: Case, options: Options) -> list[Figure]:
    runs = schedule(case, options)
    scripts = {variant: case.table.script(variant, options.warm_method) for _, variant in runs}
    server.set_autovacuum(False)
    server.unload_all_but(scripts.values())
    with server.preparing():
        templates = {variant: server.load(script) for variant, script in scripts.items()}
    server.set_autovacuum(case.autovacuum)
    figures = {
        step.name: Figure(case.name, step.name, step.unit, case.table.rows, step.clients)
        for step in case.steps
    }
    for number, variant in runs:
        with server.copy_of(templates[variant]) as dbname:
            for step, sample in _run_round(server, dbname, case, variant, number, options):
                figures[step.name].samples.setdefault(variant, []).append(sample)
    return list(figures.values())


def _run_round(
    server: Server, dbname: str, case: Case, variant: Variant, number: int, options: Options
) -> Iterator[tuple[Step, Sample]]:
    def new_meter() -> closing[Meter]:
        return closing(Meter(server, dbname, case.table))

    is_warm = variant is Variant.WARM and server.with_extension
    can_be_cheap = is_warm and case.table.fillfactor < 100 and case.table.changed

    def require_cheap(step: Step, warm_updates: int) -> None:
        if can_be_cheap and not warm_updates:
            raise ClusterError(f"no update of '{case.name}: {step.name}' took the cheap path")

    if server.profile is Profile.CACHED:
        with new_meter() as meter:
            meter.prewarm()
    with held_snapshot(server.cluster, dbname) if case.hold_snapshot else nullcontext():
        for step in steps_of(case, variant):
            if step.before:
                with server.preparing(), new_meter() as meter:
                    require_cheap(step, meter.prepare(step.before))
            label = f"  {case.name}: {step.name}, round {number}, {variant:7}"
            seed = 100 * number + case.steps.index(step)
            with new_meter() as meter:
                sample = meter.run(step, options.length_of(step), seed, partial(_show_tick, label))
            _show(f"{label} {rate(sample):11,.0f}/s {wal_each(sample):9,.0f} B of WAL each", "\n")
            if step.cheap:
                require_cheap(step, sample.warm_updates)
            yield step, sample


def _show_tick(label: str, tick: Tick) -> None:
    if sys.stderr.isatty():
        _show(f"{label} {tick.rate:11,.0f}/s at {tick.second:.0f} s", "")
    elif round(tick.second) % 30 == 0:
        _show(f"{label} {tick.rate:11,.0f}/s at {tick.second:.0f} s", "\n")


def _show(line: str, end: str) -> None:
    erase = "\r\033[K" if sys.stderr.isatty() else ""
    print(erase + line, end=end, file=sys.stderr, flush=True)
