"""Judge the differences in a `regression.diffs` file against a list of allowed ones."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_TABLE_RULE = re.compile(r"[-+]{3,}")


@dataclass(frozen=True)
class Allowance:
    """Lines, starting with + or -, by which some tests may differ."""

    tests: list[str]
    reason: str
    lines: list[str]

    def covers(self, test: str, line: str) -> bool:
        return test in self.tests and any(re.fullmatch(pattern, line) for pattern in self.lines)


def read_allowances(path: Path) -> list[Allowance]:
    return [Allowance(**entry) for entry in tomllib.loads(path.read_text())["allowed"]]


def _without_layout(line: str) -> str:
    """One wider cell makes psql pad a whole table anew, which is no difference in content."""
    return "---" if _TABLE_RULE.fullmatch(line) else " ".join(line.split())


def _changed_lines(hunk: list[str]) -> Iterator[str]:
    expected = [_without_layout(line[1:]) for line in hunk if line[0] in " -"]
    actual = [_without_layout(line[1:]) for line in hunk if line[0] in " +"]
    matcher = difflib.SequenceMatcher(None, expected, actual, autojunk=False)
    for operation, from_expected, to_expected, from_actual, to_actual in matcher.get_opcodes():
        if operation != "equal":
            yield from (f"-{line}" for line in expected[from_expected:to_expected])
            yield from (f"+{line}" for line in actual[from_actual:to_actual])


def differences(diffs: str) -> dict[str, list[str]]:
    """The changed lines of each test, in order, with psql's padding taken out."""
    found: dict[str, list[str]] = {}
    for section in re.split(r"^diff ", diffs, flags=re.MULTILINE)[1:]:
        header, *hunks = re.split(r"^@@.*\n", section, flags=re.MULTILINE)
        test = Path(header.split("\n")[0].split()[-1]).stem
        found[test] = [
            line for hunk in hunks for line in _changed_lines([x for x in hunk.split("\n") if x])
        ]
    return found
