"""Fixtures that hand out throwaway servers, and read their logs afterwards."""

import re
import shutil

import pytest
from client import Session

from harness.cluster import Cluster

pytest.register_assert_rewrite("oracle", "workload")

SETTINGS = {
    "autovacuum": "off",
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


@pytest.fixture(scope="session")
def template():
    """A stopped cluster with checksums and the extension, since copying beats initdb."""
    with Cluster(checksums=True) as cluster:
        cluster.psql("CREATE EXTENSION warm_am; CREATE EXTENSION amcheck")
        cluster.stop()
        yield cluster


@pytest.fixture
def watch():
    """Takes charge of a cluster: it is removed after the test, and its log must hold no alarm."""
    clusters = []

    def register(cluster):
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
def start(template, watch):
    """Starts a new server with the given settings."""

    def start_server(**settings):
        cluster = watch(Cluster(settings={**SETTINGS, **settings}))
        shutil.copytree(template.datadir, cluster.datadir)
        cluster.own(cluster.datadir)
        return cluster.start()

    return start_server
