"""warm_check finds each kind of damage, and no garbage crashes it or sends it in circles.

The damage is done to the files of a stopped cluster that has no checksums.
"""

import os
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg2
import pytest
from client import Session, sized
from conftest import ALARMS, SETTINGS, Watch
from pages import (
    CONTENTS,
    DEAD,
    FLAGS,
    KIND,
    LEVEL_OR_BUCKET,
    LOWER,
    NEXT,
    NORMAL,
    PAGE_SIZE,
    REDIRECT,
    SPECIAL,
    UNUSED,
    UPPER,
    Page,
    pages_of,
)
from psycopg2.errors import DataCorrupted

from harness.cluster import Cluster

# A value for b in the next bucket: a cheap update puts no second entry into a bucket.
NEXT_B = """(SELECT min(n) FROM generate_series(2000, 2100) n
             WHERE hashint4(n) & 3 = (hashint4(b) + 1) & 3)"""
# On page 0, row 1 is a redirect to its second version, row 2 is a chain of three versions, and the
# others are as they were inserted. Both have stale entries in t_btree and t_hash.
TABLE = [
    """CREATE TABLE t (id int, a int, b int, c int, txt text) USING warm WITH (fillfactor = 30);
       INSERT INTO t SELECT i, i, i, i, 'x' FROM generate_series(1, 1000) i;
       ALTER TABLE t SET (fillfactor = 100);
       CREATE INDEX t_btree ON t (a) INCLUDE (id) WITH (fillfactor = 70);
       CREATE INDEX t_hash ON t USING hash (b);
       CREATE INDEX t_brin ON t USING brin (c) WITH (pages_per_range = 1)""",
    "VACUUM FREEZE t",
    f"UPDATE t SET a = -1, b = {NEXT_B} WHERE id = 1",
    "VACUUM (INDEX_CLEANUP off) t",
    f"UPDATE t SET a = -2, b = {NEXT_B} WHERE id = 2",
    f"UPDATE t SET a = -3, b = {NEXT_B} WHERE id = 2",
]
# Places in a version.
XMIN, XMAX, SUCCESSOR, COLUMNS, INFO, DATA_AT = 0, 4, 12, 18, 20, 22
ID, A, B, C, TXT = range(24, 44, 4)
HOT_UPDATED, HEAP_ONLY, SEAL = 0x4000, 0x8000, 0x0810

# An index or None, a block, an offset, an invariant, and some words of the message.
Problem = tuple[str | None, int, int | None, str, str]


def files_of(session: Session, cluster: Cluster) -> dict[str, Path]:
    """The files of the table t on the search path, and of its indexes."""
    rows = session.run(
        "SELECT relname, pg_relation_filepath(oid) FROM pg_class WHERE oid = 't'::regclass"
        " OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 't'::regclass) ORDER BY 1"
    )
    return {name: cluster.datadir / path for name, path in rows}


@dataclass
class Victim:
    """A copy of the table, with the offsets of what is on its first page."""

    files: dict[str, Path]
    first: int
    middle: int
    last: int
    note: int

    def page(self, name: str = "t", block: int = 0) -> Page:
        return Page(self.files[name], block)

    def put(self, offset: int, form: str, field: int, value: int) -> None:
        self.page().put(form, self.page().start(offset) + field, value)

    def flip(self, offset: int, field: int, bits: int) -> None:
        self.page().flip("H", self.page().start(offset) + field, bits)

    def entries(self, index: str, root: int) -> list[tuple[Page, int]]:
        """Where the entries of a row on the first page are."""
        kinds = {"t_btree": 0x1, "t_hash": 0x3}[index]
        return [
            (page, offset)
            for page in pages_of(self.files[index])
            if page.get("H", KIND) & kinds
            for offset in range(1, page.last_offset() + 1)
            if page.address(page.start(offset)) == (0, root)
        ]

    def entry(self, index: str, root: int) -> tuple[Page, int]:
        [found] = self.entries(index, root)
        return found

    def btree_root(self) -> Page:
        return self.page("t_btree", self.page("t_btree").get("I", CONTENTS + 8))

    def summary(self) -> tuple[Page, int]:
        block, offset = self.page("t_brin", 1).address(CONTENTS)
        return self.page("t_brin", block), offset


