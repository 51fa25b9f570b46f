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

# Callgrind writes a profile each time that the server enters this function.
_MARKER = "pg_sleep"


def _commands(*scripts: str) -> str:
    """For `postgres -j`, in which an empty line ends a command. Only a lone DO can commit."""
    return "".join(f"{each};\n\n" for script in scripts for each in statements(script))


def count(server: Server, work: Work, variant: Variant, profiles: Path | None) -> int:
    """The instructions of the counted part. Its profile is kept in `profiles`, if given."""
    cluster, mark = server.cluster, f"SELECT {_MARKER}(0)"
    profile = cluster.root / "callgrind.out"
    with server.copy_of(server.load(work.table.script(variant))) as dbname:
        cluster.psql(work.before, dbname)
        with server.stopped():
            done = cluster.run(
                "valgrind",
                *(
                    "--tool=callgrind",
                    f"--dump-before={_MARKER}",
                    f"--callgrind-out-file={profile}",
                ),
                cluster.installation.program("postgres"),
                *("--single", "-j", "-D", cluster.datadir, "-c", "exit_on_error=on", dbname),
                input=_commands(PREWARM, work.warm_up, mark, work.counted, mark),
            )
    counted = Path(f"{profile}.2")
    total = re.search(r"^totals: (\d+)", counted.read_text(), re.M) if counted.exists() else None
    if total is None:
        raise ClusterError(f"callgrind counted nothing for '{work.name}':\n{done.stderr[-2000:]}")
    if profiles:
        profiles.mkdir(parents=True, exist_ok=True)
        shutil.copy(counted, profiles / f"{work.name}.{variant}")
    counted.unlink()
    return int(total[1])
