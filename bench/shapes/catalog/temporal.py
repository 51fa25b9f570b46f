"""Temporal's table for searching workflows, which has an index for every search attribute."""

from __future__ import annotations

from bench.shapes.shape import Index, Shape, Source, Statement, github, indexes

_NAMESPACE = "namespace = guid(0)::char(64)"
_NEWEST_FIRST = "coalesce(closed_at, 'infinity') DESC, started_at DESC, run_id"
_NEW_RUN = "loaded() + 1 + step"

_SEARCHABLE = {
    "execute_at timestamp": "instant(n)",
    "workflow_id varchar": "chars(n, 30)",
    "workflow_type varchar": "'Sale' || n % 9",
    "status int": "1",
    "history_length bigint": "NULL",
    "history_bytes bigint": "NULL",
    "duration bigint": "NULL",
    "transitions bigint": "NULL",
    "task_queue varchar": "'jobs'",
    "parent_id varchar": "NULL",
    "parent_run_id varchar": "NULL",
    "root_id varchar": "chars(n, 30)",
    "root_run_id varchar": "guid(n)::text",
}
# Each is a column generated from the document, where it has the same name.
_SCALARS = [f"s{k}" for k in range(1, 46)]
_LISTS = [f"m{k}" for k in range(1, 15)]


def _at_age(age: int, assignments: str) -> Statement:
    """Updates the run that is so many steps old."""
    run = f"loaded() + step - {age}"
    row = f"{_NAMESPACE} AND run_id = guid({run})::char(64)"
    return Statement(f"UPDATE subject SET {assignments} WHERE {row}", run)


VISIBILITY = Shape(
    name="temporal",
    kind="Workflow search, with 74 indexes",
    source=Source(
        {
            "Temporal": github(
                "temporalio/temporal", "blob/HEAD/schema/postgresql/v12/visibility/schema.sql"
            )
        },
        read="the indexes",
        assumed="The statements: a run sets a list attribute, then a scalar one, then closes",
    ),
    columns={
        "namespace char(64)": "guid(0)::text",
        "run_id char(64)": "guid(n)::text",
        "started_at timestamp": "instant(n)",
        "closed_at timestamp": "NULL",
        **_SEARCHABLE,
        "document jsonb": "jsonb_build_object('s1', 'due')",
    },
    generated=[
        *(f"{a} varchar GENERATED ALWAYS AS (document ->> '{a}') STORED" for a in _SCALARS),
        *(f"{a} jsonb GENERATED ALWAYS AS (document -> '{a}') STORED" for a in _LISTS),
    ],
    key="namespace, run_id",
    indexes=[
        Index(f"namespace, {_NEWEST_FIRST}"),
        *indexes(
            *(f"namespace, {c.split()[0]}, {_NEWEST_FIRST}" for c in (*_SEARCHABLE, *_SCALARS))
        ),
        *(Index(f"namespace, {a} jsonb_path_ops", method="gin") for a in _LISTS),
    ],
    statements=[
        Statement(f"PERFORM add_rows({_NEW_RUN}, {_NEW_RUN})", _NEW_RUN),
        _at_age(5, """document = jsonb_set(document, '{m1}', '["release"]')"""),
        _at_age(30, """document = jsonb_set(document, '{s1}', '"sent"')"""),
        _at_age(
            60,
            "closed_at = instant(step), status = 2, duration = step,"
            " history_length = 12, history_bytes = 2000, transitions = 8",
        ),
    ],
    rows=3000,
    steps=150,
    probes=[f"{_NAMESPACE} AND s1 = 'due'", """m1 @> '["release"]'"""],
    extension="btree_gin",
)
