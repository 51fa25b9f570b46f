"""Search for work that costs warm more than heap, in throwaway servers of $PG_CONFIG."""

from __future__ import annotations

import argparse
import random
from datetime import UTC, datetime
from pathlib import Path

from bench.command import positive_integer, run_command
from bench.search import results
from bench.search.cases import DOCUMENT_STATEMENTS, FIRST_WITH_DOCUMENTS, STATEMENTS, Case
from bench.search.measure import Bench, bench_of
from bench.server import throwaway_server
from bench.workload import Profile, Variant
from harness.cluster import ClusterError

_TWINS = (Variant.HEAP, Variant.WARM)
_QUICK_CASES, _QUICK_ROWS = [0, 1, 2, 3, 1007, 1011], 100


def _try(
    bench: Bench, version: str, seed: int, number: int, rows: int, profiles: Path | None
) -> results.Finding:
    case, counts = Case.draw(seed, number), {twin: list[results.Counts]() for twin in _TWINS}
    titles = case.statement.title, case.state.title, case.table.title()
    print(f"{seed}/{number}: {'; '.join(titles)}", flush=True)
    bench.count(case, Variant.WARM, _QUICK_ROWS, None)  # The first run fills the catalog caches.
    for size in (rows, 10 * rows):
        answers = []
        for twin in _TWINS:
            profile = profiles and profiles / f"{seed}-{number}.{twin}"
            found, answer = bench.count(case, twin, size, profile)
            counts[twin].append(found)
            answers.append(answer)
        if answers[0] != answers[1]:
            raise ClusterError(f"the twins' answers differ in case {seed}/{number}")
    today = datetime.now(UTC).date().isoformat()
    finding = results.Finding(seed, number, today, version, *titles, *counts.values())
    if finding.worst < results.NOTICEABLE and case.state.script:
        for twin in _TWINS:
            counts[twin][-1][results.STATE] = bench.count_state(case, twin, 10 * rows)
    print(f"    {' | '.join(results.ratios(finding))}", flush=True)
    return finding


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.search", description=__doc__)
    add, number = parser.add_argument, positive_integer
    add("numbers", nargs="*", type=int, metavar="CASE", help="only these cases of the seed")
    add("--seed", type=number, default=random.randrange(1, 10_000), help="default: a new one")
    add("--cases", type=number, default=2 * len(STATEMENTS), help="how many (default: %(default)s)")
    add(
        "--documents",
        type=number,
        default=len(DOCUMENT_STATEMENTS),
        help="how many more that change something inside a value (default: %(default)s)",
    )
    add("--rows", type=number, default=1000, help="of the smaller table (default: %(default)s)")
    add("--quick", action="store_true", help="check on tiny tables that the search works")
    add("--output", type=Path, metavar="FOLDER", help="saves the counts, as in bench/results")
    add("--profiles", type=Path, metavar="FOLDER", help="keeps files for callgrind_annotate")
    args = parser.parse_intermixed_args()
    if args.quick:
        args.seed, args.numbers, args.rows = 1, _QUICK_CASES, _QUICK_ROWS
    if args.rows < _QUICK_ROWS:
        parser.error(f"a table needs {_QUICK_ROWS} rows at least")
    if args.cases > FIRST_WITH_DOCUMENTS:
        parser.error(f"a seed has {FIRST_WITH_DOCUMENTS} cases at most")
    with_documents = range(FIRST_WITH_DOCUMENTS, FIRST_WITH_DOCUMENTS + args.documents)
    findings = []
    with throwaway_server(Profile.INSTRUCTIONS) as server:
        version = server.version()
        with bench_of(server) as bench:
            for each in args.numbers or (*range(args.cases), *with_documents):
                findings.append(_try(bench, version, args.seed, each, args.rows, args.profiles))
                if args.output:
                    results.save(args.output, findings[-1:])
    print("\nThe worst, as heap's cost divided by warm's at the small size and at the large:\n")
    print(results.findings_table(results.worst_first(findings)[: results.SHOWN]))
    if args.quick:
        print(f"bench-search: {len(findings)} passed, 0 failed")


if __name__ == "__main__":
    run_command("bench-search", main)
