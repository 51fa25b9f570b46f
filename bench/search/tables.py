"""The tables that the search draws. Each is called `t`, and its updates change the column `k`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from random import Random

from bench.workload import Variant


@dataclass(frozen=True)
class Document:
    """A value of the column `doc`, with a term for the `{key}` among many that stay."""

    type: str
    loaded: str
    edited: str
    has_key: str
    is_common: str  # Many rows pass this, which negates a term if the class can.


@dataclass(frozen=True)
class Index:
    """An index on `k`. A query uses it by comparing `key` with a number, under `predicate`."""

    title: str
    definition: str
    key: str = "k"
    predicate: str = "true"
    is_unique: bool = False
    is_ordered: bool = True
    finds_rows: bool = True  # False if it only serves bitmaps.
    document: Document | None = None


def _gin(title: str, definition: str, document: Document, predicate: str = "true") -> Index:
    return Index(
        f"a GIN index of {title}",
        f"USING gin {definition}",
        predicate=predicate,
        is_ordered=False,
        finds_rows=False,
        document=document,
    )


INDEXES = (
    Index("a btree", "(k)"),
    Index("a btree of two columns", "(k, c1)"),
    Index("a btree with an included column", "(k) INCLUDE (c1)"),
    Index("a unique btree", "(k, id)", is_unique=True),
    Index("a btree of text", "(label)", key="label"),
    Index("a partial btree", "(k) WHERE is_live", predicate="is_live"),
    Index("a btree on an expression", "((k + 1))", key="k + 1"),
    Index("a btree on a JSON field", "(((doc ->> 'k')::int))", key="(doc ->> 'k')::int"),
    Index("a hash index", "USING hash (k)", is_ordered=False),
    Index("a BRIN index", "USING brin (k)", is_ordered=False, finds_rows=False),
)
_STAYING = "FROM generate_series(1, 16) n, abs(hashint4(i * 16 + n) % (n * n * 4)) term"
_TAGS = Document(
    "int[]",
    f"({{key}}) || ARRAY(SELECT -1 - term {_STAYING})",
    "({key}) || t.doc[2:]",
    "doc @> ARRAY[{key}]",
    "doc && ARRAY[-1, -2]",
)
_FIELDS = Document(
    "jsonb",
    f"jsonb_build_object('k', {{key}}) || (SELECT jsonb_object_agg(n, 'v' || term) {_STAYING})",
    "t.doc || jsonb_build_object('k', {key})",
    "doc @> jsonb_build_object('k', {key})",
    "doc @> jsonb_build_object(1, 'v1')",
)
_PROSE = Document(
    "text",
    f"'k' || {{key}} || (SELECT string_agg(' w' || term, '') {_STAYING})",
    "'k' || {key} || substr(t.doc, strpos(t.doc, ' '))",
    "doc LIKE 'k' || {key} || ' %'",
    "doc LIKE '% w1 %'",
)
_WORDS = Document(
    "tsvector",
    f"({_PROSE.loaded})::tsvector",
    "ts_delete(t.doc, 'k' || t.k) || ('k' || {key})::tsvector",
    "doc @@ ('k' || {key})::tsquery",
    "doc @@ 'w1 & !k2:*'::tsquery",
)
TERM_INDEXES = (
    _gin("tags", "(doc)", _TAGS),
    _gin("tags, without a pending list,", "(doc) WITH (fastupdate = off)", _TAGS),
    _gin("some rows' tags", "(doc) WHERE is_live", _TAGS, "is_live"),
    _gin("`jsonb_ops`", "(doc)", _FIELDS),
    _gin("`jsonb_path_ops`", "(doc jsonb_path_ops)", _FIELDS),
    _gin("trigrams", "(doc gin_trgm_ops)", _PROSE),
    _gin("a `tsvector`", "(doc)", _WORDS),
    _gin("a `tsvector` and an array", "(doc, (ARRAY[c1]))", _WORDS),
)
# What the other indexes look like, each on a column of its own.
OTHERS = (
    "({})",
    "({})",
    "({}, id)",
    "({}) WHERE id % 3 = 0",
    "(md5({}::text))",
    "USING hash ({})",
    "USING gin ((ARRAY[{}]))",
)
# The key of a row that is loaded, and that of one that is updated.
KEYS = {
    "keys in the rows' order": ("i * 2", "t.k + 2"),
    "scattered keys": (
        "abs(hashint4(i) / 2) % ({rows} * 2)",
        "abs(hashint4(t.k) / 2) % ({rows} * 2)",
    ),
    "five keys": ("i % 5", "(t.k + 1) % 5"),
}
# The size of the padding, and by how much such a table has fewer rows.
WIDTHS = {"narrow": (0, 1), "wide": (600, 1), "toasted": (3000, 4)}
# What an update makes of toasted padding, if it writes every column.
PADDINGS = {
    "supplied again": "t.pad || ''",
    "changed at the end": "left(t.pad, -1) || chr(97 + (ascii(right(t.pad, 1)) + 1) % 26)",
}
_COLUMNS = [f"c{n}" for n in range(1, 7)]
WRITTEN = ", ".join(["k", "label", "doc", "is_live", *_COLUMNS, "pad"])


@dataclass(frozen=True)
class Table:
    index: Index
    keys: str
    others: tuple[str, ...]
    also_changed: int  # How many of the others change with `k`.
    width: str
    fillfactor: int
    partitions: int
    padding: str | None = None

    @classmethod
    def draw(cls, random: Random) -> Table:
        others = tuple(random.choice(OTHERS) for _ in range(random.choice((0, 1, 4, 4, 5))))
        return cls(
            index=random.choice(INDEXES),
            keys=random.choice(list(KEYS)),
            others=others,
            also_changed=min(len(others), random.choice((0, 0, 0, 1, 5))),
            width=random.choice(("narrow", "narrow", "wide", "toasted")),
            fillfactor=random.choice((100, 90, 90, 70)),
            partitions=random.choice((0, 0, 0, 4)),
        )

    @classmethod
    def draw_with_documents(cls, random: Random) -> Table:
        """Its updates edit the terms of a GIN index, or write a toasted value, or both."""
        table = replace(cls.draw(random), index=random.choice(TERM_INDEXES))
        if random.random() < 0.6:
            return table
        index, padding = random.choice((table.index, INDEXES[0])), random.choice(list(PADDINGS))
        return replace(table, index=index, width="toasted", padding=padding)

    def title(self) -> str:
        changed = f" ({self.also_changed} changed)" * bool(self.also_changed)
        return (
            f"{self.index.title} with {self.keys}, the primary key and {len(self.others)} more"
            f"{changed}; {self.width} rows at fillfactor {self.fillfactor}"
            + f", in {self.partitions} partitions" * bool(self.partitions)
            + f"; the toasted value is {self.padding}" * bool(self.padding)
        )

    def rows(self, size: int) -> int:
        return size // WIDTHS[self.width][1]

    def literal(self, key: str) -> str:
        """What the index's key is compared with, to find the rows with that value of `k`."""
        return f"({key})::text" if self.index.key == "label" else key

    def has_key(self, key: str) -> str:
        """A condition that the index serves, for the rows with that value of `k`."""
        if document := self.index.document:
            return document.has_key.format(key=key)
        return f"{self.index.key} = {self.literal(key)}"

    def _from_key(self, key: str, *, is_edit: bool = False) -> dict[str, str]:
        """`k`, and the column that the index has in its place."""
        if document := self.index.document:
            value = document.edited if is_edit else document.loaded
            return {"k": key, "doc": value.format(key=key)}
        columns = {"label": f"({key})::text", "doc": f"jsonb_build_object('k', {key}, 'by', 'x')"}
        return {"k": key} | {c: sql for c, sql in columns.items() if c in self.index.definition}

    def change(self, rows: int) -> str:
        """The assignments of an update."""
        key = KEYS[self.keys][1].format(rows=rows)
        others = {column: f"t.{column} + 1" for column in _COLUMNS[1 : 1 + self.also_changed]}
        others |= {"pad": PADDINGS[self.padding]} if self.padding else {}
        assigned = self._from_key(key, is_edit=True) | others
        return ", ".join(f"{column} = {sql}" for column, sql in assigned.items())

    def new_rows(self, rows: int, count: int) -> str:
        """A query for the `WRITTEN` columns."""
        values = {"k": "", "label": "NULL::text", "doc": "NULL::jsonb"}
        values |= self._from_key(KEYS[self.keys][0].format(rows=rows))
        others = (f"hashint4(i * 8 + {n}) / 2" for n in range(len(_COLUMNS)))
        padding = f"repeat('x', {WIDTHS[self.width][0]})"
        columns = ", ".join([*values.values(), "i % 10 > 0", *others, padding])
        return f"SELECT {columns} FROM generate_series(1, {count}) i"

    def script(self, variant: Variant, rows: int) -> str:
        storage = f"USING {variant} WITH (fillfactor = {self.fillfactor})"
        doc = self.index.document.type if self.index.document else "jsonb"
        columns = (
            f"id serial PRIMARY KEY, k int, label text, doc {doc}, is_live bool,"
            f" {', '.join(f'{column} int' for column in _COLUMNS)}, hits int DEFAULT 0, pad text"
        )
        parent = "PARTITION BY HASH (id)" if self.partitions else storage
        unique = "UNIQUE " * self.index.is_unique
        return ";\n".join(
            [
                f"CREATE TABLE t ({columns}) {parent}",
                *(
                    f"CREATE TABLE t{n} PARTITION OF t"
                    f" FOR VALUES WITH (MODULUS {self.partitions}, REMAINDER {n}) {storage}"
                    for n in range(self.partitions)
                ),
                "ALTER TABLE t ALTER pad SET STORAGE EXTERNAL",
                f"INSERT INTO t ({WRITTEN}) {self.new_rows(rows, rows)}",
                f"CREATE {unique}INDEX changed ON t {self.index.definition}",
                *(
                    f"CREATE INDEX ON t {other.format(column)}"
                    for other, column in zip(self.others, _COLUMNS[1:], strict=False)
                ),
                "VACUUM ANALYZE t",
            ]
        )
