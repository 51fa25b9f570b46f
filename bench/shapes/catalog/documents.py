"""Tables with text, tags or documents under GIN indexes, or in the TOAST table."""

from __future__ import annotations

from dataclasses import replace

from bench.shapes.shape import Index, Shape, Source, Statement, github, indexes


def _gin(*keys: str) -> list[Index]:
    return [Index(each, method="gin") for each in keys]


def _edit(share: int) -> list[Statement]:
    text = f"CASE step % {share} WHEN 0 THEN body || ' ' || prose(step, 3) ELSE body END"
    return [
        Statement(
            f"UPDATE subject SET updated_at = instant(step), revision = revision + 1, body = {text}"
            " WHERE id = turns[skewed(step, loaded() * 3 / 8)]",
            owner="skewed(step, loaded() * 3 / 8)",
        )
    ]


ISSUES = Shape(
    name="gitlab-issues",
    kind="Issues with trigram indexes, one update in five an edit",
    source=Source(
        {"GitLab": "https://gitlab.com/gitlab-org/gitlab/-/merge_requests/92739"},
        read="the trigram indexes, and the complaint about them",
        assumed="The btrees; some issues are much busier than others; an edit adds three words",
    ),
    columns={
        "id bigint": "n",
        "project_id int": "draw(n, 200)",
        "serial int": "n",
        "author_id int": "draw(n, 900)",
        "status int": "1",
        "title text": "prose(-n, 6)",
        "body text": "prose(n, 10 + skewed(n, 250))",
        "created_at timestamptz": "instant(-n)",
        "updated_at timestamptz": "instant(-n)",
        "milestone_id int": "draw(n, 50)",
        "rank int": "n",
        "revision int": "0",
    },
    key="id",
    indexes=[
        *_gin("title gin_trgm_ops", "body gin_trgm_ops"),
        Index("project_id, serial", unique=True),
        *indexes("author_id", "author_id, id, created_at", "milestone_id", "updated_at"),
        *indexes(*(f"project_id, {by}, id, status" for by in ("created_at", "updated_at", "rank"))),
    ],
    statements=_edit(5),
    rows=4000,
    steps=600,
    extension="pg_trgm",
    probes=["body LIKE '%' || prose(0, 1) || '%'", "updated_at > instant(late_step())"],
)

EDITS = replace(
    ISSUES,
    name="gitlab-edits",
    kind="The same, every update an edit",
    statements=_edit(1),
    steps=300,
)

_ARRAYS = {
    "profiles text[]": "'{}'",
    "compartments uuid[]": "ARRAY[guid(n % 9), guid(-n / 9)]",
    "codes uuid[]": "ARRAY(SELECT guid(draw(n + k, 40 * k)) FROM generate_series(1, 8) k)",
    "labels uuid[]": "ARRAY[guid(n % 5)]",
    "identifiers uuid[]": "ARRAY[guid(n), guid(-n), guid(0)]",
    "subjects text[]": "ARRAY['Patient/' || guid(-n / 9)]",
}
_TEXTS = {"code_text text": "prose(n % 50, 4)", "label_text text": "prose(n % 5, 1)"}
_TEXTS |= {"identifier_text text": "chars(n, 12)"}
_RESOURCE = (
    "UPDATE subject SET content = chars(step, 1100), updated_at = instant(step),"
    " status = 'state' || step / loaded(){} WHERE id = guid(batch[1])"
)

RESOURCES = Shape(
    name="medplum",
    kind="Wide medical records under nine GIN indexes",
    source=Source(
        {"Medplum": github("medplum/medplum", "issues/7377")},
        read="the indexes, and the width of a row",
        assumed="Only the status changes; the trigrams are of stored text, not of a function",
    ),
    columns={
        "id uuid": "guid(n)",
        "content text": "chars(n, 1100)",
        "updated_at timestamptz": "instant(-n)",
        "project_id uuid": "guid(n % 9)",
        "origin text": "NULL",
        "revision int": "1",
        "practitioner text": "'Doctor/' || guid(n % 70)",
        "status text": "'new'",
    }
    | _ARRAYS
    | _TEXTS,
    key="id",
    indexes=[
        *indexes("updated_at", "project_id, updated_at", "project_id", "origin", "revision"),
        *indexes("practitioner", "status"),
        *_gin(*(column.split()[0] for column in _ARRAYS)),
        *_gin(*(f"{column.split()[0]} gin_trgm_ops" for column in _TEXTS)),
    ],
    statements=[Statement(_RESOURCE.format(""), owner="batch[1]")],
    rows=3000,
    batch=1,
    steps=1000,
    extension="pg_trgm",
    probes=["labels @> ARRAY[guid(1)]", "updated_at > instant(late_step())"],
)

_LABEL = (
    ", labels = labels[1:1] || guid(100 + step / loaded()),"
    " label_text = split_part(label_text, ' ', 1) || ' ' || prose(100 + step / loaded(), 1)"
)
LABELS = replace(
    RESOURCES,
    name="medplum-tag",
    kind="The same, with one label replaced",
    statements=[Statement(_RESOURCE.format(_LABEL), owner="batch[1]")],
)

_LENGTH = "CASE n % 3 WHEN 0 THEN 5000 ELSE 600 END"
_RECORD = {
    "connection_id int": "n / 500",
    "external_id text": "n::text",
    "id uuid": "guid(n)",
    "payload jsonb": f"jsonb_build_object('text', noise(n, {_LENGTH}))",
    "checksum text": "chars(n, 32)",
    "updated_at timestamptz": "instant(-n)",
    "sync_id uuid": "guid(n / 500)",
}
_FIRST = "step * (loaded() / 30) % loaded()"

RECORDS = Shape(
    name="nango",
    kind="Synced documents, upserted with every column",
    source=Source(
        {"Nango": github("NangoHQ/nango", "issues/5700")},
        read="the schema and the upsert",
        assumed="Batches in key order; the documents are unchanged, and a third are out of line",
    ),
    columns=_RECORD | {"job_id int": "0"},
    key="connection_id, external_id",
    indexes=[
        Index("connection_id, id", unique=True),
        *indexes("connection_id, updated_at, id", "sync_id", "job_id"),
    ],
    statements=[
        Statement(
            f"INSERT INTO subject SELECT {', '.join(_RECORD.values())}, 1 + step / 5"
            f" FROM generate_series({_FIRST} + 1, {_FIRST} + loaded() / 30) n"
            " ON CONFLICT (connection_id, external_id) DO UPDATE SET payload = excluded.payload,"
            " checksum = excluded.checksum, job_id = excluded.job_id",
            owner="step % 30",
        )
    ],
    rows=3000,
    steps=15,
    probes=["job_id > 20"],
)
