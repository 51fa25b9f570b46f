"""Run a server under valgrind's memcheck, and pick out the reports that blame our library.

A server that was not built for valgrind draws reports of its own, mostly for padding that it
writes to the WAL. Our callbacks are in many of those stacks, so a frame of ours is not enough.
"""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from harness.cluster import Cluster, ClusterError, Settings

LIBRARY = "warm_am.so"
PASSING_HOOKS = ("warm_am::am::hooks::on_command ", "warm_am::am::hooks::on_start ")
OPTIONS = (
    "--tool=memcheck",
    "--leak-check=no",
    "--show-leak-kinds=none",  # XML output turns the leak check back on.
    "--track-origins=yes",
    "--error-limit=no",
    "--num-callers=40",
    "--vgdb=no",
    "--xml=yes",
)
RECORD_CHECK = "ClientCheck"
# Reports of a value that was never set. All others are of memory that is not ours to touch.
UNINITIALISED = ("UninitCondition", "UninitValue", "SyscallParam", RECORD_CHECK)
# Code such as memcmp and malloc, which only does what its caller asks.
RUNTIME = re.compile(r"vgpreload_|libc[.-]")
FRAMES_SHOWN = 12


@dataclass(frozen=True)
class Frame:
    binary: str
    place: str

    @staticmethod
    def parse(frame: ElementTree.Element) -> Frame:
        binary = Path(frame.findtext("obj", "")).name
        file, line = frame.findtext("file"), frame.findtext("line")
        source = f"{file}:{line}" if file else binary
        return Frame(binary, f"{frame.findtext('fn', '?')} ({source})")


Stack = tuple[Frame, ...]


def _ends_in_library(stack: Stack) -> bool:
    callers = (frame.binary for frame in stack if not RUNTIME.match(frame.binary))
    return next(callers, None) == LIBRARY


def _is_under_our_call(stack: Stack) -> bool:
    """Every statement passes through a hook of ours, which hands it on as it came."""
    ours = (frame.place for frame in stack if frame.binary == LIBRARY)
    return _ends_in_library(stack) or any(not place.startswith(PASSING_HOOKS) for place in ours)


def _writes_wal(stack: Stack) -> bool:
    """A stripped server names only the functions that it exports."""
    named = (frame.place for frame in stack[1:] if not frame.place.startswith("?"))
    return next(named, "").startswith("XLog")


@dataclass(frozen=True)
class Report:
    kind: str
    # The fault, and then where its memory came from.
    stacks: tuple[Stack, ...]

    @staticmethod
    def parse(xml: str) -> Report:
        error = ElementTree.fromstring(xml)
        stacks = (tuple(map(Frame.parse, stack)) for stack in error.iterfind("stack"))
        return Report(error.findtext("kind", ""), tuple(stacks))

    @property
    def blames_library(self) -> bool:
        """We used or made the uninitialised value, or the bad access came about under our call."""
        if self.kind == "SyscallParam" and _writes_wal(self.stacks[0]):
            return False  # A checksum's origin says nothing. check_wal.c has seen its record.
        if self.kind in UNINITIALISED:
            return any(map(_ends_in_library, self.stacks))
        return any(map(_is_under_our_call, self.stacks))

    def __str__(self) -> str:
        stacks = ("".join(f"\n    {f.place}" for f in s[:FRAMES_SHOWN]) for s in self.stacks)
        return self.kind + "\n  on memory from".join(stacks)


def _build_record_check(cluster: Cluster) -> Path:
    source, library = Path(__file__).with_name("check_wal.c"), cluster.mkdir("lib") / "check_wal.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-g", source, "-o", library], check=True)
    return cluster.own(library)


@contextmanager
def server(settings: Settings, reports: Path) -> Iterator[Cluster]:
    """A running cluster. Afterwards `reports` holds a file for each of its processes."""
    cluster = Cluster(settings=settings)
    output = cluster.mkdir("memcheck")
    preload = f"LD_PRELOAD={_build_record_check(cluster)}"
    cluster.launcher = ("env", preload, "valgrind", *OPTIONS, f"--xml-file={output}/%p.xml")
    with cluster:
        yield cluster
        cluster.stop()
        shutil.copytree(output, reports, dirs_exist_ok=True)


def judge(reports: Path) -> bool:
    """Print the reports that blame the library, and return whether there are none."""
    files = sorted(reports.glob("*.xml"))
    if not files:
        raise ClusterError(f"valgrind left nothing in {reports}")
    # A process that was killed leaves its document unfinished, so each report is parsed alone.
    found = {
        Report.parse(xml)
        for file in files
        for xml in re.findall("<error>.*?</error>", file.read_text(errors="replace"), re.DOTALL)
    }
    # Some of the server's own records have undefined padding.
    if not any(report.kind == RECORD_CHECK for report in found):
        raise ClusterError("valgrind saw no WAL record, so check_wal.c does not work here")
    ours = dict.fromkeys(str(report) for report in found if report.blames_library)
    print(*ours, sep="\n\n")
    others = sum(not report.blames_library for report in found)
    print(f"valgrind: {len(ours)} reports blame {LIBRARY}, {others} the server; see {reports}")
    return not ours
