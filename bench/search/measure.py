"""Counts one case on one twin, in servers that run under callgrind for the whole search."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.instructions.callgrind import Counted, launcher
from bench.search.cases import Case
from bench.server import Server, held_snapshot
from bench.workload import Variant
from harness.cluster import Cluster
from harness.session import Session

DATABASE = "search"
# The sum is the same before and after a backend reports what it has counted.
_BUFFERS = """(SELECT sum(pg_stat_get_blocks_fetched(oid) + pg_stat_get_xact_blocks_fetched(oid))
    FROM pg_class WHERE oid >= 16384)"""
_WAL = "CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_insert_lsn() - '0/0' END"
_LOCKS = "SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid()"
# Reading the table's definition is no part of what is counted.
_WARM_UP = "RESET ALL; SELECT FROM t WHERE id < 0 OR id IS NULL"
_SETTINGS = {
    "stats_fetch_consistency": "none",
    "max_parallel_maintenance_workers": "0",
    "random_page_cost": "1.1",
    "synchronous_commit": "local",  # Or it is left to chance whether VACUUM can set hint bits.
}


class Bench:
    """Only the two counted sessions are slowed down by callgrind's instruments."""

    def __init__(self, primary: Cluster, standby: Cluster, stack: ExitStack) -> None:
        self.primary, self.standby = primary, standby
        self.loader = stack.enter_context(primary.connect(DATABASE))
        self.counted = [
            Counted(cluster, stack.enter_context(cluster.connect(DATABASE)))
            for cluster in (primary, standby)
        ]

    @contextmanager
    def _loaded(self, case: Case, variant: Variant, rows: int) -> Iterator[ExitStack]:
        """A fresh table, under an old snapshot if the case's state has one."""
        self.loader.run(f"DROP TABLE IF EXISTS t; {case.table.script(variant, rows)}")
        with ExitStack() as stack:
            if case.state.holds_snapshot:
                stack.enter_context(held_snapshot(self.primary, DATABASE))
            yield stack

    def count(
        self, case: Case, variant: Variant, size: int, profile: Path | None
    ) -> tuple[dict[str, int], object]:
        """The counts, and the rows that the statement gave."""
        state, statement, rows = case.state, case.statement, case.table.rows(size)
        counted = self.counted[state.is_on_standby]
        session = counted.session

        def fill(template: str, turn: int = 0) -> str:
            return case.fill(template, rows, str(self.primary.root / "rows"), turn)

        with self._loaded(case, variant, rows) as stack:
            if state.is_in_transaction:
                stack.enter_context(_rolled_back(session))
            writer = session if state.is_in_transaction else self.loader
            writer.run(fill(f"{state.script}; {statement.before}"))
            self.loader.run("SELECT pg_stat_force_next_flush()")
            self.primary.wait_for_replay(self.standby)
            session.run(f"{_WARM_UP}; {statement.plan}")
            script = ";".join(fill(statement.sql, turn) for turn in range(statement.times))
            before = _counters(session)
            instructions, answer = counted.count(lambda: session.run(script), profile)
            counts = {name: value - before[name] for name, value in _counters(session).items()}
            counts["instructions"] = instructions
            if statement.is_transactional:
                if not state.is_in_transaction:
                    stack.enter_context(_rolled_back(session))
                session.run(fill(statement.sql, statement.times))
                counts["locks"] = session.value(_LOCKS)
        session.run("SELECT pg_stat_force_next_flush()")
        return counts, answer

    def count_state(self, case: Case, variant: Variant, size: int) -> int:
        """The instructions of the updates that lead to the case's state."""
        rows, counted = case.table.rows(size), self.counted[0]
        with self._loaded(case, variant, rows):
            counted.session.run(_WARM_UP)
            script = case.fill(case.state.script, rows, "")
            return counted.count(lambda: counted.session.run(script), None)[0]


def _counters(session: Session) -> dict[str, int]:
    return session.integers({"buffers": _BUFFERS, "wal_bytes": _WAL})


@contextmanager
def _rolled_back(session: Session) -> Iterator[None]:
    session.run("BEGIN")
    yield
    session.run("ROLLBACK")


@contextmanager
def bench_of(server: Server) -> Iterator[Bench]:
    primary = server.cluster
    primary.psql(f"CREATE DATABASE {DATABASE}")
    primary.psql("CREATE EXTENSION pg_trgm", DATABASE)
    with ExitStack() as stack:
        standby = primary.backup(settings=_SETTINGS)
        stack.callback(standby.destroy)
        stack.enter_context(server.restarted(_SETTINGS, launcher(primary)))
        standby.follow(primary)
        standby.launcher = launcher(standby)
        yield Bench(primary, standby.start(), stack)
