"""The restricted mode, as on a server without the shared memory. upgrade/ has the older formats."""

import psycopg2.errors
import pytest
import workload
from client import Session
from conftest import Start
from oracle import assert_sound, assert_vacuum_cleans

from harness.cluster import Cluster

REASON = "the server had no shared memory to spare, and needs a restart"


@pytest.fixture
def server(start: Start) -> Cluster:
    server = start()
    workload.leave_stale_entries(workload.create(server))
    return server.restart({"warm.test_mode": "no_signals"})


def test_updates_are_ordinary_and_stale_entries_stay_until_it_ends(server: Cluster) -> None:
    session = Session(server)
    assert session.run("SELECT DISTINCT is_cheap FROM warm_indexes('t')") == [(False,)]
    assert (
        session.value("SELECT reason FROM warm_indexes('t') WHERE index = 't_a'::regclass")
        == REASON
    )
    stale, cheap = session.stale_entries(), session.counter("n_tup_warm_upd")
    session.run("VACUUM t")
    assert session.stale_entries() == stale > 0
    assert_sound(session)

    workload.churn(session)
    assert session.counter("n_tup_warm_upd") == cheap
    assert session.counter("n_ordinary_disabled") > 100
    server.psql("VACUUM (INDEX_CLEANUP on) t")
    assert_sound(session)
    assert server.log().count(REASON) == 1

    session = Session(server.restart({"warm.test_mode": ""}))
    assert session.stale_entries() > 0
    assert_vacuum_cleans(session)


def test_a_release_cleans_under_the_exclusive_lock(server: Cluster) -> None:
    session, reader = Session(server), Session(server)
    with workload.paused(server, "vacuum_after_sweep", "CALL warm_release('t')"):
        with pytest.raises(psycopg2.errors.LockNotAvailable):
            reader.run("SET lock_timeout = 1; TABLE t")
    assert session.access_method() == "heap"
    assert_sound(session)

    session.run("SELECT warm_adopt('t')")
    session.run("SELECT * FROM warm_estimate('t', '0')")
    notice = f"NOTICE:  updates are ordinary, because {REASON}\n"
    assert session.connection.notices.count(notice) == 2


def test_a_release_gives_up_on_a_reader(server: Cluster) -> None:
    session, reader = Session(server), Session(server)
    stale = session.stale_entries()
    reader.run("BEGIN; SELECT count(*) FROM t")
    with pytest.raises(psycopg2.errors.LockNotAvailable, match="It is in use by process"):
        session.run("CALL warm_release('t', '50 ms')")
    assert session.stale_entries() == stale
    assert_sound(session)
