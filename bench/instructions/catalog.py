"""The work whose instructions are counted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bench.scenarios import accounts as a
from bench.scenarios.sizes import counters
from bench.workload import SCAN_TYPES, Table

ROWS = 20_000


@dataclass(frozen=True)
class Work:
    """`before` runs in an ordinary server. The rest shares one backend, with all pages cached."""

    name: str
    title: str
    table: Table
    counted: str
    before: str = ""
    warm_up: str = ""


def loop(statement: str, rows: int, times: int, seed: float = 0.5) -> str:
    """Each statement sees a random row number in `target`, and a random `delta`."""
    return f"""SELECT setseed({seed});
        DO $$ DECLARE target bigint; delta int; BEGIN
            FOR turn IN 1..{times} LOOP
                target := 1 + floor(random() * {rows});
                delta := floor(random() * 10001) - 5000;
                {statement};
                IF turn % 10 = 0 THEN COMMIT; END IF;
            END LOOP;
        END $$"""


def _update(*assignments: str) -> str:
    return f"UPDATE pgbench_accounts SET {', '.join(assignments)} WHERE aid = target"


def only(*allowed: str) -> str:
    return "".join(f"SET enable_{kind} = {kind in allowed};" for kind in SCAN_TYPES)


def works(rows: int) -> list[Work]:
    accounts, balance = a.spread_accounts(rows), "abalance = abalance + delta"
    two = counters(rows, 0, padding=100, start="hashint8(i) % 100000")
    keys = replace(two, rows=100, unchanged=("(pad)",))
    upsert = (
        "INSERT INTO counters AS c VALUES (target % 100 + 1, 0, '')"
        " ON CONFLICT (id) DO UPDATE SET n = c.n + 1"
    )
    # The key changes sign, so that a later pick still finds the row.
    every = _update("aid = -aid", balance, *a.new_fillers(4)).replace(
        "= target", "IN (target, -target)"
    )
    churn, fifth = loop(_update(balance), rows, rows, seed=0.1), f"CALL update_a_fifth({rows})"
    bump = "UPDATE counters SET n = n + delta WHERE id = target"
    insert = "INSERT INTO pgbench_accounts VALUES (nextval('new_aid'), 1, target)"
    new_ids = f"CREATE SEQUENCE new_aid START {rows + 1}"
    lookup = "PERFORM abalance FROM pgbench_accounts WHERE aid = target"
    scans = {
        "index": ("sum(bid)", "indexscan"),
        "index-only": ("count(*)", "indexscan", "indexonlyscan"),
        "bitmap": ("sum(bid)", "bitmapscan"),
    }

    def scan(kind: str, condition: str = "abalance >= 0") -> str:
        result, *allowed = scans[kind]
        return f"{only(*allowed)} SELECT {result} FROM pgbench_accounts WHERE {condition};"

    def steady(name: str, title: str, table: Table, statement: str) -> Work:
        """The statement, on a table that it has already run on for a while."""
        return Work(
            name,
            title,
            table,
            before=loop(statement, rows, rows, seed=0.1),
            warm_up=loop(statement, rows, rows // 100, seed=0.2),
            counted=loop(statement, rows, rows // 10),
        )

    return [
        steady("1-of-6", "Updates of one index in six", accounts, _update(balance)),
        *(
            steady(
                f"{n}-of-6",
                f"Updates of {word} indexes in six",
                accounts,
                _update(balance, *a.new_fillers(n - 1)),
            )
            for n, word in ((2, "two"), (3, "three"), (4, "four"), (5, "five"))
        ),
        steady("6-of-6", "Updates of all six indexes", accounts, every),
        steady("1-of-2", "Updates of one index in two", two, bump),
        steady("1-of-64", "Updates of one index in 64", counters(rows, 62), bump),
        steady("upserts", "Upserts over 100 keys", keys, upsert),
        steady("hot", "HOT updates", accounts, _update("bid = bid + 1")),
        replace(steady("inserts", "Inserts", accounts, insert), before=new_ids),
        replace(
            steady("later-inserts", "Inserts after updates", accounts, insert),
            before=f"{new_ids}; {churn}",
        ),
        replace(steady("lookups", "Lookups by key after updates", accounts, lookup), before=churn),
        Work(
            "clean-scan",
            "Index scan of a vacuumed table",
            accounts,
            scan("index"),
            warm_up=scan("index", "abalance < 0"),
        ),
        *(
            Work(
                f"{kind}-scans",
                f"First two {kind} scans after a fifth of the rows changed",
                accounts,
                scan(kind) * 2,
                before=fifth,
                warm_up=scan(kind, "abalance < 0"),
            )
            for kind in scans
        ),
        *(
            Work(
                f"ordered-{kind}",
                f"First two {kind} scans after that, where keys follow the rows' order",
                a.accounts(rows, balance="i"),
                scan(kind) * 2,
                before=fifth,
                warm_up=scan(kind, "abalance < 0"),
            )
            for kind in scans
        ),
        Work(
            "vacuum-6",
            "VACUUM, one index in six changed",
            accounts,
            "VACUUM pgbench_accounts",
            fifth,
        ),
        Work(
            "vacuum-2",
            "VACUUM, one index in two changed",
            replace(accounts, unchanged=()),
            "VACUUM pgbench_accounts",
            fifth,
        ),
    ]
