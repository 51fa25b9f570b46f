"""What the commands share: argument types, and how they end."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

import psycopg2.extras

from harness.cluster import ClusterError


def positive_integer(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def run_command(name: str, main: Callable[[], None]) -> None:
    """Run `main`, and end with a message in place of a traceback."""
    psycopg2.extensions.set_wait_callback(psycopg2.extras.wait_select)  # Ctrl-C cancels a query.
    try:
        main()
    except (KeyboardInterrupt, psycopg2.extensions.QueryCanceledError):
        sys.exit(130)
    except (ClusterError, OSError, psycopg2.Error) as error:
        sys.exit(f"{name}: {error}")
