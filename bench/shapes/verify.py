"""Whether a table still gives right answers after its work."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from bench.shapes.shape import Index, Shape
from harness.session import Session

_SEQUENTIAL, _BITMAP, _PLAIN, _INDEX_ONLY = "Seq", "Bitmap Index", "Index", "Index Only"
# The planner's switches that each kind of scan needs. The others are turned off.
_SWITCHES = {
    _SEQUENTIAL: {"seqscan", "sort"},
    _BITMAP: {"bitmapscan"},
    _PLAIN: {"indexscan"},
    _INDEX_ONLY: {"indexscan", "indexonlyscan"},
}
_ALL_SWITCHES = {"incremental_sort"}.union(*_SWITCHES.values())


def _rows_digest(condition: str) -> str:
    return f"SELECT count(*), sum(hashtextextended(s::text, 0)) FROM subject s WHERE {condition}"


def _keys_digest(index: Index) -> str:
    """Depends on the order, so it also notices a row that is found under an old key."""
    values = re.sub(r" DESC( NULLS LAST)?", "", index.keys)
    ordered = f"SELECT {values} FROM subject WHERE {index.where} ORDER BY {index.keys}"
    return f"SELECT count(*), md5(string_agg(k::text, '')) FROM ({ordered}) k"


def _answer(session: Session, scan: str, query: str) -> list[tuple[Any, ...]]:
    """The answer with only that kind of scan left to the planner."""
    switches = "".join(f"SET enable_{s} = {s in _SWITCHES[scan]};" for s in _ALL_SWITCHES)
    return session.run(switches + query)


def _disagreements(session: Session, query: str, *scans: str) -> Iterator[str]:
    expected = _answer(session, _SEQUENTIAL, query)
    for scan in scans:
        if any("Seq Scan" in line for (line,) in _answer(session, scan, f"EXPLAIN {query}")):
            yield f"no index serves: {query}"
        elif (found := _answer(session, scan, query)) != expected:
            yield f"{scan} Scan gave {found}, but Seq Scan {expected}: {query}"


def contents(session: Session) -> object:
    """Equal for tables with equal rows."""
    return _answer(session, _SEQUENTIAL, _rows_digest("true"))


def problems(session: Session, shape: Shape) -> Iterator[str]:
    """Of a warm table. Index scans remove stale entries, so they come last."""
    yield from (row[0] for row in session.run("SELECT message FROM warm_check('subject') LIMIT 5"))
    for probe in shape.probes:
        query = _rows_digest(probe)
        if _answer(session, _SEQUENTIAL, query) == [(0, None)]:
            yield f"no row matches: {probe}"
        yield from _disagreements(session, query, _BITMAP)
    for index in (Index(shape.key), *shape.indexes):
        if index.method == "btree":
            yield from _disagreements(session, _keys_digest(index), _INDEX_ONLY, _PLAIN)
