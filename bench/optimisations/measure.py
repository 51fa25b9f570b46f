"""Runs a workload in a server that is started for it, and counts."""

from __future__ import annotations

from contextlib import nullcontext

from bench.instructions import callgrind
from bench.optimisations.workloads import Workload
from bench.server import Server, held_snapshot
from harness.cluster import Cluster, ClusterError
from harness.session import Session

_READS = "heap_blks_read + idx_blks_read"
_COUNTERS = {
    "buffers": f"sum(heap_blks_hit + idx_blks_hit + {_READS})",
    "reads": f"sum({_READS})",
    "wal_bytes": "pg_current_wal_insert_lsn() - '0/0'",
}
_SIZE = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"


def _counters(session: Session) -> dict[str, int]:
    session.run("SELECT pg_stat_force_next_flush()")
    return session.integers(_COUNTERS, "FROM pg_statio_user_tables")


def _start_counting(cluster: Cluster, session: Session, pid: int) -> None:
    """Valgrind hears vgdb only while the backend is running."""
    args = ("--max-invoke-ms=0", f"--pid={pid}", "instrumentation", "on")
    with cluster.logfile.open("a") as log, cluster.popen("vgdb", *args, stderr=log) as vgdb:
        while vgdb.poll() is None:
            session.run("SELECT")
    if vgdb.returncode:
        raise ClusterError(f"vgdb failed:\n{cluster.log()[-2000:]}")


def measure(server: Server, workload: Workload, disabled: str) -> dict[str, int]:
    """The server is new, since shared memory would remember another run's entries and tuning."""
    cluster, launcher = server.cluster, []
    if workload.counts_instructions:
        # Workers must be as slow as their leader, or they would take more than their share.
        at_start = f"--instr-atstart={'yes' if workload.has_workers else 'no'}"
        launcher = [*callgrind.command(cluster.root / "callgrind.%p"), at_start]
        launcher.append("--trace-children=yes")  # Or vgdb would not find a backend.
    server.use(workload.profile)
    with (
        server.copy_of(server.load(workload.load)) as dbname,
        server.restarted({**workload.settings, "warm.test_disable": disabled}, launcher),
        cluster.connect(dbname) as session,
        held_snapshot(cluster, dbname) if workload.holds_snapshot else nullcontext(),
    ):
        if not session.run("LOAD 'warm_am'; SELECT 1 FROM pg_settings WHERE name ~ 'test_disable'"):
            raise ClusterError("this build has no switches: use `make bench-optimisations`")
        session.run(workload.warm_up)
        pid, before = session.value("SELECT pg_backend_pid()"), _counters(session)
        if launcher:
            _start_counting(cluster, session, pid)
        session.run(callgrind.MARK)
        if isinstance(workload.counted, str):
            session.run(workload.counted)
        else:
            workload.counted(session, cluster, dbname)
        session.run(callgrind.MARK)
        counts = {name: value - before[name] for name, value in _counters(session).items()}
        counts["bytes"] = session.value(_SIZE)
    if launcher:
        counts["instructions"] = callgrind.total(cluster.root / f"callgrind.{pid}.2", cluster.log())
    return counts
