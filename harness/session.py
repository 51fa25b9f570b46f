"""A connection to a server, which runs scripts."""

from __future__ import annotations

import re
from typing import Any

import psycopg2
from psycopg2.extensions import new_type, register_type, string_types

# Up to a semicolon that is outside quotes, dollar quotes and `--` comments.
_STATEMENT = re.compile(r"""(?:'[^']*'|"[^"]*"|(\$\w*\$).*?\1|--[^\n]*|[^;])+""", re.S)
_AS_TEXT = new_type(tuple(string_types), "AS_TEXT", lambda text, _cursor: text)


def statements(script: str) -> list[str]:
    return [text for found in _STATEMENT.finditer(script) if (text := found[0].strip())]


class Session:
    """In autocommit mode. With `as_text`, values stay as the server prints them."""

    def __init__(self, dsn: str, *, as_text: bool = False) -> None:
        self._connection = psycopg2.connect(dsn)
        self._connection.autocommit = True
        if as_text:
            register_type(_AS_TEXT, self._connection)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def run(self, script: str, *parameters: object) -> list[tuple[Any, ...]]:
        """The rows of all statements. Each is sent alone, or they would be one transaction."""
        rows = []
        with self._connection.cursor() as cursor:
            if parameters:
                script = cursor.mogrify(script, parameters).decode()
            for statement in statements(script):
                cursor.execute(statement)
                rows += cursor.fetchall() if cursor.description else []
        return rows

    def value(self, script: str, *parameters: object) -> Any:
        [(value,)] = self.run(script, *parameters)
        return value

    def integers(self, expressions: dict[str, str], source: str = "") -> dict[str, int]:
        """The value of each expression, by its name. `source` is a FROM clause of one row."""
        [row] = self.run(f"SELECT {', '.join(expressions.values())} {source}")
        return {name: int(value or 0) for name, value in zip(expressions, row, strict=True)}
