"""Fixtures that hand out throwaway servers, and read their logs afterwards."""

import re
import subprocess
from collections.abc import Callable, Iterator

import pytest
from client import Session

from harness.cluster import Cluster
from harness.installation import Installation
from harness.stage import stage

pytest.register_assert_rewrite("oracle", "workload", "upgrade.twins")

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

# SIGKILL is the only signal that a test sends.
ALARMS = re.compile(
    r"^.*(TRAP:|PANIC:|panicked at|terminated by signal (?!9:)|inconsistent page|"
    r"WARNING: .*(leak|not closed|still|page|problem in alloc)).*$",
    re.MULTILINE,
)


def without_the_extension(cluster: Cluster) -> Installation:
    return stage(cluster.installation, None, cluster.mkdir("bare").resolve())


@pytest.fixture(scope="session")
def template() -> Iterator[Cluster]:
    """A stopped cluster with checksums and the extension, since copying beats initdb."""
    with Cluster(checksums=True) as cluster:
        cluster.psql("CREATE EXTENSION warm_am; CREATE EXTENSION amcheck")
        cluster.stop()
        yield cluster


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
