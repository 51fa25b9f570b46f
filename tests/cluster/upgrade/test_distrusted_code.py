"""Indexes in which the release left stale entries, under code that is no longer trusted."""

from dataclasses import dataclass

import pytest
from psycopg2.errors import IndexCorrupted

from upgrade.releases import UPGRADE, new_session, old_session, only_from, verdict, version
from upgrade.twins import Twins

pytestmark = only_from("0.1.0")

POSITION = "(lat || ',' || lon)"  # Its text follows extra_float_digits.
PLACES = ("lat float8, lon float8", "id / 7::float8, pi()")


@dataclass(frozen=True)
class Case:
    twins: Twins
    change: str
    cure: str
    also: str = "id = id"  # A second change, which only the release makes.
    before: str = "SELECT"
    after: str = "SELECT"
    damage: str = ""  # What the checker says until the cure.


CASES = {
    "key": Case(
        Twins(*PLACES, f"CREATE INDEX {{t}}_x ON {{t}} ({POSITION})", f"{POSITION} > '2'"),
        "lat = lat + 13",
        cure="REINDEX",
    ),
    "predicate": Case(
        Twins(
            *PLACES,
            f"CREATE INDEX {{t}}_x ON {{t}} (id) WHERE {POSITION} < '4'",
            f"{POSITION} < '4' AND id > 0",
        ),
        "lat = lat + 13",
        cure="REINDEX",
    ),
    "leakproof": Case(
        Twins(
            "email text, active bool",
            "'User' || id, true",
            "CREATE UNIQUE INDEX {t}_x ON {t} (lower(email)) WHERE active",
            "active AND lower(email) > ''",
        ),
        "active = NOT active",
        cure="VACUUM",
        before="ALTER FUNCTION lower(text) LEAKPROOF",
        after="ALTER FUNCTION lower(text) NOT LEAKPROOF",
    ),
    "composite": Case(
        Twins(
            "p pair",
            "(id % 9, id)::pair",
            "CREATE INDEX {t}_x ON {t} (p)",
            "p >= (SELECT p FROM twin WHERE id = 9)",
        ),
        "p.a = ((p).a + 1) % 9",
        cure="REINDEX",
        also="p.b = (p).b + 1000",  # A row's two keys become equal.
        before="CREATE TYPE pair AS (a int, b int)",
        after="ALTER TYPE pair DROP ATTRIBUTE b",
        damage="the keys are out of order",  # So they are in the twin's index.
    ),
}


def leave_stale_entries(server, case):
    old = old_session(server)
    old.run(case.before)
    case.twins.create(old)
    case.twins.run(old, f"UPDATE {{t}} SET {case.change} WHERE id % 5 = 0")
    case.twins.run(old, f"UPDATE {{t}} SET {case.also} WHERE id % 10 < 2")
    assert old.stale_entries() > 0
    return old


def needs_reindex(session):
    return "REINDEX" in verdict(session, "t_x")[1]


@pytest.fixture(params=["0.1.0", "upgraded"])
def move_on(request, server):
    """Installs the new library, and returns a session of it."""

    def session_of_new_library():
        session = new_session(server)
        if request.param == "upgraded":
            session.run(UPGRADE)
        return session

    return session_of_new_library


@pytest.mark.parametrize("name", CASES)
def test_it_reads_right_and_has_a_cure(server, move_on, name):
    case = CASES[name]
    leave_stale_entries(server, case).run(case.after)
    session = move_on()
    assert not verdict(session, "t_x")[0]
    assert session.stale_entries() > 0
    assert needs_reindex(session) == (case.cure == "REINDEX")
    case.twins.assert_sound(session, case.damage)
    if case.damage:
        with pytest.raises(IndexCorrupted, match="order invariant"):
            session.run("SELECT bt_index_check('twin_x')")

    case.twins.run(session, f"UPDATE {{t}} SET {case.change} WHERE id % 10 < 2")
    case.twins.assert_sound(session, case.damage)
    session.run("VACUUM t")
    case.twins.assert_sound(session, case.damage)
    if case.cure == "REINDEX":
        assert needs_reindex(session) == (session.stale_entries() > 0)
        session.run("REINDEX INDEX t_x")
    elif version(session) == "0.1.0":
        session.run(UPGRADE)
        session.run("VACUUM t")
    assert session.stale_entries() == 0
    assert not needs_reindex(session)
    case.twins.assert_sound(session)


def scan_and_vacuum_with_other_digits(session, twins):
    session.run("SET extra_float_digits = 0")
    twins.scans_that_differ(session)
    twins.run(session, "VACUUM {t}")
    session.run("RESET extra_float_digits")


def test_another_setting_costs_no_live_entry(server, move_on):
    twins = CASES["key"].twins
    leave_stale_entries(server, CASES["key"])
    session = move_on()
    scan_and_vacuum_with_other_digits(session, twins)
    twins.assert_sound(session)


def test_the_checker_finds_the_entries_that_the_release_lost(server, move_on):
    twins = CASES["key"].twins
    scan_and_vacuum_with_other_digits(leave_stale_entries(server, CASES["key"]), twins)
    session = move_on()
    assert twins.scans_that_differ(session)
    assert session.run("SELECT DISTINCT index::text FROM warm_check('t')") == [("t_x",)]
    session.run("REINDEX INDEX t_x")
    twins.assert_sound(session)
