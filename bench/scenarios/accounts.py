"""The WARM proposal's table, and the work that several scenarios do on it."""

from __future__ import annotations

from dataclasses import replace

from bench.workload import Step, Table

ROWS = 100_000
INDEXED_FILLERS = 4
_FILLERS = 12

# They commit now and then, because no page can be pruned of a running transaction's versions.
_PROCEDURES = """
CREATE PROCEDURE update_randomly(total bigint, updates int) LANGUAGE plpgsql AS $$
DECLARE target bigint; delta bigint;
BEGIN
    FOR n IN 1..updates LOOP
        target := 1 + floor(random() * total);
        delta := floor(random() * 10001) - 5000;
        UPDATE pgbench_accounts SET abalance = abalance + delta WHERE aid = target;
        IF n % 100 = 0 THEN COMMIT; END IF;
    END LOOP;
END $$;
CREATE PROCEDURE update_a_fifth(total bigint) LANGUAGE plpgsql AS $$
DECLARE target bigint; n bigint := 0;
BEGIN
    FOREACH target IN ARRAY
        ARRAY(SELECT i FROM generate_series(1, total) i ORDER BY hashint8(i) LIMIT total / 5)
    LOOP
        UPDATE pgbench_accounts SET abalance = abs(hashint8(-aid)) % total WHERE aid = target;
        n := n + 1;
        IF n % 10 = 0 THEN COMMIT; END IF;
    END LOOP;
END $$"""


def accounts(rows: int, fillfactor: int = 90, balance: str = "0") -> Table:
    """Fifteen columns and six indexes. Only the indexed fillers need distinct values."""
    fillers = [f"filler{n}" for n in range(1, _FILLERS + 1)]
    values = [f"md5(i || ':{n}')" for n in range(INDEXED_FILLERS)]
    values += [f"md5('{name}')" for name in fillers[INDEXED_FILLERS:]]
    return Table(
        name="pgbench_accounts",
        columns="aid bigint, bid bigint, abalance bigint, "
        + ", ".join(f"{name} text DEFAULT md5(random()::text)" for name in fillers),
        key="aid",
        rows=rows,
        load=f"SELECT i, 1 + (i - 1) / 100000, {balance}, {', '.join(values)}",
        changed=("(abalance)",),
        unchanged=tuple(f"({name})" for name in fillers[:INDEXED_FILLERS]),
        fillfactor=fillfactor,
        before=_PROCEDURES,
    )


def spread_accounts(rows: int) -> Table:
    """With balances scattered over 0 to `rows`, so that a range of n holds about n rows."""
    return accounts(rows, balance=f"abs(hashint8(i + {rows})) % {rows}")


PICK = "\\set aid random(1, :rows)\n\\set delta random(-5000, 5000)\n"
_READ = "SELECT abalance FROM pgbench_accounts WHERE aid = :aid;\n"


def update(*more: str) -> str:
    """A script that changes one row's balance, and makes any more assignments."""
    assignments = ", ".join(["abalance = abalance + :delta", *more])
    return f"{PICK}UPDATE pgbench_accounts SET {assignments} WHERE aid = :aid;\n"


def new_fillers(count: int) -> list[str]:
    return [f"filler{n} = md5(filler{n})" for n in range(1, count + 1)]


PROPOSAL = Step("updates", update() + _READ, clients=16)
READS = Step("reads afterwards", PICK + _READ, clients=16, cheap=False)
LOOP = Step(
    "updates", "CALL update_randomly(:rows, 500);", clients=1, operations=500, unit="update"
)


def fifth_then_vacuum(rows: int) -> list[Step]:
    """Update a fifth of the rows, once each and in no order; then vacuum the table."""
    once = Step("", "", transactions=1, clients=1, unit="row")
    return [
        replace(
            once, name="update a fifth", script="CALL update_a_fifth(:rows);", operations=rows // 5
        ),
        replace(
            once, name="VACUUM", script="VACUUM pgbench_accounts;", operations=rows, cheap=False
        ),
    ]
