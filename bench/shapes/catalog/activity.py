"""Tables that record when something was last seen or used."""

from __future__ import annotations

from bench.shapes.shape import Index, Shape, Source, Statement, github, indexes

_PAST = "instant(-n)"

SHELLHUB = Shape(
    name="shellhub",
    kind="Device heartbeats, flushed in batches",
    source=Source(
        {"ShellHub": github("shellhub-io/shellhub", "issues/6883")},
        read="the schema and the statement",
        assumed="A batch is a sixtieth of the devices, as the reported rate suggests",
    ),
    columns={
        "id varchar": "chars(n, 64)",
        "tenant_id uuid": "guid(draw(n, 300))",
        "created_at timestamptz": _PAST,
        "updated_at timestamptz": _PAST,
        "removed_at timestamptz": "NULL",
        "last_seen timestamptz": _PAST,
        "offline_at timestamptz": "NULL",
        "status int": "1",
        "name varchar": "chars(n, 17)",
        "mac varchar": "chars(-n, 17)",
        "public_key text": "chars(n, 426)",
        "system varchar": "'linux'",
        "system_name varchar": "'A distribution, v. 1.0'",
        "agent_version varchar": "'v1.10.0'",
        "architecture varchar": "'amd64'",
        "platform varchar": "'native'",
        "latitude numeric": "0",
        "longitude numeric": "0",
        "status_at timestamptz": _PAST,
    },
    key="id",
    indexes=indexes("tenant_id", "last_seen", "offline_at"),
    statements=[
        Statement(
            "UPDATE subject SET last_seen = instant(step), offline_at = NULL"
            " FROM unnest(batch) n WHERE id = chars(n, 64)"
        )
    ],
    steps=45,
    batch=333,
    probes=["last_seen <= instant(late_step())"],
)

MULTICA = Shape(
    name="multica",
    kind="Agent heartbeats, a third of the table at once",
    source=Source(
        {"Multica": github("multica-ai/multica", "issues/7389")},
        read="the schema, the statement and its timers",
        assumed="One server flushes a third of the agents at a time; several clients split that",
    ),
    columns={
        "id uuid": "guid(n)",
        "workspace_id uuid": "guid(-draw(n, 3000))",
        "daemon_id text": "guid(n + 1000000)::text",
        "name text": "chars(n, 28)",
        "run_mode text": "'local'",
        "provider text": "'engine' || n % 4",
        "status text": "'online'",
        "device text": "chars(-n, 40)",
        "metadata jsonb": "jsonb_build_object('release', '0.9.1', 'launch', chars(n, 30))",
        "last_seen timestamptz": _PAST,
        "created_at timestamptz": _PAST,
        "updated_at timestamptz": _PAST,
        "owner_id uuid": "guid(n / 3)",
        "visibility text": "'private'",
    },
    key="id",
    indexes=[
        Index("workspace_id, daemon_id, provider", unique=True),
        *indexes("workspace_id", "workspace_id, status", "last_seen"),
    ],
    statements=[
        Statement(
            "UPDATE subject SET last_seen = instant(step) WHERE status = 'online' AND id ="
            " ANY (ARRAY(SELECT guid(n) FROM unnest(batch) n WHERE n % clients = client))",
            owner="client",
        ),
        Statement(
            "PERFORM id FROM subject WHERE last_seen < instant(step - 5) AND status = 'online'"
        ),
    ],
    rows=18_000,
    steps=3,
    batch=6000,
    probes=["last_seen <= instant(late_step())"],
)

_NEWEST_SESSION = "loaded() + 1 + step / 50"
_LIVE_SESSION = f"{_NEWEST_SESSION} - step % 200"

NEUTREE = Shape(
    name="neutree",
    kind="Chat sessions, touched at each message",
    source=Source(
        {"Neutree": github("neutree-ai/agent-platform", "issues/191")},
        read="the schema and the statement",
        assumed="The newest 200 sessions are the live ones",
    ),
    columns={
        "id text": "guid(n)::text",
        "workspace_id text": "chars(draw(n, 500), 12)",
        "name text": "chars(n, 30)",
        "status text": "'active'",
        "created_at timestamptz": "instant(n - loaded())",
        "last_active timestamptz": "instant(n - loaded())",
        "usage jsonb": "jsonb_build_object('rx', n, 'txs', n, 'paid', 0.75, 'agent', chars(n, 20))",
        "chat_status text": "'idle'",
        "caller_id text": "chars(draw(n, 200), 12)",
        "channel text": "'api'",
        "waiting jsonb": "NULL",
        "starred_at timestamptz": "NULL",
    },
    key="id",
    indexes=[Index("caller_id", "caller_id IS NOT NULL"), *indexes("last_active", "workspace_id")],
    statements=[
        Statement(
            f"PERFORM add_rows({_NEWEST_SESSION}, {_NEWEST_SESSION})", _NEWEST_SESSION, every=50
        ),
        Statement(
            "UPDATE subject SET last_active = instant(step)"
            f" WHERE id = guid({_LIVE_SESSION})::text",
            _LIVE_SESSION,
        ),
    ],
    steps=8000,
    probes=["last_active <= instant(late_step())"],
)

DISCOURSE = Shape(
    name="discourse",
    kind="Login tokens, rotated under unique indexes",
    source=Source(
        {"Discourse": github("discourse/discourse", "blob/HEAD/app/models/user_auth_token.rb")},
        read="the schema and the statements",
        assumed="Tokens take turns, and each new one is confirmed at once",
    ),
    columns={
        "id int": "n",
        "user_id int": "n / 2",
        "token varchar": "chars(n, 28)",
        "last_token varchar": "chars(-n, 28)",
        "browser varchar": "chars(n % 30, 110)",
        "is_seen bool": "true",
        "address inet": "'192.0.2.1'",
        "rotated_at timestamp": _PAST,
        "created_at timestamp": _PAST,
        "updated_at timestamp": _PAST,
        "seen_at timestamp": _PAST,
        "disguise_ends timestamp": "NULL",
    },
    key="id",
    indexes=[
        Index("token", unique=True),
        Index("last_token", unique=True),
        Index("user_id"),
        Index("disguise_ends", "disguise_ends IS NOT NULL"),
    ],
    statements=[
        Statement(
            "UPDATE subject SET token = chars(loaded() + 1 + step, 28), last_token = token,"
            " rotated_at = instant(step), is_seen = false, seen_at = NULL WHERE id = batch[1]"
        ),
        Statement("UPDATE subject SET is_seen = true, seen_at = instant(step) WHERE id = batch[1]"),
    ],
    steps=5000,
    batch=1,
    probes=["token < '8'", "last_token < '8'"],
)
