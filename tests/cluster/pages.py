"""Editing the pages of a stopped cluster."""

import struct
from pathlib import Path

PAGE_SIZE = 8192
UNUSED, NORMAL, REDIRECT, DEAD = range(4)

# Places in a page's header, and in the special space of a btree or hash page.
FLAGS, LOWER, UPPER, SPECIAL, CONTENTS = 10, 12, 14, 16, 24
NEXT, LEVEL_OR_BUCKET, KIND = PAGE_SIZE - 12, PAGE_SIZE - 8, PAGE_SIZE - 4


class Page:
    """One page of a file. Each change is written at once."""

    def __init__(self, path: Path, block: int) -> None:
        self.path, self.block = path, block

    def read(self, at: int, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.block * PAGE_SIZE + at)
            return file.read(size)

    def write(self, at: int, data: bytes) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.block * PAGE_SIZE + at)
            file.write(data[: PAGE_SIZE - at])

    def get(self, form: str, at: int) -> int:
        """A number, in a format of the `struct` module."""
        return int(struct.unpack("<" + form, self.read(at, struct.calcsize(form)))[0])

    def put(self, form: str, at: int, value: int) -> None:
        self.write(at, struct.pack("<" + form, value))

    def flip(self, form: str, at: int, bits: int) -> None:
        self.put(form, at, self.get(form, at) ^ bits)

    def last_offset(self) -> int:
        return (self.get("H", LOWER) - CONTENTS) // 4

    def start(self, offset: int) -> int:
        """Where a line pointer leads."""
        return self.get("I", CONTENTS + 4 * (offset - 1)) & 0x7FFF

    def length(self, offset: int) -> int:
        return self.get("I", CONTENTS + 4 * (offset - 1)) >> 17

    def point(self, offset: int, state: int, start: int = 0, length: int = 0) -> None:
        """Sets a line pointer, which may be one past the last."""
        self.put("I", CONTENTS + 4 * (offset - 1), length << 17 | state << 15 | start)
        if offset > self.last_offset():
            self.put("H", LOWER, CONTENTS + 4 * offset)

    def address(self, at: int) -> tuple[int, int]:
        """The block and offset that are stored at `at`."""
        high, low, offset = struct.unpack("<HHH", self.read(at, 6))
        return high << 16 | low, offset

    def put_address(self, at: int, block: int, offset: int) -> None:
        self.write(at, struct.pack("<HHH", block >> 16, block & 0xFFFF, offset))

    def remove(self, offset: int) -> None:
        """Takes an index entry's line pointer out of the array."""
        at, end = CONTENTS + 4 * offset, self.get("H", LOWER)
        self.write(at - 4, self.read(at, end - at))
        self.put("H", LOWER, end - 4)

    def double(self, offset: int) -> None:
        """Lists an index entry twice."""
        at, end = CONTENTS + 4 * (offset - 1), self.get("H", LOWER)
        self.write(at + 4, self.read(at, end - at))
        self.put("H", LOWER, end + 4)


def pages_of(path: Path) -> list[Page]:
    return [Page(path, block) for block in range(path.stat().st_size // PAGE_SIZE)]
