"""Fixtures that hand out throwaway servers, and read their logs afterwards."""

import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache

import pytest
from client import Session

from harness.cluster import Cluster
from harness.installation import Installation
from harness.stage import stage

pytest.register_assert_rewrite("documents", "oracle", "workload", "upgrade.twins")

Start = Callable[..., Cluster]
Watch = Callable[[Cluster], Cluster]

SETTINGS = {
    "autovacuum": "off",
    "bgwriter_lru_maxpages": 0,  # The background writer's pins would make VACUUM skip pages.
    "deadlock_timeout": "20ms",
    "jit": "off",
    "max_connections": 30,
    "shared_buffers": "32MB",
}

# With checksums the server logs whole pages more often, which covers for a missing record.
with_and_without_checksums = pytest.mark.parametrize(
    "checksums", [True, False], ids=["checksums", "no_checksums"]
)

# SIGKILL is the only signal that a test sends.
ALARMS = re.compile(
    r"^.*(TRAP:|PANIC:|panicked at|terminated by signal (?!9:)|inconsistent page|"
    r"WARNING: .*(leak|not closed|still|page|problem in alloc)).*$",
    re.MULTILINE,
)


def without_the_extension(cluster: Cluster) -> Installation:
    return stage(cluster.installation, None, cluster.mkdir("bare").resolve())


@pytest.fixture(scope="session")
def templates() -> Iterator[Callable[[bool], Cluster]]:
    """Stopped clusters with the extension, by their checksums, since copying beats initdb."""
    with ExitStack() as clusters:

        @cache
        def make(checksums: bool) -> Cluster:
            cluster = clusters.enter_context(Cluster(checksums=checksums))
            cluster.psql("CREATE EXTENSION warm_am; CREATE EXTENSION amcheck")
            cluster.stop()
            return cluster

        yield make


@pytest.fixture
def checksums() -> bool:
    return True


@pytest.fixture
def template(templates: Callable[[bool], Cluster], checksums: bool) -> Cluster:
    return templates(checksums)


@pytest.fixture
def watch() -> Iterator[Watch]:
    """Takes charge of a cluster: it is removed after the test, and its log must hold no alarm."""
    clusters: list[Cluster] = []

    def register(cluster: Cluster) -> Cluster:
        clusters.append(cluster)
        return cluster

    yield register
    Session.close_all()
    logs = [cluster.log() for cluster in clusters]
    for cluster in clusters:
        cluster.destroy()
    for log in logs:
        print(f"--- end of a server's log ---\n{log[-3000:]}")
    assert [match[0] for log in logs for match in ALARMS.finditer(log)] == []


@pytest.fixture
def start(template: Cluster, watch: Watch) -> Start:
    """Starts a new server with the given settings."""

    def start_server(**settings: object) -> Cluster:
        cluster = watch(Cluster(template.installation.pg_config, settings={**SETTINGS, **settings}))
        subprocess.run(["cp", "-a", template.datadir, cluster.datadir], check=True)
        return cluster.start()

    return start_server