Damage = Callable[[Victim], list[Problem]]
DAMAGE: dict[str, Damage] = {}


def damage(do: Damage) -> Damage:
    """Registers a function that damages a table, and returns all that must be reported."""
    DAMAGE[do.__name__] = do
    return do


def damage_to_each_kind(do: Callable[[Victim, str], list[Problem]]) -> None:
    """The same for one that is to be tried on the btree and on the hash index."""
    DAMAGE[f"{do.__name__}_btree"] = lambda victim: do(victim, "t_btree")
    DAMAGE[f"{do.__name__}_hash"] = lambda victim: do(victim, "t_hash")


def in_both(root: int, invariant: str, words: str, times: int = 1) -> list[Problem]:
    return [(index, 0, root, invariant, words) for index in ("t_btree", "t_hash") * times]


@damage
def nothing(_: Victim) -> list[Problem]:
    return []


# A table page that cannot be read


@damage
def too_many_line_pointers(v: Victim) -> list[Problem]:
    v.page().put("H", LOWER, CONTENTS + 4 * 300)
    return [(None, 0, None, "table_page", "page header")]


@damage
def pointer_beyond_the_page(v: Victim) -> list[Problem]:
    v.page().point(5, NORMAL, PAGE_SIZE - 8, 200)
    return [(None, 0, 5, "table_page", "leads outside")]


@damage
def pointer_into_free_space(v: Victim) -> list[Problem]:
    v.page().point(5, NORMAL, 2000, 48)
    return [(None, 0, 5, "table_page", "leads outside")]


@damage
def dead_pointer_with_a_length(v: Victim) -> list[Problem]:
    v.page().point(5, DEAD, v.page().start(5), v.page().length(5))
    return [(None, 0, 5, "table_page", "has a length")]


@damage
def overlapping_rows(v: Victim) -> list[Problem]:
    v.page().point(6, NORMAL, v.page().start(5), v.page().length(5))
    return [(None, 0, 6, "table_page", "overlaps")]


@damage
def row_header_too_long(v: Victim) -> list[Problem]:
    v.put(5, "B", DATA_AT, 248)
    return [(None, 0, 5, "table_page", "invalid length")]


@damage
def too_many_columns(v: Victim) -> list[Problem]:
    v.put(5, "H", COLUMNS, 6)
    return [(None, 0, 5, "table_page", "too many columns")]


@damage
def value_too_long(v: Victim) -> list[Problem]:
    v.put(5, "B", TXT, 0xFF)
    return [(None, 0, 5, "table_page", "runs past the end")]


@damage
def xmin_in_the_future(v: Victim) -> list[Problem]:
    v.put(v.last, "I", XMIN, 1 << 30)
    return [(None, 0, v.last, "table_page", "xmin")]


@damage
def xmax_long_forgotten(v: Victim) -> list[Problem]:
    v.put(v.middle, "I", XMAX, 3 << 30)
    return [(None, 0, v.middle, "table_page", "xmax")]


@damage
def multixact_in_the_future(v: Victim) -> list[Problem]:
    v.flip(5, INFO, SEAL | 0x1000)
    v.put(5, "I", XMAX, 1 << 20)
    return [(None, 0, 5, "table_page", "xmax")]


# Chains


@damage
def redirect_to_nothing(v: Victim) -> list[Problem]:
    v.page().point(1, REDIRECT, 280)
    return [(None, 0, 1, "chain", "redirect"), (None, 0, v.first, "chain", "in no chain")]


@damage
def redirect_to_itself(v: Victim) -> list[Problem]:
    v.page().point(1, REDIRECT, 1)
    return [(None, 0, 1, "chain", "redirect"), (None, 0, v.first, "chain", "in no chain")]


