"""Try an installed package: its library has the right version, and runs the README's SQL.

python3 -m harness.packaged README VERSION
"""

from __future__ import annotations

import sys
from pathlib import Path

from harness.cluster import Cluster
from harness.readme import run_example


def main(readme: str, version: str) -> None:
    with Cluster() as cluster:
        loaded = cluster.psql("CREATE EXTENSION warm_am; SELECT warm_version()")
    if loaded != version:
        sys.exit(f"error: the library is {loaded}, not {version}")
    print(f"warm_am {loaded} ran {run_example(Path(readme))} SQL blocks of {readme}")


if __name__ == "__main__":
    main(*sys.argv[1:])
