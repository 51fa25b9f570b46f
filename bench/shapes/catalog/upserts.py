"""Tables that are written with `INSERT ... ON CONFLICT DO UPDATE`."""

from __future__ import annotations

from bench.shapes.shape import Shape, Source, Statement, github, indexes

_METAGRAPHED = "JSONbored/metagraphed"
_ROUTES = "(loaded() / 10)"  # For each of ten days.

ROLLUP = Shape(
    name="rollup",
    kind="Daily counters, with an index on the count",
    source=Source(
        {"Metagraphed": github(_METAGRAPHED, "issues/10712")},
        read="the columns, the size and the index on the count",
        assumed="The third index; a few routes get most of the calls",
    ),
    columns={
        "day text": f"(date '2025-06-01' + ((n - 1) / {_ROUTES})::int)::text",
        "route text": f"'/v1/' || chars(n % {_ROUTES}, 21)",
        "family text": "'group' || n % 4",
        "requests bigint": "draw(n, 1000)",
        "with_key bigint": "0",
    },
    key="day, route, family",
    indexes=indexes("day DESC, requests DESC", "family, day DESC"),
    statements=[
        Statement(
            "INSERT INTO subject SELECT '2025-06-10', '/v1/' || chars(n, 21), 'group' || n % 4,"
            f" 1, 0 FROM (VALUES (skewed(step, {_ROUTES}) - 1)) called (n)"
            " ON CONFLICT (day, route, family) DO UPDATE SET requests = subject.requests + 1"
        )
    ],
    rows=2000,
    steps=8000,
    probes=["day = '2025-06-10' AND requests < 900"],
)

_ACCOUNTS = "(loaded() / 3)"  # For each of three days.
_CHUNK = f"({_ACCOUNTS} / 20)"
_POSITION = {
    "account text": f"chars(n % {_ACCOUNTS}, 48)",
    "network int": "n % 100",
    "day text": f"(date '2025-06-01' + ((n - 1) / {_ACCOUNTS})::int)::text",
    "seat int": "n % 250",
    "owner_key text": "chars(-n, 48)",
    "is_active bool": "true",
    "is_permitted bool": "false",
}
_AMOUNTS = [f"amount_{k} float8" for k in range(1, 7)]

POSITIONS = Shape(
    name="positions",
    kind="Daily balances, rewritten in key order",
    source=Source(
        {"Metagraphed": github(_METAGRAPHED, "issues/10711")},
        read="the schema",
        assumed="Each pass rewrites the last day's rows in the order of their loading, 500 at once",
    ),
    columns=_POSITION | dict.fromkeys([*_AMOUNTS, "read_ms bigint", "updated_ms bigint"], "0"),
    key="account, network, day",
    indexes=indexes("account, day"),
    statements=[
        Statement(
            f"INSERT INTO subject SELECT {', '.join(_POSITION.values())},"
            f" {'step, ' * len(_AMOUNTS)} epoch_ms(step), epoch_ms(step)"
            f" FROM (VALUES (2 * {_ACCOUNTS} + step % 20 * {_CHUNK})) chunk (base),"
            f" generate_series(base + 1, base + {_CHUNK}) n"
            " ON CONFLICT (account, network, day) DO UPDATE"
            " SET (amount_1, amount_5, read_ms, updated_ms) ="
            " (excluded.amount_1, excluded.amount_5, excluded.read_ms, excluded.updated_ms)"
        )
    ],
    rows=30_000,
    steps=20,
    fillfactor=85,
    probes=["account < '8'"],
    changes_index=False,
)

RELSTORAGE = Shape(
    name="relstorage",
    kind="An object store, indexed by transaction",
    source=Source(
        {"RelStorage": github("zodb/relstorage", "issues/440")},
        read="the schema",
        assumed="Objects of up to 1.6 kB that vary a little in size, three in a commit",
    ),
    columns={
        "object_id bigint": "n",
        "commit_id bigint": "n / 10",
        "state_size bigint": "0",
        "state bytea": "chars(n, 80 + skewed(n, 1500))::bytea",
    },
    key="object_id",
    indexes=indexes("commit_id"),
    statements=[
        Statement(
            "INSERT INTO subject SELECT n, loaded() + step, 0,"
            " chars(n + step, 60 + draw(step, 40) + skewed(n, 1500))::bytea FROM unnest(batch) n"
            " ON CONFLICT (object_id) DO UPDATE SET (commit_id, state_size, state) ="
            " (excluded.commit_id, excluded.state_size, excluded.state)"
        ),
        # The bound above keeps a client that has fallen behind from reading more than its share.
        Statement(
            "PERFORM object_id FROM subject"
            " WHERE commit_id BETWEEN loaded() + step - 1 AND loaded() + step"
        ),
    ],
    steps=2500,
    batch=3,
    probes=["commit_id <= loaded() + late_step()"],
)
