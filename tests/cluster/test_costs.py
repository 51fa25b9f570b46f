"""Work that once cost far more than on heap, by counts that do not depend on the machine."""

import re

import pytest
from both import on_both
from client import Session
from conftest import Start, Watch
from oracle import force


def test_a_join_deletes_stale_entries_by_the_leaf(start: Start) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int) USING warm WITH (fillfactor = 70);"
        "INSERT INTO t SELECT n, 2 * n FROM generate_series(1, 10000) n; CREATE INDEX k ON t (k)"
    )
    session.run("UPDATE t SET k = k + 1 WHERE id % 7 = 0")
    session.run("SELECT sum(k) FROM t")
    stale = session.stale_entries()
    assert stale == 10000 // 7
    session.run("BEGIN")
    force(session, "Index Scan")
    join = """SELECT count(*) FROM generate_series(1, 10000) n,
        LATERAL (SELECT id FROM t WHERE k = n * 6151 % 10000 * 2 + 2 OFFSET 0) t"""
    before = session.value("SELECT pg_current_wal_insert_lsn()")
    assert session.value(join) == 10000 - stale
    # A record takes some 50 bytes, and each entry in it two.
    assert session.value("SELECT pg_current_wal_insert_lsn() - %s", before) < 10 * stale
    assert session.stale_entries() == 0


def test_a_standbys_planner_gives_up_among_dead_rows(start: Start, watch: Watch) -> None:
    primary = start()
    for method in ("heap", "warm"):
        primary.psql(
            f"CREATE TABLE {method} (id int PRIMARY KEY, pad char(400) DEFAULT '') USING {method};"
            f"INSERT INTO {method} SELECT generate_series(1, 20000); VACUUM ANALYZE {method};"
            f"DELETE FROM {method} WHERE id <= 15000; SELECT count(pad) FROM {method}"
        )
    reader = Session(watch(primary.standby()))

    def buffers(table: str) -> int:
        explain = f"EXPLAIN (BUFFERS, FORMAT JSON) SELECT FROM {table} WHERE id > 10"
        planning = reader.value(f"{explain}; {explain}")[0]["Planning"]
        return planning["Shared Hit Blocks"] + planning["Shared Read Blocks"]

    assert 100 < buffers("warm") <= 1.1 * buffers("heap")


@pytest.mark.parametrize("sixth", ["(f) WHERE id > 0", "((f + 1))"])
def test_an_update_of_every_index_is_ordinary(start: Start, sixth: str) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE t (id int, a int, b int, c int, d int, e int, f int) USING warm;"
        + "".join(f"CREATE INDEX ON t ({column});" for column in "abcde")
        + f"CREATE INDEX ON t {sixth}; INSERT INTO t VALUES (1, 0, 0, 0, 0, 0, 0)"
    )
    session.run("UPDATE t SET (a, b, c, d, e, f) = (1, 1, 1, 1, 1, 1)")
    session.run("UPDATE t SET (a, b, c, f) = (2, 2, 2, 2)")
    assert [session.counter(name) for name in ("n_ordinary_no_gain", "n_tup_warm_upd")] == [1, 1]


@pytest.mark.parametrize(
    "key", ["b, i", "i, b", "s, b, u", "f, s, b", "u, f, i", "i, n", "x, i", "i, x", "f, s, i, b"]
)
def test_a_key_of_several_columns_is_compared_in_each(start: Start, key: str) -> None:
    def scenario(connect, method):
        session, found = connect(), []
        session.run(
            "CREATE TABLE t (id int, f bool, s smallint, b bigint, u uuid, n name, x text, i int)"
            f" WITH (fillfactor = 10); CREATE INDEX ON t ({key}) INCLUDE (id);"
            "INSERT INTO t SELECT g, false, g, g, md5('')::uuid, 'n', 'x', g"
            " FROM generate_series(1, 20) g"
        )
        changes = {"f": "true", "s": "s + 256", "b": "b + (1::bigint << 40)", "i": "i + 65536"}
        changes |= {"u": "md5('a')::uuid", "n": "'m'", "x": "'y'"}
        for column in key.split(", "):
            for value in (changes[column], "NULL"):
                session.run(f"BEGIN; UPDATE t SET {column} = {value} WHERE id % 2 = 0")
                force(session, "Index Scan")
                found.append(session.run(f"SELECT * FROM t ORDER BY {key}, id"))
                assert "Index Scan" in session.plan(f"SELECT * FROM t ORDER BY {key}, id")
                session.run("ROLLBACK")
        assert method == "heap" or session.counter("n_tup_warm_upd") >= 10 * len(found)
        return found

    assert {len(rows) for rows in on_both(start(), scenario)} == {20}


