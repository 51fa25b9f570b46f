"""Only a committed upgrade lets anything beyond format 1 be written."""

from contextlib import suppress

import pytest
from psycopg2.errors import FeatureNotSupported, LockNotAvailable, UndefinedFunction

from upgrade.releases import UPGRADE, new_session, old_session, only_from, verdict, version
from upgrade.twins import Twins

pytestmark = only_from("0.1.0")

# Format 1 allows no stale entries in it unless the operator is marked leakproof.
JOBS = Twins(
    "state text",
    "'doing'",
    "CREATE UNIQUE INDEX {t}_x ON {t} (id) WHERE state = 'doing'",
    "state = 'doing' AND id > 0",
)


@pytest.fixture
def session(server):
    old = old_session(server)
    old.run("ALTER FUNCTION texteq NOT LEAKPROOF")
    JOBS.create(old)
    return new_session(server)


def finish_ten_jobs(session, counter):
    """All ten updates must be counted under `counter`."""
    before = session.counter(counter)
    ten = "SELECT id FROM {t} WHERE state = 'doing' ORDER BY id LIMIT 10"
    JOBS.run(session, f"UPDATE {{t}} SET state = 'done' WHERE id IN ({ten})")
    assert session.counter(counter) == before + 10


def assert_format_1(server, session):
    assert version(session) == "0.1.0"
    assert verdict(session, "t_x") == (False, f"it needs {UPGRADE}")
    finish_ten_jobs(session, "n_ordinary_ineligible")
    assert session.run("SELECT noted_pages, stale_entries FROM warm_stale('t')") == [(0, 0)]
    old = old_session(server)
    JOBS.assert_sound(old)
    finish_ten_jobs(old, "n_ordinary_ineligible")
    old.run("VACUUM t")
    JOBS.assert_sound(old)


def assert_format_2(session):
    assert verdict(session, "t_x")[0]
    finish_ten_jobs(session, "n_tup_warm_upd")
    assert session.stale_entries() == 10
    JOBS.assert_sound(session)
    session.run("VACUUM t")
    assert session.stale_entries() == 0


def test_ordinary_before_the_upgrade_and_cheap_after_it(server, session):
    assert_format_1(server, session)
    new_session(server).run(UPGRADE)
    assert_format_2(session)


def test_updates_in_the_upgrading_transaction_are_ordinary(session):
    session.run(f"BEGIN; {UPGRADE}")
    finish_ten_jobs(session, "n_ordinary_disabled")
    session.run("COMMIT")
    assert_format_2(session)


@pytest.mark.parametrize("undo", ["ROLLBACK", "ROLLBACK TO s"])
def test_a_rolled_back_upgrade_leaves_format_1(server, session, undo):
    bystander = old_session(server)
    JOBS.assert_sound(bystander)
    new_session(server)
    session.run(f"BEGIN; SAVEPOINT s; {UPGRADE}")
    finish_ten_jobs(session, "n_ordinary_disabled")
    session.run(undo)
    finish_ten_jobs(session, "n_ordinary_ineligible")
    session.run("COMMIT")
    assert_format_1(server, session)
    JOBS.assert_sound(bystander)


def test_a_table_adopted_in_a_rolled_back_upgrade(server, session):
    """The upgrade did not find it, and the rollback takes no index entry away."""
    session.run("CALL warm_release('t')")
    session.run(f"BEGIN; {UPGRADE}; SELECT warm_adopt('t')")
    finish_ten_jobs(session, "n_ordinary_disabled")
    session.run("ROLLBACK")
    session.run("SELECT warm_adopt('t')")
    assert_format_1(server, session)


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
    old.run("ALTER FUNCTION texteq NOT LEAKPROOF")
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


def test_a_unique_key_changes_cheaply_only_after_the_upgrade(server):
    tokens = Twins("token int", "id", "CREATE UNIQUE INDEX {t}_x ON {t} (token)", "token > 0")
    rotate = "UPDATE {t} SET token = token + 1000 WHERE id <= 10"
    tokens.create(old_session(server))
    session = new_session(server)
    assert verdict(session, "t_x") == (False, f"it needs {UPGRADE}")
    tokens.run(session, rotate)
    assert session.counter("n_ordinary_ineligible") == 10
    tokens.assert_sound(old_session(server))

    session = new_session(server)
    session.run(UPGRADE)
    tokens.run(session, rotate)
    assert (session.counter("n_tup_warm_upd"), session.stale_entries()) == (10, 10)
    tokens.assert_sound(session)


def test_heap_links_no_changed_key_before_the_upgrade(server):
    """The old library knows of no chain that has two keys and no note, even for a moment."""
    plain = Twins("a int", "id", "CREATE INDEX {t}_x ON {t} (a)", "a > 0")
    plain.create(old_session(server))
    session = new_session(server)
    session.run("ALTER TABLE t SET (fillfactor = 100)")  # So that no reader prunes.

    def wal_records():
        """The least of several, which leaves out the first note."""
        explain = "EXPLAIN (ANALYZE, WAL, FORMAT JSON) UPDATE t SET a = a + 1 WHERE id = 1"
        return min(session.value(explain)[0]["Plan"]["WAL Records"] for _ in range(5))

    assert wal_records() == 3
    session.run(UPGRADE)
    assert wal_records() == 2
