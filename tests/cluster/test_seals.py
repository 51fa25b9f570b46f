"""Seals beside VACUUM, crashes and standbys. The SQL suite has the cases of one session."""

import pytest
from client import Session
from conftest import Start, Watch, with_and_without_checksums
from oracle import force

_SEALED = """SELECT ARRAY(SELECT id FROM t, heap_page_items(get_raw_page('t', 1))
    WHERE t.ctid = format('(1,%s)', lp)::tid
    AND t_infomask & x'1cd0'::int = x'0810'::int ORDER BY id)"""


def _with_stale_entries(session: Session) -> None:
    """Rows 2 and 3 have left the keys 2 and 3, and row 4 was about to take key 5. They share the
    second page with rows 0 and 1."""
    session.run(
        "CREATE EXTENSION pageinspect;"
        "CREATE TABLE t (id int PRIMARY KEY, k int, pad text) USING warm WITH (fillfactor = 10);"
        "INSERT INTO t VALUES (-1, -1, repeat('x', 1000));"
        "INSERT INTO t SELECT n, n FROM generate_series(0, 4) n; CREATE INDEX ON t (k) WHERE k < 99"
    )
    session.run("UPDATE t SET k = k + 10 WHERE id IN (2, 3)")
    session.run("BEGIN; UPDATE t SET k = 5 WHERE id = 4; ROLLBACK")
    session.run("VACUUM (FREEZE, INDEX_CLEANUP off) t")
    assert (session.value(_SEALED), session.stale_entries()) == ([0, 1], 3)


def _vacuum_beside_a_writer(session: Session, writer: Session) -> None:
    writer.run("BEGIN; UPDATE t SET k = 21 WHERE id = 1")
    session.run("VACUUM t")
    writer.run("ROLLBACK")
    assert (session.value(_SEALED), session.stale_entries()) == ([0, 2, 3, 4], 1)


@pytest.mark.parametrize("scan", ["Index Scan", "Bitmap Heap Scan"])
@pytest.mark.parametrize("is_on_standby", [False, True])
def test_a_cursor_believes_no_later_seal(
    start: Start, watch: Watch, scan: str, is_on_standby: bool
) -> None:
    server = start(wal_consistency_checking="heap,heap2")
    session = Session(server)
    _with_stale_entries(session)
    other = watch(server.standby()) if is_on_standby else server
    reader = Session(other)
    reader.run("BEGIN")
    force(reader, scan)
    query = "SELECT k FROM t WHERE k < 10"
    assert scan in reader.plan(query)
    rows = reader.run(f"DECLARE c CURSOR FOR {query}; FETCH c")
    _vacuum_beside_a_writer(session, Session(server))
    if is_on_standby:
        server.wait_for_replay(other)
    assert sorted(rows + reader.run("FETCH ALL c")) == [(-1,), (0,), (1,), (4,)]


def test_a_standby_finds_the_seals_of_frozen_rows_consistent(start: Start, watch: Watch) -> None:
    server = start()
    session = Session(server)
    session.run(
        "CREATE EXTENSION pageinspect;"
        "CREATE TABLE t (id int PRIMARY KEY, k int) USING warm WITH (fillfactor = 50);"
        "CREATE INDEX ON t (k); INSERT INTO t SELECT n, n FROM generate_series(0, 115) n"
    )
    session.run("VACUUM FREEZE t")
    standby = watch(server.standby())
    session.run("UPDATE t SET k = -k WHERE id = 113")
    session.run("SET wal_consistency_checking = 'all'; UPDATE t SET k = -k WHERE id = 114")
    server.wait_for_replay(standby)
    assert session.value(_SEALED) == Session(standby).value(_SEALED) == [115]


@with_and_without_checksums
def test_replay_breaks_and_makes_seals(start: Start) -> None:
    server = start()
    session = Session(server)
    _with_stale_entries(session)
    session.run("CHECKPOINT")
    _vacuum_beside_a_writer(session, Session(server))
    session.run("UPDATE t SET k = 20 WHERE id = 0")
    server.kill()
    session = Session(server.start())
    assert session.value(_SEALED) == [2, 3, 4]
    assert session.run("SELECT * FROM warm_check('t')") == []
    session.run("BEGIN")
    force(session, "Index Scan")
    assert session.run("SELECT k FROM t WHERE k BETWEEN 1 AND 98 ORDER BY k") == [
        (1,),
        (4,),
        (12,),
        (13,),
        (20,),
    ]


def test_vacuum_and_scans_read_the_values_of_updated_rows_only(start: Start) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, body text) USING warm WITH (fillfactor = 90);"
        "ALTER TABLE t ALTER body SET STORAGE EXTERNAL; CREATE INDEX ON t (md5(body));"
        "INSERT INTO t SELECT n, repeat(md5(n::text), 100) FROM generate_series(1, 500) n"
    )
    session.run("UPDATE t SET body = id WHERE id % 50 = 1")
    assert session.counter("n_tup_warm_upd") == 10

    def toast_blocks() -> int:
        session.run("SELECT pg_stat_force_next_flush()")
        return session.value("SELECT toast_blks_hit + toast_blks_read FROM pg_statio_user_tables")

    before = toast_blocks()
    for scan in ("Bitmap Heap Scan", "Index Scan"):
        with session.snapshot():
            force(session, scan)
            assert session.value("SELECT count(id) FROM t WHERE md5(body) > ''") == 500
    session.run("VACUUM (PROCESS_TOAST off) t")
    assert toast_blocks() == before
    assert session.stale_entries() == 0