def test_an_update_reads_no_long_hash_bucket(start: Start) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int) USING warm WITH (fillfactor = 50);"
        "INSERT INTO t SELECT n, (n > 10)::int FROM generate_series(1, 5000) n;"
        "CREATE INDEX ON t USING hash (k)"
    )
    session.run("UPDATE t SET k = 1 WHERE id <= 3")
    assert [session.counter(name) for name in ("n_ordinary_no_gain", "n_tup_warm_upd")] == [3, 0]
    session.run("UPDATE t SET k = 0 WHERE id > 4998")
    assert [session.counter(name) for name in ("n_ordinary_no_gain", "n_tup_warm_upd")] == [3, 2]
    session.run("BEGIN")
    force(session, "Index Scan")
    assert [session.value(f"SELECT count(*) FROM t WHERE k = {k}") for k in (0, 1)] == [9, 4991]


def test_rounds_with_few_dead_rows_read_only_the_changed_index(start: Start) -> None:
    session = Session(start(**{"warm.test_mode": "short_rounds"}, autovacuum="off"))
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int, pad char(900)) USING warm"
        " WITH (fillfactor = 30);"
        "INSERT INTO t SELECT n, n, '' FROM generate_series(1, 8000) n; CREATE INDEX ON t (k)"
    )
    session.run("VACUUM t")
    session.run("UPDATE t SET k = -k WHERE id % 20 = 0; DELETE FROM t WHERE id % 1000 = 1")
    session.run("VACUUM VERBOSE t")
    said = "".join(session.connection.notices)
    [(rounds, scanned)] = re.findall(r"rounds: (\d+), indexes scanned: (\d+)", said)
    assert int(scanned) == int(rounds) > 2
    assert session.stale_entries() == 0
    assert session.run("SELECT * FROM warm_check('t')") == []


@pytest.mark.parametrize("scan", ["Index Scan", "Index Only Scan"])
def test_each_snapshot_sees_its_version_of_busy_rows(start: Start, scan: str) -> None:
    def scenario(connect, method):
        session, readers = connect(), [connect() for _ in range(4)]
        session.run("CREATE TABLE t (id int, k int); CREATE INDEX ON t (k, id)")
        session.run("INSERT INTO t SELECT n, 0 FROM generate_series(1, 12) n")
        query = "SELECT k, id FROM t ORDER BY k, id"
        for reader in readers:
            reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
            force(reader, scan)
            assert scan in reader.plan(query)
            reader.run(f"DECLARE c SCROLL CURSOR FOR {query}; FETCH c")
            for _ in range(25):
                session.run("UPDATE t SET k = k + 1")
        assert method == "heap" or session.counter("n_tup_warm_upd") > 600
        both_ways = ("FETCH ALL c", "FETCH BACKWARD ALL c", query)
        return [[reader.run(each) for each in both_ways] for reader in readers]

    rows = [[(k, row) for row in range(1, 13)] for k in (0, 25, 50, 75)]
    assert on_both(start(), scenario) == [[each[1:], each[::-1], each] for each in rows]


@pytest.mark.parametrize("fillfactor", [90, 50])
def test_lookups_prune_seldom_and_in_time(start: Start, fillfactor: int) -> None:
    def measure(method: str) -> tuple[int, int, int]:
        session.run(
            f"CREATE TABLE {method} (id int PRIMARY KEY, n int, pad char(100) DEFAULT '')"
            f" USING {method} WITH (fillfactor = {fillfactor});"
            f"INSERT INTO {method} SELECT generate_series(1, 2000), 0"
        )
        before = session.value("SELECT pg_current_wal_insert_lsn()")
        session.run(
            f"DO $$ BEGIN FOR turn IN 1..4000 LOOP UPDATE {method} SET n = turn"
            " WHERE id = turn * 7919 % 2000 + 1; COMMIT; END LOOP; END $$"
        )
        session.run("SELECT pg_stat_force_next_flush()")
        [counts] = session.run(
            "SELECT pg_current_wal_insert_lsn() - %s, n_tup_hot_upd, n_dead_tup"
            " FROM pg_stat_user_tables WHERE relname = %s",
            *(before, method),
        )
        return counts

    session = Session(start(enable_seqscan="off", enable_bitmapscan="off"))
    heap, warm = measure("heap"), measure("warm")
    assert warm[0] < 0.8 * float(heap[0])
    assert warm[1] >= heap[1]
    assert warm[2] < 0.2 * 2000  # Where autovacuum would come.


