"""Rewrite the figures and plots of docs/performance.md from the saved results."""

from __future__ import annotations

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bench import tables
from bench.plots import write_plot
from bench.results import DEFAULT_FOLDER, Result, load
from bench.scenarios import SCENARIOS

DEFAULT_PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def _conditions(results: Sequence[Result]) -> str:
    """Where and how the scenarios ran, which differs if they come from separate runs."""
    runs, settings = defaultdict(list), defaultdict(list)
    for result in results:
        runs[result.date, result.hardware, result.server, result.preset].append(result)
        settings[", ".join(f"`{k} = {v}`" for k, v in result.settings.items())].append(result)

    def names(group: Sequence[Result]) -> str:
        if len(group) > len(results) / 2:
            return "all" if len(group) == len(results) else "all others"
        return ", ".join(f"`{result.scenario}`" for result in group)

    run_rows = [
        [names(group), *run, f"{sum(result.seconds for result in group) / 60:.1f}"]
        for run, group in sorted(runs.items(), key=lambda item: len(item[1]))
    ]
    setting_rows = [
        [names(group), text] for text, group in sorted(settings.items(), key=lambda i: len(i[1]))
    ]
    header = ["Scenarios", "Date", "Hardware", "Server", "Preset", "Minutes"]
    return "\n\n".join(
        [tables.table(header, run_rows), tables.table(["Scenarios", "Settings"], setting_rows)]
    )


def _section(result: Result, docs: Path) -> str:
    parts = [f"### {result.title} (`{result.scenario}`)", *result.notes]
    parts.append(tables.scenario_tables(result))
    if plot := write_plot(result, docs / "plots"):
        parts.append(f"![Throughput and WARM share over time]({plot.relative_to(docs)})")
    return "\n\n".join(parts)


def rewrite(page: Path, results: Sequence[Result]) -> None:
    """Replace what stands between each `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    text = page.read_text(encoding="utf-8")
    blocks = {
        "targets": tables.targets_table(results),
        "conditions": _conditions(results),
        "scenarios": "\n\n".join(_section(result, page.parent) for result in results),
    }
    for name, block in blocks.items():
        found = re.search(rf"<!-- begin {name} -->(.*)<!-- end {name} -->", text, re.S)
        if found is None:
            raise ValueError(f"{page} lacks the begin and end markers of '{name}'")
        text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER")
    parser.add_argument("--page", type=Path, default=DEFAULT_PAGE, metavar="FILE")
    args = parser.parse_args()
    try:
        results = load(args.results, list(SCENARIOS))
        if not results:
            raise ValueError(f"no results in {args.results}: run `make bench` first")
        rewrite(args.page, results)
    except (OSError, ValueError) as error:
        sys.exit(f"bench.report: {error}")
    print(f"Wrote {len(results)} of {len(SCENARIOS)} scenarios to {args.page}")


if __name__ == "__main__":
    main()
