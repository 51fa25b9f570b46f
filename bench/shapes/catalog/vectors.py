"""Embeddings under an HNSW index, in rows whose other column changes."""

from __future__ import annotations

from dataclasses import replace

from bench.shapes.shape import Index, Shape, Source, Statement, github

_RENAME = "UPDATE subject SET title = 'take ' || step"

WHOLE_TABLE = Shape(
    name="pgvector",
    kind="Embeddings, with another column set in every row",
    source=Source(
        {"pgvector": github("pgvector/pgvector", "issues/875")},
        read="the schema and the statement",
        assumed="512 dimensions, stored out of line as theirs are; several clients split the rows",
    ),
    columns={
        "id int": "n",
        "title text": "'page ' || n",
        "embedding vector(512)": (
            "ARRAY(SELECT draw(512 * n + axis, 100) FROM generate_series(1, 512) axis)"
        ),
    },
    key="id",
    indexes=[Index("embedding vector_cosine_ops", method="hnsw")],
    statements=[Statement(f"{_RENAME} WHERE id % clients = client", owner="client")],
    rows=600,
    steps=1,
    probes=["id <= loaded() / 2"],
    extension="vector",
    changes_index=False,
)

SINGLE_ROWS = replace(
    WHOLE_TABLE,
    name="pgvector-rows",
    kind="Embeddings, with an indexed column set row by row",
    source=replace(
        WHOLE_TABLE.source, read="the schema", assumed="The statement, and the index on its column"
    ),
    indexes=[*WHOLE_TABLE.indexes, Index("title")],
    statements=[Statement(f"{_RENAME} WHERE id = batch[1]")],
    steps=600,
    batch=1,
    probes=["title <= 'take ' || late_step()"],
    changes_index=True,
)
