"""The table in documents.sql, work on it, and what must hold of it whatever has happened."""

import random
from pathlib import Path

from client import Rows, Session
from oracle import force

from harness.cluster import Cluster

GIN_INDEXES = {"gin_tags", "gin_fields", "gin_open", "gin_title"}
PROBES = [
    ("gin_tags", "tags @> ARRAY[{k}]"),
    ("gin_tags", "tags <@ ARRAY[{k}, 10, 11]"),
    ("gin_tags", "tags = '{{}}'"),
    ("gin_fields", "fields ? 'k{k}'"),
    ("gin_open", "is_open AND words @@ 'all & !w{k}'::tsquery"),
    ("gin_open", "is_open AND words @@ '!w{k}:*'::tsquery AND summary @> '{{\"k1\": 1}}'"),
    ("gin_title", "title LIKE '%no{k}'"),
]
# For rows as they were loaded: a term goes and one comes, and the essays are kept.
RETAG = (
    "UPDATE documents SET tags[1] = (tags[1] + 1) % 8, body = essay(id, edition) WHERE id % 2 = 0"
)


def create(cluster: Cluster, access_method: str = "warm", dbname: str = "postgres") -> Session:
    """Creates the table, and returns a session."""
    session = Session(cluster, dbname)
    schema = Path(__file__).with_name("documents.sql").read_text()
    session.run(f"SET LOCAL default_table_access_method = {access_method}; {schema}")
    return session


def edit(session: Session, count: int = 200, end: str = "COMMIT") -> None:
    """One transaction. Only one session at a time may run it."""
    row = "1 + floor(random() * 200)::int"
    session.run(f"BEGIN; SELECT edit({row}) FROM generate_series(1, {count}); {end}")


class Editor:
    """A job for a `Load`, which counts the edits whose commit was acknowledged."""

    AT_ONCE = 5

    def __init__(self) -> None:
        self.acknowledged = 0

    def __call__(self, session: Session) -> None:
        is_kept = random.random() > 0.1
        edit(session, self.AT_ONCE, "COMMIT" if is_kept else "ROLLBACK")
        self.acknowledged += self.AT_ONCE * is_kept


def edits(session: Session) -> int:
    return int(session.value("SELECT sum(edits) FROM documents"))


def contents(session: Session) -> Rows:
    return session.run("SELECT id, md5(d::text) FROM documents d ORDER BY id")


def shortcuts(session: Session) -> tuple[int, int]:
    """How often an update has written single terms, and how often it has kept a value."""
    terms = "SELECT sum(n_writes) FROM warm_stat_indexes WHERE indexrelid::regclass::text ~ '^gin_'"
    return int(session.value(terms)), session.counter("n_toast_kept", "documents")


def with_stale_terms(session: Session) -> set[str]:
    stale = session.run("SELECT index::text FROM warm_stale('documents') WHERE stale_entries > 0")
    return {index for (index,) in stale} & GIN_INDEXES


def leave_stale_terms(session: Session) -> None:
    """Edits a warm table until every GIN index has a stale term, and a value has been kept."""
    _, kept = shortcuts(session)
    for _ in range(20):
        edit(session)
        if with_stale_terms(session) == GIN_INDEXES and shortcuts(session)[1] > kept:
            return
        for index in GIN_INDEXES:  # The updates of rows that wait there are ordinary.
            session.run("SELECT gin_clean_pending_list(%s)", index)
    raise AssertionError(f"{shortcuts(session)}, with stale terms in {with_stale_terms(session)}")


def assert_scans_agree(session: Session) -> None:
    """In one snapshot, every GIN index answers as a sequential scan does, and no essay is lost."""
    k = random.randrange(8)
    with session.snapshot():
        for index, condition in PROBES:
            query = f"SELECT id, edits FROM documents WHERE {condition.format(k=k)}"
            force(session, "Seq Scan")
            expected = sorted(session.run(query))
            force(session, "Bitmap Heap Scan")
            assert f"Bitmap Index Scan on {index}" in session.plan(query)
            assert sorted(session.run(query)) == expected, query
        force(session, "Seq Scan")
        intact = "SELECT count(*) FROM documents WHERE body IS NOT DISTINCT FROM essay(id, edition)"
        assert session.value(intact) == 200


def assert_sound(session: Session) -> None:
    if session.access_method("documents") == "warm":
        assert session.run("SELECT * FROM warm_check('documents')") == []
    assert_scans_agree(session)


def assert_vacuum_cleans(session: Session) -> None:
    session.run("CHECKPOINT")  # A running one pins pages, and VACUUM would not prune them.
    session.run("VACUUM documents")
    assert with_stale_terms(session) == set()
    assert_sound(session)
