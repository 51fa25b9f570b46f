"""warm_check on GIN and GiST indexes: what it finds, and that it raises no false alarm."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from client import Session, sized
from conftest import SETTINGS, Start, Watch
from pages import CONTENTS, PAGE_SIZE, Page, pages_of
from psycopg2.errors import DivisionByZero
from workload import Load, statement

from harness.cluster import Cluster

CHECK = "SELECT index::text, block, \"offset\", invariant FROM warm_check('t') ORDER BY 1, 2, 3, 4"
COLUMNS = "id int, a int, tags numeric[], doc jsonb, body text, at point, span int4range, ip inet"
# Row n, made from a number k. Equal numbers are spelt in several ways, and a few keys are long.
VALUES = """
    CASE k % 11 WHEN 0 THEN NULL WHEN 1 THEN '{}' WHEN 2 THEN '{NULL, 1}'
         ELSE ARRAY[1, round(k % 7, k % 3), k] END,
    jsonb_build_object('k' || k % 5, k, 'all', true),
    CASE WHEN k % 97 = 0 THEN repeat('long ' || k, 600) WHEN k % 13 > 0 THEN 'word' || k END,
    CASE WHEN k % 17 > 0 THEN point(k % 100, k / 100) END, int4range(k, k + k % 5),
    '10.0.0.0'::inet + k
