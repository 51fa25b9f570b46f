"""warm_check_database finds what `pg_amcheck --heapallindexed --parent-check` finds on a heap twin.

Two clusters are filled by the same statements, and their files get the same damage.
"""

import os
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Semaphore

import psycopg2
import pytest
from client import Session, sized
from conftest import ALARMS, SETTINGS, Start, Watch
from pages import CONTENTS, FLAGS, KIND, LEVEL_OR_BUCKET, NEXT, NORMAL, PAGE_SIZE, Page, pages_of
from test_damage import COLUMNS, HEAP_ONLY, HOT_UPDATED, INFO, SUCCESSOR, XMAX, XMIN, spoil
from workload import Load, statement

from harness.cluster import Cluster, wait_until

PREVIOUS = PAGE_SIZE - 16
ROOT, DELETED, HALF_DEAD, HAS_GARBAGE, INCOMPLETE_SPLIT = 0x2, 0x4, 0x10, 0x40, 0x80
META_ROOT, META_FAST_ROOT, META_EQUAL_IMAGE = CONTENTS + 8, CONTENTS + 16, CONTENTS + 40
# Where the four digits that end a key of t_key are in its entry.
DIGITS = 8 + 4 + 200

# t_key has three levels, and a list of two rows in each entry. On the table's first page, row 1
# has a TOAST value, row 2 had a HOT update, row 3 an update of the key, and row 4 one that failed.
TABLE = [
    """CREATE TABLE t (id int, a int, n numeric, k text COLLATE "C", doc text) USING {am}
       WITH (fillfactor = 50);
       ALTER TABLE t ALTER doc SET STORAGE EXTERNAL;
       INSERT INTO t SELECT i, 0, 1.0, repeat('-', 200) || 1000 + i / 2,
                            CASE WHEN i < 2 THEN repeat('x', 7000) END
       FROM generate_series(1, 1200) i;
       ALTER TABLE t SET (fillfactor = 100);
       CREATE INDEX t_key ON t (k) WITH (fillfactor = 30);
       CREATE INDEX t_n ON t (n) WHERE id < 9""",
    "VACUUM FREEZE t",
    "UPDATE t SET a = 1 WHERE id = 2",
    "UPDATE t SET n = 2 WHERE id = 3",
    "BEGIN; UPDATE t SET a = 1 WHERE id = 4; ROLLBACK",
    "SELECT count(*) FROM t",
]
FILES = """SELECT CASE WHEN relname !~ '^pg_toast' THEN relname
                       WHEN relkind = 'i' THEN 'toast_index'
                       ELSE 'toast' END, pg_relation_filepath(oid)
           FROM pg_class, (SELECT ARRAY[oid, reltoastrelid] FROM pg_class
                           WHERE oid = 't'::regclass) tables(oids)
           WHERE oid = ANY (oids)
              OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = ANY (oids))"""


def swap(page: Page, first: int, second: int, size: int) -> None:
    one, other = page.read(first, size), page.read(second, size)
    page.write(first, other)
    page.write(second, one)


def swap_items(page: Page, offset: int) -> None:
    swap(page, CONTENTS + 4 * (offset - 1), CONTENTS + 4 * offset, 4)


def child(page: Page, offset: int) -> Page:
    return Page(page.path, page.address(page.start(offset))[0])


def relink(page: Page, offset: int, block: int) -> None:
    page.put_address(page.start(offset), block, page.address(page.start(offset))[1])


def raise_key(page: Page, offset: int) -> None:
    page.write(page.start(offset) + DIGITS + 3, b"z")


@dataclass
class Victim:
    files: dict[str, Path]

    def page(self, name: str, block: int = 0) -> Page:
        return Page(self.files[name], block)

    @property
    def root(self) -> Page:
        return self.page("t_key", self.page("t_key").get("I", META_ROOT))

    @property
    def parent(self) -> Page:
        """The middle page of the middle level."""
        return child(self.root, 2)

    @property
    def leaf(self) -> Page:
        return child(self.parent, 5)

    def old(self, row: int) -> int:
        """Where a row's first version starts on the table's first page."""
        return self.page("t").start(row)

    def new(self, row: int) -> int:
        return self.page("t").start(self.page("t").address(self.old(row) + SUCCESSOR)[1])


