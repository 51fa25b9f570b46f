"""Measure edited GIN terms and kept TOAST values, in a throwaway server of $PG_CONFIG."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from bench.command import run_command
from bench.instructions import callgrind
from bench.instructions.catalog import Work, loop, only
from bench.results import DEFAULT_FOLDER
from bench.server import Server, throwaway_server
from bench.tables import NONE, table
from bench.workload import Profile, Table, Variant

FILE_NAME = "documents.json"
# Callgrind gets a quarter of them.
ROWS, QUICK_ROWS = 20_000, 400

_FUNCTIONS = """
    CREATE EXTENSION IF NOT EXISTS pg_trgm; CREATE EXTENSION IF NOT EXISTS pg_walinspect;
    CREATE FUNCTION draw(seed bigint, top int) RETURNS int IMMUTABLE
        RETURN (hashint8(seed) & 2147483647) % top + 1;
    CREATE FUNCTION word(seed bigint) RETURNS text IMMUTABLE RETURN
        translate(left(md5(draw(seed, draw(-seed, 20000))::text), 6), '0123456789', 'ghiklmnost');
    CREATE FUNCTION prose(seed bigint) RETURNS text IMMUTABLE RETURN
        (SELECT string_agg(word(seed * 64 + k), ' ') FROM generate_series(1, 60) k);
    CREATE FUNCTION fields(seed bigint) RETURNS jsonb IMMUTABLE RETURN
        (SELECT jsonb_object_agg('f' || k, k || '-' || draw(seed * 64 + k, (10 ^ (1 + k % 4))::int))
         FROM generate_series(1, 60) k);
    CREATE FUNCTION large(seed bigint) RETURNS text IMMUTABLE RETURN
        (SELECT string_agg(repeat(md5(seed || '/' || k), 2), '') FROM generate_series(1, 128) k)"""


@dataclass(frozen=True)
class Case:
    """The column `v` has this type and first `value`, and its updates set it to `changed`."""

    title: str
    type: str
    value: str
    changed: str
    opclass: str | None = ""  # None for no index.
    query: str = ""


_FIELD = Case(
    "One of 60 fields, `jsonb_ops`",
    "jsonb",
    "fields(i)",
    "v || jsonb_build_object('f' || draw(delta, 60), 'new-' || delta)",
    query="""v @> '{"f4": "4-1"}'""",
)
# The table's own record then has only that field, and not all that follows it.
_IN_PLACE = replace(
    _FIELD,
    title="A field that keeps its length, `jsonb_ops`",
    changed="v || jsonb_build_object('f' || draw(delta, 60),"
    " left(md5(delta::text), length(v ->> ('f' || draw(delta, 60)))))",
)
_AGAIN = Case("An 8 kB value is supplied again", "text", "large(i)", "v || ''", None)
CASES = {
    "jsonb": _FIELD,
    "jsonb-path": replace(_FIELD, title="The same, `jsonb_path_ops`", opclass="jsonb_path_ops"),
    "in-place": _IN_PLACE,
    "in-place-path": replace(
        _IN_PLACE, title="The same, `jsonb_path_ops`", opclass="jsonb_path_ops"
    ),
    "all-fields": replace(
        _FIELD,
        title="All 60 fields, `jsonb_ops`",
        changed="(SELECT v FROM documents WHERE id = draw(delta, target::int))",
        query="",
    ),
    "trigrams": Case(
        "One of 60 words, under trigrams",
        "text",
        "prose(i)",
        "overlay(v PLACING word(delta) FROM 7 * draw(delta, 60) - 6)",
        "gin_trgm_ops",
        "v LIKE '%' || left(word(1), 3) || '%'",
    ),
    "tsvector": Case(
        "The same, a stored `tsvector`",
        "tsvector",
        "to_tsvector('simple', prose(i))",
        "ts_delete(v, (tsvector_to_array(v))[draw(delta, 40)]) || word(delta)::tsvector",
        query="v @@ (word(1) || '|' || word(2) || '|' || word(3) || '|' || word(4))::tsquery",
    ),
    "tags": Case(
        "A tag added to eight",
        "int[]",
        "ARRAY(SELECT draw(i * 8 + k, draw(-i * 8 - k, 1000)) FROM generate_series(1, 8) k)",
        "v || draw(delta, draw(-delta, 1000))",
        query="v && '{1, 2}'",
    ),
    "kept": _AGAIN,
    "not-kept": replace(
        _AGAIN,
        title="The same, but its end differs",
        changed="left(v, -8) || left(md5(delta::text), 8)",
    ),
}


@dataclass(frozen=True)
class Cost:
    records: int
    wal: int
    size: int
    instructions: int
    query_before: int
    query_after: int


def table_of(case: Case, rows: int) -> Table:
    return Table(
        "documents",
        f"id bigint, a int, b int, c int, v {case.type}",
        "id",
        rows,
        f"SELECT i, i, draw(i, 1000), -i, {case.value}",
        changed=() if case.opclass is None else (f"USING gin (v {case.opclass})",),
        unchanged=("(a)", "(b)", "(c)"),
        fillfactor=70,
        before=_FUNCTIONS,
    )


def updates_of(case: Case, rows: int, share: int, seed: float) -> str:
    update = f"UPDATE documents SET v = {case.changed} WHERE id = target"
    return loop(update, rows, rows // share, seed)


def _measure(server: Server, case: Case, rows: int, variant: Variant) -> Cost:
    """A cycle updates a fifth of the rows, has two checkpoints, and ends with VACUUM."""
    vacuum, position = "VACUUM documents", "SELECT pg_current_wal_insert_lsn() - '0/0'"
    with (
        server.copy_of(server.load(table_of(case, rows).script(variant))) as dbname,
        server.cluster.connect(dbname) as session,
    ):
        session.run(f"{updates_of(case, rows, 5, 0.1)}; {vacuum}; CHECKPOINT")
        session.run("SELECT pg_create_physical_replication_slot('held', true, true)")
        start = int(session.value(position))
        session.run(
            f"{updates_of(case, rows, 10, 0.2)}; CHECKPOINT; {updates_of(case, rows, 10, 0.3)}"
        )
        updated = int(session.value(position))
        session.run(vacuum)
        wal = int(session.value(position)) - start
        session.run("CHECKPOINT")
        records = session.value(
            "SELECT sum(record_size)"
            f" FROM pg_get_wal_stats('0/0'::pg_lsn + {start}, '0/0'::pg_lsn + {updated})"
        )
        size = session.value("SELECT pg_indexes_size('documents')")

    def count(counted: str, before: str, warm_up: str = "") -> int:
        work = Work("", "", table_of(case, rows // 4), counted, before, warm_up)
        return callgrind.count(server, work, variant, None)

    first, second = (updates_of(case, rows // 4, 5, seed) for seed in (0.1, 0.2))
    query = f"{only('bitmapscan')} SELECT sum(a) FROM documents WHERE {case.query}"
    states = (f"{first}; SELECT gin_clean_pending_list('documents_v_idx')", f"{first}; {vacuum}")
    return Cost(
        int(records),
        wal,
        int(size),
        count(f"{second}; {vacuum}", f"{first}; {vacuum}"),
        *(count(query, state, query) if case.query else 0 for state in states),
    )


def summary(folder: Path) -> str:
    """Each figure is heap's divided by warm's, but for the size."""
    path = folder / FILE_NAME
    saved = json.loads(path.read_text()) if path.exists() else {}
    fields = ("records", "wal", "instructions", "query_before", "query_after")
    rows = [
        [
            case.title,
            *(
                f"{run['heap'][f] / run['warm'][f]:.2f}×" if run["warm"][f] else NONE
                for f in fields
            ),
            f"{run['warm']['size'] / run['heap']['size']:.2f}",
        ]
        for name, case in CASES.items()
        if (run := saved.get(name))
    ]
    header = ["Change", "WAL records", "All WAL", "Instructions", "A query", "After VACUUM"]
    runs = sorted({f"Counted on {run['date']}: {run['server']}." for run in saved.values()})
    return "\n".join([table([*header, "Indexes beside heap's"], rows), "", *runs])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.documents", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    add("--quick", action="store_true", help="check on a tiny table that measuring works")
    add("--output", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER", help="for the figures")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.cases if name not in CASES]:
        parser.error(f"no case '{unknown[0]}'; there are: {', '.join(CASES)}")
    path, rows = args.output / FILE_NAME, QUICK_ROWS if args.quick else ROWS
    with throwaway_server(Profile.SHAPES) as server:
        for name in args.cases or (["kept"] if args.quick else CASES):
            run = {
                variant.value: asdict(_measure(server, CASES[name], rows, variant))
                for variant in (Variant.HEAP, Variant.WARM)
            }
            print(name, run, flush=True)
            server.unload_all_but([])
            if not args.quick:
                saved = json.loads(path.read_text()) if path.exists() else {}
                when = {"date": datetime.now(UTC).date().isoformat(), "server": server.version()}
                args.output.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(saved | {name: run | when}, indent=1) + "\n")
    print("bench-documents: 1 passed, 0 failed" if args.quick else summary(args.output))


if __name__ == "__main__":
    run_command("bench-documents", main)
