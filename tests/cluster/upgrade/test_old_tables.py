"""The tables that the release wrote are sound under the new library, upgraded or not."""

import pytest
import workload
from client import Session
from oracle import assert_sound, assert_vacuum_cleans
from workload import CONSISTENCY_CHECKING, contents

from upgrade.releases import (
    UPGRADE,
    current_files,
    install,
    new_session,
    old_session,
    only_from,
    version,
)


def create_twins(server):
    """The table t, and a session in which that name means its heap twin."""
    workload.create(server)
    server.psql("CREATE DATABASE twin")
    return workload.create(server, "heap", "twin")


def churn_both(session, twin, seed):
    for each in (session, twin):
        each.run("SELECT setseed(%s)", seed)
        workload.churn(each)


def assert_stale_entries_everywhere(session, *also):
    stale = session.run("SELECT index::text FROM warm_stale('t') WHERE stale_entries > 0")
    expected = {"t_a", "t_seen", "t_lower", "t_hash", "t_doing", *also}
    assert {index for (index,) in stale} == expected


def widen_a_summary(session, twin):
    """BRIN has no stale entries, so only the counter shows that it took the cheap path."""
    before = session.counter("n_tup_warm_upd")
    for each in (session, twin):
        each.run("UPDATE t SET level = 1000, a = 1000 WHERE id = 2")
    assert session.counter("n_tup_warm_upd") == before + 1


@pytest.mark.parametrize("upgraded", [False, True], ids=["as_released", "upgraded"])
@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_stale_entries_of_every_kind(server, release, ending, upgraded):
    server.restart({"wal_consistency_checking": CONSISTENCY_CHECKING})
    twin, old = create_twins(server), old_session(server)
    widen_a_summary(old, twin)
    churn_both(old, twin, 0.1)
    old.run("VACUUM t")
    churn_both(old, twin, 0.2)
    unique = ["t_token"] * (release != "0.1.0")
    assert_stale_entries_everywhere(old, *unique)

    if ending == "killed":
        server.kill()
    else:
        server.stop()
    install(server.installation, current_files())
    session, twin = Session(server.start()), Session(server, "twin")
    assert ("redo starts at" in server.log()) == (ending == "killed")
    if upgraded:
        session.run(UPGRADE)
    assert (version(session) != release) == upgraded

    assert_stale_entries_everywhere(session, *unique)
    assert contents(session) == contents(twin)
    assert_sound(session)
    assert_vacuum_cleans(session)
    assert session.counter("n_stale_removed_vacuum") > 0

    churn_both(session, twin, 0.3)
    assert_stale_entries_everywhere(session, *unique, *["t_token"] * upgraded)
    assert contents(session) == contents(twin)
    assert_vacuum_cleans(session)


@only_from("0.1.0")
def test_both_libraries_share_a_table_until_the_upgrade(server):
    """Each reuses, rechecks and sweeps the entries of the other."""
    twin, old, new = create_twins(server), old_session(server), new_session(server)
    for turn, (writer, reader) in enumerate([(old, new), (new, old)] * 2):
        churn_both(writer, twin, turn / 10)
        assert_stale_entries_everywhere(reader)
        assert contents(reader) == contents(twin)
        assert_sound(reader)
        if turn >= 2:
            assert_vacuum_cleans(reader)
    assert old.counter("n_tup_warm_upd") == new.counter("n_tup_warm_upd") > 0
