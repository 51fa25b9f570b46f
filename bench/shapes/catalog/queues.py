"""Queues. A client claims rows with SKIP LOCKED, and finishes those that it holds."""

from __future__ import annotations

from bench.shapes.shape import Index, Shape, Source, Statement, github, indexes

_ENQUEUE = "PERFORM add_rows(loaded() + 1 + step, loaded() + 1 + step)"
_IS_BACKLOG = "n > loaded() - 100"


def _claim(assignments: str, choice: str) -> str:
    """Updates the chosen rows, and puts their keys at the front of `held`."""
    return (
        f"WITH claimed AS (UPDATE subject SET {assignments} WHERE id IN"
        f" (SELECT id FROM subject WHERE {choice} FOR UPDATE SKIP LOCKED) RETURNING id)"
        " SELECT array_agg(id::text ORDER BY id) || held INTO held FROM claimed"
    )


PGMQ = Shape(
    name="pgmq",
    kind="A message queue with a visibility timeout",
    source=Source(
        {
            "Pgbus": github("zoolutions/pgbus", "issues/141"),
            "pgmq-ruby": github("mensfeld/pgmq-ruby", "issues/133"),
        },
        read="the schema and the fillfactor",
        assumed="Ten messages are read at once, and one of them is a retry",
    ),
    columns={
        "id bigint": "n",
        "deliveries int": "0",
        "sent_at timestamptz": "instant(n - loaded())",
        "delivered_at timestamptz": "NULL",
        "visible_at timestamptz": "instant(n - loaded())",
        "message jsonb": "jsonb_build_object('ref', chars(n, 36), 'data', chars(-n, 250))",
        "headers jsonb": "NULL",
    },
    key="id",
    indexes=indexes("visible_at"),
    statements=[
        Statement("PERFORM add_rows(loaded() + 9 * step + 1, loaded() + 9 * step + 9)"),
        Statement(
            _claim(
                "deliveries = deliveries + 1, delivered_at = instant(9 * step),"
                " visible_at = instant(9 * step + 300)",
                "visible_at <= instant(9 * step) ORDER BY id LIMIT 10",
            )
        ),
        Statement(
            "DELETE FROM subject WHERE id = ANY (held::bigint[])"
            " AND NOT (id % 9 = 0 AND deliveries = 1); held := '{}'"
        ),
    ],
    steps=800,
    fillfactor=70,
    probes=["visible_at <= instant(9 * late_step())"],
    is_queue=True,
)

_AVAILABLE, _EXECUTING, _COMPLETED = range(3)
_TEN_STEPS = "step / 10"

OBAN = Shape(
    name="oban",
    kind="A job queue with GIN indexes on its arguments",
    source=Source(
        {"Oban": github("oban-bg/oban", "issues/939")},
        read="the GIN indexes",
        assumed="The columns and the statements; ten jobs are claimed at once",
    ),
    columns={
        "id bigint": "n",
        "state int": f"CASE WHEN {_IS_BACKLOG} THEN {_AVAILABLE} ELSE {_COMPLETED} END",
        "queue text": "'default'",
        "worker text": "'Shop.Task.' || n % 9",
        "args jsonb": "jsonb_build_object('no', n, 'key', guid(n), 'type', n % 7)",
        "errors jsonb[]": "'{}'",
        "attempt int": "0",
        "attempt_limit int": "20",
        "created_at timestamp": "instant(n)",
        "run_at timestamp": "instant(n)",
        "started_at timestamp": "NULL",
        "finished_at timestamp": "NULL",
        "started_by text[]": "NULL",
        "priority int": "0",
        "tags text[]": "'{}'",
        "meta jsonb": "'{}'",
    },
    key="id",
    indexes=[
        Index("state, queue, priority, run_at, id"),
        Index("args", method="gin"),
        Index("meta", method="gin"),
    ],
    statements=[
        Statement(
            _claim(
                f"state = {_EXECUTING}, attempt = attempt + 1, started_at = instant(step),"
                " started_by = ARRAY['shop@web-1', guid(0)::text]",
                f"state = {_AVAILABLE} AND queue = 'default'"
                " ORDER BY priority, run_at, id LIMIT 10",
            ),
            _TEN_STEPS,
            every=10,
        ),
        Statement(_ENQUEUE, _TEN_STEPS),
        Statement(
            f"UPDATE subject SET state = {_COMPLETED}, finished_at = instant(step)"
            " WHERE id = held[1]::bigint; held := held[2:]",
            _TEN_STEPS,
        ),
    ],
    steps=3000,
    probes=[f"state < {_COMPLETED} AND queue = 'default'", """args @> '{"type": 3}'"""],
    is_queue=True,
)

_UNFINISHED = "finished_at IS NULL"
_UNCLAIMED = f"{_UNFINISHED} AND locked_by IS NULL"
_IS_CRON = "cron_key IS NOT NULL"

GOODJOB = Shape(
    name="goodjob",
    kind="A job queue with many partial indexes",
    source=Source(
        {"GoodJob": github("bensheldon/good_job", "blob/HEAD/demo/db/schema.rb")},
        read="the schema",
        assumed="The statements; a client has five jobs running",
    ),
    columns={
        "id uuid": "guid(n)",
        "job_id uuid": "guid(n)",
        "callback_id uuid": "NULL",
        "batch_id uuid": "NULL",
        "limit_key text": "NULL",
        "created_at timestamp": "instant(n)",
        "cron_at timestamp": "NULL",
        "cron_key text": "NULL",
        "executions int": "0",
        "finished_at timestamp": f"CASE WHEN NOT {_IS_BACKLOG} THEN instant(n - loaded()) END",
        "job_class text": "'MailJob' || n % 9",
        "labels text[]": "NULL",
        "locked_at timestamp": "NULL",
        "locked_by uuid": "NULL",
        "started_at timestamp": "NULL",
        "priority int": "0",
        "queue text": "'default'",
        "run_at timestamp": "instant(n)",
        "arguments jsonb": "jsonb_build_object('ref', guid(n), 'data', chars(n, 330))",
        "updated_at timestamp": "instant(n)",
    },
    key="id",
    indexes=[
        *indexes("job_id, created_at", "limit_key, created_at", "job_class"),
        *(
            Index(column, f"{column} IS NOT NULL")
            for column in ("callback_id", "batch_id", "finished_at", "locked_by")
        ),
        Index("labels", "labels IS NOT NULL", method="gin"),
        Index("cron_key, created_at", _IS_CRON),
        Index("cron_key, cron_at", _IS_CRON, unique=True),
        *indexes(
            "limit_key",
            "priority, created_at",
            "priority DESC NULLS LAST, created_at",
            "queue, run_at",
            "run_at",
            where=_UNFINISHED,
        ),
        *indexes("priority, run_at, id", "priority, run_at", where=_UNCLAIMED),
    ],
    statements=[
        Statement(_ENQUEUE),
        Statement(
            _claim(
                "locked_by = guid(0), locked_at = instant(step), started_at = instant(step),"
                " executions = 1, updated_at = instant(step)",
                f"{_UNCLAIMED} ORDER BY priority, run_at, id LIMIT 1",
            )
        ),
        Statement(
            "UPDATE subject SET finished_at = instant(step), updated_at = instant(step),"
            " locked_by = NULL, locked_at = NULL WHERE id = held[6]::uuid; held := held[:5]"
        ),
    ],
    steps=2000,
    probes=[f"{_UNFINISHED} AND priority = 0", "locked_by = guid(0)"],
    is_queue=True,
)
