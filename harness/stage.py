"""Run a command against a private copy of a server's installation.

    python3 -m harness.stage --overlay DESTDIR [--export VARIABLE] PG_CONFIG COMMAND...

The copy lies in the temporary directory, where the unprivileged user of `harness.cluster` can
read it, and is removed afterwards. It holds what `make install DESTDIR=...` put in the overlay,
so the real installation is never written to.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.installation import Installation

_NOT_NEEDED = shutil.ignore_patterns("*.a", "bitcode", "doc", "man", "terminfo", "warm_am*")


def _rewrite_conda_prefix(program: Path, old: Path, new: Path) -> None:
    """Move the paths compiled into one of conda's programs.

    Other builds find their files relative to the executable. Conda instead writes the prefix
    into each string at install time, over a long placeholder, and pads the string with NULs.
    """
    old_prefix, new_prefix = os.fsencode(old), os.fsencode(new)

    def move(match: re.Match[bytes]) -> bytes:
        moved = match[0].rstrip(b"\0").replace(old_prefix, new_prefix)
        if len(moved) >= len(match[0]):
            raise SystemExit(f"error: {new} is too long a prefix for {program.name}; set TMPDIR")
        return moved.ljust(len(match[0]), b"\0")

    image = program.read_bytes()
    if image.startswith(b"\x7fELF") and old_prefix in image:
        program.chmod(0o755)
        program.write_bytes(re.sub(re.escape(old_prefix) + rb"[^\0]*\0+", move, image))


def stage(server: Installation, overlay: Path | None, target: Path) -> Installation:
    """Copy `server`, but for the extension, into `target`, and lay `overlay` over the copy."""
    directories = {Path(server.config(name)) for name in ("bindir", "pkglibdir", "sharedir")}
    prefix = Path(os.path.commonpath(directories))
    if server.private_libdir is not None:
        directories.add(server.private_libdir)

    for directory in sorted(directories):
        if not any(parent in directories for parent in directory.parents):
            copy = target / directory.relative_to(prefix)
            shutil.copytree(directory, copy, symlinks=True, ignore=_NOT_NEEDED)
    bindir = target / server.bindir.relative_to(prefix)
    if server.from_conda:
        for program in bindir.iterdir():
            if program.is_file() and not program.is_symlink():
                _rewrite_conda_prefix(program, prefix, target)

    staged = Installation(bindir)
    for used in (staged.config("pkglibdir"), staged.config("sharedir") + "/extension"):
        if not Path(used).resolve().is_relative_to(target):
            raise SystemExit(f"error: a copy of {server.pg_config} would still use {used}")
    if overlay is not None:
        shutil.copytree(overlay / prefix.relative_to("/"), target, dirs_exist_ok=True)
    subprocess.check_call(["chmod", "-R", "u+w,a+rX", target])
    return staged


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--overlay", type=Path, required=True)
    parser.add_argument("--export", default="PG_CONFIG", help="names the copy's pg_config")
    parser.add_argument("pg_config")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="warm-server-") as target:
        staged = stage(Installation(args.pg_config), args.overlay, Path(target).resolve())
        env = {**os.environ, args.export: str(staged.pg_config)}
        with subprocess.Popen(args.command, env=env) as command:
            # The copy must outlive the command, which needs it to stop its clusters.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, lambda *_: command.terminate())
            return command.wait()


if __name__ == "__main__":
    sys.exit(main())
