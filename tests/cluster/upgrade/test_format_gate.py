"""Until the upgrade is committed, the new library leaves stale entries to the old one."""

from contextlib import suppress

import pytest
from oracle import FETCHING, force
from psycopg2.errors import FeatureNotSupported, LockNotAvailable, UndefinedFunction

from upgrade.releases import REASON, UPGRADE, new_session, old_session, verdict, version
from upgrade.twins import Twins

JOBS = Twins(
    "state text",
    "'doing'",
    "CREATE UNIQUE INDEX {t}_x ON {t} (id) WHERE state = 'doing'",
    "state = 'doing' AND id > 0",
)
PLAIN = Twins("a int", "id", "CREATE INDEX {t}_x ON {t} (a)", "a > 0")


@pytest.fixture
def session(server):
    JOBS.create(old_session(server))
    return new_session(server)


def finish_ten_jobs(session, counter):
    """All ten updates must be counted under `counter`."""
    before = session.counter(counter)
    ten = "SELECT id FROM {t} WHERE state = 'doing' ORDER BY id LIMIT 10"
    JOBS.run(session, f"UPDATE {{t}} SET state = 'done' WHERE id IN ({ten})")
    assert session.counter(counter) == before + 10


def assert_restricted(server, session):
    assert version(session) == server.settings["cluster_name"]
    assert verdict(session, "t_x") == (False, REASON)
    finish_ten_jobs(session, "n_ordinary_disabled")
    assert session.run("SELECT noted_pages, stale_entries FROM warm_stale('t')") == [(0, 0)]
    old = old_session(server)
    JOBS.assert_sound(old)
    finish_ten_jobs(old, "n_tup_warm_upd")
    session.run("VACUUM t")
    assert session.stale_entries() == 10
    old.run("VACUUM t")
    assert session.stale_entries() == 0
    JOBS.assert_sound(session)
    assert server.log().count(REASON) == 1


def assert_unrestricted(session):
    assert verdict(session, "t_x")[0]
    finish_ten_jobs(session, "n_tup_warm_upd")
    assert session.stale_entries() == 10
    JOBS.assert_sound(session)
    session.run("VACUUM t")
    assert session.stale_entries() == 0


def test_ordinary_before_the_upgrade_and_cheap_after_it(server, session):
    assert_restricted(server, session)
    new_session(server).run(UPGRADE)
    assert_unrestricted(session)


def test_updates_in_the_upgrading_transaction_are_ordinary(session):
    session.run(f"BEGIN; {UPGRADE}")
    finish_ten_jobs(session, "n_ordinary_disabled")
    session.run("COMMIT")
    assert_unrestricted(session)


@pytest.mark.parametrize("undo", ["ROLLBACK", "ROLLBACK TO s"])
def test_a_rolled_back_upgrade_leaves_the_old_format(server, session, undo):
    bystander = old_session(server)
    JOBS.assert_sound(bystander)
    new_session(server)
    session.run(f"BEGIN; SAVEPOINT s; {UPGRADE}")
    finish_ten_jobs(session, "n_ordinary_disabled")
    session.run(undo)
    finish_ten_jobs(session, "n_ordinary_disabled")
    session.run("COMMIT")
    assert_restricted(server, session)
    JOBS.assert_sound(bystander)


def test_a_table_adopted_in_a_rolled_back_upgrade(server, session):
    """The upgrade did not find it, and the rollback takes no index entry away."""
    session.run("CALL warm_release('t')")
    session.run(f"BEGIN; {UPGRADE}; SELECT warm_adopt('t')")
    finish_ten_jobs(session, "n_ordinary_disabled")
    session.run("ROLLBACK")
    session.run("SELECT warm_adopt('t')")
    assert_restricted(server, session)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT", f"{UPGRADE}; COMMIT"),
        (f"BEGIN; {UPGRADE}", "COMMIT"),
    ],
    ids=["after_its_snapshot", "before_its_commit"],
)
def test_an_old_cursor_on_a_table_created_during_the_upgrade(server, before, after):
    """Either session may be made to wait, or be refused. The cursor must return no wrong row."""
    old, new = old_session(server), new_session(server)
    old.run("ALTER FUNCTION texteq NOT LEAKPROOF")  # So that 0.1.0 gives it no stale entry.
    for each in (old, new):
        each.run(
            "SET lock_timeout = '200ms'; SET enable_seqscan = off; SET enable_bitmapscan = off"
        )
    query = f"SELECT * FROM t WHERE {JOBS.condition}"
    with suppress(LockNotAvailable, FeatureNotSupported, UndefinedFunction):
        new.run(before)
        JOBS.create(old)
        old.run("INSERT INTO t VALUES (501, 'todo')")
        expected = old.run(f"BEGIN; DECLARE c CURSOR FOR {query}; {query}")
        new.run(after)
        new.run("UPDATE t SET state = 'doing' WHERE id = 501")
        assert old.run("FETCH ALL c") == expected


@pytest.mark.parametrize("scan", FETCHING)
@pytest.mark.parametrize("vacuuming", ["old", "new"])
def test_a_cursor_that_the_other_library_s_vacuum_overtakes(server, vacuuming, scan):
    old, new = old_session(server), new_session(server)
    PLAIN.create(old)
    PLAIN.run(old, "UPDATE {t} SET a = a + 1000 WHERE id % 5 = 0")
    old.run("SELECT pg_current_xact_id()")
    noted = "SELECT noted_pages FROM warm_stale('t')"
    cleaner, reader = (old, new) if vacuuming == "old" else (new, old)
    with reader.snapshot():
        force(reader, scan)
        rows = reader.run("DECLARE c CURSOR FOR SELECT * FROM t WHERE a < 900; FETCH 1 FROM c")
        before = cleaner.value(noted)
        cleaner.run("VACUUM t")
        # Only 0.2.0 warns the scan, and so may go ahead.
        is_freed = (vacuuming, version(old)) == ("old", "0.2.0")
        assert (cleaner.value(noted) < before) == is_freed
        rows += reader.run("FETCH ALL c")
    assert sorted(rows) == sorted(reader.run("SELECT * FROM twin WHERE a < 900"))


def test_a_rebuild_gives_no_stale_entry_before_the_upgrade(server):
    old, new = old_session(server), new_session(server)
    PLAIN.create(old)
    with old.snapshot():
        old.run("TABLE twin")
        PLAIN.run(old_session(server), "UPDATE {t} SET a = a + 1000 WHERE id % 5 = 0")
        assert new.stale_entries() == 100
        new.run("REINDEX INDEX t_x")
        assert new.stale_entries() == 0
        old.run("SET LOCAL enable_seqscan = off")
        assert old.value("SELECT count(*) FROM t WHERE a < 900") == 500
    PLAIN.assert_sound(new)
