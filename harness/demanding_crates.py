"""Read `cargo metadata`, and print the directory of each crate that asks for a newer Rust."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path


def _release(text: str) -> list[int]:
    """The major and minor number of the first version in `text`."""
    return [int(number) for number in re.findall(r"\d+", text)[:2]]


def main() -> None:
    installed = _release(subprocess.check_output(["rustc", "--version"], text=True))
    for package in json.load(sys.stdin)["packages"]:
        if _release(package["rust_version"] or "") > installed:
            print(Path(package["manifest_path"]).parent)


if __name__ == "__main__":
    main()
