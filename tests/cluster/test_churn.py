"""Writers, readers, VACUUM, concurrent index builds and the checker, all at once."""

import itertools
from contextlib import suppress
from functools import partial

import pytest
import workload
from client import Session, sized
from conftest import Start
from oracle import (
    assert_checker_passes,
    assert_scans_agree,
    assert_slow_cursor_agrees,
    assert_sound,
    assert_vacuum_cleans,
)
from psycopg2.errors import DeadlockDetected
from workload import Job, Load, statement


def share_keys(session: Session) -> None:
    """As a foreign key's checks do, which makes updaters leave multixacts in the chains.

    The server waits for the writer of a row's later version even under SKIP LOCKED, as on heap.
    """
    with suppress(DeadlockDetected):
        session.run(
            "SELECT FROM t WHERE id % 50 = 1 FOR KEY SHARE SKIP LOCKED; SELECT pg_sleep(0.005)"
        )


def rebuild_indexes_in_turn() -> Job:
    indexes = itertools.cycle(["t_a", "t_hash", "t_doing", "t_lower", "t_seen", "t_brin"])
    return lambda session: session.run(f"REINDEX INDEX CONCURRENTLY {next(indexes)}")


@pytest.mark.parametrize("variant", ["steady", "reindexed", "unlogged"])
def test_scans_agree_under_churn(start: Start, variant: str) -> None:
    server = start()
    session = workload.create(server)
    reindex = variant == "reindexed"
    if variant == "unlogged":
        session.run("ALTER TABLE t SET UNLOGGED")
    with Load(server, writers=4) as load:
        load.repeat(partial(assert_scans_agree, reindexing=reindex), pause=0.02)
        load.repeat(assert_slow_cursor_agrees, pause=0.3)
        load.repeat(share_keys, pause=0.05)
        load.repeat(assert_checker_passes, pause=0.2)
        load.repeat(statement("VACUUM (SKIP_LOCKED) t, ledger"), pause=0.2)
        if reindex:
            load.repeat(rebuild_indexes_in_turn(), pause=0.3)
        load.wait(commits=sized(2000, 40_000), runs=sized(6, 100))
    assert_sound(session)
    assert_vacuum_cleans(session)
    reached = [
        "n_idx_writes",
        "n_idx_writes_saved",
        "n_stale_removed_scan",
        "n_stale_removed_vacuum",
    ]
    for counter in reached + ["n_ordinary_index_busy"] * reindex:
        assert session.counter(counter) > 0, counter