@damage
def two_roots_for_one_version(v: Victim) -> list[Problem]:
    v.page().point(5, REDIRECT, v.first)
    return [(None, 0, v.first, "chain", "two chains")]


@damage
def heap_only_flag_lost(v: Victim) -> list[Problem]:
    v.flip(v.last, COLUMNS, HEAP_ONLY)
    return [(None, 0, v.last, "chain", "not marked heap-only")]


@damage
def heap_only_flag_on_a_root(v: Victim) -> list[Problem]:
    v.flip(5, COLUMNS, HEAP_ONLY)
    return [(None, 0, 5, "chain", "in no chain")]


@damage
def hot_updated_flag_lost(v: Victim) -> list[Problem]:
    v.flip(v.middle, COLUMNS, HOT_UPDATED)
    return [(None, 0, v.last, "chain", "in no chain")]


@damage
def last_version_lost(v: Victim) -> list[Problem]:
    v.page().point(v.last, UNUSED)
    return [(None, 0, v.middle, "chain", "is missing")]


@damage
def chain_in_a_circle(v: Victim) -> list[Problem]:
    page, start = v.page(), v.page().start(v.middle)
    page.put_address(start + SUCCESSOR, 0, v.middle)
    page.put("I", start + XMAX, page.get("I", start + XMIN))
    return [(None, 0, v.middle, "chain", "circle"), (None, 0, v.last, "chain", "in no chain")]


@damage
def row_lost_under_its_entries(v: Victim) -> list[Problem]:
    v.page().point(5, UNUSED)
    return in_both(5, "chain", "points at no chain")


@damage_to_each_kind
def entry_beyond_the_table(v: Victim, index: str) -> list[Problem]:
    page, offset = v.entry(index, 5)
    page.put_address(page.start(offset), 0xFFFFFFFF, 1)
    return [(index, 0xFFFFFFFF, 1, "chain", "beyond"), (index, 0, 5, "reachable", "no entry")]


# Noted


@damage
def note_lost(v: Victim) -> list[Problem]:
    v.page().point(v.note, UNUSED)
    return in_both(1, "noted", "no note") + in_both(2, "noted", "no note", times=2)


@damage
def note_lacks_a_column(v: Victim) -> list[Problem]:
    v.page().point(v.note, DEAD, 1 << 2)
    return [("t_hash", 0, root, "noted", "no note") for root in (1, 2, 2)]


@damage
def second_note(v: Victim) -> list[Problem]:
    offset = v.page().last_offset() + 1
    v.page().point(offset, DEAD, 1 << 4)
    return [(None, 0, offset, "noted", "second note")]


@damage
def noted_page_all_visible(v: Victim) -> list[Problem]:
    v.page().flip("H", FLAGS, 0x4)
    return [(None, 0, v.note, "noted", "marked all-visible")]


@damage
def noted_page_all_visible_in_the_map(v: Victim) -> list[Problem]:
    Page(Path(f"{v.files['t']}_vm"), 0).flip("B", CONTENTS, 0x1)
    return [(None, 0, v.note, "noted", "visibility map")]


# Reachable


@damage_to_each_kind
def entry_lost(v: Victim, index: str) -> list[Problem]:
    page, offset = v.entry(index, 5)
    page.remove(offset)
    return [(index, 0, 5, "reachable", "no entry")]


@damage
def only_the_stale_entry_left(v: Victim) -> list[Problem]:
    [(page, new), _] = v.entries("t_btree", 1)
    page.remove(new)
    return [("t_btree", 0, 1, "reachable", "no entry")]


@damage_to_each_kind
def entry_marked_dead(v: Victim, index: str) -> list[Problem]:
    page, offset = v.entry(index, 5)
    page.point(offset, DEAD, page.start(offset), page.length(offset))
    return [(index, 0, 5, "reachable", "marked dead")]


@damage
def keys_changed_in_the_row(v: Victim) -> list[Problem]:
    v.put(5, "i", A, 5000)
    v.put(5, "i", B, 5000)
    return in_both(5, "reachable", "no entry") + in_both(5, "noted", "sealed")


