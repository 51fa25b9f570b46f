"""A hash bucket whose split was interrupted, here by a recovery that ends in the middle of it."""

import re

import pytest
from client import Session
from conftest import Start, Watch
from oracle import force

ROWS = 400
# Each key that a row has ever had, looked up in the index.
FOUND = f"""SELECT id, h FROM generate_series(1, {4 * ROWS}) key,
    LATERAL (SELECT * FROM t WHERE h = key OFFSET 0) t ORDER BY id"""
KEY_OF_NEW_BUCKET = """SELECT min(key) FROM generate_series(10000, 20000) key,
    hash_metapage_info(get_raw_page('t_h', 0)) WHERE hashint4(key) & highmask = maxbucket"""


def assert_index_agrees(session: Session) -> None:
    with session.snapshot():
        expected = session.run("SELECT id, h FROM t WHERE h > 0 ORDER BY id")
        for scan in ("Index Scan", "Bitmap Heap Scan"):
            force(session, scan)
            assert scan in session.plan(FOUND)
            assert session.run(FOUND) == expected
    assert session.run("SELECT * FROM warm_check('t')") == []


@pytest.fixture(params=["SPLIT_ALLOCATE_PAGE", "SPLIT_PAGE", "SPLIT_COMPLETE"])
def session(start: Start, watch: Watch, request: pytest.FixtureRequest) -> Session:
    primary = start(wal_keep_size="64MB")
    session = Session(primary)
    session.run(
        "CREATE TABLE t (id int, h int) USING warm WITH (fillfactor = 10);"
        f"INSERT INTO t SELECT n, n FROM generate_series(1, {ROWS}) n; ANALYZE t;"
        f"CREATE INDEX t_h ON t USING hash (h); UPDATE t SET h = id + {ROWS} WHERE id % 4 = 0"
    )
    assert session.stale_entries() > 0
    copy = watch(primary.backup())
    first = session.value("SELECT pg_current_wal_lsn()")
    session.run("INSERT INTO t SELECT n, n FROM generate_series(-2000, -1) n")
    last = session.value("SELECT pg_current_wal_flush_lsn()")
    records = primary.run("pg_waldump", "-p", primary.datadir, "-s", first, "-e", last).stdout
    target = re.findall(rf"lsn: (\S+), prev \S+ desc: {request.param}", records)[0]
    copy.follow(primary)
    copy.start({"recovery_target_lsn": target, "recovery_target_action": "promote"})
    copy.wait_for("SELECT NOT pg_is_in_recovery()")
    return Session(copy)


def test_a_release_during_the_split(session: Session) -> None:
    session.run("CALL warm_release('t', '1 second')")
    session.run("BEGIN")
    force(session, "Index Scan")
    assert "Index Scan" in session.plan(FOUND)
    assert session.run(FOUND) == [(n, n + ROWS * (n % 4 == 0)) for n in range(1, ROWS + 1)]


def test_updates_during_and_after_the_split(session: Session) -> None:
    assert_index_agrees(session)
    # Whoever finishes the split would take an entry under the same root for one that has moved.
    session.run("CREATE EXTENSION pageinspect")
    session.run(f"BEGIN; UPDATE t SET h = {session.value(KEY_OF_NEW_BUCKET)}; ROLLBACK")
    for key in (f"id + {2 * ROWS}", "id", f"id + {3 * ROWS}"):
        before = session.counter("n_tup_warm_upd")
        session.run(f"UPDATE t SET h = {key} WHERE id % 2 = 0")
        assert 0 < session.counter("n_tup_warm_upd") - before < ROWS // 2
        assert_index_agrees(session)
    session.run("VACUUM t")
    assert_index_agrees(session)
    assert session.stale_entries() == 0
