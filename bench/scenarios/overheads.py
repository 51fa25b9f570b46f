"""Work on the proposal's table from which warm gains little or nothing, and might lose."""

from __future__ import annotations

from dataclasses import replace

from bench.scenarios import accounts as a
from bench.workload import SCAN_TYPES, Case, Scenario, Step, scaled


def _scan(name: str, query: str, *allowed: str) -> Step:
    """A step whose plan is forced by the settings of its session."""
    off = [f"-c enable_{kind}=off" for kind in SCAN_TYPES if kind not in allowed]
    script = f"\\set low random(0, :rows - 200)\n{query};"
    return Step(name, script, clients=1, unit="scan", cheap=False, session=" ".join(off))


_RANGE = "FROM pgbench_accounts WHERE abalance BETWEEN :low AND :low + 199"
_INDEX_SCANS = [
    _scan("index scans", f"SELECT sum(bid) {_RANGE}", "indexscan"),
    _scan("index-only scans", f"SELECT count(*) {_RANGE}", "indexscan", "indexonlyscan"),
    _scan("bitmap scans", f"SELECT sum(bid) {_RANGE}", "bitmapscan"),
]
_SEQUENTIAL = _scan("sequential scans", "SELECT sum(bid) FROM pgbench_accounts", "seqscan")
_FIRST_PASS = replace(
    _scan("one whole index scan", "SELECT sum(bid) FROM pgbench_accounts WHERE abalance >= 0"),
    session=_INDEX_SCANS[0].session,
    transactions=1,
)

_INSERT = "INSERT INTO pgbench_accounts VALUES (nextval('new_aid'), 1, :delta);"
_HOT = "UPDATE pgbench_accounts SET bid = bid + 1 WHERE aid = :aid;"
_NEW_FILLERS = a.new_fillers(a.INDEXED_FILLERS)
# The key changes sign, so that a later pick still finds the row.
_EVERY_INDEX = f"""\\set negated -:aid
UPDATE pgbench_accounts SET aid = -aid, abalance = abalance + :delta, {", ".join(_NEW_FILLERS)}
WHERE aid IN (:aid, :negated);"""


def _parity(scale: float) -> list[Case]:
    rows = scaled(a.ROWS, scale)
    table = replace(a.spread_accounts(rows), after=f"CREATE SEQUENCE new_aid START {rows + 1}")
    writes = {
        "inserts": a.PICK + _INSERT,
        "HOT updates": a.PICK + _HOT,
        "updates of every index": a.PICK + _EVERY_INDEX,
        "updates of every index but the key": a.update(*_NEW_FILLERS),
    }
    steps = [Step(name, script, clients=4, cheap=False) for name, script in writes.items()]
    return [
        Case("vacuumed table", table, [_SEQUENTIAL, *_INDEX_SCANS], 5, autovacuum=False),
        *(Case("writes", table, [step], 5, autovacuum=False) for step in steps),
    ]


def _stale_scans(scale: float) -> list[Case]:
    rows = scaled(a.ROWS, scale)
    table = replace(a.spread_accounts(rows), after=f"CALL update_a_fifth({rows})")
    # A case for each, since a scan removes the stale entries that the next would have met.
    return [
        Case("a fifth updated", table, [step], 5, autovacuum=False)
        for step in (*_INDEX_SCANS, _FIRST_PASS)
    ]


def _vacuum(scale: float) -> list[Case]:
    rows = scaled(a.ROWS, scale)
    steps = a.fifth_then_vacuum(rows)
    return [Case("a fifth updated", a.spread_accounts(rows), steps, 5, autovacuum=False)]


def _batches(scale: float) -> list[Case]:
    script = (
        "\\set first random(1, :rows - 99)\n\\set delta random(1, 5000)\n"
        "UPDATE pgbench_accounts SET abalance = abalance + :delta"
        " WHERE aid BETWEEN :first AND :first + 99;"
    )
    rows = scaled(10_000, scale)
    # A count, not a time: the share that fits depends on how often each page has been updated.
    step = Step("updates", script, transactions=rows // 100, clients=1, operations=100, unit="row")
    steps = [replace(step, name=name) for name in ("first pass", "second pass")]
    return [
        Case(f"fillfactor {fillfactor}", a.accounts(rows, fillfactor), steps, 1, autovacuum=False)
        for fillfactor in (100, 90, 70, 50)
    ]


def _held_snapshot(scale: float) -> list[Case]:
    table = a.accounts(scaled(a.ROWS // 2, scale))
    updates = replace(a.PROPOSAL, seconds=4, full_seconds=30, clients=4, traced=True)
    reads = replace(a.READS, clients=4)
    return [Case("snapshot held", table, [updates, reads], hold_snapshot=True)]


PARITY = Scenario("parity", "Work that should cost what it does on heap", _parity)
STALE_SCANS = Scenario("stale-scans", "Scans of the changed index before VACUUM", _stale_scans)
VACUUM = Scenario("vacuum", "VACUUM after a fifth of the rows were updated", _vacuum)
BATCHES = Scenario("batches", "Statements that update 100 adjacent rows", _batches)
HELD_SNAPSHOT = Scenario("held-snapshot", "Updates while a snapshot is held open", _held_snapshot)
