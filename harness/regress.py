"""Run pg_regress or pg_isolation_regress against a throwaway cluster."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.cluster import Cluster, ClusterError

# Up to version 15, "test NAME ... ok" or "NAME ... FAILED"; TAP from 16 on.
_CLASSIC = re.compile(r"^(?:test)?\s+(?P<name>\S+)\s+\.\.\. (?P<verdict>ok|FAILED|failed)")
_TAP = re.compile(r"^(?P<verdict>ok|not ok) \d+\s+[-+] (?P<name>\S+)")


@dataclass
class Outcome:
    """The names of a suite's tests, by verdict."""

    passed: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return bool(self.passed or self.skipped) and not self.failed

    def report(self, suite: str) -> bool:
        """Print the closing line, and return whether the suite passed."""
        counts = f"{len(self.passed)} passed, {len(self.failed)} failed"
        print(f"{suite}: {counts}, {len(self.skipped)} skipped", flush=True)
        return self.ok


def drive(
    cluster: Cluster,
    driver: str | Path,
    inputs: Path,
    args: Sequence[str],
    results: Path,
    *,
    echo: bool = True,
) -> Outcome:
    """Run `driver` in `inputs`, a directory of the cluster's; keep its output in `results`."""
    outcome = Outcome()
    output = cluster.mkdir("output")
    printed: list[str] = []
    with cluster.popen(
        driver,
        f"--bindir={cluster.installation.bindir}",
        f"--host={cluster.host}",
        f"--port={cluster.port}",
        f"--user={cluster.user}",
        f"--inputdir={inputs}",
        f"--outputdir={output}",
        *args,
        cwd=inputs,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        for line in process.stdout or ():
            printed.append(line)
            if match := _CLASSIC.match(line) or _TAP.match(line):
                tests = outcome.passed if match["verdict"] == "ok" else outcome.failed
                tests.append(match["name"])
                if echo:
                    print(line, end="", flush=True)

    shutil.rmtree(results, ignore_errors=True)
    shutil.copytree(output, results, symlinks=True)
    shutil.copy(cluster.logfile, results)
    if process.returncode not in (0, 1) or (process.returncode == 1 and not outcome.failed):
        raise ClusterError(f"{driver} exited with {process.returncode}:\n{''.join(printed[-30:])}")
    return outcome