"""
INDEXES = {
    "array": "gin (tags)",
    "no_pending": "gin (tags) WITH (fastupdate = off)",
    "columns": "gin (doc, tags, id) WHERE id % 3 > 0",
    "path": "gin (doc jsonb_path_ops)",
    "words": "gin (to_tsvector('simple', body))",
    "long_keys": "gin (body)",
    "trigrams": "gin (body gin_trgm_ops)",
    "point": "gist (at) INCLUDE (id)",
    "spans": "gist (span, ip inet_ops, id) WHERE id % 3 > 0",
    "signatures": "gist (to_tsvector('simple', body), body gist_trgm_ops)",
    "text": "gist (left(body, 50), (tags[2]))",
}


def insert(numbers: str) -> str:
    return f"INSERT INTO t SELECT k, k, {VALUES} FROM (SELECT {numbers} AS k) s"


def create(server: Cluster, *kinds: str, rows: int = 3000) -> Session:
    """A third of the rows come after the build, and some of those are in the pending lists."""
    session = Session(server)
    for extension in ("warm_am", "pg_trgm", "btree_gin", "btree_gist"):
        session.run(f"CREATE EXTENSION IF NOT EXISTS {extension}")
    session.run(f"CREATE TABLE t ({COLUMNS}) USING warm WITH (fillfactor = 70)")
    session.run(insert(f"generate_series(1, {rows * 2 // 3})"))
    session.run("CREATE INDEX ON t (a); SET gin_pending_list_limit = 64")
    for kind in kinds:
        session.run(f"CREATE INDEX t_{kind} ON t USING {INDEXES[kind]}")
    session.run(insert(f"generate_series({rows * 2 // 3 + 1}, {rows})"))
    return session


def assert_passes(session: Session) -> None:
    assert session.run(CHECK) == []


def test_sound_indexes_pass(start: Start) -> None:
    session = create(start(), *INDEXES, rows=9000)
    assert session.run(CHECK) == []
    session.run("UPDATE t SET a = -a WHERE id % 9 = 0; DELETE FROM t WHERE id > 500 AND id < 7000")
    assert session.counter("n_tup_warm_upd") > 900
    assert session.run(f"BEGIN; UPDATE t SET body = 'x' WHERE id < 50; {CHECK}") == []
    session.run("ROLLBACK")
    session.run("VACUUM t")
    assert session.run(CHECK) == []


@pytest.mark.parametrize("memory", ["64MB", "1MB"])
def test_rows_that_an_index_has_not_heard_of_are_found(start: Start, memory: str) -> None:
    server = start(maintenance_work_mem=memory)
    session = create(server, *INDEXES, rows=3000 if memory == "64MB" else 15000)
    ready = "UPDATE pg_index SET indisready = {0} WHERE indrelid = 't'::regclass"
    places = "RETURNING (ctid::text::point)[0]::int, (ctid::text::point)[1]::int"
    session.run(ready.format(False) + " AND indexrelid <> 't_a_idx'::regclass")
    [missing] = Session(server).run(f"{insert('20003')} {places}")
    session.run(ready.format(True))
    assert Session(server).run(CHECK) == [
        (f"t_{k}", *missing, "reachable") for k in sorted(INDEXES)
    ]


@pytest.mark.parametrize("kind", ["array", "no_pending", "point"])
def test_a_row_under_a_wrong_key_is_found(watch: Watch, kind: str) -> None:
    server = watch(Cluster(settings=SETTINGS)).start()
    session = create(server, kind)
    session.run("INSERT INTO t (id, tags, at) VALUES (0, '{7777}', '(7777, 7777)')")
    [(block, offset)] = session.run(
        "SELECT (ctid::text::point)[0]::int, (ctid::text::point)[1]::int FROM t WHERE id = 0"
    )
    page = Page(server.datadir / session.value("SELECT pg_relation_filepath('t')"), block)
    server.stop()
    row = page.read(page.start(offset), page.length(offset))
    digits = row.index((7777).to_bytes(2, "little"))
    page.flip("B", page.start(offset) + (len(row) - 2 if kind == "point" else digits), 1)
    found = Session(server.start()).run(CHECK)
    assert found == [(f"t_{kind}", block, offset, name) for name in ("noted", "reachable")]


@pytest.mark.parametrize("harm", ["circle", "lost_posting_page", "lost_gist_entry"])
def test_damaged_pages_are_found(watch: Watch, harm: str) -> None:
    server = watch(Cluster(settings=SETTINGS)).start()
    kind = "point" if harm == "lost_gist_entry" else "no_pending"
    session = create(server, kind, rows=9000)
    file = server.datadir / session.value(f"SELECT pg_relation_filepath('t_{kind}')")
    server.stop()
    flags = PAGE_SIZE - (4 if kind == "point" else 2)
    wanted = {"circle": 0x2, "lost_posting_page": 0x83, "lost_gist_entry": 0x1}[harm]
    page = next(page for page in pages_of(file) if page.get("H", flags) == wanted)
    if harm == "circle":
        page.put("I", PAGE_SIZE - 8, page.block)
    elif harm == "lost_posting_page":
        page.put("H", 12, CONTENTS + 8)
    else:
        lost = page.address(page.start(1))
        page.remove(1)
    found = Session(server.start()).run(CHECK)
    if harm == "circle":
        assert found == [("t_no_pending", page.block, None, "index_page")]
    elif harm == "lost_posting_page":
        assert len(found) > 1000 and {row[3] for row in found} == {"reachable"}
    else:
        assert found == [("t_point", *lost, "reachable")]


@pytest.mark.parametrize(
    ("index", "harm", "invariant"),
    [
        ("gin ((ARRAY[body]), (ARRAY[body]))", "varying widths", "index_page"),
        ("gist (body, to_tsvector('simple', body))", "nulls", "index_page"),
        ("gist (span)", "another type", "noted"),
        ("gin ((ARRAY[span]))", "another type", "noted"),
        ("gist (body)", "twice", "once"),
        ("gist (body)", "beyond the end", "chain"),
        ("gist (body)", "own child", "index_page"),
    ],
)
def test_damaged_entries_are_found(watch: Watch, index: str, harm: str, invariant: str) -> None:
    server = watch(Cluster(settings=SETTINGS)).start()
    session = create(server, rows=1500 if harm == "own child" else 9)
    session.run(f"CREATE INDEX victim ON t USING {index}")
    file = server.datadir / session.value("SELECT pg_relation_filepath('victim')")
    server.stop()
    root = Page(file, 1 if index.startswith("gin") else 0)
    entry = root.start(root.last_offset())
    if harm == "twice":
        root.double(1)
    elif harm == "another type":
        int4range, int8range = (oid.to_bytes(4, "little") for oid in (3904, 3926))
        root.write(entry + root.read(entry, 32).index(int4range), int8range)
    elif harm in ("beyond the end", "own child"):
        root.put_address(entry, 0 if harm == "own child" else 50, 1)
    else:
        root.flip("H", entry + 6, 0x8000 if harm == "nulls" else 0x4000)
    assert invariant in [row[3] for row in Session(server.start()).run(CHECK)]


@pytest.mark.parametrize("where", ["within a leaf", "between leaves"])
def test_gin_keys_whose_order_has_changed_are_found(start: Start, where: str) -> None:
    server = start()
    session = Session(server)
    order = "CREATE OR REPLACE FUNCTION rank_of(k int) RETURNS int LANGUAGE sql RETURN"
    session.run(f"""
        {order} k;
        CREATE FUNCTION compare(a int, b int) RETURNS int LANGUAGE sql
            RETURN btint4cmp(rank_of(a), rank_of(b));
        CREATE OPERATOR CLASS ranked FOR TYPE int[] USING gin AS
            OPERATOR 2 @> (anyarray, anyarray), FUNCTION 1 compare(int, int),
            FUNCTION 2 ginarrayextract(anyarray, internal, internal),
            FUNCTION 3 ginqueryarrayextract, FUNCTION 4 ginarrayconsistent, STORAGE int;
        CREATE TABLE t USING warm AS SELECT ARRAY[n] AS tags FROM generate_series(1, 1000) n;
        CREATE INDEX t_tags ON t USING gin (tags ranked);
        CREATE EXTENSION pageinspect
    """)
    assert_passes(session)
    # The leftmost leaf, its neighbour, and its number of keys.
    first, second, keys = session.run("""
        WITH leaves AS (
            SELECT n, rightlink, (lower - 24) / 4
            FROM generate_series(2, pg_relation_size('t_tags') / 8192 - 1) n,
                 get_raw_page('t_tags', n) page, gin_page_opaque_info(page), page_header(page))
        SELECT * FROM leaves WHERE n NOT IN (SELECT rightlink FROM leaves)
    """)[0]
    key, place = (9, (first, 10)) if where == "within a leaf" else (keys, (second, 1))
    session.run(f"{order} CASE k WHEN {key} THEN 5000 ELSE k END")
    session = Session(server)
    session.run("SET enable_seqscan = off")
    if where == "within a leaf":
        assert session.run(f"SELECT FROM t WHERE tags @> ARRAY[{key}]") == []
    assert session.run(CHECK) == [("t_tags", *place, "index_page")]
    session.run(f"{order} k + 0 / (k - 500)")
    with pytest.raises(DivisionByZero):
        Session(server).run(CHECK)


def test_a_damaged_gin_key_of_no_row_is_not_compared(watch: Watch) -> None:
    server = watch(Cluster(settings=SETTINGS)).start()
    session = Session(server)
    session.run("""
        CREATE EXTENSION warm_am;
        CREATE TABLE t USING warm AS
            SELECT k, ARRAY[jsonb_build_object('a', 'x' || k)] AS docs FROM generate_series(1, 4) k;
        CREATE INDEX victim ON t USING gin (docs);
        DELETE FROM t WHERE k = 3
    """)
    session.run("VACUUM (INDEX_CLEANUP on) t")
    root = Page(server.datadir / session.value("SELECT pg_relation_filepath('victim')"), 1)
    server.stop()
    root.flip("B", root.start(3) + 11, 0x0F)  # The object now claims millions of members.
    assert_passes(Session(server.start()))


@pytest.mark.parametrize("memory", ["64MB", "1MB"])
def test_stale_terms_are_counted_without_trusting_inner_pages(watch: Watch, memory: str) -> None:
    server = watch(Cluster(settings={**SETTINGS, "autovacuum": "off"})).start()
    session = Session(server)
    session.run("""
        CREATE EXTENSION warm_am;
        CREATE TABLE t (id int PRIMARY KEY, tags int[]) USING warm WITH (fillfactor = 30);
        INSERT INTO t SELECT k, ARRAY[k % 2000, -1, -2] FROM generate_series(1, 40000) k;
        CREATE INDEX victim ON t USING gin (tags)
    """)
    session.run("UPDATE t SET tags = tags[:2]")
    assert session.counter("n_tup_warm_upd") == 40000
    root = Page(server.datadir / session.value("SELECT pg_relation_filepath('victim')"), 1)
    server.stop()
    assert root.last_offset() > 4
    for offset in range(2, root.last_offset() + 1):
        root.put_address(root.start(offset), 1 << 30, 0)
    stale = "SELECT stale_entries FROM warm_stale('t') WHERE index = 'victim'::regclass"
    assert Session(server.start()).value(f"SET maintenance_work_mem = '{memory}'; {stale}") == 40000


def test_a_key_that_would_no_longer_be_compressed(start: Start) -> None:
    session = create(start(), rows=9)
    session.run("CREATE INDEX ON t USING gist (body)")
    session.run("INSERT INTO t (body) VALUES (repeat('x', 20000))")
    session.run("ALTER TABLE t ALTER body SET STORAGE EXTERNAL")
    assert_passes(session)


def test_a_standby_reuses_a_posting_page_under_the_check(start: Start, watch: Watch) -> None:
    """Row 2 spells its key in another way, so the check computes it again within a leaf."""
    primary = start()
    session = Session(primary)
    session.run("""
        CREATE FUNCTION gated(id int, tags numeric[]) RETURNS numeric[] IMMUTABLE LANGUAGE plpgsql
        AS $$BEGIN
            IF id = 2 AND pg_is_in_recovery() THEN
                PERFORM pg_advisory_lock(CASE WHEN EXISTS (SELECT FROM pg_locks WHERE objid = 7)
                                              THEN 8 ELSE 7 END);
            END IF;
            RETURN tags;
        END$$;
        CREATE TABLE t (id int, tags numeric[]) USING warm WITH (vacuum_truncate = off);
        CREATE INDEX ON t USING gin (gated(id, tags)) WITH (fastupdate = off);
        INSERT INTO t SELECT n, ARRAY[round(1, (n = 2)::int)] FROM generate_series(1, 40000) n;
        DELETE FROM t WHERE id BETWEEN 1000 AND 35000
    """)
    session.run("VACUUM (INDEX_CLEANUP off) t")
    standby = watch(primary.standby())
    gate = Session(standby)
    gate.run("SELECT pg_advisory_lock(8)")
    with ThreadPoolExecutor() as pool:
        problems = pool.submit(Session(standby).run, CHECK)
        try:
            standby.wait_for("SELECT bool_or(NOT granted) FROM pg_locks")
            for command in [
                "VACUUM (INDEX_CLEANUP on) t",
                *["SELECT pg_current_xact_id()"] * 2,
            ] * 2:
                session.run(command)
            session.run("INSERT INTO t SELECT 0, array_agg(n) FROM generate_series(5, 3000) n")
            primary.wait_for_replay(standby)
        finally:
            gate.run("SELECT pg_advisory_unlock(8)")
    assert problems.result() == []


def test_beside_splits_cleanups_and_vacuum(start: Start) -> None:
    server = start(gin_pending_list_limit=64)
    session = create(server, "array", "no_pending", "point", rows=1500)
    session.run("CREATE SEQUENCE s START 2000")
    with Load(server, writers=0) as load:
        for change in [
            insert("nextval('s')::int + generate_series(1, 40) * 0"),
            "DELETE FROM t WHERE id < (SELECT last_value - 1500 FROM s) AND id > 1500",
            "UPDATE t SET a = -a WHERE id <= 1500 AND id % 50 = 0",
            "VACUUM (INDEX_CLEANUP on) t",
        ]:
            load.repeat(statement(change), pause=0.02)
        load.repeat(assert_passes)
        load.wait(commits=0, runs=sized(25, 500))
        server.wait_for("SELECT last_value > 7000 FROM s")
