"""Runs a work in a single-user server under callgrind."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from bench.instructions.catalog import Work
from bench.server import Server
from bench.workload import PREWARM, Variant
from harness.cluster import ClusterError
from harness.session import statements

# Callgrind writes a profile at each mark, so the second has what lies between two of them.
MARK = "SELECT pg_sleep(0)"


def command(profile: Path) -> list[str]:
    return [
        "valgrind",
        "--tool=callgrind",
        "--dump-before=pg_sleep",
        f"--callgrind-out-file={profile}",
    ]


def total(profile: Path, log: str) -> int:
    found = re.search(r"^totals: (\d+)", profile.read_text(), re.M) if profile.exists() else None
    if found is None:
        raise ClusterError(f"callgrind counted nothing:\n{log[-2000:]}")
    return int(found[1])


def _commands(*scripts: str) -> str:
    """For `postgres -j`, in which an empty line ends a command. Only a lone DO can commit."""
    return "".join(f"{each};\n\n" for script in scripts for each in statements(script))


def count(server: Server, work: Work, variant: Variant, profiles: Path | None) -> int:
    """The instructions of the counted part. Its profile is kept in `profiles`, if given."""
    cluster = server.cluster
    profile = cluster.root / "callgrind.out"
    with server.copy_of(server.load(work.table.script(variant))) as dbname:
        cluster.psql(work.before, dbname)
        with server.stopped():
            done = cluster.run(
                *command(profile),
                cluster.installation.program("postgres"),
                *("--single", "-j", "-D", cluster.datadir, "-c", "exit_on_error=on", dbname),
                input=_commands(PREWARM, work.warm_up, MARK, work.counted, MARK),
            )
    counted = Path(f"{profile}.2")
    instructions = total(counted, done.stderr)
    if profiles:
        profiles.mkdir(parents=True, exist_ok=True)
        shutil.copy(counted, profiles / f"{work.name}.{variant}")
    counted.unlink()
    return instructions
