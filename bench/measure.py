"""One pgbench run, and what the server counted meanwhile."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable

from bench.memory import MemoryWatch
from bench.results import Sample, Tick
from bench.server import Server
from bench.workload import PREWARM, Profile, Step, Table
from harness.cluster import ClusterError

_PROGRESS = re.compile(r"progress: ([\d.]+) s, ([\d.]+) tps")
_APPLICATION = "bench_client"
_ORDINARY = ("page_full", "ineligible", "index_busy", "entry_clash", "disabled", "no_gain")


class Meter:
    """Runs steps on one table of one database."""

    def __init__(self, server: Server, dbname: str, table: Table) -> None:
        self._server = server
        self._dbname = dbname
        self._table = table
        self._relid = f"'{table.name}'::regclass"
        self._session = server.cluster.connect(dbname)

    def close(self) -> None:
        self._session.close()

    def prewarm(self) -> None:
        self._session.run(PREWARM)

    def prepare(self, sql: str) -> int:
        """Run statements unmeasured, and return how many of their updates were WARM."""
        before = self._paths()[0]
        self._session.run(sql)
        return self._paths()[0] - before

    def sizes(self) -> tuple[int, ...]:
        """Bytes in the table, and in its indexes."""
        query = f"SELECT pg_table_size({self._relid}), pg_indexes_size({self._relid})"
        return self._session.run(query)[0]

    def run(
        self,
        step: Step,
        length: tuple[str, int],
        seed: int,
        show: Callable[[Tick], None] = lambda _: None,
    ) -> Sample:
        """Run the step. Runs with equal seeds draw the same random values."""
        trace: list[Tick] = []
        last_paths = self._paths()

        def tick(second: float, tps: float) -> None:
            nonlocal last_paths
            share = None
            if step.traced:
                paths = self._paths()
                warm, ordinary = (now - then for now, then in zip(paths, last_paths, strict=True))
                share = round(warm / (warm + ordinary), 4) if warm + ordinary else None
                last_paths = paths
            trace.append(Tick(second, tps * step.operations, share))
            show(trace[-1])

        table_before, indexes_before = self.sizes()
        before = self._counters()
        with MemoryWatch(self._server.cluster.pid) as memory:
            transactions, tps = self._pgbench(step, length, seed, tick)
        self._wait_for_clients()
        counted = {name: value - before[name] for name, value in self._counters().items()}
        table_bytes, index_bytes = self.sizes()
        return Sample(
            operations=transactions * step.operations,
            seconds=transactions / tps,
            table_bytes=table_bytes,
            table_growth=table_bytes - table_before,
            index_bytes=index_bytes,
            index_growth=index_bytes - indexes_before,
            peak_memory=memory.peak_bytes,
            trace=trace if step.traced else [],
            **counted,
        )

    def _pgbench(
        self, step: Step, length: tuple[str, int], seed: int, tick: Callable[[float, float], None]
    ) -> tuple[int, float]:
        cluster = self._server.cluster
        script = cluster.write("step.sql", step.script)
        threads = min(step.clients, max(1, len(os.sched_getaffinity(0)) // 2))
        args = ["--no-vacuum", "--protocol=prepared", "--progress=1", f"--random-seed={seed}"]
        args += [f"--client={step.clients}", f"--jobs={threads}", f"{length[0]}={length[1]}"]
        args += [f"--define=rows={self._table.rows}", f"--file={script}"]
        output = ""
        with cluster.popen(
            "pgbench",
            *args,
            self._dbname,
            env={"PGAPPNAME": _APPLICATION, "PGOPTIONS": step.session},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as pgbench:
            assert pgbench.stdout
            try:
                for line in pgbench.stdout:
                    if progress := _PROGRESS.match(line):
                        tick(float(progress[1]), float(progress[2]))
                    else:
                        output += line
            except BaseException:
                pgbench.kill()
                raise
        done = re.search(r"actually processed: (\d+)", output)
        tps = re.search(r"^tps = ([\d.]+)", output, re.M)
        # pgbench survives a deadlock, and counts it as a failed transaction.
        if pgbench.returncode or not done or not tps or "failed transactions: 0 " not in output:
            raise ClusterError(f"pgbench failed in '{step.name}':\n{output}{cluster.log()[-2000:]}")
        return int(done[1]), float(tps[1])

    def _wait_for_clients(self) -> None:
        """A backend reports its statistics as it exits."""
        query = f"SELECT count(*) FROM pg_stat_activity WHERE application_name = '{_APPLICATION}'"
        while self._session.value(query):
            time.sleep(0.002)

    def _paths(self) -> tuple[int, ...]:
        """WARM updates and ordinary ones so far. Unlike the server's counters, these don't lag."""
        if not self._server.with_extension:
            return 0, 0
        ordinary = " + ".join(f"n_ordinary_{reason}" for reason in _ORDINARY)
        return self._session.run(
            f"SELECT coalesce(max(n_tup_warm_upd), 0), coalesce(max({ordinary}), 0)"
            f" FROM warm_stat_tables WHERE relid = {self._relid}"
        )[0]

    def _counters(self) -> dict[str, int]:
        expressions = {
            "wal_bytes": "pg_current_wal_insert_lsn() - '0/0'",
            "page_images": "(SELECT wal_fpi FROM pg_stat_wal)",
            "updates": f"pg_stat_get_tuples_updated({self._relid})",
            "autovacuums": f"pg_stat_get_autovacuum_count({self._relid})",
        }
        if self._server.profile is Profile.COLD:
            vacuums = "FROM pg_stat_statements WHERE query LIKE 'VACUUM%'"
            for name in ("read", "dirtied"):
                expressions[f"blocks_{name}"] = f"(SELECT sum(shared_blks_{name}) {vacuums})"
        return {
            **self._session.integers(expressions),
            "warm_updates": self._paths()[0],
            "checkpoints": self._server.cluster.log().count("checkpoint starting"),
        }
