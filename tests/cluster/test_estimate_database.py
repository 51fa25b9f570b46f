"""warm_estimate_database: its rows, and its verdicts against the WAL that adoption then saves."""

import pytest
from client import Session
from conftest import Start, Watch
from psycopg2 import errors
from watching import COLUMNS, FILL, create, new_watcher, one_by_one, watched, watching

from harness.cluster import Cluster

CALL = "warm_estimate_database('0 s')"
SEEN = f"SELECT relid::text, updates_seen FROM {CALL} ORDER BY 1"


def create_copies(server: Cluster, *names: str) -> Session:
    session = create(server, options="WITH (fillfactor = 80)")
    for name in names:
        session.run(f"CREATE TABLE {name} (LIKE t INCLUDING ALL) WITH (fillfactor = 80)")
        session.run(f"INSERT INTO {name} TABLE t")
    return session


def wal_of(session: Session, *work: str) -> int:
    before = session.value("SELECT pg_current_wal_insert_lsn()")
    for statement in work:
        session.run(statement)
    return int(session.value("SELECT pg_current_wal_insert_lsn() - %s", before))


def test_each_updated_table_has_a_row_and_the_greatest_saving_comes_first(start: Start) -> None:
    server = start()
    session = create_copies(server, "busier", "adopted", "blocked", "rare", "filled", "idle")
    session.run("SELECT warm_adopt('adopted')")
    work = [one_by_one("a = a + 1", 100, name) for name in ("t", "adopted")]
    work += [one_by_one("a = a + 1", 300, "busier"), one_by_one("b = -b", 100, "blocked")]
    work += [one_by_one("plain = 1", 5, "rare"), "INSERT INTO filled VALUES (0)"]
    work += ["CREATE TEMP TABLE own AS SELECT 1 AS a; UPDATE own SET a = 2", "ANALYZE idle"]
    rows = watched(server, f"SELECT * FROM {CALL}", *work)
    assert [(row[0], row[1], row[5], row[6]) for row in rows] == [
        ("busier", 300, "{}", "adopt"),
        ("t", 100, "{}", "adopt"),
        ("adopted", 100, "{}", "adopt"),
        ("blocked", 100, "{blocked_abs_b_idx}", "no gain"),
        ("rare", 5, "{}", "too few updates"),
    ]
    assert rows[0][2:5] == pytest.approx((1, 5, 1), abs=0.05)
    ratios, shares = ([row[at] for row in rows] for at in (7, 8))
    assert min(ratios[:3]) > 1.25 and ratios[3:] == [1, 1]
    assert 1 > shares[0] > shares[1] > 0 and shares[2:] == [0, 0, 0]


def test_its_columns_are_those_of_warm_estimate_and_three_more(start: Start) -> None:
    server = start()
    names = "SELECT proargnames[pronargs + 1:] FROM pg_proc WHERE proname = %s"
    session = create(server)
    own, of_one = (session.value(names, f"warm_estimate{end}") for end in ("_database", ""))
    assert own == ["relid", *of_one, "wal_ratio", "wal_saved_share"]
    assert session.run(f"SELECT * FROM {CALL}") == []


def test_the_share_is_of_this_databases_wal(start: Start) -> None:
    server = start()
    session = create(server, options="WITH (fillfactor = 80)")
    session.run("CREATE DATABASE other")
    sessions = {"here": session, "elsewhere": Session(server, "other")}
    for each in sessions.values():
        each.run("CREATE TABLE log (n int)")
    shares = {}
    for place, each in sessions.items():
        with watching(server, f"SELECT wal_ratio, wal_saved_share FROM {CALL}") as result:
            own = wal_of(session, one_by_one("a = a + 1"))
            rest = wal_of(each, "INSERT INTO log SELECT generate_series(1, 5000)")
        [(ratio, shares[place])] = result.result()
        part = own / (own + rest) if place == "here" else 1
        assert shares[place] == pytest.approx(part * (1 - 1 / ratio), rel=0.2)
    assert shares["elsewhere"] > 2 * shares["here"]


def test_a_user_sees_the_tables_that_they_may_monitor(start: Start) -> None:
    server = start()
    names = ["guarded", "owned", "partly", "readable", "t"]
    create_copies(server, *names[:-1]).run(
        "CREATE ROLE reader; CREATE ROLE monitor IN ROLE pg_monitor; CREATE ROLE stranger;"
        "ALTER TABLE owned OWNER TO reader; GRANT SELECT (id) ON partly TO reader;"
        "GRANT SELECT ON readable, guarded TO reader; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY"
    )
    work = [f"UPDATE {name} SET a = a + 1 WHERE id = 1" for name in names]
    for role, visible in [("reader", ["owned", "readable"]), ("monitor", names), ("stranger", [])]:
        watcher = new_watcher(server)
        watcher.run(f"SET ROLE {role}")
        assert watched(server, SEEN, *work, watcher=watcher) == [(name, 1) for name in visible]


def test_partitions_are_listed_singly(start: Start) -> None:
    server = start()
    Session(server).run(
        f"CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (11) USING warm;"
        "CREATE TABLE middle PARTITION OF t FOR VALUES FROM (11) TO (2000);"
        f"CREATE TABLE rest PARTITION OF t DEFAULT; {FILL}"
    )
    assert watched(server, SEEN, "UPDATE t SET a = 0 WHERE id <= 50") == [
        ("low", 10),
        ("middle", 40),
    ]


