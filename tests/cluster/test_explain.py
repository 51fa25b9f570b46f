"""Our lines in EXPLAIN (ANALYZE, VERBOSE), which the server can show from 18 on."""

import re
from collections.abc import Iterator

import pytest
from both import outcome
from client import Session
from conftest import Start
from oracle import force

from harness.cluster import Cluster

_OURS = ("WARM Rows", "Ordinary Rows", "Ordinary Reason", "Rechecked Rows", "Stale Entries")
_TABLE = """
    CREATE TABLE {0} (id int PRIMARY KEY, n int, place point, plain int) USING {1}
        WITH (fillfactor = 10);
    INSERT INTO {0} SELECT id, id, point(id, id), 0 FROM generate_series(1, 20) id;
    CREATE INDEX ON {0} (n); CREATE INDEX ON {0} USING gist (place)"""
_GIST = "index t_place_idx: it is not a btree"


def _with_table(server: Cluster) -> Session:
    session = Session(server)
    if session.connection.server_version < 180000:
        pytest.skip("the server has no hook for EXPLAIN")
    session.run(_TABLE.format("t", "warm"))
    return session


@pytest.fixture
def session(start: Start) -> Session:
    return _with_table(start())


def _nodes(plan: dict) -> Iterator[dict]:
    yield plan
    for child in plan.get("Plans", []):
        yield from _nodes(child)


def _ours(session: Session, statement: str, options: str = "ANALYZE, VERBOSE") -> list[tuple]:
    """For each node that has any, its values in the order of `_OURS`."""
    plan = session.value(f"EXPLAIN ({options}, FORMAT JSON) {statement}")[0]["Plan"]
    values = (tuple(node[key] for key in _OURS if key in node) for node in _nodes(plan))
    return [each for each in values if each]


def test_an_update_shows_its_rows_and_the_commonest_reason(session: Session) -> None:
    session.run("BEGIN")
    force(session, "Seq Scan")
    assert _ours(session, "UPDATE t SET n = n + 1") == [(20, 0)]
    assert _ours(session, "UPDATE t SET plain = 1") == [(0, 0)]
    moved = "CASE WHEN id <= 5 THEN point(0, 0) ELSE place END"
    [(warm, ordinary, reason)] = _ours(
        session, f"UPDATE t SET n = -n, place = {moved}, id = CASE id WHEN 9 THEN 99 ELSE id END"
    )
    assert warm + ordinary == 20 and ordinary >= 5 and reason.startswith(_GIST)
    assert session.counter("n_tup_warm_upd") == 20 + warm
    session.run("SET warm.enabled = off")
    text = "\n".join(it for (it,) in session.run("EXPLAIN (ANALYZE, VERBOSE) UPDATE t SET n = 0"))
    assert "Ordinary Rows: 20" in text and "Ordinary Reason: warm.enabled is off" in text


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE whole SET n = 0 WHERE id <= 3",
        "MERGE INTO t USING generate_series(1, 3) k ON id = k WHEN MATCHED THEN UPDATE SET n = 0",
        "INSERT INTO t (id) VALUES (1), (2), (3), (50) ON CONFLICT (id) DO UPDATE SET n = 0",
        "INSERT INTO whole (id) VALUES (1), (2), (3) ON CONFLICT (id) DO UPDATE SET n = 0",
        "WITH done AS (UPDATE t SET n = 0 WHERE id <= 3 RETURNING 1) SELECT count(*) FROM done",
    ],
)
def test_every_kind_of_update_is_counted_but_not_a_triggers(
    session: Session, statement: str
) -> None:
    session.run(
        """CREATE TABLE whole (LIKE t INCLUDING ALL) PARTITION BY RANGE (id);
        ALTER TABLE whole ATTACH PARTITION t DEFAULT;
        CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN UPDATE t SET n = 77 WHERE id = NEW.id + 10; RETURN NEW; END';
        CREATE TRIGGER echo AFTER UPDATE ON t FOR EACH ROW WHEN (NEW.id = 1)
            EXECUTE FUNCTION echo()"""
    )
    session.run("BEGIN")
    force(session, "Seq Scan")
    assert _ours(session, statement) == [(3, 0)]
    assert session.counter("n_tup_warm_upd") == 4


