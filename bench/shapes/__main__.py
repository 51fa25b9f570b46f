"""Measure what real tables gain from `warm_adopt` alone, in a throwaway server of $PG_CONFIG."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench import report
from bench.command import positive_integer, run_command
from bench.results import DEFAULT_FOLDER, times
from bench.server import throwaway_server
from bench.shapes import results, tables
from bench.shapes.catalog import SHAPES
from bench.shapes.runner import compare, estimate
from bench.shapes.shape import Shape
from bench.workload import Profile


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python3 -m bench.shapes", description=__doc__)
    add = parser.add_argument
    add("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)} (default: all)")
    add("--quick", action="store_true", help="check on tiny tables that every shape runs")
    add("--estimate", action="store_true", help="also print what warm_estimate_database foresees")
    add(
        "--clients",
        type=positive_integer,
        action="append",
        metavar="N",
        help="how many share the work; may be repeated (default: 1 and 4)",
    )
    add(
        "--output",
        type=Path,
        metavar="FOLDER",
        help=f"for {results.FILE_NAME} (default: bench/results; none with --quick)",
    )
    return parser


def _run(
    shapes: Sequence[Shape], clients: Sequence[int], folder: Path, *, estimates: bool
) -> list[results.Comparison]:
    folder.mkdir(parents=True, exist_ok=True)
    measured = []
    with throwaway_server(Profile.SHAPES) as server:
        for number, shape in enumerate(shapes, 1):
            print(f"[{number}/{len(shapes)}] {shape.name}: {shape.kind}", flush=True)
            if shape.extension and not server.cluster.installation.has_extension(shape.extension):
                print(f"  skipped: the server lacks the extension {shape.extension}")
                continue
            started = time.monotonic()
            runs = [compare(server, shape, count) for count in clients]
            results.save(folder, runs)
            measured += runs
            savings = " / ".join(times(run.wal_saving) for run in runs)
            print(f"  {savings} less WAL; took {time.monotonic() - started:.0f} s", flush=True)
            if estimates:
                print(f"  estimated: {estimate(server, shape)}", flush=True)
    return measured


def main() -> None:
    parser = _parser()
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.shapes if name not in SHAPES]:
        parser.error(f"no shape '{unknown[0]}'; there are: {', '.join(SHAPES)}")
    shapes = [SHAPES[name] for name in dict.fromkeys(args.shapes or SHAPES)]
    if args.quick:
        shapes = [shape.shrunk() for shape in shapes]
    clients = sorted(set(args.clients or tables.PUBLISHED_CLIENTS))
    with tempfile.TemporaryDirectory(prefix="warm-shapes-") as scratch:
        folder = args.output or (Path(scratch) if args.quick else DEFAULT_FOLDER)
        measured = _run(shapes, clients, folder, estimates=args.estimate)
        if measured:
            print(f"\n{tables.details_table(measured, clients)}\n")
        if args.quick:  # Show that the results can be published.
            report.try_out(folder)
            print(f"bench-shapes: {len(measured)} passed, 0 failed")
        if measured and folder != Path(scratch):
            print(f"The results are in {folder / results.FILE_NAME}")


if __name__ == "__main__":
    run_command("bench-shapes", main)
