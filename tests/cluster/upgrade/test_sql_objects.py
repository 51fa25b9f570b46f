"""The extension's SQL objects, and what users have built on them, across the upgrade."""

import pytest
from client import Session
from psycopg2.errors import InsufficientPrivilege

from upgrade.releases import REASON, UPGRADE, current_files, new_session, released_files, version

# No index is unique: the verdict on such a one has changed since 0.1.0.
TABLES = """
    CREATE TABLE t (id int, a int, EXCLUDE (id WITH =)) USING warm WITH (fillfactor = 40);
    CREATE INDEX t_a ON t (a);
    INSERT INTO t SELECT n, n FROM generate_series(1, 100) n;
    UPDATE t SET a = -a WHERE id <= 10;
    CREATE TABLE plain (LIKE t INCLUDING INDEXES) USING heap;
"""
READS = {
    "warm_stat_tables": "warm_stat_tables WHERE relname = 't'",
    "warm_stat_counters": "warm_stat_counters('t'::regclass)",
    "warm_check": "warm_check('t')",
    "warm_chains": "warm_chains('t', 0)",
    "warm_stale": "warm_stale('t')",
    "warm_indexes": "warm_indexes('t')",
    "warm_advise": "warm_advise(0)",
}
MEMBERS = """
    SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
           CASE classid
           WHEN 'pg_proc'::regclass THEN
               (SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid = objid)
           WHEN 'pg_class'::regclass THEN
               (SELECT concat(pg_get_viewdef(oid), relacl, reloptions)
                FROM pg_class WHERE oid = objid)
           WHEN 'pg_am'::regclass THEN (SELECT amhandler::text FROM pg_am WHERE oid = objid)
           WHEN 'pg_event_trigger'::regclass THEN
               (SELECT concat(evtevent, evtfoid::regproc, evtenabled, evttags)
                FROM pg_event_trigger WHERE oid = objid)
           END
    FROM pg_depend, pg_extension e
    WHERE refclassid = 'pg_extension'::regclass AND refobjid = e.oid AND extname = 'warm_am'
      AND deptype = 'e'
    ORDER BY 1
"""
GRANTS = "SELECT oid::regprocedure, proacl::text FROM pg_proc WHERE proname LIKE 'warm%'"


def create_tables(server):
    session = Session(server)
    session.run(TABLES)
    session.run("SELECT pg_stat_force_next_flush()")  # The adviser reads the server's counters.
    return session


def read_all(session, source):
    answers = {name: session.run(f"SELECT * FROM {source(name)}") for name in READS}
    assert [name for name, rows in answers.items() if not rows] == ["warm_check"]
    answers["warm_stat_tables"] = [row[:16] for row in answers["warm_stat_tables"]]  # No time.
    return answers


def test_released_scripts_never_change(release):
    current = {file.name: file.read_bytes() for file in current_files()}
    scripts = [file for file in released_files(release) if file.suffix == ".sql"]
    assert scripts
    for script in scripts:
        assert current[script.name] == script.read_bytes(), script.name


def test_the_new_library_serves_the_released_sql(server, release):
    old = create_tables(server)
    expected = read_all(old, READS.get)
    session = new_session(server)
    answers = read_all(session, READS.get)
    for name in ("warm_check", "warm_chains", "warm_stale"):
        assert answers[name] == expected[name]
    assert answers["warm_stat_counters"] == [([0] * 11,)]
    assert ("t", "t_a", False, REASON) in answers["warm_indexes"]
    assert REASON in str(answers["warm_advise"])

    session.run("SELECT warm_adopt('plain')")
    assert session.access_method("plain") == "warm"
    session.run("CALL warm_release('t')")
    assert session.access_method("t") == "heap"
    session.run("INSERT INTO plain VALUES (1, 1); UPDATE plain SET a = 2")
    assert session.counter("n_ordinary_disabled", "plain") == 1
    session.run("SELECT warm_stat_reset()")
    assert session.counter("n_ordinary_disabled", "plain") == 0

    assert version(session) == release
    symbols = "SELECT count(fmgr_c_validator(oid)::text) FROM pg_proc WHERE probin LIKE '%warm_am'"
    assert session.value(symbols) > len(READS)
    if release != "0.1.0":
        assert session.run("TABLE warm_stat_indexes") and session.run("TABLE warm_stat_tables")
        assert session.value("SELECT blockers FROM warm_estimate('plain', '0')") == "{}"
        assert session.value("SELECT approx_tuple_count FROM warm_bloat('plain')") == 1
        assert session.run("SELECT * FROM warm_check_database()") == []


def test_views_and_grants_survive(server, release):
    old = create_tables(server)
    for name, source in READS.items():
        old.run(f"CREATE VIEW my_{name} AS SELECT * FROM {source}")
    old.run(
        "CREATE ROLE monitor IN ROLE pg_stat_scan_tables; CREATE ROLE stranger;"
        "REVOKE ALL ON ALL ROUTINES IN SCHEMA public FROM PUBLIC;"
        "REVOKE ALL ON warm_stat_tables FROM PUBLIC;"
        "GRANT EXECUTE ON ALL ROUTINES IN SCHEMA public TO monitor;"
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO monitor"
    )
    advice, grants = old.run("TABLE my_warm_advise"), old.run(GRANTS)
    old.run("SELECT warm_stat_reset()")  # The counters begin anew with the new library.
    expected = {**read_all(old, "my_{}".format), "warm_advise": advice}

    session = new_session(server)
    session.run(UPGRADE)
    if release == "0.1.0":
        session.run("SET warm.auto_room = off")  # Otherwise no fillfactor is advised any more.
        pointer = " Run warm_estimate() on the table before you adopt it."
        expected["warm_advise"] = [
            (*row[:-1], row[-1] + pointer * (row[3] == "heap")) for row in expected["warm_advise"]
        ]
    assert set(grants) <= set(session.run(GRANTS))
    session.run("SET ROLE monitor")
    assert read_all(session, "my_{}".format) == expected
    read_all(session, READS.get)
    session.run("SELECT warm_stat_reset()")
    session.run("SET ROLE stranger")
    for source in READS.values():
        with pytest.raises(InsufficientPrivilege, match="for (function|view) warm_"):
            session.run(f"SELECT * FROM {source}")


@pytest.mark.parametrize("schema", ["public", '"Odd place"'])
def test_an_upgraded_database_equals_a_fresh_one(server, release, schema):
    def create_database(name):
        server.psql(f"CREATE DATABASE {name}")
        server.psql(
            f"CREATE SCHEMA IF NOT EXISTS {schema}; CREATE EXTENSION warm_am SCHEMA {schema};"
            "CREATE TABLE t (a int) USING warm",
            name,
        )

    create_database("upgraded")
    new_session(server)
    create_database("fresh")
    upgraded, fresh = Session(server, "upgraded"), Session(server, "fresh")
    assert version(upgraded) == release != version(fresh)
    assert upgraded.run(MEMBERS) != fresh.run(MEMBERS)
    upgraded.run(UPGRADE)
    assert version(upgraded) == version(fresh)
    assert upgraded.run(MEMBERS) == fresh.run(MEMBERS)
