"""Count the instructions of heap and of warm, in a throwaway server of $PG_CONFIG."""

from __future__ import annotations

import argparse
from datetime import UTC, datetime
from pathlib import Path

from bench.command import run_command
from bench.instructions import callgrind, results
from bench.instructions.catalog import ROWS, works
from bench.results import DEFAULT_FOLDER
from bench.server import throwaway_server
from bench.workload import Profile, Variant

_QUICK_ROWS = 1000
_QUICK_WORK = ["1-of-6", "vacuum-2"]


def main() -> None:
    names = [work.name for work in works(ROWS)]
    parser = argparse.ArgumentParser(prog="python3 -m bench.instructions", description=__doc__)
    add = parser.add_argument
    add("work", nargs="*", metavar="WORK", help=f"any of {', '.join(names)} (default: all)")
    add("--quick", action="store_true", help="check on tiny tables that counting works")
    add("--output", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER", help="for the counts")
    add("--profiles", type=Path, metavar="FOLDER", help="keeps files for callgrind_annotate")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.work if name not in names]:
        parser.error(f"no work '{unknown[0]}'; there are: {', '.join(names)}")
    wanted = args.work or (_QUICK_WORK if args.quick else names)
    chosen = [work for work in works(_QUICK_ROWS if args.quick else ROWS) if work.name in wanted]
    today = datetime.now(UTC).date().isoformat()
    print(f"{'Work':18} {'Heap':>13} {'Warm':>13}  Heap / warm")
    with throwaway_server(Profile.INSTRUCTIONS) as server:
        for work in chosen:
            heap, warm = (
                callgrind.count(server, work, variant, args.profiles)
                for variant in (Variant.HEAP, Variant.WARM)
            )
            count = results.Count(work.name, today, server.version(), heap, warm)
            print(f"{work.name:18} {heap:13,} {warm:13,}  {count.saving:.3f}", flush=True)
            if not args.quick:
                results.save(args.output, [count])
    if args.quick:
        print(f"bench-instructions: {len(chosen)} passed, 0 failed")


if __name__ == "__main__":
    run_command("bench-instructions", main)
