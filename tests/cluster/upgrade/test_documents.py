"""A release knows no stale terms: it is given none, and its GIN indexes take them later."""

import documents
import pytest
from client import Session
from workload import CONSISTENCY_CHECKING

from upgrade.releases import (
    REASON,
    UPGRADE,
    current_files,
    install,
    new_session,
    old_session,
    verdict,
)


@pytest.fixture
def twin(server):
    """Makes the table, and returns a session in which its name means a heap twin."""
    server.restart({"wal_consistency_checking": CONSISTENCY_CHECKING})
    documents.create(server)
    server.psql("CREATE DATABASE twin")
    return documents.create(server, "heap", "twin")


def edit_both(session, twin, seed):
    for each in (session, twin):
        each.run("SELECT setseed(%s)", seed)
        documents.edit(each)
    assert documents.contents(session) == documents.contents(twin)


def keeps_values(session, twin):
    """By the TOAST table, since a release's views have no such counter."""
    toast = session.value(
        "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'documents'"
    )
    ids = f"SELECT DISTINCT chunk_id FROM {toast}"
    before = set(session.run(ids))
    for each in (session, twin):
        each.run("UPDATE documents SET body = essay(id, edition)")
    assert len(before) == 50
    return bool(before & set(session.run(ids)))


def assert_takes_both_shortcuts(session, twin):
    assert all(verdict(session, index, "documents")[0] for index in documents.GIN_INDEXES)
    assert keeps_values(session, twin)
    edit_both(session, twin, 0.9)
    assert documents.with_stale_terms(session) == documents.GIN_INDEXES
    documents.assert_sound(session)
    documents.assert_vacuum_cleans(session)


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_the_release_s_gin_indexes_take_single_terms(server, twin, ending):
    """They have pending rows, and the entries of chains that have stale ones in a btree."""
    old = old_session(server)
    edit_both(old, twin, 0.1)
    old.run("VACUUM documents")
    edit_both(old, twin, 0.2)
    assert old.stale_entries("documents") > 0
    server.kill() if ending == "killed" else server.stop()
    install(server.installation, current_files())

    session, twin = Session(server.start()), Session(server, "twin")
    documents.assert_sound(session)
    session.run(UPGRADE)
    edit_both(session, twin, 0.3)
    assert documents.shortcuts(session)[0] > 0
    assert session.counter("n_ordinary_entry_clash", "documents") > 0  # Of rows that are pending.
    documents.assert_sound(session)
    documents.assert_vacuum_cleans(session)
    assert_takes_both_shortcuts(Session(server), twin)


def test_no_term_is_stale_and_no_value_kept_until_the_upgrade_commits(server, twin):
    old, new = old_session(server), new_session(server)
    assert verdict(new, "gin_tags", "documents") == (False, REASON)
    for turn, (writer, reader) in enumerate([(old, new), (new, old)]):
        edit_both(writer, twin, turn / 10)
        assert not keeps_values(writer, twin)
        assert documents.with_stale_terms(new) == set()
        documents.assert_sound(reader)

    new.run(f"BEGIN; {UPGRADE}")
    new.run(documents.RETAG)
    assert documents.shortcuts(new) == (0, 0)
    new.run("ROLLBACK")
    assert documents.with_stale_terms(new) == set()
    old.run("VACUUM documents")
    documents.assert_sound(old)

    new.run(UPGRADE)
    assert_takes_both_shortcuts(new, twin)
