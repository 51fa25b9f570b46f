"""WAL that must replay under settings that the other tests don't have."""

from both import outcome
from client import Session
from conftest import SETTINGS, Start, Watch

from harness.cluster import Cluster

FULL_PAGES = """
    CREATE EXTENSION warm_am; CREATE EXTENSION pg_visibility; CREATE TABLE other (n int);
    CREATE TABLE t (id int PRIMARY KEY, pad text) USING warm;
    ALTER TABLE t ALTER pad SET STORAGE PLAIN;
    INSERT INTO t SELECT n, repeat('x', 1900) FROM generate_series(1, 4 * 70) n
"""


def test_a_page_that_was_never_logged_is_mapped_safely(watch: Watch) -> None:
    server = watch(Cluster(settings={**SETTINGS, "shared_buffers": "2MB"})).start()
    first, second = Session(server), Session(server)
    first.run(FULL_PAGES)
    standby = watch(server.standby())
    first.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(pad) FROM t")
    second.run("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE other")
    first.run("INSERT INTO other VALUES (1); COMMIT")
    # Heap has added a page by the time that it notices the conflict.
    assert outcome(second, "INSERT INTO t VALUES (0, repeat('x', 1900))") == "40001"
    second.run("ROLLBACK")
    first.run("VACUUM (VERBOSE, TRUNCATE off) t")
    assert "70 marked all-visible" in "".join(first.connection.notices)

    mapped = "SELECT count(*) FROM pg_visibility('t') WHERE all_visible AND pd_all_visible"
    server.wait_for_replay(standby)
    assert first.value(mapped) == Session(standby).value(mapped) == 71
    server.kill()
    assert Session(server.start()).value(mapped) == 71


def test_recovery_that_checks_every_record(start: Start) -> None:
    server = start(wal_consistency_checking="all")
    session = Session(server)
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int) USING warm WITH (fillfactor = 40);"
        "CREATE INDEX ON t (a); CREATE INDEX ON t USING hash (b);"
        "INSERT INTO t SELECT n, n, n FROM generate_series(1, 200) n; CHECKPOINT"
    )
    for n in range(1, 41):
        session.run(f"UPDATE t SET {'ab'[n % 2]} = -{n} WHERE id = {n}")
        session.run("SELECT count(*) FROM t")  # Sets hint bits, which replay does not.
        if n % 20 == 0:
            session.run("VACUUM t")
    assert session.counter("n_tup_warm_upd") > 20  # All of a's, and b's that change buckets.
    session.run("INSERT INTO t VALUES (0, 0, 0)")
    server.kill()
    session = Session(server.start())
    assert session.value("SELECT count(*) FROM t WHERE a < 0 OR b < 0") == 40
    assert session.run("SELECT * FROM warm_check('t')") == []