@dataclass
class Case:
    harm: Callable[[Victim], None]
    # Some words of our message, or None for a state that is sound.
    words: str | None
    # The first version whose pg_amcheck complains, if any does.
    since: int | None


CASES: dict[str, Case] = {}


def case(words: str | None, since: int | None = 15) -> Callable[[Callable[[Victim], None]], None]:
    def register(harm: Callable[[Victim], None]) -> None:
        CASES[harm.__name__] = Case(harm, words, since if words else None)

    return register


@case(None)
def nothing(v: Victim) -> None:
    assert v.root.get("I", LEVEL_OR_BUCKET) == 2


@case(None)
def unfinished_split(v: Victim) -> None:
    v.leaf.flip("H", KIND, INCOMPLETE_SPLIT)
    v.parent.remove(6)


@case(None)
def unfinished_inner_split(v: Victim) -> None:
    v.parent.flip("H", KIND, INCOMPLETE_SPLIT)
    v.root.remove(3)


@case(None)
def unfinished_deletion(v: Victim) -> None:
    """The leaf's rows are gone, and VACUUM has taken it out of its parent."""
    leaf = v.leaf
    while leaf.last_offset() > 1:
        start = leaf.start(2)
        for at in (0, 6):
            block, offset = leaf.address(start + leaf.address(start)[0] + at)
            v.page("t", block).point(offset, 3)
        leaf.remove(2)
    leaf.flip("H", KIND, HALF_DEAD)
    relink(leaf, 1, 0xFFFFFFFF)
    relink(v.parent, 5, leaf.get("I", NEXT))
    v.parent.remove(6)


@case("out of order")
def entries_swapped(v: Victim) -> None:
    swap_items(v.leaf, 3)


@case("link")
def separators_swapped(v: Victim) -> None:
    parent = v.parent
    swap(parent, parent.start(4), parent.start(5), 4)


@case("list of rows")
def rows_of_an_entry_swapped(v: Victim) -> None:
    start = v.leaf.start(3)
    rows = start + v.leaf.address(start)[0]
    swap(v.leaf, rows, rows + 6, 6)


@case("high key")
def high_key_changed(v: Victim) -> None:
    raise_key(v.leaf, 1)


@case("high key")
def separator_changed(v: Victim) -> None:
    v.parent.flip("B", v.parent.start(6) + DIGITS + 3, 1)


@case("high key")
def both_too_low(v: Victim) -> None:
    digits = v.leaf.read(v.leaf.start(4) + DIGITS, 4)
    for page, offset in ((v.leaf, 1), (v.parent, 6)):
        page.write(page.start(offset) + DIGITS, digits)


@case("the page before")
def both_too_high(v: Victim) -> None:
    raise_key(v.leaf, 1)
    raise_key(v.parent, 6)


@case("link is missing")
def downlink_missing(v: Victim) -> None:
    v.parent.remove(6)


@case("link is missing")
def inner_downlink_missing(v: Victim) -> None:
    v.root.remove(3)


@case("no link")
def first_downlink_skips_a_page(v: Victim) -> None:
    first = child(v.root, 1)
    relink(first, 2, child(first, 3).block)


@case("wrong page")
def downlink_to_a_cousin(v: Victim) -> None:
    relink(v.parent, 5, child(child(v.root, 1), 4).block)


@case("deleted page")
def linked_page_deleted(v: Victim) -> None:
    v.leaf.flip("H", KIND, DELETED)


@case("disagree")
def left_link_wrong(v: Victim) -> None:
    v.leaf.put("I", PREVIOUS, child(v.parent, 3).block)


@case("disagree")
def right_link_skips_a_page(v: Victim) -> None:
    v.leaf.put("I", NEXT, child(v.parent, 7).block)


@case("flags")
def inner_page_with_garbage(v: Victim) -> None:
    v.parent.flip("H", KIND, HAS_GARBAGE)


@case("number of columns")
def separator_without_columns(v: Victim) -> None:
    v.root.put("H", v.root.start(2) + 4, 0)


@case("root")
def root_not_marked(v: Victim) -> None:
    v.root.flip("H", KIND, ROOT)


