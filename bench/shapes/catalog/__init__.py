"""Every shape by name, in running order."""

from bench.shapes.catalog import activity, gitlab, queues, temporal, upserts, vectors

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
        temporal.VISIBILITY,
        vectors.WHOLE_TABLE,
        vectors.SINGLE_ROWS,
    )
}