def test_a_field_that_keeps_no_term_still_skips_the_other_fields_indexes(start: Start) -> None:
    session = Session(start())
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, v jsonb) USING warm;"
        + "".join(f"CREATE INDEX ON t ((v ->> '{field}'));" for field in "abcde")
        + "CREATE INDEX ON t USING gin ((v -> 'tags')) WITH (fastupdate = off);"
        """INSERT INTO t VALUES (1, '{"a": 1, "tags": ["new"]}')"""
    )
    session.run("""UPDATE t SET v = v || '{"tags": ["done"]}'""")
    assert (session.counter("n_tup_warm_upd"), session.counter("n_idx_writes")) == (1, 1)


def test_vacuum_takes_no_fingerprints_while_a_snapshot_needs_every_entry(start: Start) -> None:
    server = start()
    session, old = Session(server), Session(server)
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int) USING warm WITH (fillfactor = 50);"
        "INSERT INTO t SELECT n, n FROM generate_series(1, 5000) n; CREATE INDEX ON t (k)"
    )
    change = "UPDATE t SET k = -k - 1 WHERE id % 10 = 0"

    def kilobytes() -> int:
        session.connection.notices = []
        session.run("VACUUM VERBOSE t")
        found = re.search(r"memory: (\d+) kB", "".join(session.connection.notices))
        return int(found[1])

    session.run(change)
    assert kilobytes() > 0 and session.stale_entries() == 0
    with old.snapshot():
        old.run("SELECT")
        session.run(change.replace("- 1", "+ 9000"))
        assert kilobytes() == 0 and session.stale_entries() == 500
        assert session.value("SELECT reltuples FROM pg_class WHERE relname = 't'") == 5000
    assert kilobytes() > 0 and session.stale_entries() == 0
    assert session.run("SELECT * FROM warm_check('t')") == []


@pytest.mark.parametrize(
    "key", ["n", "n::text", "n::numeric(9, 1)", "repeat(n::text, 200)", "nullif(n % 7, 0)"]
)
@pytest.mark.parametrize("predicate", ["true", "(n + length(k::text)) % 9 > 0"])
def test_a_scan_passes_over_many_entries_that_must_stay(
    start: Start, key: str, predicate: str
) -> None:
    def scenario(connect, method):
        session, old = connect(), connect()
        session.run(
            f"CREATE TABLE t WITH (fillfactor = 20) AS SELECT n, {key} k"
            " FROM generate_series(1, 600) n;"
            f"CREATE INDEX ON t (k) WHERE {predicate}; CREATE INDEX ON t (n)"
        )
        query = f"SELECT n, k::text FROM t WHERE {predicate} ORDER BY t.k"
        for each in (session, old):
            each.run("SET enable_sort = off")
            assert "Index Scan" in each.plan(query)
        with old.snapshot():
            old.run("SELECT")
            for step in (1000, 1, 0):
                session.run(f"UPDATE t SET k = (SELECT {key} FROM (SELECT n + {step} n) s)")
            session.run(f"UPDATE t SET k = (SELECT {key} FROM (SELECT n + 1 n) s) WHERE n % 50 > 0")
            assert method == "heap" or session.counter("n_tup_warm_upd") > 1000
            return sorted(session.run(query)), sorted(old.run(query))

    on_both(start(), scenario)