@damage
def seal_on_an_updated_row(v: Victim) -> list[Problem]:
    v.flip(v.first, INFO, 0x0010)
    return in_both(1, "noted", "sealed")


@damage
def seal_beside_an_xmax(v: Victim) -> list[Problem]:
    v.put(5, "I", XMAX, 3)
    return [(None, 0, 5, "table_page", "contradict")]


@damage
def key_changed_on_a_page_without_a_note(v: Victim) -> list[Problem]:
    page = v.page(block=3)
    page.put("i", page.start(5) + A, 5000)
    return [("t_btree", 3, 5, "reachable", "no entry"), ("t_btree", 3, 5, "noted", "no note")]


@damage
def included_column_changed(v: Victim) -> list[Problem]:
    v.put(5, "i", ID, 5000)
    return [("t_btree", 0, 5, "reachable", "included columns")]


@damage
def value_outside_its_summary(v: Victim) -> list[Problem]:
    v.put(v.last, "i", C, 5000)
    return [("t_brin", 0, 2, "reachable", "does not cover")]


# Once


@damage_to_each_kind
def entry_doubled(v: Victim, index: str) -> list[Problem]:
    page, offset = v.entry(index, 5)
    page.double(offset)
    return [(index, 0, 5, "once", "two entries")]


@damage
def stale_entry_doubled(v: Victim) -> list[Problem]:
    [_, (page, stale)] = v.entries("t_btree", 1)
    page.double(stale)
    return [("t_btree", 0, 1, "once", "two entries")]


# An index page that cannot be read


@damage_to_each_kind
def metapage_lost(v: Victim, index: str) -> list[Problem]:
    v.page(index).put("I", CONTENTS, 0)
    return [(index, 0, None, "index_page", "metapage")]


@damage_to_each_kind
def page_zeroed(v: Victim, index: str) -> list[Problem]:
    page, _ = v.entry(index, 5)
    page.write(0, bytes(PAGE_SIZE))
    return [(index, page.block, None, "index_page", "page header")]


@damage_to_each_kind
def entry_too_long(v: Victim, index: str) -> list[Problem]:
    page, offset = v.entry(index, 5)
    page.put("H", page.start(offset) + 6, 0x1FF8)
    return [(index, page.block, offset, "index_page", "size differs")]


@damage_to_each_kind
def link_beyond_the_index(v: Victim, index: str) -> list[Problem]:
    page, _ = v.entry(index, 5)
    page.put("I", NEXT, 1 << 20)
    return [(index, page.block, None, "index_page", "beyond")]


@damage_to_each_kind
def page_of_another_level_or_bucket(v: Victim, index: str) -> list[Problem]:
    page, _ = v.entry(index, 5)
    page.put("I", LEVEL_OR_BUCKET, 77)
    return [(index, page.block, None, "index_page", "is not of the")]


@damage
def leaves_in_a_circle(v: Victim) -> list[Problem]:
    page, _ = v.entry("t_btree", 5)
    page.put("I", NEXT, page.block)
    return [("t_btree", page.block, None, "index_page", "circle")]


@damage
def root_is_its_own_child(v: Victim) -> list[Problem]:
    root = v.btree_root()
    root.put_address(root.start(1), root.block, 0)
    return [("t_btree", root.block, None, "index_page", "is not of the level")]


@damage
def hash_codes_out_of_order(v: Victim) -> list[Problem]:
    page = v.page("t_hash", 1)
    page.put("I", page.start(1) + 8, 0xFFFFFFFF)
    return [("t_hash", 1, 2, "index_page", "out of order")]


@damage
def range_map_leads_astray(v: Victim) -> list[Problem]:
    page, offset = v.summary()
    v.page("t_brin", 1).put_address(CONTENTS, page.block, offset + 1)
    return [("t_brin", 1, None, "index_page", "range map")]


