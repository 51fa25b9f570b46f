"""The work on which optimisations are measured, most of it from the other suites."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from bench import documents
from bench.instructions.catalog import ROWS, Work, loop, only, works
from bench.scenarios.accounts import accounts, spread_accounts
from bench.scenarios.applications import WORKERS
from bench.scenarios.sizes import counters
from bench.shapes import runner, sql
from bench.shapes.catalog import SHAPES
from bench.shapes.shape import Shape
from bench.workload import Profile, Table, Variant, scaled
from harness.cluster import Cluster, Settings
from harness.session import Session

# Gets the session that is counted, and the means to open others.
Action = Callable[[Session, Cluster, str], None]


@dataclass(frozen=True)
class Workload:
    """`load` runs once. The rest runs on a copy, in one session, with the switch off or on."""

    title: str
    load: str
    counted: str | Action
    warm_up: str = ""
    profile: Profile = Profile.INSTRUCTIONS
    settings: Settings = field(default_factory=dict)
    counts_instructions: bool = True
    has_workers: bool = False
    holds_snapshot: bool = False


def _of_work(work: Work) -> Workload:
    load = work.table.script(Variant.WARM)
    return Workload(work.title, load, work.counted, f"{work.before}; {work.warm_up}")


def _of_shape(shape: Shape) -> Workload:
    """As `bench-shapes` runs it with one client. Callgrind would take too long."""
    counted = "".join(
        f"{'CHECKPOINT;' * (n in runner.CHECKPOINT_BEFORE)} CALL work({n}, 0, 1, '{{}}');"
        f"{'VACUUM subject;' * (n in runner.VACUUM_AFTER)}"
        for n in runner.MEASURED
    )
    adoption = "CALL work(0, 0, 1, '{}'); VACUUM ANALYZE subject; SELECT warm_adopt('subject')"
    load = f"{sql.script(shape, runner.ROUNDS)} {adoption};"
    return Workload(shape.kind, load, counted, profile=Profile.SHAPES, counts_instructions=False)


def _of_documents(title: str, name: str, rows: int) -> Workload:
    """A cycle of `bench-documents`: updates of a fifth of the rows, and a VACUUM."""
    case = documents.CASES[name]
    warm_up, counted = (
        f"{documents.updates_of(case, rows, 5, seed)}; VACUUM documents" for seed in (0.1, 0.2)
    )
    return Workload(title, documents.table_of(case, rows).script(Variant.WARM), counted, warm_up)


def _steady(title: str, table: Table, statement: str, times: int, **settings: object) -> Workload:
    """The statement, after three times as many runs of it."""
    warm_up, counted = (
        loop(statement, table.rows, 3 * times, 0.1),
        loop(statement, table.rows, times),
    )
    return Workload(title, table.script(Variant.WARM), counted, warm_up, settings=settings)


def _vacuum(title: str, table: Table, changes: str, **settings: object) -> Workload:
    load = replace(table, after=changes).script(Variant.WARM)
    return Workload(title, load, "VACUUM (PARALLEL 0) counters", settings=settings)


def _vacuum_beside_updates(session: Session, cluster: Cluster, dbname: str) -> None:
    """A cursor's pin holds the sweep at the first leaf, while a row in 100 is updated."""
    with ThreadPoolExecutor() as pool, cluster.connect(dbname) as reader:
        reader.run(
            "SET enable_seqscan = off; SET enable_bitmapscan = off; BEGIN;"
            "DECLARE lowest CURSOR FOR SELECT n FROM counters ORDER BY n; FETCH lowest"
        )
        vacuum = pool.submit(session.run, "VACUUM counters")
        cluster.wait_for("SELECT bool_or(wait_event = 'BufferPin') FROM pg_stat_activity")
        cluster.psql(f"{_scramble('id % 100 = 1')} SELECT pg_stat_force_next_flush()", dbname)
    vacuum.result()


def _with_autovacuum(script: str, times: int) -> Action:
    """Vacuums between the runs of the script whenever autovacuum would, by its defaults."""

    def action(session: Session, _cluster: Cluster, _dbname: str) -> None:
        for turn in range(times):
            session.run(
                f"SELECT setseed({turn / times}); {script}; SELECT pg_stat_force_next_flush()"
            )
            if session.value("SELECT n_dead_tup > 50 + 0.2 * n_live_tup FROM pg_stat_user_tables"):
                session.run("VACUUM pgbench_accounts")

    return action


def _scramble(condition: str) -> str:
    return f"UPDATE counters SET n = hashint4(n # id) WHERE {condition};"


