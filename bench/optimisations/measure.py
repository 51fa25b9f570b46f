"""Runs a workload in a server that is started for it, and counts."""

from __future__ import annotations

from contextlib import nullcontext

from bench.instructions import callgrind
from bench.optimisations.workloads import Workload
from bench.server import Server, held_snapshot
from harness.cluster import ClusterError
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


def measure(server: Server, workload: Workload, disabled: str) -> dict[str, int]:
    """The server is new, since shared memory would remember another run's entries and tuning."""
    cluster, launcher = server.cluster, []
    if workload.counts_instructions:
        # Workers must be as slow as their leader, or they would take more than their share.
        launcher = callgrind.launcher(cluster, counts_all=workload.has_workers)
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

        def work() -> None:
            if isinstance(workload.counted, str):
                session.run(workload.counted)
            else:
                workload.counted(session, cluster, dbname)

        before, instructions = _counters(session), {}
        if launcher:
            instructions["instructions"], _ = callgrind.Counted(cluster, session).count(work)
        else:
            work()
        counts = {name: value - before[name] for name, value in _counters(session).items()}
        return {**counts, "bytes": session.value(_SIZE), **instructions}