@case("fast root", since=None)
def fast_root_in_the_middle(v: Victim) -> None:
    v.page("t_key").put("I", META_FAST_ROOT, v.parent.block)
    v.page("t_key").put("I", META_FAST_ROOT + 4, 1)


@case("merged")
def deduplication_claimed(v: Victim) -> None:
    v.page("t_n").put("B", META_EQUAL_IMAGE, 1)


@case("not identical")
def key_spelled_otherwise(v: Victim) -> None:
    """The number 1.0 becomes 1."""
    leaf = v.page("t_n", 1)
    leaf.flip("B", leaf.start(1) + 9, 0x80)


@case("stray bytes", since=19)
def padding_changed(v: Victim) -> None:
    """Whether pg_amcheck notices depends on the minor release: 16.14 does not."""
    leaf = v.page("t_n", 1)
    leaf.flip("B", leaf.start(1) + 15, 1)


@case("out of order")
def toast_entries_swapped(v: Victim) -> None:
    swap_items(v.page("toast_index", 1), 2)


@case("no entry")
def toast_entry_lost(v: Victim) -> None:
    v.page("toast_index", 1).remove(2)


@case("metapage")
def toast_metapage_lost(v: Victim) -> None:
    v.page("toast_index").put("I", CONTENTS, 0)


@case("xmax")
def toast_xmax_in_the_future(v: Victim) -> None:
    page = v.page("toast")
    page.put("I", page.start(2) + XMAX, 1 << 30)
    page.flip("H", page.start(2) + INFO, 0x0800)


@case("leads outside")
def toast_pointer_beyond_the_page(v: Victim) -> None:
    v.page("toast").point(2, NORMAL, PAGE_SIZE - 8, 200)


@case("cannot read")
def refused_pages(v: Victim) -> None:
    v.page("t", 3).put("H", FLAGS, 0x8000)
    v.leaf.put("H", FLAGS, 0x8000)
    swap_items(v.page("t_n", 1), 2)


@case("xmax", since=16)
def hot_update_without_an_updater(v: Victim) -> None:
    v.page("t").flip("H", v.old(5) + COLUMNS, HOT_UPDATED)
    v.page("t").flip("H", v.old(5) + INFO, 0x0800)


@case("only one version", since=16)
def failed_update_loses_a_flag(v: Victim) -> None:
    v.page("t").flip("H", v.new(4) + COLUMNS, HEAP_ONLY)


@case("no update", since=16)
def failed_update_is_no_update(v: Victim) -> None:
    v.page("t").flip("H", v.new(4) + INFO, 0x2000)


@case("same one", since=16)
def two_versions_with_one_successor(v: Victim) -> None:
    page = v.page("t")
    page.write(v.old(5) + SUCCESSOR, page.read(v.old(4) + SUCCESSOR, 6))
    page.write(v.old(5) + XMAX, page.read(v.old(4) + XMAX, 4))
    page.put(
        "H", v.old(5) + INFO, page.get("H", v.old(5) + INFO) & ~0x0010
    )  # Heap would unseal it.


@case("not committed", since=16)
def update_of_an_aborted_row(v: Victim) -> None:
    page = v.page("t")
    page.write(v.old(2) + XMIN, page.read(v.new(4) + XMIN, 4))
    page.flip("H", v.old(2) + INFO, 0x0200)


@dataclass
class Twins:
    heap: Cluster
    warm: Cluster
    found: list[tuple[str, str, str]]


@pytest.fixture(scope="module")
def twins() -> Iterator[Twins]:
    """Each cluster has a schema for each case."""
    with Cluster(settings=SETTINGS) as heap, Cluster(settings=SETTINGS) as warm:
        for am, cluster in (("heap", heap), ("warm", warm)):
            session, victims = Session(cluster), {}
            session.run("CREATE EXTENSION warm_am; CREATE EXTENSION amcheck")
            for name in CASES:
                session.run(f"CREATE SCHEMA {name}; SET search_path = {name}, public")
                for sql in TABLE:
                    session.run(sql.format(am=am))
                files = {name: cluster.datadir / path for name, path in session.run(FILES)}
                victims[name] = Victim(files)
            assert am == "heap" or session.stale_entries() == 1
            cluster.stop()
            for name, victim in victims.items():
                CASES[name].harm(victim)
            cluster.start()
        found = Session(warm).run("SELECT relid, invariant, message FROM warm_check_database()")
        yield Twins(heap, warm, found)
        assert not ALARMS.search(warm.log())


