"""Gives a heap table and its adopted twin the same work, and compares them."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

from bench.results import times
from bench.server import Server, hardware
from bench.shapes import sql, verify
from bench.shapes.clients import Clients
from bench.shapes.results import Comparison, Cost
from bench.shapes.shape import Shape
from harness.cluster import ClusterError
from harness.session import Session

MEASURED = range(1, 7)
CHECKPOINT_BEFORE = (1, 4)
VACUUM_AFTER = (2, 4, 6)
# One round comes before the measured ones. Another leaves stale entries for the verification.
ROUNDS = len(MEASURED) + 2

_BLOCKS = (
    f"coalesce({part}_blks_hit + {part}_blks_read, 0)" for part in ("heap", "idx", "toast", "tidx")
)
_COUNTERS = {
    "wal_bytes": "pg_current_wal_insert_lsn() - '0/0'",
    "buffers": " + ".join(_BLOCKS),
    "updates": "n_tup_upd",
    "hot_updates": "n_tup_hot_upd",
    "warm_updates": "n_tup_warm_upd",
    "page_full_updates": "n_ordinary_page_full",
}


def _read(session: Session, expressions: dict[str, str]) -> dict[str, int]:
    session.run("SELECT pg_stat_force_next_flush()")
    return session.integers(
        expressions,
        "FROM pg_stat_user_tables JOIN pg_statio_user_tables USING (relid)"
        " LEFT JOIN warm_stat_tables USING (relid) WHERE relid = 'subject'::regclass",
    )


def _measure(session: Session, clients: Clients, shape: Shape) -> Cost:
    before = _read(session, _COUNTERS)
    for number in MEASURED:
        if number in CHECKPOINT_BEFORE:
            session.run("CHECKPOINT")
        clients.run_round()
        if number in VACUUM_AFTER:
            session.run("VACUUM subject")
    counted = {name: value - before[name] for name, value in _read(session, _COUNTERS).items()}
    state = {
        "table_bytes": "pg_table_size(relid)",
        "index_bytes": "pg_indexes_size(relid)",
        "fillfactor": f"coalesce(fillfactor_in_force, {shape.fillfactor})",
    }
    return Cost(**counted, **_read(session, state))


def _run_copy(
    server: Server, template: str, shape: Shape, count: int, *, adopt: bool
) -> tuple[Cost, object, list[str]]:
    """What the work cost on a fresh copy, a digest of its rows, and what is wrong with it."""
    with (
        server.copy_of(template) as dbname,
        server.cluster.connect(dbname) as session,
        closing(Clients(server.cluster, dbname, count)) as clients,
    ):
        clients.run_round()
        session.run("VACUUM ANALYZE subject")
        if adopt:
            session.run("SELECT warm_adopt('subject')")
        cost = _measure(session, clients, shape)
        clients.run_round()
        problems = list(verify.problems(session, shape)) if adopt else []
        return cost, verify.contents(session), problems


def estimate(server: Server, shape: Shape) -> str:
    """What `warm_estimate_database` says of the heap table, when its twin would be adopted."""
    query = "SELECT wal_ratio, verdict FROM warm_estimate_database('1.5 s')"
    is_watching = "SELECT bool_or(wait_event_type = 'Extension') FROM pg_stat_activity"
    with (
        server.copy_of(server.load(sql.script(shape, ROUNDS))) as dbname,
        server.cluster.connect(dbname) as session,
        closing(Clients(server.cluster, dbname, 1)) as clients,
        ThreadPoolExecutor() as pool,
    ):
        clients.run_round()
        session.run("VACUUM ANALYZE subject")
        rows = pool.submit(session.run, query)
        while not (rows.done() or server.control.value(is_watching)):
            pass
        clients.run_round()
        said = [f"{times(ratio)}, {verdict}" for ratio, verdict in rows.result()]
    return said[0] if said else "no update was seen"


def compare(server: Server, shape: Shape, clients: int) -> Comparison:
    """Raises if the twin gives a wrong answer, or never made a cheap update."""
    script = sql.script(shape, ROUNDS)
    server.unload_all_but([script])
    template = server.load(script)
    heap, heap_rows, _ = _run_copy(server, template, shape, clients, adopt=False)
    warm, warm_rows, problems = _run_copy(server, template, shape, clients, adopt=True)
    is_repeatable = clients == 1 or not shape.is_queue
    if is_repeatable and (warm_rows, warm.updates) != (heap_rows, heap.updates):
        problems.append(
            f"the rows are {warm_rows} after {warm.updates} updates,"
            f" but heap's are {heap_rows} after {heap.updates}"
        )
    if not (warm.warm_updates if shape.changes_index else warm.hot_updates):
        problems.append("no update was cheap")
    if problems:
        raise ClusterError("\n  ".join([f"{shape.name}, --clients {clients}:", *problems]))
    today = datetime.now(UTC).date().isoformat()
    return Comparison(shape.name, clients, today, hardware(), server.version(), heap, warm)
