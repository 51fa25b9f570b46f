"""The tables that the search draws. Each is called `t`, and its updates change the column `k`."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random

from bench.workload import Variant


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

    def title(self) -> str:
        changed = f" ({self.also_changed} changed)" * bool(self.also_changed)
        return (
            f"{self.index.title} with {self.keys}, the primary key and {len(self.others)} more"
            f"{changed}; {self.width} rows at fillfactor {self.fillfactor}"
            + f", in {self.partitions} partitions"
            * bool(self.partitions)
        )

    def rows(self, size: int) -> int:
        return size // WIDTHS[self.width][1]

    def literal(self, key: str) -> str:
        """What the index's key is compared with, to find the rows with that value of `k`."""
        return f"({key})::text" if self.index.key == "label" else key

    def _from_key(self, key: str) -> dict[str, str]:
        """`k`, and the column that the index has in its place."""
        columns = {"label": f"({key})::text", "doc": f"jsonb_build_object('k', {key}, 'by', 'x')"}
        return {"k": key} | {c: sql for c, sql in columns.items() if c in self.index.definition}

    def change(self, rows: int) -> str:
        """The assignments of an update."""
        key = KEYS[self.keys][1].format(rows=rows)
        others = {column: f"t.{column} + 1" for column in _COLUMNS[1 : 1 + self.also_changed]}
        return ", ".join(f"{c} = {sql}" for c, sql in (self._from_key(key) | others).items())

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
        columns = (
            "id serial PRIMARY KEY, k int, label text, doc jsonb, is_live bool,"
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
