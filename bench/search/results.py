"""What a search has found, its JSON file and its table."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.tables import NONE, table

FILE_NAME = "search.json"
COUNTS = {
    "instructions": "Instructions",
    "buffers": "Buffers",
    "wal_bytes": "WAL",
    "locks": "Locks",
}
# Less than this on both twins is a fixed cost, and makes no ratio.
_LEAST = {"instructions": 1, "buffers": 500, "wal_bytes": 20_000, "locks": 1}
# The instructions of the updates before a statement, counted at the large size if that loses.
STATE = "state_instructions"
NOTICEABLE = 0.9
SHOWN = 12
Counts = dict[str, int]


@dataclass(frozen=True)
class Finding:
    """Each twin has its counts at the small size, and at the large."""

    seed: int
    number: int
    date: str
    server: str
    statement: str
    state: str
    table: str
    heap: list[Counts]
    warm: list[Counts]

    def ratio(self, count: str, size: int = -1) -> float | None:
        """Heap's cost divided by warm's."""
        heap, warm = (twin[size].get(count, 0) for twin in (self.heap, self.warm))
        return heap / max(warm, 1) if max(heap, warm) >= _LEAST[count] else None

    @property
    def with_state(self) -> float | None:
        """The same for the instructions of the statement and of the updates before it."""
        heap, warm = self.heap[-1], self.warm[-1]
        if STATE not in heap:
            return None
        return (heap[STATE] + heap["instructions"]) / (warm[STATE] + warm["instructions"])

    @property
    def worst(self) -> float:
        """In instructions, at either size."""
        return min(self.ratio("instructions", size) or 0 for size in (0, 1))


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.worst)


def load(folder: Path) -> list[Finding]:
    path = folder / FILE_NAME
    return [Finding(**data) for data in json.loads(path.read_text())] if path.exists() else []


def save(folder: Path, findings: Sequence[Finding]) -> None:
    """The findings of other cases are kept."""
    latest = {(each.seed, each.number): each for each in (*load(folder), *findings)}
    lines = ",\n".join(json.dumps(asdict(latest[case])) for case in sorted(latest))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILE_NAME).write_text(f"[\n{lines}\n]\n")


def ratios(finding: Finding) -> list[str]:
    def cell(*found: float | None) -> str:
        return ", ".join(NONE if ratio is None else f"{ratio:.2f}" for ratio in found)

    both_sizes = (cell(finding.ratio(count, 0), finding.ratio(count, 1)) for count in COUNTS)
    return [*both_sizes, cell(finding.with_state)]


def findings_table(findings: Iterable[Finding]) -> str:
    rows = [
        [
            f"{each.statement}, {each.state}",
            f"With {each.table}",
            *ratios(each),
            f"{each.seed}/{each.number}",
        ]
        for each in findings
    ]
    header = ["Work", "Table", *COUNTS.values(), "With the updates", "Case"]
    return table(header, rows, padded=False)


def summary(findings: Sequence[Finding]) -> str:
    """Of findings that come worst first."""
    runs = sorted({f"Counted on {each.date}: {each.server}." for each in findings})
    losses = sum(each.worst < NOTICEABLE for each in findings)
    count = f"Of {len(findings)} cases, {losses} fall below {NOTICEABLE} in instructions."
    return "\n".join([findings_table(findings[:SHOWN]), "", count, *runs])


def worst_loss(findings: Sequence[Finding]) -> str:
    return "".join(
        f"Untuned work can lose more. In the worst of {len(findings)} random cases, warm took"
        f" {1 / worst.worst:.1f} times heap's instructions: {worst.statement[0].lower()}"
        f"{worst.statement[1:]}, {worst.state}."
        for worst in findings[:1]
    )