def test_vacuum_logs_only_the_bytes_that_leave_a_term_list(start: Start, watch: Watch) -> None:
    primary = start()
    standby = watch(primary.standby())
    reader, logged = Session(standby), {}

    def scenario(connect, method):
        session = connect()
        session.run(
            "CREATE TABLE t (id int PRIMARY KEY, v int[]) WITH (fillfactor = 80);"
            "INSERT INTO t SELECT n, ARRAY(SELECT abs(hashint4(n * 64 + k) % 900)"
            " FROM generate_series(1, 40) k) FROM generate_series(1, 4000) n;"
            "CREATE INDEX ON t USING gin (v)"
        )
        session.run("VACUUM t")
        session.run("UPDATE t SET v[1] = 1 WHERE id % 100 = 1; DELETE FROM t WHERE id % 100 = 2")
        session.run("SELECT gin_clean_pending_list('t_v_idx')")
        before = session.value("SELECT pg_current_wal_insert_lsn()")
        session.run("VACUUM t")
        logged[method] = session.value("SELECT pg_current_wal_insert_lsn() - %s", before)
        assert method == "heap" or session.run("SELECT * FROM warm_check('t')") == []
        # New rows take the pointers that were freed.
        session.run("INSERT INTO t SELECT -id, '{-1}' FROM t WHERE id % 10 = 0")
        primary.wait_for_replay(standby)
        query = f"""SELECT array_agg((SELECT sum(id) FROM {method}.t WHERE v @> ARRAY[term]))
            FROM generate_series(0, 899) term"""
        for each in (session, reader):
            each.run("SET enable_seqscan = off")
            assert "Bitmap Index Scan" in each.plan(query)
        assert session.value(query) == reader.value(query)
        return session.value(query)

    on_both(primary, scenario)
    assert logged["warm"] < logged["heap"] / 4


def test_vacuum_sweeps_while_a_snapshot_needs_only_hot_versions(start: Start) -> None:
    server = start()
    session, old = Session(server), Session(server)
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int, n int) USING warm WITH (fillfactor = 30);"
        "INSERT INTO t SELECT n, n, 0 FROM generate_series(1, 5000) n; CREATE INDEX ON t (k)"
    )
    session.run("UPDATE t SET k = -k")
    session.run("VACUUM (INDEX_CLEANUP off) t")
    with old.snapshot():
        old.run("SELECT")
        session.run("UPDATE t SET n = 1")
        assert session.stale_entries() == 5000
        session.run("VACUUM t")
        assert session.stale_entries() == 0


@pytest.mark.parametrize("rows", [1280, 1300, 1320])
def test_a_term_list_that_only_just_fits_gets_no_page_of_its_own(start: Start, rows: int) -> None:
    pages = {}

    def scenario(connect, method):
        session = connect()
        session.run(
            "CREATE TABLE t (id int PRIMARY KEY, v int[]) WITH (fillfactor = 50);"
            f"INSERT INTO t SELECT n, ARRAY[n % 120] FROM generate_series(0, {120 * rows - 1}) n;"
            "CREATE INDEX v ON t USING gin (v) WITH (fastupdate = off)"
        )
        session.run("UPDATE t SET v = ARRAY[(id + 1) % 120] WHERE id % 241 = 0 AND id < 241 * 600")
        assert method == "heap" or session.counter("n_tup_warm_upd") == 600
        pages[method] = session.value("SELECT pg_relation_size('v') / 8192")
        return session.run("SELECT sum(id) FROM t WHERE v @> '{7}'")

    on_both(start(), scenario)
    assert pages["warm"] <= 1.3 * pages["heap"]


@pytest.mark.parametrize("disabled", ["", "early_pruning"])
def test_batches_of_hot_updates_keep_their_room(start: Start, disabled: str) -> None:
    """A batch leaves its pages with more room than heap prunes at, and too little for the next."""
    session = Session(start())
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, pad char(500) DEFAULT '') USING warm;"
        "CREATE INDEX ON t (left(pad, 1)); CREATE INDEX ON t (left(pad, 2));"
        "INSERT INTO t SELECT generate_series(-450, -1), 0; ALTER TABLE t SET (fillfactor = 42);"
        "INSERT INTO t SELECT generate_series(0, 5999), 0; ALTER TABLE t RESET (fillfactor);"
        f"SET enable_seqscan = off; SET warm.test_disable = '{disabled}'"
    )
    session.run("UPDATE t SET n = 1 WHERE id < 0")
    assert session.counter("fillfactor_in_force") < 60
    session.run("DELETE FROM t WHERE id < 0")
    session.run("VACUUM t")
    before = session.counter("n_ordinary_page_full")
    for _ in range(5):
        session.run("UPDATE t SET n = n + 1 WHERE id >= 0")
    moves = session.counter("n_ordinary_page_full") - before
    assert moves > 1000 if disabled else moves < 10, moves
