"""Counts instructions with callgrind: in a single-user server, or in one backend of a usual one."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from bench.instructions.catalog import Work
from bench.server import Server
from bench.workload import PREWARM, Variant
from harness.cluster import Cluster, ClusterError
from harness.session import Session, statements

# Callgrind writes a profile at each mark, so the second has what lies between two of them.
MARK = "SELECT pg_sleep(0)"


def command(profile: Path) -> list[str]:
    return [
        "valgrind",
        "--tool=callgrind",
        "--dump-before=pg_sleep",
        f"--callgrind-out-file={profile}",
    ]


def _take(profile: Path, log: str, keep: Path | None) -> int:
    """Removes a profile, or moves it to `keep`, and returns its total."""
    found = re.search(r"^totals: (\d+)", profile.read_text(), re.M) if profile.exists() else None
    if found is None:
        raise ClusterError(f"callgrind counted nothing:\n{log[-2000:]}")
    if keep:
        keep.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(profile, keep)
    profile.unlink()
    return int(found[1])


def launcher(cluster: Cluster, *, counts_all: bool = False) -> list[str]:
    """For a server whose backends run at a tolerable speed until they are `Counted`."""
    at_start = f"--instr-atstart={'yes' if counts_all else 'no'}"
    # Without the last, vgdb would not find a backend.
    return [*command(cluster.root / "callgrind.%p"), at_start, "--trace-children=yes"]


class Counted:
    """A session of a server that has that `launcher`."""

    def __init__(self, cluster: Cluster, session: Session) -> None:
        self.cluster, self.session, self._marks = cluster, session, 0
        self._pid = session.value("SELECT pg_backend_pid()")
        args = ("--max-invoke-ms=0", f"--pid={self._pid}", "instrumentation", "on")
        with cluster.logfile.open("a") as log, cluster.popen("vgdb", *args, stderr=log) as vgdb:
            while vgdb.poll() is None:  # Valgrind hears vgdb only while the backend is running.
                session.run("SELECT")
        if vgdb.returncode:
            raise ClusterError(f"vgdb failed:\n{cluster.log()[-2000:]}")

    def count(self, work: Callable[[], object], keep: Path | None = None) -> tuple[int, object]:
        """The instructions of `work`, and its result. Its profile is saved as `keep`, if given."""
        self.session.run(MARK)
        result = work()
        self.session.run(MARK)
        self._marks += 2
        before, profile = (
            self.cluster.root / f"callgrind.{self._pid}.{self._marks - back}" for back in (1, 0)
        )
        before.unlink()
        return _take(profile, self.cluster.log(), keep), result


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
    keep = profiles and profiles / f"{work.name}.{variant}"
    return _take(Path(f"{profile}.2"), done.stderr, keep)