@pytest.mark.parametrize(
    ("scan", "expected"),
    [("Index Scan", (6, 3)), ("Index Only Scan", (6, 3)), ("Bitmap Heap Scan", (3,))],
)
def test_a_scan_shows_its_rechecks(session: Session, scan: str, expected: tuple) -> None:
    query = "SELECT n FROM t WHERE n > 0"
    session.run("BEGIN")
    force(session, scan)
    assert not any(_ours(session, query)[0])
    session.run("UPDATE t SET n = n + 100 WHERE id <= 3")
    assert _ours(session, query) == [expected]
    assert outcome(session, "EXPLAIN ANALYZE SELECT 1 / (n - 4) FROM t WHERE n > 0") == "22012"
    session.run("ROLLBACK")
    session.run("VACUUM t")
    session.run("BEGIN")
    force(session, scan)
    assert not any(_ours(session, query)[0])


def test_other_plans_are_unchanged(session: Session) -> None:
    session.run(_TABLE.format("h", "heap"))
    session.run("BEGIN")
    force(session, "Index Scan")
    assert _ours(session, "UPDATE h SET n = 0 WHERE n = 1") == []
    for options in ("ANALYZE", "VERBOSE"):
        assert _ours(session, "UPDATE t SET n = 0 WHERE n = 1", options) == []


def test_a_failed_scan_leaves_no_counts_to_the_next(session: Session) -> None:
    session.run(
        """LOAD 'auto_explain'; SET auto_explain.log_min_duration = '1h';
        SET auto_explain.log_analyze = on;
        BEGIN; UPDATE t SET n = n + 100 WHERE id <= 3; DECLARE c CURSOR FOR SELECT 1"""
    )
    force(session, "Index Scan")
    session.run("SAVEPOINT before")
    query = "SELECT 1 / (id - {}) FROM t WHERE n > 0"
    for _ in range(5):
        assert outcome(session, f"EXPLAIN (ANALYZE, VERBOSE) {query.format(10)}") == "22012"
        session.run("ROLLBACK TO before")
        assert _ours(session, query.format(50)) == [(6, 3)]


def test_a_serializable_scan_shows_the_same_rechecks(session: Session) -> None:
    session.run("BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE t SET n = n + 100 WHERE id <= 3")
    force(session, "Index Scan")
    assert _ours(session, "SELECT n FROM t WHERE n > 0") == [(6, 3)]


def test_a_cursor_keeps_its_counts_when_another_is_opened(session: Session) -> None:
    session.run(
        """LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0;
        SET auto_explain.log_analyze = on; SET auto_explain.log_verbose = on;
        SET auto_explain.log_level = notice; BEGIN; UPDATE t SET n = n + 100 WHERE id <= 3"""
    )
    force(session, "Index Scan")
    session.run("DECLARE a CURSOR FOR SELECT n FROM t WHERE n > 0; DECLARE b CURSOR FOR SELECT 1")
    session.run("FETCH ALL a; CLOSE a")
    assert re.findall(r"Stale Entries: (\d+)", session.connection.notices[-1]) == ["3"]


def _partition(session: Session) -> None:
    """Rows 1 to 20 are in `t`, and four more in each of three other partitions."""
    session.run(
        """CREATE TABLE whole (LIKE t INCLUDING ALL) PARTITION BY RANGE (id);
        ALTER TABLE whole ATTACH PARTITION t DEFAULT"""
    )
    for first in (100, 200, 300):
        session.run(
            f"""CREATE TABLE part{first} PARTITION OF whole
                FOR VALUES FROM ({first}) TO ({first + 4}) USING warm;
            INSERT INTO whole SELECT id, id, point(id, id), 0
            FROM generate_series({first}, {first + 3}) id"""
        )


def test_the_partitions_of_an_index_count_as_one_reason(session: Session) -> None:
    _partition(session)
    session.run("CREATE INDEX t_other ON t USING spgist (point(plain, 0))")
    change = """plain = CASE WHEN id <= 5 THEN 1 ELSE plain END,
        place = CASE WHEN id >= 100 THEN point(0, 0) ELSE place END"""
    session.run("BEGIN")
    force(session, "Seq Scan")
    [(warm, ordinary, reason)] = _ours(session, f"UPDATE whole SET {change}")
    assert (warm, ordinary) == (0, 17) and re.match(r"index part\d+_place_idx", reason)


@pytest.mark.parametrize(("change", "expected"), [("n = 0", (1, 0)), ("plain = 1", (0, 0))])
def test_an_upsert_that_loads_the_library_is_counted(
    start: Start, change: str, expected: tuple
) -> None:
    session = _with_table(server := start())
    _partition(session)
    upsert = f"INSERT INTO whole (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET {change}"
    assert _ours(Session(server), upsert) == [expected]
