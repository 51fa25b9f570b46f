"""What must hold of the table in schema.sql, whatever has happened to it."""

import random
import time

from client import Session

# The planner settings that a kind of scan needs, by the name of its plan node.
SCANS = {
    "Seq Scan": {"seqscan"},
    "Index Scan": {"indexscan"},
    "Index Only Scan": {"indexscan", "indexonlyscan"},
    "Bitmap Heap Scan": {"bitmapscan"},
}
FETCHING = ("Index Scan", "Bitmap Heap Scan")
INDEX_ONLY = ("Index Only Scan",)

# An index, the scans to read it by, the columns to read, and a condition.
PROBES = [
    ("t_pkey", ("Index Scan",), "id, hits", "id > 0"),
    ("t_a", FETCHING, "id, hits", "a = {k}"),
    ("t_a", FETCHING, "id, hits", "a >= {k} / 2"),
    ("t_a", FETCHING, "id, hits", "a IS NULL"),
    ("t_a", INDEX_ONLY, "a", "a >= 0"),
    ("t_seen", FETCHING, "id, hits", "seen > 100 * {k}"),
    ("t_seen", INDEX_ONLY, "seen", "seen > 0"),
    ("t_lower", FETCHING, "id, txt", "lower(txt) >= 'key' || {k} / 2"),
    ("t_hash", ("Index Scan",), "id, hits", "b = {k}"),
    ("t_hash", ("Bitmap Heap Scan",), "id, hits", "b IN (0, 2, 4, {k})"),
    ("t_brin", ("Bitmap Heap Scan",), "id, hits", "level >= 5 * {k}"),
    ("t_token", FETCHING, "id, hits", "token <= 5 * {k}"),
    ("t_token", INDEX_ONLY, "token", "token > 0"),
    ("t_doing", FETCHING, "id, hits", "state = 'doing' AND lock_key >= 0"),
    ("t_doing", INDEX_ONLY, "lock_key", "state = 'doing' AND lock_key >= 0"),
]


def force(session: Session, scan: str) -> None:
    """Makes the planner choose `scan` until the transaction ends."""
    settings = set[str]().union(*SCANS.values())
    session.run("".join(f"SET LOCAL enable_{name} = {name in SCANS[scan]};" for name in settings))


def assert_scans_agree(
    session: Session, *, index_only: bool = True, reindexing: bool = False
) -> None:
    """In one snapshot, every index answers as a sequential scan does, and the ledger adds up.

    While REINDEX CONCURRENTLY swaps two indexes, the planner may take both for invalid.
    """
    k = random.randrange(8)
    with session.snapshot():
        for index, scans, columns, condition in PROBES:
            if scans == INDEX_ONLY and not index_only:
                continue
            query = f"SELECT ({columns})::text FROM t WHERE {condition.format(k=k)}"
            force(session, "Seq Scan")
            expected = sorted(session.run(query))
            for scan in scans:
                force(session, scan)
                plan = session.plan(query)
                assert reindexing or (scan in plan and index in plan), plan
                assert sorted(session.run(query)) == expected, plan
        force(session, "Seq Scan")
        hits = session.value("SELECT sum(hits) FROM ledger")
        assert session.run("SELECT count(*), sum(hits) FROM t") == [(1000, hits)]
        doing = "SELECT count(*) - count(DISTINCT lock_key) FROM t WHERE state = 'doing'"
        assert session.value(doing) == 0
        assert session.value("SELECT count(DISTINCT token) FROM t") == 1000


def assert_slow_cursor_agrees(session: Session) -> None:
    """A cursor rests, with entries that it has read but not followed, while others work."""
    _, scans, columns, condition = random.choice([p for p in PROBES if p[1] != INDEX_ONLY])
    query = f"SELECT ({columns})::text FROM t WHERE {condition.format(k=random.randrange(8))}"
    with session.snapshot():
        force(session, random.choice(scans))
        rows = session.run(f"DECLARE c CURSOR FOR {query}; FETCH {random.randint(1, 50)} FROM c")
        time.sleep(random.uniform(0, 0.3))
        rows += session.run("FETCH ALL FROM c")
        force(session, "Seq Scan")
        assert sorted(rows) == sorted(session.run(query)), query


def assert_checker_passes(session: Session) -> None:
    for table in ("t", "ledger"):
        assert session.run("SELECT * FROM warm_check(%s)", table) == []


def assert_sound(session: Session) -> None:
    """For a warm or a heap table. The checkers go first, since scans delete stale entries."""
    if session.access_method() == "warm":
        assert_checker_passes(session)
    session.run(
        "SELECT bt_index_check(indexrelid, true) FROM pg_index, pg_class c, pg_am a"
        " WHERE indrelid = 't'::regclass AND indisvalid"
        " AND c.oid = indexrelid AND a.oid = relam AND amname = 'btree'"
    )
    assert_scans_agree(session)


def assert_vacuum_cleans(session: Session) -> None:
    session.run("CHECKPOINT")  # A running one pins pages, and VACUUM would not prune them.
    session.run("VACUUM t")
    if session.stale_entries() == 1:  # One in two million has its row's short fingerprint.
        session.run("VACUUM t")
    assert session.stale_entries() == 0
    assert_sound(session)
