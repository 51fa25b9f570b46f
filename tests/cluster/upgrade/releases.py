"""The files of the releases and of this checkout, and putting any of them into a server."""

import os
import re
import shutil
from pathlib import Path

import pytest
from client import Session

from harness.cluster import Cluster
from harness.installation import Installation

UPGRADE = "ALTER EXTENSION warm_am UPDATE"
REASON = f"the database needs {UPGRADE}"


def _directories(installation: Installation) -> tuple[Path, Path]:
    libraries, shared = installation.config("pkglibdir"), installation.config("sharedir")
    return Path(libraries), Path(shared, "extension")


def _installed(installation: Installation) -> list[Path]:
    return [file for place in _directories(installation) for file in place.glob("warm_am*")]


def _version_in(directory: str) -> str:
    control = Path(directory, "warm_am.control").read_text()
    return re.findall(r"default_version = '(.*)'", control)[0]


RELEASES = {_version_in(each): Path(each) for each in os.environ["WARM_RELEASED"].split(":")}


def only_from(release: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("release", [release], indirect=True, scope="package")


def released_files(release: str) -> list[Path]:
    return list(RELEASES[release].iterdir())


def current_files() -> list[Path]:
    return _installed(Installation())


def install(installation: Installation, files: list[Path]) -> None:
    """As a package does it: sessions keep the library that they have loaded."""
    libraries, extensions = _directories(installation)
    for file in _installed(installation):
        file.unlink()
    for file in files:
        shutil.copy(file, libraries if file.suffix == ".so" else extensions)


def _session_with(server: Cluster, files: list[Path]) -> Session:
    install(server.installation, files)
    session = Session(server)
    session.run("LOAD 'warm_am'")
    return session


def old_session(server: Cluster) -> Session:
    """Installs the server's first release, and returns a session that has loaded its library."""
    return _session_with(server, released_files(str(server.settings["cluster_name"])))


def new_session(server: Cluster) -> Session:
    """Installs this checkout's build, and returns a session that has loaded its library."""
    return _session_with(server, current_files())


def version(session: Session) -> str:
    return str(session.value("SELECT extversion FROM pg_extension WHERE extname = 'warm_am'"))


def verdict(session: Session, index: str, table: str = "t") -> tuple[bool, str]:
    """Whether warm_indexes calls an index cheap, and the reason that it gives."""
    query = "SELECT is_cheap, reason FROM warm_indexes(%s) WHERE index = %s::regclass"
    [(is_cheap, reason)] = session.run(query, table, index)
    return is_cheap, reason or ""
