"""Run the WARM proposal's table and pgbench script on heap and on warm, side by side."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from bench import tables
from bench.command import positive_integer, positive_number, run_command
from bench.measure import Meter
from bench.results import Sample, rate, wal_each, warm_share
from bench.scenarios.accounts import PROPOSAL, accounts
from bench.server import Server, hardware, throwaway_server
from bench.workload import Profile, Table, Variant, scaled

ROWS = 400_000
STEP = replace(PROPOSAL, clients=4)
# Rounds are counted in transactions. Were they timed, the faster table would spread the page
# images that follow each checkpoint over more transactions, and its WAL would look too good.
ROWS_PER_TRANSACTION = 80
PAIR = (Variant.HEAP, Variant.WARM)


def _per_client(table: Table) -> int:
    return table.rows // ROWS_PER_TRANSACTION // STEP.clients


def _print_conditions(server: Server, table: Table) -> None:
    settings = ", ".join(f"{name}={value}" for name, value in server.settings.items())
    transactions = STEP.clients * _per_client(table)
    print(f"""Equal conditions for heap and warm, in one throwaway server:
  machine   {hardware()}
  server    {server.version()}, autovacuum off
  settings  {settings}
  table     {table.rows:,} rows, 15 columns, 6 indexes, fillfactor {table.fillfactor}
  script    update one row's indexed balance and read it back; {STEP.clients} clients, prepared
  rounds    alternating; each is a checkpoint and then the same {transactions:,} transactions.
            As on a table of many gigabytes, most writes are a page's first since the
            checkpoint, so they log its image.
""")


def _measure(server: Server, table: Table, seconds: int) -> dict[Variant, list[Sample]]:
    samples: dict[Variant, list[Sample]] = {variant: [] for variant in PAIR}
    with ExitStack() as stack:
        meters = {}
        for variant in PAIR:
            print(f"Loading the {variant} table...", flush=True)
            dbname = server.load(table.script(variant))
            meters[variant] = stack.enter_context(closing(Meter(server, dbname, table)))
            meters[variant].prewarm()
        started, number = time.monotonic(), 0
        while (elapsed := time.monotonic() - started) < seconds:
            number += 1
            for variant in PAIR if number % 2 else reversed(PAIR):
                server.control.run("CHECKPOINT")
                length = ("--transactions", _per_client(table))
                samples[variant].append(meters[variant].run(STEP, length, seed=number))
            latest = (
                f"{v} {rate(s[-1]):7,.0f} TPS {wal_each(s[-1]):7,.0f} B of WAL each"
                for v, s in samples.items()
            )
            print(f"{elapsed:3.0f}/{seconds} s   {'   '.join(latest)}", flush=True)
    return samples


def _totals(samples: Sequence[Sample]) -> list[float]:
    transactions = sum(s.operations for s in samples)
    return [
        transactions / sum(s.seconds for s in samples),
        sum(s.wal_bytes for s in samples) / transactions,
        sum(s.page_images for s in samples) / transactions,
        sum(s.index_growth for s in samples) / 2**20,
        sum(s.table_growth for s in samples) / 2**20,
    ]


def _summary(samples: dict[Variant, list[Sample]]) -> str:
    heap, warm = (_totals(samples[variant]) for variant in PAIR)
    lines = [
        ("Transactions a second", ",.0f", f"{warm[0] / heap[0]:.2f}× as many"),
        ("WAL per transaction, bytes", ",.0f", f"{heap[1] / warm[1]:.2f}× less"),
        ("Page images per transaction", ".2f", ""),
        ("Index growth, MB", ".1f", ""),
        ("Table growth, MB", ".1f", ""),
    ]
    rows = [
        [name, format(on_heap, form), format(on_warm, form), remark]
        for (name, form, remark), on_heap, on_warm in zip(lines, heap, warm, strict=True)
    ]
    rows.append(["WARM updates", *(f"{warm_share(samples[v]) or 0:.1%}" for v in PAIR), ""])
    count = sum(sample.operations for sample in samples[Variant.WARM])
    return tables.table([f"{count:,} transactions each", "heap", "warm", "warm to heap"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.demo", description=__doc__)
    parser.add_argument(
        "--duration", type=positive_integer, default=45, metavar="SECONDS", help="after loading"
    )
    parser.add_argument(
        "--scale",
        type=positive_number,
        default=1,
        metavar="FACTOR",
        help="multiplies the rows and the length of a round",
    )
    args = parser.parse_args()
    table = accounts(scaled(ROWS, args.scale))
    with throwaway_server(Profile.DEMO) as server:
        _print_conditions(server, table)
        print(f"\n{_summary(_measure(server, table, args.duration))}")


if __name__ == "__main__":
    run_command("bench.demo", main)
