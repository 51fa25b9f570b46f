"""Measure warm_backfill against heap's usual batches, in a throwaway server of $PG_CONFIG."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from bench.command import run_command
from bench.results import DEFAULT_FOLDER
from bench.server import Server, throwaway_server
from bench.shapes import sql, verify
from bench.shapes.catalog import SHAPES
from bench.shapes.shape import Index, Shape, indexes
from bench.tables import table
from bench.workload import Profile
from harness.cluster import ClusterError

FILE_NAME = "backfill.json"
BATCH = 1000
# The least processor time of so many runs counts.
RUNS = 3


@dataclass(frozen=True)
class Case:
    title: str
    shape: Shape
    assignments: str
    condition: str


def _shape(columns: dict[str, str], keys: list[Index], rows: int) -> Shape:
    """A table that has no work of its own."""
    columns = {"id bigint": "n", **columns}
    return replace(SHAPES["discourse"], columns=columns, indexes=keys, statements=[], rows=rows)


_TEXTS = ("summary", "transcript", "translation", "analysis")
_CLIPS = _shape(
    {
        "recording_id uuid": "guid(n / 3)",
        "status int": "n % 3",
        "aired_at timestamptz": "instant(-n)",
        "updated_at timestamptz": "instant(-n)",
        "area text": "NULL",
        "channel text": "NULL",
        "headline text": "prose(-n, 8)",
        **{
            f"{name} text": f"prose(n * 4 + {k}, 10 + draw(n * 4 + {k}, 50))"
            for k, name in enumerate(_TEXTS)
        },
    },
    [
        *indexes("recording_id", "status", "aired_at", "status, aired_at"),
        Index("id", "area IS NULL"),
        *(Index(f"to_tsvector('simple', {name})", method="gin") for name in ("headline", *_TEXTS)),
    ],
    rows=6000,
)
_LINKS = _shape(
    {"parent_id int": "draw(n, 5000)", "tenant_id int": "NULL"},
    indexes("parent_id", "tenant_id"),
    rows=100_000,
)
CASES = {
    "verdad": Case(
        "Clips under five GIN indexes get two new values",
        _CLIPS,
        "area = 'Area ' || id % 9, channel = 'KXYZ', updated_at = instant(1)",
        "area IS NULL",
    ),
    "multica": Case(
        "Agents with five indexes get a new time",
        SHAPES["multica"],
        "last_seen = instant(1)",
        "last_seen < instant(1)",
    ),
    "gitlab-touch": Case(
        "CI builds with 25 indexes get a new time",
        SHAPES["gitlab-touch"],
        "updated_at = instant(1)",
        "updated_at < instant(1)",
    ),
    "discourse": Case(
        "Login tokens get a value that no index has",
        SHAPES["discourse"],
        "seen_at = instant(1)",
        "seen_at < instant(1)",
    ),
    "narrow": Case(
        "Rows of 40 bytes with three indexes get a key",
        _LINKS,
        "tenant_id = parent_id / 50",
        "tenant_id IS NULL",
    ),
    "growing": Case(
        "Rows with two indexes grow by half",
        _shape({"body text": "chars(n, 200)", "digest text": "NULL"}, indexes("digest"), 30_000),
        "digest = chars(-id, 110)",
        "digest IS NULL",
    ),
}


@dataclass(frozen=True)
class Cost:
    wal: int
    records: int  # The WAL without its page images.
    wal_with_vacuum: int
    nanoseconds: int
    size: int


def _batches(case: Case) -> str:
    """A transaction for each range of keys. Finding the ranges is not measured."""
    return f"""DO $$DECLARE batch record; BEGIN
        FOR batch IN SELECT * FROM batches ORDER BY low LOOP
            UPDATE subject SET {case.assignments}
            WHERE id BETWEEN batch.low AND batch.high AND {case.condition};
            COMMIT;
        END LOOP; END$$"""


def _script(case: Case) -> str:
    return f"""{sql.script(case.shape, 1)}
        CREATE EXTENSION pg_walinspect;
        CREATE TABLE batches AS
        SELECT (array_agg(id ORDER BY id))[1] low, (array_agg(id ORDER BY id DESC))[1] high
        FROM (SELECT id, row_number() OVER (ORDER BY id) - 1 place FROM subject) numbered
        GROUP BY place / {BATCH};"""


def _run(server: Server, case: Case, *, is_warm: bool) -> tuple[Cost, object]:
    """From a checkpoint on. Also gives a digest of the rows."""
    with (
        server.copy_of(server.load(_script(case))) as dbname,
        server.cluster.connect(dbname) as session,
    ):
        times = Path(f"/proc/{session.value('SELECT pg_backend_pid()')}/schedstat")
        position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
        if is_warm:
            session.run("SELECT warm_adopt('subject')")
        session.run("SELECT count(*) FROM subject; CHECKPOINT")
        session.run("SELECT pg_create_physical_replication_slot('held', true, true)")
        start, began = int(session.value(position)), int(times.read_text().split()[0])
        if is_warm:
            session.run("CALL warm_backfill('subject', %s, %s)", case.assignments, case.condition)
        else:
            session.run(_batches(case))
        changed, ended = int(session.value(position)), int(times.read_text().split()[0])
        vacuumed = int(session.value(f"VACUUM subject; {position}; CHECKPOINT"))
        records = session.value(
            "SELECT sum(record_size)"
            f" FROM pg_get_wal_stats('0/0'::pg_lsn + {start}, '0/0'::pg_lsn + {changed})"
        )
        session.run("SELECT pg_drop_replication_slot('held')")
        size = session.value("SELECT pg_total_relation_size('subject')")
        if is_warm and (found := session.run("SELECT message FROM warm_check('subject') LIMIT 1")):
            raise ClusterError(found[0][0])
        cost = Cost(changed - start, int(records), vacuumed - start, ended - began, size)
        return cost, verify.contents(session)


def _measure(server: Server, case: Case, runs: int) -> dict[str, dict[str, int]]:
    results = [
        (name, *_run(server, case, is_warm=name == "warm"))
        for _ in range(runs)
        for name in ("heap", "warm")
    ]
    if any(rows != results[0][2] for _, _, rows in results):
        raise ClusterError(f"{case.title}: the rows differ from heap's")
    least: dict[str, dict[str, int]] = {}
    for name, cost, _ in results:
        so_far = least.get(name, asdict(cost))
        least[name] = {field: min(value, so_far[field]) for field, value in asdict(cost).items()}
    return least


def summary(folder: Path) -> str:
    """Each figure is heap's divided by warm's, but for the size."""
    path = folder / FILE_NAME
    saved = json.loads(path.read_text()) if path.exists() else {}
    fields = ("records", "wal", "wal_with_vacuum", "nanoseconds")
    rows = [
        [
            f"`{name}`",
            case.title,
            *(f"{run['heap'][field] / run['warm'][field]:.2f}×" for field in fields),
            f"{run['warm']['size'] / run['heap']['size']:.2f}",
        ]
        for name, case in CASES.items()
        if (run := saved.get(name))
    ]
    header = [
        "Name",
        "Backfill",
        "WAL records",
        "All WAL",
        "With the next VACUUM",
        "Processor time",
    ]
    runs = sorted({f"Measured on {run['date']}: {run['server']}." for run in saved.values()})
    return "\n".join([table([*header, "Size beside heap's"], rows), "", *runs])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.backfill", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    add("--quick", action="store_true", help="check on tiny tables that measuring works")
    add("--output", type=Path, default=DEFAULT_FOLDER, metavar="FOLDER", help="for the figures")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.cases if name not in CASES]:
        parser.error(f"no case '{unknown[0]}'; there are: {', '.join(CASES)}")
    path, names = args.output / FILE_NAME, args.cases or list(CASES)
    with throwaway_server(Profile.SHAPES) as server:
        for name in names:
            case = CASES[name]
            if args.quick:
                _measure(server, replace(case, shape=replace(case.shape, rows=300)), 1)
                continue
            run = _measure(server, case, RUNS)
            print(name, run, flush=True)
            server.unload_all_but([])
            saved = json.loads(path.read_text()) if path.exists() else {}
            when = {"date": datetime.now(UTC).date().isoformat(), "server": server.version()}
            args.output.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(saved | {name: run | when}, indent=1) + "\n")
    print(f"bench-backfill: {len(names)} passed, 0 failed" if args.quick else summary(args.output))


if __name__ == "__main__":
    run_command("bench-backfill", main)