@damage
def summary_cut_short(v: Victim) -> list[Problem]:
    page, offset = v.summary()
    page.point(offset, NORMAL, page.start(offset), 12)
    return [("t_brin", page.block, offset, "index_page", "runs past the end")]


@dataclass
class Damaged:
    cluster: Cluster
    expected: dict[str, list[Problem]]

    def session(self, name: str) -> Session:
        session = Session(self.cluster)
        session.run(f"SET search_path = {name}, public")
        return session


@pytest.fixture(scope="module")
def damaged() -> Iterator[Damaged]:
    """A cluster with a schema for each kind of damage."""
    with Cluster(settings=SETTINGS) as cluster:
        session, victims = Session(cluster), {}
        session.run("CREATE EXTENSION warm_am")
        for name in DAMAGE:
            session.run(f"CREATE SCHEMA {name}; SET search_path = {name}, public")
            for statement in TABLE:
                session.run(statement)
            assert session.run("SELECT * FROM warm_check('t')") == []
            lines = "SELECT \"offset\" FROM warm_chains('t', 0) WHERE root <= 2 OR kind = 'note'"
            _, first, _, middle, last, note = (offset for (offset,) in session.run(lines))
            victims[name] = Victim(files_of(session, cluster), first, middle, last, note)
        cluster.stop()
        expected = {name: do(victims[name]) for name, do in DAMAGE.items()}
        yield Damaged(cluster.start(), expected)
        assert not ALARMS.search(cluster.log())


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_found(damaged: Damaged, name: str) -> None:
    found = damaged.session(name).run("SELECT * FROM warm_check('t')")
    found.sort(key=lambda problem: str(problem[:4]))
    expected = sorted(damaged.expected[name], key=lambda problem: str(problem[:4]))
    assert [problem[:4] for problem in found] == [problem[:4] for problem in expected]
    for problem, wanted in zip(found, expected, strict=True):
        assert wanted[4] in problem[4]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("pointer_beyond_the_page", "warm_chains('t', 0)"),
        ("chain_in_a_circle", "warm_chains('t', 0)"),
        ("value_too_long", "warm_stale('t')"),
        ("chain_in_a_circle", "warm_stale('t')"),
        ("leaves_in_a_circle", "warm_stale('t')"),
        ("metapage_lost_hash", "warm_stale('t')"),
    ],
)
def test_the_other_functions_refuse_damage(damaged: Damaged, name: str, call: str) -> None:
    with pytest.raises(DataCorrupted, match="is damaged"):
        damaged.session(name).run(f"SELECT * FROM {call}")


def test_a_version_in_no_chain_is_shown_without_a_root(damaged: Damaged) -> None:
    strays = "SELECT \"offset\", state FROM warm_chains('t', 0) WHERE root IS NULL AND state > ''"
    assert damaged.session("heap_only_flag_on_a_root").run(strays) == [(5, "live")]


def test_a_build_refuses_a_version_in_no_chain(damaged: Damaged) -> None:
    with pytest.raises(DataCorrupted, match="chain"):
        damaged.session("heap_only_flag_on_a_root").run("CREATE INDEX ON t ((1))")


def test_reindex_repairs_an_index(damaged: Damaged) -> None:
    session = damaged.session("only_the_stale_entry_left")
    session.run("BEGIN; REINDEX INDEX t_btree")
    assert session.run("SELECT * FROM warm_check('t')") == []
    session.run("ROLLBACK")