def workloads(scale: float) -> dict[str, Workload]:
    rows, many = scaled(ROWS, scale), scaled(200_000, scale)
    shapes = {name: shape if scale >= 1 else shape.shrunk() for name, shape in SHAPES.items()}
    sixteen = counters(many, 14, start="hashint8(-i)")
    two = replace(sixteen, unchanged=())
    small = spread_accounts(scaled(10_000, scale))
    changed = replace(small, after=f"CALL update_a_fifth({small.rows})").script(Variant.WARM)
    beat = "UPDATE workers SET last_seen = clock_timestamp() WHERE id = target"
    balance = "UPDATE pgbench_accounts SET abalance = abalance + delta WHERE aid = target"
    by_balance = f"{only('indexscan')} SELECT sum(bid) FROM pgbench_accounts WHERE abalance >= 0"
    other_bitmap = f"{only('bitmapscan')} SELECT sum(bid) FROM pgbench_accounts WHERE filler1 > '0'"
    holders = replace(
        counters(rows, 2, start="NULL"), changed=(), after="CREATE UNIQUE INDEX ON counters (n)"
    )
    hand_over = (
        "UPDATE counters SET n = 1 WHERE id = target; COMMIT;"
        "UPDATE counters SET n = NULL WHERE id = target; COMMIT"
    )
    narrow = counters(rows, 0, start="hashint8(i)")
    bump = "UPDATE counters SET n = n + delta WHERE id = target"
    pairs = replace(counters(rows // 4, 0), columns="id int, n int", load="SELECT i, i")
    outbox = replace(narrow, changed=(), unchanged=("(id) WHERE n = 0",))
    send = (
        "INSERT INTO counters SELECT max(id) + 1, 0 FROM counters RETURNING id INTO target;"
        "UPDATE counters SET n = 1 WHERE id = target - 10"
    )

    by_text = replace(narrow, changed=("(md5(n::text))",))
    by_text_scan = f"{only('indexscan')} SELECT sum(id) FROM counters WHERE md5(n::text) > ''"
    by_number = f"{only('indexscan')} SELECT sum(id) FROM counters WHERE n IS NOT NULL"

    inside_values = {
        "all-fields": "Updates of all 60 fields of a document under GIN",
        "trigrams": "Edits of one word in 60, under trigrams",
        "tags": "A tag is added to eight",
        "kept": "An 8 kB value is supplied again",
        "not-kept": "An 8 kB value is replaced by one whose end differs",
    }

    def unvacuumed(title: str, column: str) -> Workload:
        touch = "DELETE FROM counters WHERE id % 100 = 0; CREATE INDEX ON counters (pad, id, n)"
        table = replace(narrow, unchanged=("(pad, n, id)",), after=touch)
        scan = f"{only('indexscan')} SELECT sum(n) FROM (TABLE counters ORDER BY pad, {column}) c"
        return Workload(title, table.script(Variant.WARM), scan, warm_up=scan)

    return {
        **{work.name: _of_work(work) for work in works(rows)},
        **{name: _of_shape(shape) for name, shape in shapes.items()},
        **{name: _of_documents(title, name, rows // 10) for name, title in inside_values.items()},
        "queue": replace(
            _of_shape(shapes["oban"]),
            title="A polled job queue",
            warm_up="CALL work(1, 0, 1, '{}')",
            counted="CALL work(2, 0, 1, '{}')",
            counts_instructions=True,
        ),
        "heartbeats": _steady("Heartbeats of 200 workers", WORKERS, beat, rows // 10),
        "heartbeats-uncached": _steady(
            "Heartbeats on a table of four times the cache",
            replace(WORKERS, rows=many // 2),
            beat,
            rows // 4,
            shared_buffers="3MB",
        ),
        # Leaves fill in waves, so these count an update for every row.
        "balances": _steady("Updates of one index in six", small, balance, small.rows),
        "balances-uncached": _steady(
            "Updates of one index in six, on a table of twice the cache",
            small,
            balance,
            small.rows,
            shared_buffers="3MB",
        ),
        "autovacuum": Workload(
            "Updates of one index in six, with the VACUUMs that they trigger",
            small.script(Variant.WARM),
            _with_autovacuum(f"CALL update_randomly({small.rows}, {small.rows // 50})", 50),
        ),
        "other-bitmap": Workload(
            "Bitmap scans of an unchanged index, after a fifth of the rows changed",
            changed,
            other_bitmap,
            warm_up=other_bitmap,
        ),
        "held-snapshot": Workload(
            "Scans of the changed index, while a snapshot needs its old entries",
            small.script(Variant.WARM),
            by_balance,
            warm_up=f"{loop(balance, small.rows, small.rows // 2)}; {by_balance}",
            holds_snapshot=True,
        ),
        "held-text": Workload(
            "The same through an expression",
            by_text.script(Variant.WARM),
            by_text_scan,
            warm_up=f"{loop(bump, by_text.rows, by_text.rows // 10)}; {by_text_scan}",
            holds_snapshot=True,
        ),
        "all-changed": Workload(
            "Scan of narrow rows in no order, after most have changed",
            narrow.script(Variant.WARM),
            by_number,
            warm_up=f"{loop(bump, narrow.rows, 2 * narrow.rows)}; {by_number}",
        ),
        "narrow": _steady("Updates of narrow rows", narrow, bump, rows // 2),
        "narrow-churn": Workload(
            "Rows of two integers, each updated eight times, with VACUUMs",
            pairs.script(Variant.WARM),
            "".join(
                f"{loop(bump, pairs.rows, pairs.rows // 5, turn / 40)}; VACUUM counters;"
                for turn in range(40)
            ),
            counts_instructions=False,
        ),
        "outbox": _steady(
            "Rows pass through a partial index that nobody reads", outbox, send, rows // 4
        ),
        "misses": _steady(
            "Lookups of a missing key", narrow, "PERFORM n FROM counters WHERE id = 0", rows // 10
        ),
        "unvacuumed-ordered": unvacuumed(
            "Scan of a three-column index in the rows' order, before VACUUM", "id"
        ),
        "unvacuumed-scattered": unvacuumed(
            "Scan of a three-column index in no order, before VACUUM", "n"
        ),
        "first-scan": Workload(
            "The first index scan after a fifth of the rows changed, in the rows' order",
            replace(accounts(rows, balance="i"), after=f"CALL update_a_fifth({rows})").script(
                Variant.WARM
            ),
            by_balance,
            warm_up=by_balance.replace(">=", "<"),
        ),
        "resealed": Workload(
            "Scan of an expression index, after a VACUUM that had to leave the notes",
            replace(by_text, after=loop(bump, rows, rows)).script(Variant.WARM),
            by_text_scan,
            warm_up=f"{loop(bump, rows, rows // 50, 0.1)}; VACUUM counters; {by_text_scan}",
            holds_snapshot=True,
        ),
        "busy-row": Workload(
            "Polls for a row that changed many times under an old snapshot",
            counters(1, 0).script(Variant.WARM),
            loop("PERFORM id FROM counters ORDER BY n LIMIT 1", 1, 5),
            warm_up=f"{only('indexscan')} {loop('UPDATE counters SET n = n + 1', 1, rows // 10)}",
            holds_snapshot=True,
        ),
        "few-hashes": _steady(
            "Updates under a hash index with two values",
            replace(counters(rows, 0, start="i % 2"), changed=("USING hash (n)",)),
            "UPDATE counters SET n = 1 - n WHERE id = target",
            rows // 100,
        ),
        "token": _steady("A unique key passes from row to row", holders, hand_over, rows // 20),
        "vacuum-small": Workload(
            "VACUUM of a small table, after a fifth changed", changed, "VACUUM pgbench_accounts"
        ),
        "vacuum-held": Workload(
            "VACUUM, while a snapshot needs every old version",
            small.script(Variant.WARM),
            "VACUUM pgbench_accounts",
            warm_up=loop(balance, small.rows, small.rows // 5),
            holds_snapshot=True,
        ),
        "vacuum-large": _vacuum(
            "VACUUM of a table beyond the cache, after 2% changed",
            sixteen,
            _scramble("id % 50 = 0"),
            shared_buffers="4MB",
        ),
        "vacuum-tight": _vacuum(
            "VACUUM after half the rows changed, with five bytes of memory for each",
            replace(two, fillfactor=60),
            _scramble("id % 2 = 0"),
            maintenance_work_mem="1MB",
        ),
        "vacuum-busy": replace(
            _vacuum(
                "VACUUM beside updates, on a table beyond the cache",
                two,
                _scramble("id % 20 = 0"),
                shared_buffers="4MB",
            ),
            counted=_vacuum_beside_updates,
        ),
        "vacuum-parallel": replace(
            _vacuum(
                "VACUUM of 16 indexes after deletions, with two workers",
                sixteen,
                f"{_scramble('id % 50 = 0')} DELETE FROM counters WHERE id % 1000 = 3",
            ),
            counted="VACUUM counters",
            has_workers=True,
        ),
    }
