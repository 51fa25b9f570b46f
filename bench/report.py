"""Rewrite the figures of the README, the manual and the page of all results."""

from __future__ import annotations

import argparse
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench import backfill, documents, headlines, tables
from bench.instructions import results as instruction_results
from bench.instructions.catalog import ROWS, works
from bench.optimisations import results as optimisation_results
from bench.plots import write_plot
from bench.results import DEFAULT_FOLDER, Result, load
from bench.scenarios import SCENARIOS
from bench.search import results as search_results
from bench.shapes import results as shape_results
from bench.shapes import tables as shape_tables

DEFAULT_README = Path(__file__).parent.parent / "README.md"
DEFAULT_PAGE = DEFAULT_README.parent / "docs" / "performance.md"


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


def _section(result: Result, folder: Path) -> str:
    parts = [f"### {result.title} (`{result.scenario}`)", *result.notes]
    parts.append(tables.scenario_tables(result))
    if plot := write_plot(result, folder):
        parts.append(f"![Throughput and WARM share over time]({plot.name})")
    return "\n\n".join(parts)


def _instructions(counts: Mapping[str, instruction_results.Count]) -> str:
    rows = [
        [f"`{w.name}`", w.title, f"{c.heap / 1e6:,.1f}", f"{c.warm / 1e6:,.1f}", f"{c.saving:.2f}×"]
        for w in works(ROWS)
        if (c := counts.get(w.name))
    ]
    runs = sorted({f"Counted on {count.date}: {count.server}." for count in counts.values()})
    header = ["Name", "Work", "Heap, millions", "Warm, millions", "Fewer"]
    return "\n".join([tables.table(header, rows), "", *runs])


def _fill(page: Path, blocks: Mapping[str, str]) -> None:
    """Replace what stands between each `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    text = page.read_text(encoding="utf-8")
    for name, block in blocks.items():
        found = re.search(rf"<!-- begin {name} -->(.*)<!-- end {name} -->", text, re.S)
        if found is None:
            raise ValueError(f"{page} lacks the begin and end markers of '{name}'")
        text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
    page.write_text(text, encoding="utf-8")


def rewrite(folder: Path, readme: Path, page: Path) -> None:
    results, shapes = load(folder, list(SCENARIOS)), shape_results.load(folder)
    counts = instruction_results.load(folder)
    if not (results or shapes or counts):
        raise ValueError(f"no results in {folder}: run `make bench` first")
    everything = [
        "# All results",
        "`make bench-report` writes this page from the JSON files beside it."
        " [Performance](../../docs/performance.md) has the method.",
        "## Real tables",
        shape_tables.details_table(shapes, shape_tables.PUBLISHED_CLIENTS),
        shape_tables.conditions(shapes),
        shape_tables.sources_table(),
        "## Instructions",
        _instructions(counts),
        "## By the clock",
        _conditions(results),
        *(_section(result, folder) for result in results),
    ]
    (folder / "README.md").write_text("\n\n".join(everything) + "\n", encoding="utf-8")
    gains, losses = (
        headlines.manual_table(choose(results), counts)
        for choose in (headlines.gains, headlines.losses)
    )
    trials = optimisation_results.load(folder)
    runs = sorted({f"Counted on {trial.date}: {trial.server}." for trial in trials})
    savings = "\n".join([optimisation_results.savings_table(trials), "", *runs])
    findings = search_results.worst_first(search_results.load(folder))
    blocks = {"gains": gains, "losses": losses, "optimisations": savings}
    blocks["documents"] = documents.summary(folder)
    blocks["backfill"] = backfill.summary(folder)
    _fill(page, {**blocks, "search": search_results.summary(findings)})
    figures = f"{headlines.readme_table(results)}\n\n{search_results.worst_loss(findings)}"
    _fill(readme, {"figures": figures, "shapes": shape_tables.summary_table(shapes)})


def try_out(folder: Path) -> None:
    """Rewrites copies of the pages."""
    with tempfile.TemporaryDirectory(prefix="warm-report-") as scratch:
        readme, page = (Path(shutil.copy(each, scratch)) for each in (DEFAULT_README, DEFAULT_PAGE))
        rewrite(folder, readme, page)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER")
    parser.add_argument("--page", type=Path, default=DEFAULT_PAGE, metavar="FILE")
    parser.add_argument("--readme", type=Path, default=DEFAULT_README, metavar="FILE")
    args = parser.parse_args()
    try:
        rewrite(args.results, args.readme, args.page)
    except (OSError, ValueError) as error:
        sys.exit(f"bench.report: {error}")
    print(f"Wrote {args.results / 'README.md'}, {args.page} and {args.readme}")


if __name__ == "__main__":
    main()