# Every kind of page: posting lists, separators, overflow pages, and packed summaries.
MIXED_TABLE = [
    """CREATE TABLE t (id int, a int, n numeric, txt text, nm name, big text)
       USING warm WITH (fillfactor = 60);
       CREATE INDEX ON t (a);
       CREATE INDEX ON t (txt DESC, n) INCLUDE (id);
       CREATE INDEX ON t (nm) WHERE a > 1;
       CREATE INDEX ON t (length(big), upper(txt));
       CREATE INDEX ON t USING hash (a);
       CREATE INDEX ON t USING brin (txt, a int4_bloom_ops, n numeric_minmax_multi_ops)
       WITH (pages_per_range = 2);
       CREATE INDEX ON t USING gin ((ARRAY[id % 2, id]), (ARRAY[nm::text, NULL]));
       CREATE INDEX ON t USING gin ((ARRAY[md5(id::text)])) WITH (gin_pending_list_limit = 64);
       CREATE INDEX ON t USING gist (point(id, id % 30), int4range(id, id + 2)) INCLUDE (nm);
       INSERT INTO t SELECT i, nullif(i % 2 * i % 6, 3), i / 7.0, md5(i::text), 'n' || i % 9,
                            repeat(md5(i::text), CASE i % 90 WHEN 0 THEN 9000 WHEN 1 THEN 90 END)
       FROM generate_series(1, 900) i""",
    "VACUUM t",
    "UPDATE t SET a = a + 1, n = -n WHERE id % 5 = 0",
    "VACUUM (INDEX_CLEANUP off) t",
    "UPDATE t SET txt = txt || 'x' WHERE id % 10 = 0",
    "DELETE FROM t WHERE id % 50 = 0",
    "INSERT INTO t (id, nm) SELECT 1000, 'many' FROM generate_series(1, 3500)",
]


CALLS = ("warm_check(%s)", "warm_stale(%s)", "warm_bloat(%s)")


def spoil(page: Page, chance: random.Random) -> None:
    """Mostly a few bytes where they matter: more would be stopped by the first test of a header."""
    lower, upper, special = (page.get("H", at) for at in (LOWER, UPPER, SPECIAL))
    items = [page.start(offset) for offset in range(1, page.last_offset() + 1)]
    for _ in range(chance.choice([1, 1, 2, 8])):
        item = chance.choice(items or [CONTENTS])
        start, end = chance.choice(
            [(FLAGS, CONTENTS + 64), (CONTENTS, lower), (upper, special), (special, PAGE_SIZE)]
            + [(item, item + size) for size in (8, 24, 48)]
        )
        at = min(chance.randrange(start, max(end, start + 1)), PAGE_SIZE - 1)
        if chance.random() < 0.5:
            page.flip("B", at, 1 << chance.randrange(8))
        else:
            page.write(at, chance.randbytes(chance.choice([1, 2, 4, 30, 500])))


def test_random_garbage(watch: Watch) -> None:
    seed = int(os.environ.get("WARM_SEED", sized(1, random.randrange(1 << 32))))
    print(f"WARM_SEED={seed}")
    chance = random.Random(seed)
    cluster = watch(Cluster(settings=SETTINGS)).start()
    session, tables = Session(cluster), {}
    session.run("CREATE EXTENSION warm_am")
    for schema in (f"s{n}" for n in range(12)):
        session.run(f"CREATE SCHEMA {schema}; SET search_path = {schema}, public")
        for statement in MIXED_TABLE:
            session.run(statement)
        assert session.run("SELECT * FROM warm_check('t')") == []
        files = files_of(session, cluster)
        tables[f"{schema}.t"] = [*files.values(), files["t"], files["t"]]
    cluster.stop()
    sound = {path: path.read_bytes() for paths in tables.values() for path in paths}

    outcomes = set()
    for _ in range(sized(10, 300)):
        blocks = {}
        for table, paths in tables.items():
            page = chance.choice(pages_of(chance.choice(paths)))
            spoil(page, chance)
            blocks[table] = page.block if page.path == paths[-1] else 0
        session = Session(cluster.start())
        for table, block in blocks.items():
            for call in (*CALLS, f"warm_chains(%s, {block})"):
                try:
                    rows = session.run(f"SELECT * FROM {call}", table)
                    outcomes |= {row[3] for row in rows if "check" in call}
                except psycopg2.Error as error:
                    assert isinstance(error, DataCorrupted), f"{call}: {error}"
                    outcomes.add("error")
        cluster.stop()
        for path, contents in sound.items():
            path.write_bytes(contents)
    assert {"table_page", "index_page", "reachable", "error"} <= outcomes
