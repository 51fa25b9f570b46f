"""A psql session that stays open, so that a query costs no new process or backend."""

from __future__ import annotations

import contextlib
import subprocess

from harness.cluster import Cluster, ClusterError

_END = "-- end of answer --"


class Session:
    def __init__(self, cluster: Cluster, dbname: str = "postgres") -> None:
        pipe = subprocess.PIPE
        args = ("-XAtq", "-v", "ON_ERROR_STOP=1", "-d", dbname)
        self._psql = cluster.popen("psql", *args, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT)

    def query(self, sql: str) -> str:
        """The rows of the statements, as `a|b` lines. An error raises, and ends the session."""
        assert self._psql.stdin and self._psql.stdout
        with contextlib.suppress(BrokenPipeError):  # Then psql's last words say why.
            self._psql.stdin.write(f"{sql};\n\\echo {_END}\n")
            self._psql.stdin.flush()
        answer = ""
        for line in self._psql.stdout:
            if line.rstrip() == _END:
                return answer.strip()
            answer += line
        raise ClusterError(f"psql failed on: {sql[:200]}\n{answer}")

    def close(self) -> None:
        self._psql.terminate()
        self._psql.communicate()
