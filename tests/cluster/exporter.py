"""postgres_exporter, with the queries that we ship."""

import shutil
import socket
import subprocess
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import pytest

from harness.cluster import Cluster, wait_until

CONTRIB = Path(__file__).parents[2] / "contrib"
PROGRAM = shutil.which("prometheus-postgres-exporter") or shutil.which("postgres_exporter")

needs_exporter = pytest.mark.skipif(not PROGRAM, reason="postgres_exporter is not installed")


def scrape(server: Cluster, role: str) -> list[str]:
    """The lines of its page of metrics."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    queries = CONTRIB / "postgres_exporter.yaml"
    process = subprocess.Popen(
        [PROGRAM, f"--web.listen-address={address}", f"--extend.query-path={queries}"],
        env={"DATA_SOURCE_NAME": f"{server.dsn()} user={role} sslmode=disable"},
    )
    lines = []

    def has_answered() -> bool:
        try:
            with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as page:
                lines.extend(page.read().decode().splitlines())
        except URLError:
            assert process.poll() is None
        return bool(lines)

    try:
        wait_until(has_answered, "the exporter")
    finally:
        process.kill()
        process.wait()
    return lines
