"""The tables that the release wrote are sound under the new library, upgraded or not."""

import pytest
import workload
from client import Session
from oracle import assert_sound, assert_vacuum_cleans
from workload import CONSISTENCY_CHECKING, contents

from harness.cluster import Cluster
from upgrade.releases import UPGRADE, current_files, install, new_session, old_session, version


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


def write_with_the_release(server, release):
    """Returns the indexes in which only some releases leave stale entries."""
    twin, old = create_twins(server), old_session(server)
    widen_a_summary(old, twin)
    churn_both(old, twin, 0.1)
    old.run("VACUUM t")
    churn_both(old, twin, 0.2)
    unique = ["t_token"] * (release != "0.1.0")
    assert_stale_entries_everywhere(old, *unique)
    return unique


def assert_carries_on(server, release, unique, next_step):
    session, twin = Session(server), Session(server, "twin")
    assert version(session) == release
    stale = session.stale_entries()
    session.run("VACUUM t")
    assert session.stale_entries() == stale
    assert_stale_entries_everywhere(session, *unique)
    assert contents(session) == contents(twin)
    assert_sound(session)

    if next_step == "release":
        churn_both(session, twin, 0.3)
        assert session.counter("n_tup_warm_upd") == 0
        assert_sound(session)
        session.run("CALL warm_release('t')")
        assert session.access_method() == "heap"
        assert_sound(session)
    else:
        session.run(UPGRADE)
        assert_vacuum_cleans(session)
        assert session.counter("n_stale_removed_vacuum") > 0
        churn_both(session, twin, 0.3)
        assert_stale_entries_everywhere(session, "t_token")
        assert_vacuum_cleans(session)
    assert contents(session) == contents(twin)


@pytest.mark.parametrize("next_step", ["release", "upgrade"])
@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_stale_entries_of_every_kind(server, release, ending, next_step):
    server.restart({"wal_consistency_checking": CONSISTENCY_CHECKING})
    unique = write_with_the_release(server, release)
    if ending == "killed":
        server.kill()
    else:
        server.stop()
    install(server.installation, current_files())
    assert ("redo starts at" in server.start().log()) == (ending == "killed")
    assert_carries_on(server, release, unique, next_step)


def test_pg_upgrade_from_a_server_that_has_the_release(server, release, watch):
    """It makes the release's SQL objects anew, so each symbol that they name must exist."""
    unique = write_with_the_release(server, release)
    server.stop()
    new = watch(Cluster(settings=server.settings, checksums=True)).initdb()
    new.configure()
    old = ("-b", server.installation.bindir, "-d", server.datadir)
    new.run("pg_upgrade", "--no-sync", "--socketdir", new.root, *old, "-D", new.datadir)
    assert_carries_on(new.start(), release, unique, "upgrade")


def test_both_libraries_share_a_table_until_the_upgrade(server, release):
    """Each rechecks what the other has written, and vacuums after it."""
    twin, old, new = create_twins(server), old_session(server), new_session(server)
    for turn, (writer, reader) in enumerate([(old, new), (new, old)] * 2):
        churn_both(writer, twin, turn / 10)
        assert reader.stale_entries() > 0
        assert contents(reader) == contents(twin)
        assert_sound(reader)
        if turn >= 2:
            reader.run("VACUUM (INDEX_CLEANUP on) t")
            assert_sound(writer)
    assert_vacuum_cleans(old)
    assert old.counter("n_tup_warm_upd") > 0 == new.counter("n_tup_warm_upd")
