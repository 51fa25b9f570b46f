"""The sessions that share a shape's work."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from harness.cluster import Cluster


class Clients:
    def __init__(self, cluster: Cluster, dbname: str, count: int) -> None:
        self._sessions = [cluster.connect(dbname) for _ in range(count)]
        self._held: list[list[str]] = [[] for _ in range(count)]
        self._round = 0

    def run_round(self) -> None:
        """Returns when all have finished, and the server has their statistics."""
        count = len(self._sessions)
        with ThreadPoolExecutor(count) as pool:
            self._held = list(pool.map(self._work, range(count)))
        self._round += 1

    def _work(self, client: int) -> list[str]:
        script = "CALL work(%s, %s, %s, %s); SELECT FROM pg_stat_force_next_flush()"
        arguments = (self._round, client, len(self._sessions), self._held[client])
        return list(self._sessions[client].value(script, *arguments))

    def close(self) -> None:
        for session in self._sessions:
            session.close()
