"""Run the server's own regression and isolation suites with warm as the default access method.

    python3 -m harness.server_suites BUILD_TREE [regress|isolation]

$PG_CONFIG is the assertion-enabled server that was built there, with the extension installed.
"""

from __future__ import annotations

import argparse
import re
import shutil
import sys
from pathlib import Path

from harness.cluster import Cluster, ClusterError
from harness.differences import differences, read_allowances
from harness.regress import Outcome, drive
from harness.suites import REPO, results_directory

ALLOWED = REPO / "tests/server_suites/allowed.toml"
SUITES = {
    "regress": ("pg_regress", "parallel_schedule", "regression"),
    "isolation": ("pg_isolation_regress", "isolation_schedule", "isolation_regression"),
}


def source_tree(build_tree: Path) -> Path:
    makefile = (build_tree / "src/Makefile.global").read_text()
    return Path(re.findall(r"^abs_top_srcdir = (.*)", makefile, re.MULTILINE)[0])


def excuse_allowed_differences(outcome: Outcome, results: Path) -> None:
    """Count a test as passed if the list of allowed differences covers each changed line."""
    if not outcome.failed:
        return
    allowances = read_allowances(ALLOWED)
    changed = differences((results / "regression.diffs").read_text(errors="replace"))
    for test in list(outcome.failed):
        lines = changed.get(test, ["(the test's client failed)"])
        unexplained = [x for x in lines if not any(a.covers(test, x) for a in allowances)]
        if unexplained:
            print(f"FAILED {test}:", *unexplained[:20], sep="\n    ")
        else:
            print(f"{test}: {len(lines)} lines differ, all of them allowed")
            outcome.failed.remove(test)
            outcome.passed.append(test)


def run(suite: str, build_tree: Path) -> bool:
    driver, schedule, database = SUITES[suite]
    results = results_directory() / f"server-{suite}"
    print(f"Running the server's {suite} suite", flush=True)
    settings = {"default_table_access_method": "warm", "max_prepared_transactions": 10}
    with Cluster(settings=settings) as cluster:
        if cluster.psql("SHOW debug_assertions") != "on":
            raise ClusterError(f"{cluster.installation.pg_config} was built without assertions")
        inputs = cluster.copy(source_tree(build_tree) / "src/test" / suite, "input")
        for module in (build_tree / "src/test/regress").glob("*.so"):
            shutil.copy(module, inputs)
        cluster.own(inputs)
        args = [f"--schedule={schedule}", f"--dlpath={inputs}", "--load-extension=warm_am"]
        outcome = drive(cluster, driver, inputs, args, results, echo=False)
        excuse_allowed_differences(outcome, results)
    if outcome.failed:
        print(f"Output, differences and the server's log are in {results}")
    return outcome.report(f"server-{suite}")


def main() -> bool:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build_tree", type=Path)
    parser.add_argument("suite", nargs="?", choices=SUITES)
    args = parser.parse_args()
    return all([run(suite, args.build_tree) for suite in SUITES if args.suite in (None, suite)])


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except ClusterError as error:
        sys.exit(f"error: {error}")
