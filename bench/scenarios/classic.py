"""Benchmarks by which earlier changes to PostgreSQL's write path were judged."""

from __future__ import annotations

from dataclasses import replace

from bench.workload import Case, Scenario, Step, Table, at_clients, scaled

_BRANCHES = 15
_BANK = f"""
CREATE TABLE branches (bid int PRIMARY KEY, bbalance int, filler char(88));
CREATE TABLE tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
CREATE TABLE history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
INSERT INTO branches SELECT i, 0 FROM generate_series(1, {_BRANCHES}) i;
INSERT INTO tellers SELECT i, (i + 9) / 10, 0 FROM generate_series(1, {10 * _BRANCHES}) i"""
_TRANSFER = Step(
    "",
    f"""\\set account random(1, :rows)
\\set teller random(1, {10 * _BRANCHES})
\\set branch random(1, {_BRANCHES})
\\set amount random(-5000, 5000)
BEGIN;
UPDATE accounts SET abalance = abalance + :amount WHERE aid = :account;
SELECT abalance FROM accounts WHERE aid = :account;
UPDATE tellers SET tbalance = tbalance + :amount WHERE tid = :teller;
UPDATE branches SET bbalance = bbalance + :amount WHERE bid = :branch;
INSERT INTO history VALUES (:teller, :branch, :account, :amount, now());
COMMIT;""",
)


def _accounts(rows: int, filler: int, fillfactor: int) -> Table:
    columns = f"aid int, bid int, abalance int, filler char({filler})"
    load = "SELECT i, 1 + (i - 1) / 100000, 0, ''"
    return Table("accounts", columns, "aid", rows, load, fillfactor=fillfactor)


def _bank(scale: float, *, unlogged: bool = False) -> Table:
    """pgbench's four tables at its scale 15, all of the access method under test."""
    others = _BANK.replace("TABLE", "UNLOGGED TABLE") if unlogged else _BANK
    table = _accounts(scaled(_BRANCHES * 100_000, scale), filler=84, fillfactor=100)
    return replace(table, unlogged=unlogged, before=others)


def _unlogged(scale: float) -> list[Case]:
    steps = at_clients(_TRANSFER, 1, 8, 16, 32)
    return [
        Case("permanent", _bank(scale), steps, rounds=1),
        Case("unlogged", _bank(scale, unlogged=True), steps, rounds=1),
    ]


def _fillfactor(scale: float) -> list[Case]:
    script = (
        "\\set aid random(1, :rows)\n\\set delta random(-5000, 5000)\n"
        "UPDATE accounts SET abalance = abalance + :delta, filler = left(now()::text, 30)"
        " WHERE aid = :aid;"
    )
    step = Step("updates", script, seconds=4, traced=True)
    return [
        Case(
            f"fillfactor {fillfactor}, {label}",
            replace(_accounts(scaled(200_000, scale), 30, fillfactor), changed=changed),
            [step],
            rounds=1,
        )
        for label, changed in (("no index", ()), ("balance indexed", ("(abalance)",)))
        for fillfactor in (100, 95)
    ]


def _upsert(scale: float) -> list[Case]:
    script = (
        "\\set key random(1, 2 * :rows)\n"
        "INSERT INTO upserted AS u VALUES (:key, :key, 'insert', 0)"
        " ON CONFLICT (a) DO UPDATE SET c = 'update', hits = u.hits + 1;"
    )
    steps = at_clients(Step("", script), 1, 4, 16)
    half_full = Table(
        name="upserted",
        columns="a int, b int, c text, hits int",
        key="a",
        rows=0,
        load="SELECT 2 * i, 2 * i, 'insert', 0",
        changed=("(hits)",),
        unchanged=("(b)",),
    )
    return [
        Case(f"{keys:,} keys", replace(half_full, rows=keys // 2), steps, rounds=1)
        for keys in (scaled(100_000, scale), 100)
    ]


TPCB = Scenario(
    "tpcb",
    "TPC-B, which changes no indexed column",
    lambda scale: [Case("TPC-B", _bank(scale), at_clients(_TRANSFER, 1, 8, 32))],
)
UNLOGGED = Scenario("unlogged", "TPC-B on permanent and on unlogged tables", _unlogged)
FILLFACTOR = Scenario("fillfactor", "Fillfactor 100 against 95, over time", _fillfactor)
UPSERT = Scenario("upsert", "Upserts that count their hits in an indexed column", _upsert)
