"""Every shape by name, in running order."""

from bench.shapes.catalog import activity, documents, gitlab, queues, temporal, upserts, vectors

SHAPES = {
    shape.name: shape
    for shape in (
        activity.SHELLHUB,
        activity.MULTICA,
        activity.NEUTREE,
        activity.DISCOURSE,
        upserts.ROLLUP,
        upserts.POSITIONS,
        upserts.RELSTORAGE,
        queues.PGMQ,
        queues.OBAN,
        queues.GOODJOB,
        gitlab.TOUCH,
        gitlab.LIFE,
        documents.ISSUES,
        documents.EDITS,
        documents.RESOURCES,
        documents.LABELS,
        documents.RECORDS,
        temporal.VISIBILITY,
        vectors.WHOLE_TABLE,
        vectors.SINGLE_ROWS,
    )
}
