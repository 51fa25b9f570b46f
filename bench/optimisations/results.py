"""The counts with each optimisation off and on, their JSON file and their table."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.optimisations.catalog import OPTIMISATIONS, workloads_of
from bench.optimisations.workloads import workloads
from bench.tables import NONE, table

FILE_NAME = "optimisations.json"
COUNTS = {
    "instructions": "Instructions",
    "buffers": "Buffers",
    "reads": "Reads",
    "wal_bytes": "WAL",
    "bytes": "Size",
}
# Below these, a few blocks or records would make a large percentage.
_LEAST = {"buffers": 1000, "reads": 1000, "wal_bytes": 100_000}


@dataclass(frozen=True)
class Trial:
    optimisation: str
    workload: str
    date: str
    server: str
    off: dict[str, int]
    on: dict[str, int]

    def saving(self, count: str) -> float | None:
        """The share of a count that goes when the optimisation is switched on."""
        off, on = self.off.get(count, 0), self.on.get(count, 0)
        return 1 - on / off if off and max(off, on) >= _LEAST.get(count, 0) else None


def load(folder: Path, newer: Iterable[Trial] = ()) -> list[Trial]:
    """The latest of each trial that the catalog has, in its order."""
    path = folder / FILE_NAME
    saved = [Trial(**data) for data in json.loads(path.read_text())] if path.exists() else []
    latest = {(trial.optimisation, trial.workload): trial for trial in (*saved, *newer)}
    listed = ((name, w) for name in OPTIMISATIONS for w in workloads_of(name))
    return [latest[key] for key in listed if key in latest]


def save(folder: Path, trial: Trial) -> None:
    lines = ",\n".join(json.dumps(asdict(each)) for each in load(folder, [trial]))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILE_NAME).write_text(f"[\n{lines}\n]\n")


def savings_table(trials: Iterable[Trial]) -> str:
    rows, previous, known = [], None, workloads(1)
    for trial in trials:
        name = trial.optimisation
        label = "" if name == previous else f"{OPTIMISATIONS[name][0]} (`{name}`)"
        savings = (NONE if (s := trial.saving(c)) is None else f"{s:z.1%}" for c in COUNTS)
        rows.append([label, known[trial.workload].title, *savings])
        previous = name
    return table(["Optimisation", "Work", *COUNTS.values()], rows, padded=False)
