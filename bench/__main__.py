"""Measure warm against heap with pgbench, in a throwaway server of $PG_CONFIG."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench import report, results, tables
from bench.command import positive_integer, positive_number, run_command
from bench.headlines import GAINS, LOSSES
from bench.options import QUICK_SCALE, Options
from bench.plots import write_plot
from bench.runner import run_scenario, timed_seconds
from bench.scenarios import SCENARIOS
from bench.server import throwaway_server
from bench.workload import Scenario
from harness.cluster import ClusterError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help="what to run (default: all; see --list)")
    add("--list", action="store_true", help="show the scenarios and their timed seconds")
    presets = parser.add_mutually_exclusive_group()
    for name, purpose in (
        ("short", "everything in about half an hour"),
        ("quick", "check on tiny tables that every scenario runs; judge no times"),
    ):
        presets.add_argument(
            f"--{name}", dest="preset", action="store_const", const=name, help=purpose
        )
    add("--duration", type=positive_integer, metavar="SECONDS", help="of every timed step")
    add("--rounds", type=positive_integer, metavar="N", help="of every case")
    add("--scale", type=positive_number, metavar="FACTOR", help="multiplies the row counts")
    add("--noise", action="store_true", help="measure heap against heap")
    add(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for JSON and plots (default: bench/results; none with --quick or --noise)",
    )
    return parser


def _run(scenarios: Sequence[Scenario], options: Options, folder: Path) -> list[results.Result]:
    folder.mkdir(parents=True, exist_ok=True)
    with_extension = options.warm_method == "warm"
    with throwaway_server(scenarios[0].profile, with_extension=with_extension) as server:
        for number, scenario in enumerate(scenarios, 1):
            print(f"[{number}/{len(scenarios)}] {scenario.name}: {scenario.title}", flush=True)
            result = run_scenario(server, scenario, options)
            result.save(folder)
            write_plot(result, folder)
            print(f"\n{tables.scenario_tables(result)}\n")
            print(f"{scenario.name} took {result.seconds:.0f} s\n", flush=True)
    return results.load(folder, [scenario.name for scenario in scenarios])


def _check_report(measured: Sequence[results.Result], folder: Path) -> None:
    """Show that the results can be published, and that no headline has lost its figure."""
    names = {result.scenario for result in measured}
    for headline in (*GAINS, *LOSSES):
        if headline.scenario in names and headline.figure(measured) is None:
            raise ClusterError(f"no figure measures '{headline.work}'")
    report.try_out(folder)


def main() -> None:
    parser = _parser()
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario '{unknown[0]}'; there are: {', '.join(SCENARIOS)}")
    scenarios = [SCENARIOS[name] for name in dict.fromkeys(args.scenarios or SCENARIOS)]
    quick = args.preset == "quick"
    options = Options(
        preset=args.preset or "full",
        duration=args.duration,
        rounds=args.rounds,
        scale=args.scale or (QUICK_SCALE if quick else 1),
        warm_method="heap" if args.noise else "warm",
    )
    seconds = [timed_seconds(scenario, options) for scenario in scenarios]
    if args.list:
        rows = [[s.name, str(n), s.title] for s, n in zip(scenarios, seconds, strict=True)]
        print(tables.table(["Scenario", "Timed seconds", "What it measures"], rows))
        return
    if sum(seconds):
        print(f"The timed steps take {sum(seconds) / 60:.1f} minutes; loading tables adds to that.")
    with tempfile.TemporaryDirectory(prefix="warm-bench-") as scratch:
        folder = args.output or (Path(scratch) if quick or args.noise else results.DEFAULT_FOLDER)
        measured = _run(scenarios, options, folder)
        if quick:
            _check_report(measured, folder)
            print(f"bench: {len(measured)} passed, 0 failed")
        if folder != Path(scratch):
            print(f"JSON and plots are in {folder}")


if __name__ == "__main__":
    run_command("bench", main)
