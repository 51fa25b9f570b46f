"""The work whose instructions are counted."""

from __future__ import annotations

from dataclasses import dataclass, replace

from bench.scenarios import accounts as a
from bench.scenarios.sizes import counters
from bench.workload import SCAN_TYPES, Table

ROWS = 20_000
_EVERY_ROW, _VACUUM = "UPDATE counters SET n = n + 1", "VACUUM counters"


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


def _fifth(rows: int, *assignments: str) -> str:
    """Updates of single rows of `counters`, a fifth as many as there are."""
    update = f"UPDATE counters SET {', '.join(assignments)} WHERE id = target"
    return loop(update, rows, rows // 5)


def _over_narrow_rows(rows: int) -> list[Work]:
    """Heap does the least for these, so that what warm adds shows most."""
    narrow, by_index = counters(rows, 1, start="i"), only("indexscan")
    keyed = replace(narrow, unchanged=())
    documents = replace(
        keyed,
        columns="id int, n int, c0 int, doc jsonb",
        load="SELECT i, i, 0, jsonb_build_object('k', lpad(i::text, 8, '0'), 'by', 'x')",
        changed=("((doc ->> 'k'))",),
    )
    bump = _fifth(rows, "n = n + 1")
    edit = _fifth(rows, "doc = jsonb_set(doc, '{k}', to_jsonb((doc ->> 'k') || '+'))")
    partial = replace(keyed, changed=("(n) WHERE id % 10 > 0",))
    scanned = {
        "one-column": ("an index of one column", keyed, "n {} 0", bump),
        "two-columns": ("two columns", replace(keyed, changed=("(n, c0)",)), "n {} 0", bump),
        "partial": ("a partial index", partial, "n {} 0 AND id % 10 > 0", bump),
        "json": ("an index on a JSON field", documents, "doc ->> 'k' {} '0'", edit),
    }
    scan = f"{by_index} SELECT sum(id) FROM counters WHERE "
    join = (
        f"{by_index} SET enable_hashjoin = off; SET enable_mergejoin = off;"
        "SELECT sum(id) FROM generate_series(1, {}) g JOIN counters ON n = g"
    )
    built = {"plain": "(n)", "partial": "(n) WHERE id % 10 = 0", "BRIN": "USING brin (n)"}
    return [
        *(
            Work(
                f"scans-{name}",
                f"First two scans of narrow rows after a fifth changed, by {title}",
                table,
                f"{scan}{condition.format('>=')};" * 2,
                before=changes,
                warm_up=scan + condition.format("<"),
            )
            for name, (title, table, condition, changes) in scanned.items()
        ),
        Work("join", "A nested loop after that", keyed, join.format(rows), bump, join.format(0)),
        Work("vacuum-narrow", "VACUUM after that, with one index to skip", keyed, _VACUUM, bump),
        *(
            Work(
                f"build-{name.lower()}",
                f"`CREATE INDEX`, {name}",
                keyed,
                f"CREATE INDEX ON counters {definition}",
                warm_up=f"CREATE INDEX ON counters {definition}",
            )
            for name, definition in built.items()
        ),
    ]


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
    repaint = "UPDATE counters SET pad = abs(delta) % 10 WHERE id = target"
    partial = replace(accounts, changed=("(abalance) WHERE bid > 0",))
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
        *(
            steady(f"1-of-{n}", f"Updates of one index in {n}", counters(rows, n - 2), bump)
            for n in (25, 64)
        ),
        steady("all-partial", "Updates of all six indexes, one of them partial", partial, every),
        steady("upserts", "Upserts over 100 keys", keys, upsert),
        steady("hot", "HOT updates", accounts, _update("bid = bid + 1")),
        *(
            steady(f"hot-{n}", f"HOT updates beside {n} indexes", counters(rows, n - 2, 1), repaint)
            for n in (25, 64)
        ),
        Work("every-row", "One UPDATE of every row, with two indexes", two, _EVERY_ROW),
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
        *_over_narrow_rows(rows),
        Work(
            "vacuum-deletions",
            "VACUUM after many deletions, six indexes in twelve changed",
            counters(rows, 10, start="i"),
            _VACUUM,
            _fifth(rows, "n = n + 1", *(f"c{n} = c{n} / 2" for n in range(5)))
            + "; DELETE FROM counters WHERE id % 4 = 1",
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
