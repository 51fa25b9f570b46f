"""Run the SQL that a README shows, as a new user would."""

from __future__ import annotations

import re
from pathlib import Path

from harness.cluster import Cluster, ClusterError

_SQL_BLOCK = re.compile(r"^ *```sql\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
_CHEAP = "the example made a WARM update"

# Runs after each block, since a later one may release the table or drop the extension.
_LOOK_FOR_WARM_UPDATES = rf"""
SELECT to_regclass('warm_stat_tables') IS NOT NULL AS warm_installed \gset
\if :warm_installed
SELECT '{_CHEAP}' FROM warm_stat_tables WHERE n_tup_warm_upd > 0 LIMIT 1;
\endif
"""


def run_example(readme: Path) -> int:
    """Run the `sql` blocks in order, in one session of a new cluster; return their number."""
    blocks = _SQL_BLOCK.findall(readme.read_text(encoding="utf-8"))
    with Cluster() as cluster:
        printed = cluster.run_psql("".join(block + _LOOK_FOR_WARM_UPDATES for block in blocks))
    if _CHEAP not in printed:
        raise ClusterError(f"the SQL in {readme} never takes the cheap path")
    return len(blocks)