def amcheck_complains(server: Cluster, *selection: str) -> bool:
    server.wait_ready()  # Its last run may have crashed the server.
    result = server.run("pg_amcheck", "--heapallindexed", "--parent-check", *selection, check=False)
    print(result.stdout, result.stderr)
    return result.returncode != 0


@pytest.mark.parametrize("name", CASES)
def test_the_same_damage_is_found(twins: Twins, name: str) -> None:
    words, since = CASES[name].words, CASES[name].since
    complains = amcheck_complains(twins.heap, f"--schema={name}")
    major = int(twins.heap.psql("SHOW server_version_num")) // 10000 if not complains else 0
    if since is None:
        assert not complains
    else:
        assert complains or major < since
    found = [row[1:] for row in twins.found if row[0] == f"{name}.t"]
    assert any(words in message for _, message in found) if words else found == [], found
    assert "unchecked" not in dict(found)


def test_a_place_in_the_toast_table_is_told_apart(twins: Twins) -> None:
    check = "SELECT index::text ~ 'pg_toast', block, \"offset\", invariant FROM warm_check(%s)"
    session = Session(twins.warm)
    assert session.run(check, "toast_xmax_in_the_future.t") == [(None, 0, 2, "toast_table")]
    assert session.run(check, "toast_metapage_lost.t") == [(True, 0, None, "index_page")]
    assert session.run(check, "toast_entry_lost.t") == [
        (True, 0, 2, "toast_table"),
        (None, 0, 1, "toast"),
    ]


def test_the_check_goes_on_after_a_page_that_the_server_refuses(twins: Twins) -> None:
    assert Session(twins.warm).run(
        "SET search_path = refused_pages, public; SELECT index, invariant FROM warm_check('t')"
    ) == [(None, "table_page"), ("t_key", "index_page"), ("t_n", "index_page")]


def test_a_changed_order(start: Start, watch: Watch) -> None:
    """As after an upgrade of a collation. The owner sees it on a standby, with no amcheck."""
    server = start()
    compare = (
        "CREATE OR REPLACE FUNCTION compare(a text, b text) RETURNS int LANGUAGE sql IMMUTABLE"
        ' RETURN bttextcmp({} COLLATE "C", {})'
    ).format
    server.psql(
        f"""{compare("a", "b")}; CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app;
        CREATE OPERATOR CLASS mine FOR TYPE text USING btree AS
            OPERATOR 1 <, OPERATOR 3 =, FUNCTION 1 compare(text, text);
        SET ROLE app;
        CREATE TABLE h AS SELECT p || n AS name
        FROM generate_series(1, 1000) n, unnest('{{a,B}}'::text[]) p;
        CREATE TABLE t USING warm AS TABLE h;
        CREATE INDEX ON h (name mine); CREATE INDEX t_name ON t (name mine)"""
    )
    check = "SET ROLE app; SELECT index, invariant, message FROM warm_check_database()"
    assert not amcheck_complains(server, "--table=h") and Session(server).run(check) == []
    server.psql(compare("lower(a)", "lower(b)"))
    assert amcheck_complains(server, "--table=h")
    server.psql("DROP EXTENSION amcheck")
    [(index, invariant, message)] = Session(watch(server.standby())).run(check)
    assert (index, invariant) == ("t_name", "index_page") and "out of order" in message

    server.psql(compare("a::int::text", "b"))
    failure = ("t_name", "index_page", "the page's keys cannot be read or compared")
    assert Session(server).run(check) == [failure]


SHAPES = [
    "(id) WITH (fillfactor = 20)",
    "(a, k DESC NULLS LAST) WITH (fillfactor = 10)",
    "(a) WITH (fillfactor = 10)",
    "((id::int2), (id::int8)) INCLUDE (k)",
]


