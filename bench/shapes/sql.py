"""The SQL that builds a shape's table and works on it.

A shape's values and statements may call the functions of `_functions` and `add_rows(first, last)`.
Its statements also see these variables:

    step             counts from 0, through all rounds
    client, clients  this client's number, from 0, and how many there are
    batch            the numbers of the step's rows: the next of a fixed, shuffled cycle
    held             for the keys of the jobs that this client has claimed; it outlasts a round
"""

from __future__ import annotations

from bench.shapes.shape import Index, Shape, Statement


def _functions(shape: Shape, rounds: int) -> list[str]:
    """Repeatable substitutes for clocks, random numbers and random keys."""
    bodies = {
        "loaded() RETURNS int": shape.rows,
        # The step in the middle of the last round.
        "late_step() RETURNS int": rounds * shape.steps - (shape.steps + 1) // 2,
        "epoch_ms(tick bigint) RETURNS bigint": "1750000000000 + 10 * tick",
        "instant(tick bigint) RETURNS timestamptz": "to_timestamp(epoch_ms(tick) / 1e3::float8)",
        # From 1 to `top`: evenly, or mostly low.
        "draw(seed bigint, top int) RETURNS int": (
            "(hashint8(seed * 65537 + top) & 2147483647) % top + 1"
        ),
        "skewed(seed bigint, top int) RETURNS int": "draw(seed, draw(-seed, top))",
        "guid(seed bigint) RETURNS uuid": "md5(int8send(seed))::uuid",
        # The text repeats itself, but no row is wide enough for the server to compress it.
        "chars(seed bigint, width int) RETURNS text": (
            "rpad('', width, encode(sha256(int8send(seed)), 'hex'))"
        ),
        # This one does not, and can't be compressed.
        "noise(seed bigint, width int) RETURNS text": (
            "(SELECT left(string_agg(chars(seed * 512 + k, 64), ''), width)"
            " FROM generate_series(0, width / 64) k)"
        ),
        # A few of its words are common, and most are rare.
        "prose(seed bigint, words int) RETURNS text": (
            "(SELECT string_agg(translate(chars(w, 3 + w % 6), '0123456789', 'ghiklmnost'), ' ')"
            " FROM generate_series(1, words) k,"
            " LATERAL (SELECT draw(seed * 512 + k, skewed(-seed * 512 - k, 20000))) drawn (w))"
        ),
    }
    return [f"CREATE FUNCTION {head} IMMUTABLE RETURN {body}" for head, body in bodies.items()]


def _create_index(index: Index) -> str:
    sql = f"CREATE {'UNIQUE ' * index.unique}INDEX ON subject USING {index.method} ({index.keys})"
    if index.include:
        sql += f" INCLUDE ({index.include})"
    return sql if index.where == "true" else f"{sql} WHERE {index.where}"


def _add_rows(shape: Shape) -> str:
    return f"""
        CREATE FUNCTION add_rows(low bigint, high bigint) RETURNS void LANGUAGE plpgsql
        SET plan_cache_mode = force_generic_plan AS $$
        BEGIN
            INSERT INTO subject
            SELECT {", ".join(shape.columns.values())} FROM generate_series(low, high) n;
        END $$"""


def _transaction(statement: Statement) -> str:
    return f"""
        IF step % {statement.every} = 0 AND ({statement.owner}) % clients = client THEN
            {statement.sql};
            COMMIT;
        END IF;"""


def _work(shape: Shape) -> str:
    """The procedure that does one client's part of a round."""
    return f"""
        CREATE PROCEDURE work(round int, client int, clients int, INOUT held text[])
        LANGUAGE plpgsql AS $$
        DECLARE
            -- Twice over, so that a batch can run past the end.
            turns int[] := (SELECT array_cat(numbers, numbers) FROM visiting_order);
            handed int;
            batch int[];
        BEGIN
            FOR step IN round * {shape.steps} .. (round + 1) * {shape.steps} - 1 LOOP
                handed := step * {shape.batch} % loaded();
                batch := turns[handed + 1 : handed + {shape.batch}];
                {"".join(map(_transaction, shape.statements))}
            END LOOP;
        END $$"""


def script(shape: Shape, rounds: int) -> str:
    """Builds the heap table, and what works on it, in an empty database."""
    columns = ", ".join([*shape.columns, *shape.generated, f"PRIMARY KEY ({shape.key})"])
    statements = [
        *([f"CREATE EXTENSION {shape.extension}"] if shape.extension else []),
        *_functions(shape, rounds),
        f"CREATE TABLE subject ({columns}) WITH (fillfactor = {shape.fillfactor})",
        "CREATE TABLE visiting_order AS"
        " SELECT ARRAY(SELECT n FROM generate_series(1, loaded()) n ORDER BY guid(-n)) numbers",
        _add_rows(shape),
        _work(shape),
        "SELECT add_rows(1, loaded())",
        *map(_create_index, shape.indexes),
        "VACUUM ANALYZE",
    ]
    return "".join(f"{statement};\n" for statement in statements)
