"""How long, how often and on how much data the scenarios run."""

from __future__ import annotations

from dataclasses import dataclass

from bench.workload import Case, Step, Variant

FULL_STRETCH = 6
QUICK_SCALE = 0.01
QUICK_TRANSACTIONS = 64


@dataclass(frozen=True)
class Options:
    preset: str = "full"  # Or "short", or "quick".
    duration: int | None = None
    rounds: int | None = None
    scale: float = 1.0
    warm_method: str = "warm"  # With "heap", every ratio shows the noise alone.

    def rounds_of(self, case: Case, variant: Variant) -> int:
        if variant.is_limit:
            return 1
        if self.preset == "quick":
            return self.rounds or 1
        return self.rounds or max(case.rounds, case.full_rounds if self.preset == "full" else 1)

    def length_of(self, step: Step) -> tuple[str, int]:
        """The argument that ends a pgbench run: seconds, or transactions for each client."""
        if step.transactions:
            return "--transactions", step.transactions
        if self.duration:
            return "--time", self.duration
        if self.preset == "full":
            return "--time", step.full_seconds or step.seconds * FULL_STRETCH
        if self.preset == "short":
            return "--time", step.seconds
        return "--transactions", max(2, QUICK_TRANSACTIONS // (step.clients * step.operations))
