"""Servers that start out with a release, in installations that a test may change."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import Start

from harness.cluster import Cluster
from harness.installation import Installation
from harness.stage import stage
from upgrade.releases import RELEASES, install, released_files


@contextmanager
def _private_installation(release: str) -> Iterator[Installation]:
    with tempfile.TemporaryDirectory(prefix="warm-server-") as target:
        installation = stage(Installation(), None, Path(target).resolve())
        install(installation, released_files(release))
        yield installation


@pytest.fixture(scope="package", params=RELEASES)
def release(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="package")
def template(release: str) -> Iterator[Cluster]:
    with _private_installation(release) as own, Cluster(own.pg_config, checksums=True) as cluster:
        cluster.psql("CREATE EXTENSION warm_am; CREATE EXTENSION amcheck")
        cluster.stop()
        yield cluster


@pytest.fixture(scope="package")
def old_installation(release: str) -> Iterator[Installation]:
    """Another machine's, which keeps the release."""
    with _private_installation(release) as installation:
        yield installation


@pytest.fixture
def server(release: str, template: Cluster, start: Start) -> Cluster:
    install(template.installation, released_files(release))
    return start(cluster_name=release)
