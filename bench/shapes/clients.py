"""The sessions that share a shape's work."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from bench.session import Session
from harness.cluster import Cluster


class Clients:
    def __init__(self, cluster: Cluster, dbname: str, count: int) -> None:
        self._sessions = [Session(cluster, dbname) for _ in range(count)]
        self._held = ["{}"] * count
        self._round = 0
        for session in self._sessions:  # So that none is late for the first round.
            session.query("SELECT")

    def run_round(self) -> None:
        """Returns when all have finished, and the server has their statistics."""
        count = len(self._sessions)
        with ThreadPoolExecutor(count) as pool:
            self._held = list(pool.map(self._work, range(count)))
        self._round += 1

    def _work(self, client: int) -> str:
        arguments = f"{self._round}, {client}, {len(self._sessions)}, '{self._held[client]}'"
        return self._sessions[client].query(
            f"CALL work({arguments}); SELECT FROM pg_stat_force_next_flush()"
        )

    def close(self) -> None:
        for session in self._sessions:
            session.close()
