"""The states and statements that the search draws, and which of them go together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from bench.instructions.catalog import only
from bench.search.tables import TERM_INDEXES, WRITTEN, Table


@dataclass(frozen=True)
class State:
    title: str
    script: str = ""
    holds_snapshot: bool = False
    is_in_transaction: bool = False  # That of the counted statement.
    is_on_standby: bool = False


def _loop(row: str, commit: str = "COMMIT;") -> str:
    return (
        "DO $$ BEGIN FOR turn IN 1..{rows} / 5 LOOP"
        f" UPDATE t SET {{change}} WHERE id = {row}; {commit} END LOOP; END $$"
    )


_BATCH = "UPDATE t SET {change} WHERE id % 5 = 0"
_SCATTERED, _FEW = "turn * 7919 % {rows} + 1", "turn % 5 + 1"
STATES = (
    State("vacuumed"),
    State("after one update of a fifth of the rows", _BATCH),
    State("after single-row updates", _loop(_SCATTERED)),
    State("after updates under an old snapshot", _loop(_SCATTERED), holds_snapshot=True),
    State(
        "after many updates of five rows, under an old snapshot", _loop(_FEW), holds_snapshot=True
    ),
    State("in the transaction that updated a fifth of the rows", _BATCH, is_in_transaction=True),
    State("on a standby, after updates", _loop(_SCATTERED), is_on_standby=True),
)


@dataclass(frozen=True)
class Statement:
    """It runs so many `times`, each with another `{id}` and `{has_key}`."""

    title: str
    sql: str
    plan: str = ""
    times: int = 1
    before: str = ""
    is_transactional: bool = True
    suits: Callable[[Table], bool] = lambda _table: True

    @property
    def only_reads(self) -> bool:
        return self.sql.startswith("SELECT")


def _is_ordered(table: Table) -> bool:
    return table.index.is_ordered


def _finds_few(table: Table) -> bool:
    return table.index.finds_rows and table.keys != "five keys"


_BY_INDEX = only("indexscan")
_BY_KEY = "FROM t WHERE {has_key} AND {predicate}"
_ALL = "FROM t WHERE {key} >= {lowest} AND {predicate}"
_JOIN = (
    "SELECT sum(c1) FROM (SELECT {probe} AS p FROM generate_series(1, {rows} / 5) g) probes"
    " JOIN t ON {key} = p AND {predicate}"
)
_NO_HASH = "SET enable_hashjoin = off; SET enable_memoize = off; SET enable_material = off;"
_UPSERT = "INSERT INTO t (id, k) VALUES ({id}, 0) ON CONFLICT (id) DO UPDATE SET {change}"
STATEMENTS = (
    Statement("Lookups by the primary key", "SELECT c1 FROM t WHERE id = {id}", _BY_INDEX, 100),
    Statement(
        "Lookups by the changed key", f"SELECT sum(c1) {_BY_KEY}", _BY_INDEX, 100, suits=_finds_few
    ),
    Statement(
        "Polls for the lowest key",
        "SELECT {key} FROM t WHERE {predicate} ORDER BY 1 LIMIT 1",
        _BY_INDEX,
        100,
        suits=_is_ordered,
    ),
    Statement("Two index scans", f"SELECT sum(hits + id) {_ALL}", _BY_INDEX, 2, suits=_is_ordered),
    Statement(
        "Two index-only scans",
        f"SELECT count(*) {_ALL}",
        only("indexscan", "indexonlyscan"),
        2,
        suits=_is_ordered,
    ),
    Statement(
        "Two bitmap scans of a range",
        f"SELECT sum(c1) {_ALL}",
        only("bitmapscan"),
        2,
        suits=_is_ordered,
    ),
    Statement("Bitmap scans of one key", f"SELECT sum(c1) {_BY_KEY}", only("bitmapscan"), 5),
    Statement("Two sequential scans", "SELECT sum(k) FROM t", only("seqscan"), 2),
    Statement(
        "A nested loop",
        _JOIN,
        f"{_BY_INDEX} {_NO_HASH} SET enable_mergejoin = off",
        suits=_finds_few,
    ),
    Statement(
        "A merge join",
        _JOIN,
        f"{_BY_INDEX} {_NO_HASH} SET enable_nestloop = off",
        suits=lambda table: _is_ordered(table) and _finds_few(table),
    ),
    Statement("Single-row updates", "UPDATE t SET {change} WHERE id = {id}", times=100),
    Statement("HOT updates", "UPDATE t SET hits = hits + 1 WHERE id = {id}", times=100),
    Statement("One UPDATE of every row", "UPDATE t SET {change}"),
    Statement("Upserts", _UPSERT, times=100),
    Statement("Single-row deletions", "DELETE FROM t WHERE id = {id}", times=100),
    Statement("One INSERT of many rows", f"INSERT INTO t ({WRITTEN}) {{new_rows}}"),
    Statement(
        "`COPY`", f"COPY t ({WRITTEN}) FROM '{{file}}'", before="COPY ({new_rows}) TO '{file}'"
    ),
    Statement("`CREATE INDEX`", "CREATE INDEX ON t {definition}"),
    Statement(
        "`CREATE INDEX CONCURRENTLY`",
        "CREATE INDEX CONCURRENTLY ON t {definition}",
        is_transactional=False,
        suits=lambda table: not table.partitions,
    ),
    Statement("`REINDEX`", "REINDEX INDEX changed", is_transactional=False),
    Statement("`VACUUM`", "VACUUM t", is_transactional=False),
    Statement(
        "`VACUUM` after deletions",
        "VACUUM t",
        before="DELETE FROM t WHERE id % 10 = 3",
        is_transactional=False,
    ),
    Statement("`ANALYZE`", "ANALYZE t"),
    Statement("`CLUSTER`", "CLUSTER t USING t_pkey", is_transactional=False),
)
_ANY_DOCUMENTS = Table(TERM_INDEXES[0], "five keys", (), 0, "narrow", 100, 0)
DOCUMENT_STATEMENTS = (
    *(each for each in STATEMENTS if each.suits(_ANY_DOCUMENTS)),
    Statement(
        "Two bitmap scans of common terms",
        "SELECT sum(c1) FROM t WHERE {is_common} AND {predicate}",
        only("bitmapscan"),
        2,
        suits=lambda table: table.index.document is not None,
    ),
)
# The cases from this number on change something inside a value.
FIRST_WITH_DOCUMENTS = 1000


@dataclass(frozen=True)
class Case:
    table: Table
    state: State
    statement: Statement

    @classmethod
    def draw(cls, seed: int, number: int) -> Case:
        """The statements take turns, so that a search of any length has tried them evenly."""
        random = Random(f"{seed} {number}")
        statements, draw_table = (
            (STATEMENTS, Table.draw)
            if number < FIRST_WITH_DOCUMENTS
            else (DOCUMENT_STATEMENTS, Table.draw_with_documents)
        )
        statement = Random(seed).sample(statements, len(statements))[number % len(statements)]
        while not (case := cls(draw_table(random), random.choice(STATES), statement)).is_possible():
            pass
        return case

    def is_possible(self) -> bool:
        state, statement = self.state, self.statement
        return (
            statement.suits(self.table)
            and (statement.only_reads or not state.is_on_standby)
            and (statement.is_transactional or not state.is_in_transaction)
            and not ("CONCURRENTLY" in statement.sql and state.holds_snapshot)
        )

    def fill(self, template: str, rows: int, file: str, turn: int = 0) -> str:
        table, row = self.table, turn * 6151 % rows + 1
        return template.format(
            rows=rows,
            file=file,
            id=row,
            has_key=table.has_key(str(turn % 5 if table.keys == "five keys" else 2 * row)),
            is_common=table.index.document and table.index.document.is_common,
            lowest=table.literal("0"),
            probe=table.literal(f"g * 6151 % {rows} * 2"),
            key=table.index.key,
            predicate=table.index.predicate,
            definition=table.index.definition,
            change=table.change(rows),
            new_rows=table.new_rows(rows, rows // 5),
        )
