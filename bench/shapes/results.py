"""What was measured of the shapes, and its JSON file."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

FILE_NAME = "shapes.json"


@dataclass(frozen=True)
class Cost:
    """One table's counts over the measured rounds, and its state after them."""

    wal_bytes: int
    buffers: int
    updates: int
    hot_updates: int
    warm_updates: int  # This and the next are counted for warm tables only.
    page_full_updates: int
    table_bytes: int
    index_bytes: int
    fillfactor: int


@dataclass(frozen=True)
class Comparison:
    shape: str
    clients: int
    date: str
    hardware: str
    server: str
    heap: Cost
    warm: Cost

    @property
    def wal_saving(self) -> float:
        return self.heap.wal_bytes / self.warm.wal_bytes


def load(folder: Path) -> list[Comparison]:
    path = folder / FILE_NAME
    return [
        Comparison(**{**data, "heap": Cost(**data["heap"]), "warm": Cost(**data["warm"])})
        for data in (json.loads(path.read_text()) if path.exists() else [])
    ]


def save(folder: Path, measured: Iterable[Comparison]) -> None:
    """Results of other shapes, and of other numbers of clients, are kept."""
    latest = {(each.shape, each.clients): each for each in (*load(folder), *measured)}
    lines = ",\n".join(json.dumps(asdict(latest[key])) for key in sorted(latest))
    (folder / FILE_NAME).write_text(f"[\n{lines}\n]\n")
