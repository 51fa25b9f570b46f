"""The counts, and their JSON file."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

FILE_NAME = "instructions.json"


@dataclass(frozen=True)
class Count:
    work: str
    date: str
    server: str
    heap: int
    warm: int

    @property
    def saving(self) -> float:
        return self.heap / self.warm


def load(folder: Path) -> dict[str, Count]:
    path = folder / FILE_NAME
    saved = json.loads(path.read_text()) if path.exists() else []
    return {data["work"]: Count(**data) for data in saved}


def save(folder: Path, counts: Iterable[Count]) -> None:
    """The counts of other work are kept."""
    latest = load(folder) | {count.work: count for count in counts}
    lines = ",\n".join(json.dumps(asdict(latest[name])) for name in sorted(latest))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILE_NAME).write_text(f"[\n{lines}\n]\n")
