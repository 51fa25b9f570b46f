"""Run one of the project's suites against $PG_CONFIG, which must have the extension installed.

python3 -m harness.suites regress [NAME...]
python3 -m harness.suites isolation [NAME...]
python3 -m harness.suites model [ARGUMENTS OF cargo test...]
python3 -m harness.suites mutations [SAFEGUARD...]
python3 -m harness.suites readme [FILE]
python3 -m harness.suites valgrind [NAME...]
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from harness import model_servers, valgrind
from harness.cluster import Cluster, ClusterError, Settings
from harness.installation import Installation
from harness.readme import run_example
from harness.regress import Outcome, drive

REPO = Path(__file__).resolve().parent.parent
SETTINGS: Settings = {
    "autovacuum": "off",
    "bgwriter_lru_maxpages": 0,  # The background writer's pins would make VACUUM skip pages.
    "max_prepared_transactions": 10,
}
# For each safeguard, a suite and enough of its tests to catch it; all of them would take minutes.
BASICS = ("regress", ("chains", "bitmap", "vacuum"))
WITNESSES = {
    "recheck": BASICS,
    "bitmap_recheck": BASICS,
    "probe": BASICS,
    "sweep": BASICS,
    "note": BASICS,
    "hand_over": BASICS,
    "seal_first_note": ("regress", ("seals",)),
    "contest": ("regress", ("vacuum_fingerprints",)),
    "map_horizon": ("regress", ("vacuum_map",)),
    "map_freezing": ("regress", ("vacuum_map",)),
    "stamp": ("isolation", ("vacuum_races",)),
    "record": ("isolation", ("vacuum_recent_entries",)),
    "last_entry": ("isolation", ("emptied_leaf",)),
    "generation": ("isolation", ("open_cursors",)),
}
DIFF_LINES_SHOWN = 200

# Makes a cluster with these settings, which runs within a `with` block.
Server = Callable[[Settings], AbstractContextManager[Cluster]]


def plain_server(settings: Settings) -> Cluster:
    return Cluster(settings=settings)


@dataclass(frozen=True)
class Suite:
    """A directory of scripts and their expected output."""

    driver: str
    directory: Path
    scripts: str
    prelude: Path | None = None

    def database_args(self, cluster: Cluster) -> list[str]:
        """How the driver gets its database: by itself, or from us with the prelude run in it."""
        if self.prelude is None:
            return ["--load-extension=warm_am"]
        cluster.psql("CREATE DATABASE isolation_regression")
        prelude = self.prelude.read_text(encoding="utf-8")
        cluster.run_psql(f"CREATE EXTENSION warm_am;\n{prelude}", "isolation_regression")
        return ["--use-existing", "--dbname=isolation_regression"]

    def tests(self, wanted: Sequence[str]) -> list[str]:
        """The tests to run, all by default. `setup` always runs, and first."""
        present = sorted(path.stem for path in self.directory.glob(self.scripts))
        if unknown := set(wanted) - set(present):
            raise ClusterError(f"no such test in {self.directory}: {', '.join(sorted(unknown))}")
        first = ["setup"] if "setup" in present else []
        return first + [name for name in wanted or present if name != "setup"]

    def run(
        self,
        wanted: Sequence[str],
        results: Path,
        settings: Settings,
        *,
        echo: bool = True,
        server: Server = plain_server,
    ) -> Outcome:
        names = self.tests(wanted)
        with server({**SETTINGS, **settings}) as cluster:
            has_pgvector = cluster.installation.has_extension("vector")
            skipped = [name for name in names if "pgvector" in name and not has_pgvector]
            inputs = cluster.copy(self.directory, "input")
            cluster.mkdir("input/expected")
            for name in names:  # A new test fails, but leaves its output to be read.
                if not (inputs / "expected" / f"{name}.out").exists():
                    cluster.write(f"input/expected/{name}.out", "")
            args = self.database_args(cluster) + [name for name in names if name not in skipped]
            outcome = drive(cluster, self.driver, inputs, args, results, echo=echo)
        outcome.skipped = skipped
        return outcome


SUITES = {
    "regress": Suite("pg_regress", REPO / "tests/pg_regress", "sql/*.sql"),
    "isolation": Suite(
        "pg_isolation_regress",
        REPO / "tests/isolation",
        "specs/*.spec",
        prelude=REPO / "tests/pg_regress/sql/setup.sql",
    ),
}


def results_directory() -> Path:
    return REPO / f"build/results/pg{Installation().major}"


def run_scripts(
    suite: str, names: Sequence[str], results: Path, server: Server = plain_server
) -> bool:
    outcome = SUITES[suite].run(names, results, {}, server=server)
    for name in outcome.skipped:
        print(f"skipped {name}: this server has no pgvector")
    if outcome.failed:
        diffs = (results / "regression.diffs").read_text(errors="replace").splitlines()
        print(*diffs[:DIFF_LINES_SHOWN], sep="\n")
        print(f"Output, differences and the server's log are in {results}")
    return outcome.report(suite)


def run_mutations(safeguards: Sequence[str], results: Path) -> bool:
    """The witnesses must pass as they are, and fail with any one safeguard switched off."""
    chosen = {safeguard: WITNESSES[safeguard] for safeguard in safeguards or WITNESSES}
    for suite, names in sorted(set(chosen.values())):
        if not run_scripts(suite, names, results / "intact"):
            return False
    verdicts = Outcome()
    for safeguard, (suite, names) in chosen.items():
        settings = {"warm.test_disable": safeguard}
        with Cluster(settings=settings) as cluster:
            # A value that the library refuses would fail every test with a warning.
            query = "SELECT setting FROM pg_settings WHERE name = 'warm.test_disable'"
            if cluster.psql(f"LOAD 'warm_am'; {query}") != safeguard:
                raise ClusterError(f"this build cannot switch off '{safeguard}'")
        outcome = SUITES[suite].run(names, results / safeguard, settings, echo=False)
        caught_by = outcome.failed
        print(f"without {safeguard}: caught by {', '.join(caught_by) or 'NO TEST'}", flush=True)
        (verdicts.passed if caught_by else verdicts.failed).append(safeguard)
    return verdicts.report("mutations")


def run_valgrind(names: Sequence[str], results: Path) -> bool:
    """The SQL tests must pass under memcheck, with no report that blames the library."""
    reports = results / "memcheck"
    passed = run_scripts(
        "regress", names, results, lambda settings: valgrind.server(settings, reports)
    )
    return valgrind.judge(reports) and passed


def run_model(args: Sequence[str]) -> bool:
    with model_servers.serve(SETTINGS) as env:
        command = ["cargo", "test", "--locked", *args]
        return subprocess.call(command, cwd=REPO / "tests/model", env=env) == 0


def run_readme(files: Sequence[str]) -> bool:
    readme = Path(files[0]) if files else REPO / "README.md"
    print(f"{readme.name}: ran {run_example(readme)} SQL blocks")
    return Outcome(passed=[readme.name]).report("readme")


def main() -> bool:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, help="default: build/results/pgNN")
    parser.add_argument("suite", choices=[*SUITES, "model", "mutations", "readme", "valgrind"])
    parser.add_argument("names", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    results = (args.results or results_directory()) / args.suite
    if args.suite == "model":
        return run_model(args.names)
    if args.suite == "mutations":
        return run_mutations(args.names, results)
    if args.suite == "readme":
        return run_readme(args.names)
    if args.suite == "valgrind":
        return run_valgrind(args.names, results)
    return run_scripts(args.suite, args.names, results)


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except (ClusterError, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