@pytest.mark.parametrize(
    "command",
    [
        "DROP TABLE gone",
        "TRUNCATE gone",
        "BEGIN; DROP TABLE gone",
        "BEGIN; LOCK gone",
        "BEGIN; REINDEX INDEX gone_a_idx",
    ],
)
def test_a_table_that_is_dropped_or_locked_meanwhile_is_left_out(
    start: Start, command: str
) -> None:
    server = start()
    create_copies(server, "gone")
    watcher = new_watcher(server)
    watcher.run("BEGIN")
    work = [one_by_one("a = a + 1", 40, name) for name in ("t", "gone")]
    assert watched(server, SEEN, *work, command, watcher=watcher) == [("t", 40)]
    held = "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384"
    assert watcher.run(held) == []
    assert watcher.value("SHOW lock_timeout") == "0"


def test_bad_input_is_refused(start: Start, watch: Watch) -> None:
    session = Session(server := start())
    with pytest.raises(errors.NullValueNotAllowed):
        session.run("SELECT * FROM warm_estimate_database(NULL)")
    with pytest.raises(errors.InvalidParameterValue):
        session.run("SELECT * FROM warm_estimate_database('-1 s')")
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        Session(watch(server.standby())).run(SEEN)
    session.run("SET statement_timeout = 100")
    with pytest.raises(errors.QueryCanceled):
        session.run("SELECT * FROM warm_estimate_database('9999 years')")


# A reader's place in a chat room, after Synapse's receipts: three of its six indexes change.
RECEIPTS = """
    CREATE TABLE {0} (id int PRIMARY KEY, room text, reader text, position bigint, event text);
    INSERT INTO {0} SELECT n, md5((n % 200)::text), 'reader ' || n, n, md5(n::text)
    FROM generate_series(1, 4000) n;
    CREATE INDEX ON {0} (position); CREATE INDEX ON {0} (room, position);
    CREATE INDEX ON {0} (room, event); CREATE INDEX ON {0} (reader);
    CREATE UNIQUE INDEX ON {0} (room, reader)
"""
# Wide rows that are written anew, beside which the one index that is spared counts for little.
OBJECTS = """
    CREATE TABLE {0} (id int PRIMARY KEY, version int, body text) WITH (fillfactor = 80);
    INSERT INTO {0} SELECT n, 0, repeat(md5(n::text), 30) FROM generate_series(1, 4000) n;
    CREATE INDEX ON {0} (version)
"""
# Values in the TOAST table, beside which all indexes count for little.
DOCUMENTS = """
    CREATE TABLE {0} (id int PRIMARY KEY, version int, a int, b int, body text)
        WITH (fillfactor = 80);
    ALTER TABLE {0} ALTER body SET STORAGE external;
    INSERT INTO {0} SELECT n, 0, n, n, repeat('x', 3000) FROM generate_series(1, 4000) n;
    CREATE INDEX ON {0} (version); CREATE INDEX ON {0} (a); CREATE INDEX ON {0} (b)
"""
# Many terms, of which one is added.
TAGGED = """
    CREATE TABLE {0} (id int PRIMARY KEY, tags int[]) WITH (fillfactor = 80);
    INSERT INTO {0} SELECT n, ARRAY(SELECT generate_series(n, n + 20))
    FROM generate_series(1, 4000) n;
    CREATE INDEX ON {0} USING gin (tags)
"""
# For logical decoding each update logs the whole old row, with its values in the TOAST table.
PUBLISHED = DOCUMENTS + "; ALTER TABLE {0} REPLICA IDENTITY FULL"


@pytest.mark.parametrize(
    ("table", "change", "level", "gains"),
    [
        (RECEIPTS, "position = position + 4000, event = md5(event)", "replica", True),
        (OBJECTS, "version = version + 1, body = repeat(md5(body), 30)", "replica", False),
        (DOCUMENTS, "version = version + 1, body = repeat(md5(body), 100)", "replica", False),
        (DOCUMENTS, "version = version + 1, body = repeat('x', 3000)", "replica", True),
        (TAGGED, "tags = tags || tags[cardinality(tags)] + 1", "replica", True),
        (PUBLISHED, "version = version + 1", "replica", True),
        (PUBLISHED, "version = version + 1", "logical", False),
    ],
    ids=["receipts", "wide", "new_values", "same_values", "added_terms", "undecoded", "decoded"],
)
def test_the_verdict_follows_the_wal(
    start: Start, table: str, change: str, level: str, gains: bool
) -> None:
    server = start(synchronous_commit="off", wal_level=level)
    session, wal = Session(server), {}
    for name in ("plain", "adopted"):
        session.run(table.format(name))
        session.run("CHECKPOINT")  # Until its commit is flushed, VACUUM can't finish with a row.
        session.run(f"VACUUM ANALYZE {name}")
    query = f"SELECT relid::text, verdict FROM {CALL}"
    assert watched(server, query, one_by_one(change, 300, "plain")) == [
        ("plain", "adopt" if gains else "no gain")
    ]
    session.run(one_by_one(change, 300, "adopted"))
    session.run("SELECT warm_adopt('adopted')")
    for name in ("plain", "adopted"):
        session.run("CHECKPOINT")
        wal[name] = wal_of(session, *[one_by_one(change, 4000, name), f"VACUUM {name}"] * 2)
    ratio = wal["plain"] / wal["adopted"]
    print(f"heap wrote {ratio:.2f} times the WAL")
    assert ratio >= 1.25 if gains else ratio < 1.1
