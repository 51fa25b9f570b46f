"""The peak private memory of the server processes that a run starts."""

from __future__ import annotations

import os
import re
import threading
from pathlib import Path


def _status(pid: str, field: str) -> int:
    try:
        found = re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)
    except (OSError, UnicodeDecodeError):
        return 0
    return int(found[1]) if found else 0


class MemoryWatch:
    """Samples RssAnon, which unlike the kernel's own peak leaves out shared buffers."""

    def __init__(self, postmaster: int) -> None:
        self.peak_bytes = 0
        self._postmaster = postmaster
        self._seen = set(os.listdir("/proc"))
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> MemoryWatch:
        self._thread.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        children: list[str] = []
        pause = 0.005  # Often at first, for short runs; then seldom, to leave the cores alone.
        while not self._done.wait(pause):
            pause = min(pause * 1.5, 0.25)
            new = set(os.listdir("/proc")) - self._seen
            self._seen |= new
            children += [pid for pid in new if _status(pid, "PPid") == self._postmaster]
            sizes = {pid: 1024 * _status(pid, "RssAnon") for pid in children}
            children = [pid for pid in children if sizes[pid]]
            self.peak_bytes = max([self.peak_bytes, *sizes.values()])
