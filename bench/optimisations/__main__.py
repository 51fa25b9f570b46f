"""Count what each optimisation saves, in a throwaway server of $PG_CONFIG."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from bench.command import run_command
from bench.optimisations import results
from bench.optimisations.catalog import OPTIMISATIONS, check_against_source, workloads_of
from bench.optimisations.measure import measure
from bench.optimisations.workloads import Workload, workloads
from bench.options import QUICK_SCALE
from bench.results import DEFAULT_FOLDER
from bench.server import Server, throwaway_server
from bench.shapes.catalog import SHAPES
from bench.workload import Profile
from harness.cluster import ClusterError

_NOTHING = "nothing"  # No switch has this name, but asking about it costs what a real one does.


def _possible(server: Server, scale: float) -> dict[str, Workload]:
    known = workloads(scale)
    for name, shape in SHAPES.items():
        if shape.extension and not server.cluster.installation.has_extension(shape.extension):
            print(f"{name} is skipped: the server lacks the extension {shape.extension}")
            del known[name]
    return known


def _trials(
    server: Server, names: Sequence[str], known: Mapping[str, Workload], folder: Path | None
) -> list[results.Trial]:
    counts = cache(lambda workload, disabled: measure(server, known[workload], disabled))
    today, trials = datetime.now(UTC).date().isoformat(), []
    for name in names:
        for workload in workloads_of(name):
            if workload not in known:
                continue
            print(f"{name} on {workload}: {known[workload].title}", flush=True)
            off, on = counts(workload, name), counts(workload, _NOTHING)
            trials.append(results.Trial(name, workload, today, server.version(), off, on))
            if folder:
                results.save(folder, trials[-1])
    print(f"\nThe share that each saves:\n\n{results.savings_table(trials)}")
    return trials


def _check_quickly(server: Server) -> None:
    """Every workload runs on tiny tables, and one switch shows in the counts."""
    known = _possible(server, QUICK_SCALE)
    used = sorted({name for each in OPTIMISATIONS for name in workloads_of(each)} & known.keys())
    for name in sorted(used, key=lambda name: known[name].profile):
        measure(server, replace(known[name], counts_instructions=False), _NOTHING)
    [trial] = _trials(server, ["scan_deletion"], {"queue": known["queue"]}, None)
    if trial.off["instructions"] < 1.03 * trial.on["instructions"]:
        raise ClusterError("a queue costs no more instructions without scan_deletion")
    print(f"bench-optimisations: {len(used) + 1} passed, 0 failed")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.optimisations", description=__doc__)
    add, listed = parser.add_argument, ", ".join(OPTIMISATIONS)
    add("names", nargs="*", metavar="NAME", help=f"any of {listed} (default: all)")
    add("--quick", action="store_true", help="check on tiny tables that all the work runs")
    add("--output", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER", help="for the counts")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.names if name not in OPTIMISATIONS]:
        parser.error(f"no optimisation '{unknown[0]}'; there are: {listed}")
    check_against_source()
    with throwaway_server(Profile.INSTRUCTIONS) as server:
        if args.quick:
            _check_quickly(server)
        else:
            _trials(server, args.names or list(OPTIMISATIONS), _possible(server, 1), args.output)


if __name__ == "__main__":
    run_command("bench-optimisations", main)
