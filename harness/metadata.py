"""Check that META.json, Cargo.toml, the control file, the SQL scripts and the packages agree."""

from __future__ import annotations

import json
import re
import sys
import tomllib
from pathlib import Path

_REQUIRED_BY_PGXN = {
    "name",
    "abstract",
    "version",
    "maintainer",
    "license",
    "provides",
    "meta-spec",
}


def _unreachable(repo: Path, target: str) -> set[str]:
    """The versions in the scripts' names from which no upgrade scripts lead to `target`."""
    scripts = [path.stem.split("--")[1:] for path in repo.glob("sql/warm_am--*.sql")]
    reaching = {target}
    for _ in scripts:
        reaching |= {versions[0] for versions in scripts if versions[-1] in reaching}
    return {version for versions in scripts for version in versions} - reaching


def _first(pattern: str, file: Path) -> str:
    return str(re.findall(pattern, file.read_text(), re.MULTILINE)[0])


def problems(repo: Path) -> list[str]:
    meta = json.loads((repo / "META.json").read_text())
    provided = meta["provides"]["warm_am"]
    versions = {
        "Cargo.toml": tomllib.loads((repo / "Cargo.toml").read_text())["package"]["version"],
        "warm_am.control": _first(r"^default_version *= *'(.*)'", repo / "warm_am.control"),
        "debian/changelog": _first(r"^warm-am \((.*)-", repo / "debian/changelog"),
        "warm_am.spec": _first(r"^Version: *(.*)", repo / "packaging/warm_am.spec"),
        "META.json": meta["version"],
        "META.json's provides": provided["version"],
    }
    found = [f"META.json lacks {key}" for key in sorted(_REQUIRED_BY_PGXN - meta.keys())]
    for name in (provided["file"], provided["docfile"]):
        if not (repo / name).is_file():
            found.append(f"META.json names {name}, which does not exist")
    if len(set(versions.values())) > 1:
        found.append(f"the versions differ: {versions}")
    for version in sorted(_unreachable(repo, versions["warm_am.control"])):
        found.append(f"no upgrade scripts lead from {version} to the default version")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(__file__).resolve().parent.parent)) or None)
