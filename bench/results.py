"""What was measured, the figures derived from it, and its JSON file for each scenario."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench.workload import Variant

DEFAULT_FOLDER = Path(__file__).parent / "results"


class Tick(NamedTuple):
    second: float
    rate: float
    warm_share: float | None


@dataclass(frozen=True)
class Sample:
    """One step, on one variant, in one round. Sizes are in bytes."""

    operations: int
    seconds: float
    wal_bytes: int
    page_images: int
    updates: int
    warm_updates: int
    autovacuums: int
    checkpoints: int
    table_bytes: int
    table_growth: int
    index_bytes: int
    index_growth: int
    peak_memory: int
    trace: list[Tick]
    blocks_read: int = 0  # These two are counted for a VACUUM on a cold server.
    blocks_dirtied: int = 0


Metric = Callable[[Sample], float]


def rate(sample: Sample) -> float:
    return sample.operations / sample.seconds


def wal_each(sample: Sample) -> float:
    return sample.wal_bytes / sample.operations


def times(ratio: float) -> str:
    """Two digits: a third differs from run to run."""
    return f"{ratio:.1f}×" if ratio < 9.95 else f"{float(f'{ratio:.2g}'):.0f}×"


class Ratio(NamedTuple):
    median: float
    low: float
    high: float

    def __str__(self) -> str:
        low, high = (times(each).removesuffix("×") for each in (self.low, self.high))
        return times(self.median) + (f" ({low}–{high})" if low != high else "")


@dataclass
class Figure:
    """The samples of one step of one case: for each variant, a sample a round."""

    case: str
    step: str
    unit: str
    rows: int
    clients: int
    samples: dict[Variant, list[Sample]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f"{self.case}: {self.step}"

    def median(self, variant: Variant, metric: Metric) -> float:
        return median(map(metric, self.samples[variant]))

    def ratio(self, over: Variant, under: Variant, metric: Metric) -> Ratio | None:
        # Pairing within a round cancels slow drift. A limit may have run in the first rounds only.
        pairs = zip(self.samples.get(over, []), self.samples.get(under, []), strict=False)
        ratios = [metric(a) / metric(b) for a, b in pairs if metric(b)]
        return Ratio(median(ratios), min(ratios), max(ratios)) if ratios else None

    def speedup(self, variant: Variant = Variant.WARM) -> Ratio | None:
        return self.ratio(variant, Variant.HEAP, rate)

    def wal_saving(self, variant: Variant = Variant.WARM) -> Ratio | None:
        """How many times less WAL than heap; None for a step that only reads."""
        if self.median(Variant.HEAP, wal_each) < 1:
            return None
        return self.ratio(Variant.HEAP, variant, wal_each)

    def warm_share(self) -> float | None:
        return warm_share(self.samples[Variant.WARM])


def warm_share(samples: Sequence[Sample]) -> float | None:
    updates = sum(sample.updates for sample in samples)
    return sum(sample.warm_updates for sample in samples) / updates if updates else None


@dataclass
class Result:
    """One run of one scenario."""

    scenario: str
    title: str
    date: str
    hardware: str
    server: str
    preset: str
    settings: dict[str, str]
    notes: list[str]
    seconds: float = 0
    figures: list[Figure] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.scenario}.json").write_text(json.dumps(asdict(self)) + "\n")


def _figure(data: dict[str, Any]) -> Figure:
    samples = {
        Variant(variant): [Sample(**{**s, "trace": [Tick(*t) for t in s["trace"]]}) for s in rounds]
        for variant, rounds in data["samples"].items()
    }
    return Figure(**{**data, "samples": samples})


def load(folder: Path, scenarios: Sequence[str]) -> list[Result]:
    """The latest results of those scenarios that have any."""
    paths = (folder / f"{name}.json" for name in scenarios)
    files = (json.loads(path.read_text()) for path in paths if path.exists())
    return [Result(**{**data, "figures": [*map(_figure, data["figures"])]}) for data in files]
