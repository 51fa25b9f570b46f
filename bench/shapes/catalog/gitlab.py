"""GitLab's table of CI builds, under two kinds of work."""

from __future__ import annotations

from dataclasses import replace

from bench.shapes.shape import Index, Shape, Source, Statement, indexes

_BUILD = "type = 'Ci::Work'"
_LATEST_BUILD = f"{_BUILD} AND retried IS NOT TRUE"
_RUNNING = "(loaded() / 10)"  # So many of the newest builds.
_TOUCHED = f"loaded() + 1 - draw(step, {_RUNNING})"

TOUCH = Shape(
    name="gitlab-touch",
    kind="CI builds with 25 indexes, touched while they run",
    source=Source(
        {"GitLab": "https://gitlab.com/gitlab-org/gitlab/-/issues/330507"},
        read="the indexes, from the schema of 2021; the report itself was not read",
        assumed="The columns; `updated_at` changes in the newest tenth of the rows",
    ),
    columns={
        "id bigint": "n",
        "status varchar": "CASE WHEN n > loaded() THEN 'created'"
        f" WHEN n > loaded() - {_RUNNING} THEN 'running' ELSE 'success' END",
        "finished_at timestamp": "NULL",
        "created_at timestamp": "instant(n - loaded())",
        "updated_at timestamp": "instant(n - loaded())",
        "started_at timestamp": "NULL",
        "runner_id int": "CASE WHEN n <= loaded() THEN draw(n, 300) END",
        "pipeline_id int": "n / 10",
        "name varchar": "'run' || n % 10",
        "options text": "chars(n, 100 + draw(n, 400))",
        "stage varchar": "'test'",
        "stage_position int": "n % 3",
        "branch varchar": "'topic-' || n / 10 % 50",
        "user_id int": "draw(n / 10, 2000)",
        "type varchar": "'Ci::Work'",
        "project_id int": "draw(n / 10, 1000)",
        "expires_at timestamp": "NULL",
        "variables text": "chars(n, 60)",
        "queued_at timestamp": "NULL",
        "plain_token varchar": "NULL",
        "lock_version int": "0",
        "canceller_id int": "NULL",
        "retried bool": "false",
        "stage_id int": "n / 4",
        "is_protected bool": "n % 5 = 0",
        "sealed_token varchar": "chars(-n, 48)",
        "upstream_id int": "NULL",
    },
    key="id",
    indexes=[
        *indexes("canceller_id", "is_protected", "queued_at", "stage_id", "updated_at", "user_id"),
        *indexes(
            "pipeline_id, stage_position, created_at",
            "pipeline_id, status, type",
            "pipeline_id, type, name, branch",
            "pipeline_id, type, branch",
            "project_id, id",
            "runner_id, id DESC",
            "status, type, runner_id",
        ),
        Index("plain_token", unique=True),
        Index("sealed_token", "sealed_token IS NOT NULL", unique=True),
        Index("upstream_id", "upstream_id IS NOT NULL"),
        *indexes("status, created_at, project_id", "user_id, created_at", where=_BUILD),
        Index("pipeline_id, expires_at, id", f"{_LATEST_BUILD} AND name IN ('run1', 'audit')"),
        Index("project_id, name, branch", f"{_LATEST_BUILD} AND status = 'success'"),
        Index(
            "project_id",
            "type = 'External' AND name = 'pages' AND stage = 'deploy' AND status = 'success'",
        ),
        Index("project_id, status", f"{_BUILD} AND status IN ('created', 'pending', 'running')"),
        Index("runner_id, id", f"{_BUILD} AND status = 'pending'", include="project_id"),
        Index("runner_id", f"{_BUILD} AND status = 'running'"),
    ],
    statements=[
        Statement(f"UPDATE subject SET updated_at = instant(step) WHERE id = {_TOUCHED}", _TOUCHED)
    ],
    steps=3000,
    probes=["updated_at <= instant(late_step())"],
)


def _owner(build: str) -> str:
    """Builds are added in tens, and each ten stays with the client that added it."""
    return f"({build} - 1) / 10"


def _at_age(age: int, transition: str = "") -> Statement:
    """Updates the build that is so many steps old."""
    build = f"loaded() + step - {age}"
    changes = f", lock_version = lock_version + 1, {transition}" if transition else ""
    sql = f"UPDATE subject SET updated_at = instant(step){changes} WHERE id = {build}"
    return Statement(sql, _owner(build))


LIFE = replace(
    TOUCH,
    name="gitlab-life",
    kind="CI builds, from created to finished",
    source=replace(
        TOUCH.source, assumed="The columns; a build changes its status and is touched, thrice each"
    ),
    statements=[
        Statement(
            "PERFORM add_rows(loaded() + step + 1, loaded() + step + 10)",
            _owner("loaded() + step + 1"),
            every=10,
        ),
        _at_age(50, "status = 'pending', queued_at = instant(step)"),
        _at_age(100, "status = 'running', runner_id = draw(step, 300), started_at = instant(step)"),
        *map(_at_age, (200, 300, 400)),
        _at_age(500, "status = 'success', finished_at = instant(step)"),
    ],
    steps=800,
    probes=["status = 'running'", *TOUCH.probes],
)
