"""warm_check and warm_bloat, against the server's own tools on the same files as a heap."""

from collections.abc import Callable, Iterator
from functools import partial

import pytest
import workload
from client import Session
from conftest import SETTINGS, Start, Watch
from pages import CONTENTS, Page
from psycopg2 import errors

from harness.cluster import Cluster

HEADER_BITS, POINTER_BITS, TOAST_POINTER_BITS = 24 * 8, 32, 18 * 8
TOAST_POINTER_AT = 32
# Each page ends with these, in this order of their offsets.
LINES = ("frozen", "redirect", "updated", "locked", "redirected to", "replaced", "heap-only")

Harm = Callable[[Page], None]


def flip_in_row(offset: int, bit: int, page: Page) -> None:
    page.flip("B", page.start(offset) + bit // 8, 1 << bit % 8)


def flip_in_pointer(offset: int, bit: int, page: Page) -> None:
    page.flip("I", CONTENTS + 4 * (offset - 1), 1 << bit)


def harms() -> Iterator[tuple[str, Harm]]:
    """Every change of one bit in a line pointer, a row's header or a TOAST pointer."""
    for offset, line in enumerate(LINES, 1):
        for bit in range(POINTER_BITS):
            yield f"{line}: pointer, bit {bit}", partial(flip_in_pointer, offset, bit)
        for bit in range(HEADER_BITS * (line != "redirect")):
            yield f"{line}: byte {bit // 8}, bit {bit % 8}", partial(flip_in_row, offset, bit)
    for bit in range(TOAST_POINTER_BITS):
        yield f"TOAST pointer, bit {bit}", partial(flip_in_row, 1, 8 * TOAST_POINTER_AT + bit)


def create_heap(server: Cluster, pages: int) -> None:
    session, sharer = Session(server), Session(server)
    session.run(
        "CREATE EXTENSION warm_am; CREATE EXTENSION amcheck;"
        "CREATE TABLE t (id int PRIMARY KEY, a int, doc text, pad char(840) DEFAULT '', gap int)"
        " WITH (fillfactor = 50); ALTER TABLE t ALTER doc SET STORAGE EXTERNAL,"
        " ALTER pad SET STORAGE PLAIN;"
        "INSERT INTO t SELECT n, 0, CASE WHEN n % 4 = 1 THEN repeat('x', 3000) END"
        f" FROM generate_series(1, {4 * pages}) n"
    )
    session.run("VACUUM FREEZE t")
    session.run("UPDATE t SET a = 1 WHERE id % 4 = 2")
    session.run("VACUUM (INDEX_CLEANUP off) t")
    session.run("BEGIN; UPDATE t SET a = 1 WHERE id % 4 = 3; UPDATE t SET a = 2 WHERE id % 4 = 3")
    sharer.run("BEGIN")
    for each in (sharer, session):
        each.run("SELECT FROM t WHERE id % 4 = 0 FOR SHARE")
    for each in (sharer, session):
        each.run("COMMIT")
    assert session.value("SELECT pg_relation_size('t') / 8192") == pages


def verify(session: Session, block: int) -> str:
    """What verify_heapam says of a page, even if as an error."""
    call = f"verify_heapam('t', check_toast => true, startblock => {block}, endblock => {block})"
    try:
        return session.value(f"SELECT min(msg) FROM {call}")
    except errors.InternalError_ as error:
        session.run("ROLLBACK TO checking")
        return str(error)


def test_warm_check_finds_all_that_verify_heapam_does(watch: Watch) -> None:
    server = watch(Cluster(settings=SETTINGS)).initdb().start()
    names, harm = zip(("nothing", lambda _: None), *harms(), strict=True)
    create_heap(server, len(names))
    path = server.datadir / server.psql("SELECT pg_relation_filepath('t')")
    server.stop()
    assert Page(path, 0).last_offset() == len(LINES)
    for block, do in enumerate(harm):
        do(Page(path, block))

    session = Session(server.start())
    # In one transaction, so that both checkers take the same ids for future ones.
    session.run("BEGIN; ALTER TABLE t DROP CONSTRAINT t_pkey; SAVEPOINT checking")
    theirs = [(block, said) for block in range(len(names)) if (said := verify(session, block))]
    session.run("RELEASE checking; SELECT warm_adopt('t')")
    ours = {block for (block,) in session.run("SELECT block FROM warm_check('t')")}
    assert len(theirs) > 300 and 0 not in ours
    missed = [f"{names[block]}: {message}" for block, message in theirs if block not in ours]
    assert not missed, "\n".join(missed)


@pytest.mark.parametrize("field", [0, 4], ids=["xmin", "xmax"])
def test_a_damaged_row_may_seem_to_be_the_checkers_own(watch: Watch, field: int) -> None:
    server = watch(Cluster(settings=SETTINGS)).initdb().start()
    server.psql("CREATE EXTENSION warm_am; CREATE TABLE t USING warm AS SELECT 1 AS a")
    page = Page(server.datadir / server.psql("SELECT pg_relation_filepath('t')"), 0)
    checker = int(server.psql("SELECT pg_current_xact_id()")) + 1
    server.stop()
    combined_command_id, xmin_committed = 0x20, 0x100
    page.put("I", page.start(1) + 4, checker)
    page.put("I", page.start(1) + field, checker)
    page.put("H", page.start(1) + 20, combined_command_id | (xmin_committed if field else 0))
    session = Session(server.start())
    assert int(session.value("BEGIN; SELECT pg_current_xact_id()")) == checker
    found = session.run("SELECT invariant, message FROM warm_check('t')")
    assert found == [("table_page", "a row's command id is out of range")]


@pytest.mark.parametrize("lost", ["0", "1", "2", "0, 1, 2"])
def test_lost_toast_chunks_are_found(start: Start, lost: str) -> None:
    session = Session(start())
    session.run(
        "CREATE EXTENSION pg_surgery; CREATE TABLE t (id int, doc text) USING warm;"
        "ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;"
        "INSERT INTO t SELECT n, repeat('x', 5000) FROM generate_series(1, 3) n;"
        "DELETE FROM t WHERE id = 3"
    )
    toast = session.value("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'")
    assert session.run("SELECT * FROM warm_check('t')") == []
    chunks = session.value(
        f"SELECT array_agg(ctid)::text FROM {toast}"
        f" WHERE chunk_seq IN ({lost}) AND chunk_id = (SELECT max(chunk_id) FROM {toast})"
    )
    session.run("SELECT heap_force_kill(%s, %s)", toast, chunks)
    session.run(f"VACUUM {toast}")
    problem = (None, 0, 2, "toast", "a chunk of a TOAST value is missing")
    assert session.run("SELECT * FROM warm_check('t')") == [problem]
    assert session.run("SELECT * FROM warm_check_database()") == [("t", *problem)]


def test_checking_a_database_keeps_no_lock_and_passes_nothing_over(start: Start) -> None:
    server = start()
    session, other = workload.create(server), Session(server)
    workload.leave_stale_entries(session)
    other.run("CREATE TEMP TABLE theirs (a int) USING warm")
    check = "SELECT relid, invariant, message FROM warm_check_database()"
    locks = "SELECT count(*) FROM pg_locks WHERE relation IN ('t'::regclass, 't_a'::regclass)"
    with session.snapshot():
        assert (session.run(check), session.value(locks)) == ([], 0)

    session.run("CREATE ROLE app; GRANT SELECT ON ledger TO app")
    other.run("BEGIN; LOCK ledger")
    session.run("SET ROLE app; SET lock_timeout = '50ms'")
    assert session.run(check) == [
        ("t", "unchecked", "permission denied for table t"),
        ("ledger", "unchecked", "canceling statement due to lock timeout"),
    ]


def test_warm_bloat_gives_what_pgstattuple_approx_does(start: Start) -> None:
    server = start()
    session, writer = workload.create(server), Session(server)
    session.run("CREATE EXTENSION pgstattuple")
    session.run("VACUUM ANALYZE t")
    session.run("UPDATE t SET a = a + 1 WHERE id < 300; DELETE FROM t WHERE id BETWEEN 400 AND 450")
    assert session.counter("n_tup_warm_upd") == 299
    [ours] = session.run("SELECT * FROM warm_bloat('t')")
    assert 0 < ours[1] < 100 and ours[5] > 0
    writer.run("BEGIN; CALL warm_rescue('t')")
    [theirs] = writer.run("SELECT * FROM pgstattuple_approx('t')")
    # Older servers round the scanned percentage down, and take a pointer off a page's free space.
    assert (theirs[0], int(theirs[1]), *theirs[2:8]) == (ours[0], int(ours[1]), *ours[2:8])
    assert theirs[8:] == pytest.approx(ours[8:], rel=0.001)


def test_warm_bloat_sums_partitions_and_checks_its_caller(start: Start) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE p (a int) PARTITION BY HASH (a); CREATE TABLE plain (); CREATE ROLE app;"
        "CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 0) USING warm;"
        "CREATE TABLE p1 PARTITION OF p FOR VALUES WITH (MODULUS 2, REMAINDER 1) USING warm"
    )
    assert session.run("SELECT * FROM warm_bloat('p')") == [(0,) * 10]
    session.run("INSERT INTO p SELECT generate_series(1, 100)")
    sizes = "SELECT table_len, approx_tuple_count, approx_tuple_len FROM warm_bloat('p')"
    assert session.run(sizes) == [(2 * 8192, 100, 2800)]
    for sql, error in (
        ("SELECT warm_bloat(NULL)", errors.NullValueNotAllowed),
        ("SELECT warm_bloat('plain')", errors.WrongObjectType),
        (f"SET ROLE app; {sizes}", errors.InsufficientPrivilege),
    ):
        with pytest.raises(error):
            session.run(sql)
    session.run(f"GRANT pg_stat_scan_tables TO app; SET ROLE app; {sizes}")
