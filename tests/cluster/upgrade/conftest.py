"""Servers that start out with the last release, in installations that a test may change."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from conftest import Start

from harness.cluster import Cluster
from harness.installation import Installation
from harness.stage import stage
from upgrade.releases import install, released_files


@contextmanager
def _private_installation() -> Iterator[Installation]:
    with tempfile.TemporaryDirectory(prefix="warm-server-") as target:
        installation = stage(Installation(), None, Path(target).resolve())
        install(installation, released_files())
        yield installation


@pytest.fixture(scope="package")
def template() -> Iterator[Cluster]:
    with _private_installation() as own, Cluster(own.pg_config, checksums=True) as cluster:
        cluster.psql("CREATE EXTENSION warm_am; CREATE EXTENSION amcheck")
        cluster.stop()
        yield cluster


@pytest.fixture(scope="package")
def old_installation() -> Iterator[Installation]:
    """Another machine's, which keeps the release."""
    with _private_installation() as installation:
        yield installation


@pytest.fixture
def server(template: Cluster, start: Start) -> Cluster:
    install(template.installation, released_files())
    return start()
