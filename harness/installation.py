"""A PostgreSQL installation, as its pg_config describes it."""

from __future__ import annotations

import os
import shutil
import subprocess
from functools import cached_property
from pathlib import Path


class Installation:
    """The server named by `pg_config` (or its directory); by default, by $PG_CONFIG."""

    def __init__(self, pg_config: str | Path | None = None) -> None:
        wanted = str(pg_config or os.environ.get("PG_CONFIG") or "pg_config")
        if os.path.isdir(wanted):
            wanted = os.path.join(wanted, "pg_config")
        found = shutil.which(wanted)
        if found is None:
            raise FileNotFoundError(f"{wanted} not found: set PG_CONFIG to a server's pg_config")
        self.pg_config = Path(found).absolute()

    def config(self, option: str) -> str:
        """What `pg_config --OPTION` prints."""
        return subprocess.check_output([self.pg_config, f"--{option}"], text=True).strip()

    @cached_property
    def bindir(self) -> Path:
        return Path(self.config("bindir"))

    @cached_property
    def major(self) -> int:
        return int(self.config("version").split()[1][:2])

    @cached_property
    def from_conda(self) -> bool:
        return "conda" in self.config("cc")

    @cached_property
    def private_libdir(self) -> Path | None:
        """Where the installation keeps libraries such as libpq, unless it uses the system's."""
        libdir = Path(self.config("libdir"))
        shared = libdir.parts[:3] in (("/", "usr", "lib"), ("/", "usr", "lib64"))
        return libdir if libdir.is_dir() and not shared else None

    @cached_property
    def loader_env(self) -> dict[str, str]:
        """What lets a moved installation find its libraries. Conda's finds them by itself."""
        if self.private_libdir is None or self.from_conda:
            return {}
        inherited = os.environ.get("LD_LIBRARY_PATH")
        path = [str(self.private_libdir), *([inherited] if inherited else [])]
        return {"LD_LIBRARY_PATH": os.pathsep.join(path)}

    def has_extension(self, name: str) -> bool:
        return Path(self.config("sharedir"), "extension", f"{name}.control").exists()

    def program(self, name: str | Path) -> str:
        """This installation's program of that name, or else the name as it is."""
        if (self.bindir / name).exists():
            return str(self.bindir / name)
        tests = Path(self.config("pgxs")).parent.parent / "test"
        for folder in (tests / "regress", tests / "isolation"):
            if (folder / name).exists():
                return str(folder / name)
        return str(name)
