"""Tables shaped like those of real applications."""

from __future__ import annotations

from bench.workload import Case, Scenario, Step, Table, scaled

_BACKLOG = 500
# Each run of the script adds a job and does one, so the backlog keeps its length.
_WORK = """\\set account random(1, 1000)
INSERT INTO jobs (state, kind, account, token, args)
VALUES ('ready', 'mail', :account, gen_random_uuid(), jsonb_build_object('to', :account::int));
UPDATE jobs SET state = 'running', attempts = attempts + 1
WHERE id = (SELECT id FROM jobs WHERE state = 'ready' ORDER BY run_at LIMIT 1
            FOR UPDATE SKIP LOCKED)
RETURNING id AS job \\gset
UPDATE jobs SET state = 'done', finished_at = now() WHERE id = :job;
"""


def _queue(scale: float) -> list[Case]:
    rows = scaled(20_000, scale)
    table = Table(
        name="jobs",
        columns="id bigserial, state text, kind text, account int, token uuid, args jsonb,"
        " attempts int DEFAULT 0, run_at timestamptz DEFAULT clock_timestamp(),"
        " created_at timestamptz DEFAULT now(), finished_at timestamptz",
        key="id",
        rows=rows,
        load="(state, kind, account, token, args)"
        f" SELECT CASE WHEN i > {rows - _BACKLOG} THEN 'ready' ELSE 'done' END,"
        " 'mail', i % 1000, md5(i::text)::uuid, jsonb_build_object('to', i % 1000)",
        changed=("(state, run_at)",),
        unchanged=("(kind, created_at)", "(account)", "(token)"),
    )
    step = Step("jobs", _WORK, seconds=3, clients=4, unit="job", traced=True)
    return [Case("polled queue", table, [step], rounds=5)]


WORKERS = Table(
    name="workers",
    columns="id int, name text, host text, started timestamptz, last_seen timestamptz",
    key="id",
    rows=200,
    load="SELECT i, md5(i::text), 'host' || i % 20, now(), now()",
    changed=("(last_seen)",),
    unchanged=("(name)", "(host)", "(started)"),
)


def _heartbeat(_scale: float) -> list[Case]:
    beat = "\\set id random(1, :rows)\nUPDATE workers SET last_seen = now() WHERE id = :id;"
    oldest = "SELECT id FROM workers ORDER BY last_seen LIMIT 10;"
    steps = [
        Step("heartbeats", beat, seconds=2, clients=4),
        Step("ten oldest", oldest, clients=1, unit="scan", cheap=False),
    ]
    return [Case("200 workers", WORKERS, steps)]


def _trigram(scale: float) -> list[Case]:
    table = Table(
        name="articles",
        columns="id int, title text, updated_at timestamptz",
        key="id",
        rows=scaled(20_000, scale),
        load="SELECT i, md5(i::text) || ' ' || md5((-i)::text), now()",
        changed=("(updated_at)",),
        unchanged=("USING gin (title gin_trgm_ops)",),
        before="CREATE EXTENSION pg_trgm",
    )
    touch = "\\set id random(1, :rows)\nUPDATE articles SET updated_at = now() WHERE id = :id;"
    return [Case("trigram index", table, [Step("updates", touch, seconds=2, clients=4)])]


QUEUE = Scenario("queue", "A polled job queue", _queue)
HEARTBEAT = Scenario("heartbeat", "Heartbeats", _heartbeat)
TRIGRAM = Scenario("trigram", "A trigram GIN index beside an indexed updated_at", _trigram)