def complaint(server: Cluster, index: str) -> str | None:
    """The error that amcheck raises, which may be that it has crashed."""
    session, logged = Session(server), server.log_size()
    try:
        session.run("SELECT bt_index_parent_check(%s, true)", index)
    except psycopg2.Error as error:
        if session.connection.closed:
            wait_until(lambda: "ready to accept" in server.log(logged), "the server to restart")
        return str(error)
    finally:
        session.connection.close()
    return None


def test_random_damage_to_btrees(watch: Watch) -> None:
    seed = int(os.environ.get("WARM_SEED", sized(1, random.randrange(1 << 32))))
    print(f"WARM_SEED={seed}")
    indexes = {f"i{n}": shape for n, shape in enumerate(SHAPES * 25)}
    warm, missed, complaints = watch(Cluster(settings=SETTINGS)).start(), [], 0
    with Cluster(settings=SETTINGS) as heap:
        files = {}
        for am, server in (("heap", heap), ("warm", warm)):
            session = Session(server)
            session.run(
                f"""CREATE EXTENSION warm_am; CREATE EXTENSION amcheck;
                CREATE TABLE t USING {am} AS SELECT id, nullif(id % 5, 0) AS a,
                    nullif(repeat('-', 150) || id % 190, repeat('-', 150) || 7) COLLATE "C" AS k
                FROM generate_series(1, 600) id"""
            )
            for name, shape in indexes.items():
                session.run(f"CREATE INDEX {name} ON t {shape}")
                path = session.value("SELECT pg_relation_filepath(%s)", name)
                files[am, name] = server.datadir / path
            server.stop()
        sound = {key: path.read_bytes() for key, path in files.items()}

        for turn in range(sized(2, 100)):
            for (am, name), path in files.items():
                path.write_bytes(sound[am, name])
                chance, pages = random.Random(f"{seed} {turn} {name}"), pages_of(path)
                inner = [page for page in pages if not page.get("H", KIND) & 1]
                spoil(chance.choice(chance.choice([pages, inner])), chance)
            heap.start()
            theirs = {name: said for name in indexes if (said := complaint(heap, name))}
            found = Session(warm.start()).run("SELECT index, message FROM warm_check_database()")
            assert None not in dict(found), found
            ours = {index for index, _ in found}
            missed += [(turn, name, said) for name, said in theirs.items() if name not in ours]
            complaints += len(theirs)
            for server in (heap, warm):
                server.stop()
    assert complaints > 50
    assert not missed, missed


def test_no_alarm_while_a_deep_tree_grows_and_shrinks(start: Start, watch: Watch) -> None:
    """Few keys fit on a page, so inner pages split and go all the time."""
    primary = start()
    session = Session(primary)
    session.run(
        "CREATE TABLE t (id serial, k text, doc text) USING warm;"
        "ALTER TABLE t ALTER k SET STORAGE PLAIN, ALTER doc SET STORAGE EXTERNAL;"
        "CREATE INDEX ON t (k)"
    )
    standby = watch(primary.standby(settings={"hot_standby_feedback": "on"}))
    key = "repeat('-', 1500) || n % 3 || lpad(currval('t_id_seq')::text, 9)"
    # Each check allows so many. Otherwise a slow one lets the table grow, and the next is slower.
    batches = Semaphore(0)

    def insert(session: Session) -> None:
        if batches.acquire(blocking=False):
            session.run(
                f"INSERT INTO t SELECT nextval('t_id_seq'), {key}, repeat('x', 3000 * (n / 30))"
                " FROM generate_series(1, 30) n"
            )

    def check(session: Session) -> None:
        batches.release(2)
        assert session.run("SELECT * FROM warm_check('t')") == []

    old = "id < (SELECT last_value - 300 FROM t_id_seq) AND id % 500 > 0"
    with Load(primary, writers=0) as load:
        load.repeat(insert, pause=0.002)
        load.repeat(statement(f"DELETE FROM t WHERE {old}"), pause=0.02)
        load.repeat(statement("VACUUM (TRUNCATE off) t"), pause=0.02)
        load.repeat(check)
        load.repeat(check, on=standby)
        load.wait(commits=0, runs=sized(30, 1000))
        primary.wait_for("SELECT last_value > 3000 FROM t_id_seq")
