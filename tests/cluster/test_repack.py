"""pg_repack swaps files between tables without looking at their access methods."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import workload
from conftest import Start
from oracle import assert_sound, assert_vacuum_cleans

from harness.installation import Installation

pytestmark = pytest.mark.skipif(
    not (
        Installation().has_extension("pg_repack")
        and shutil.which(Installation().program("pg_repack"))
    ),
    reason="pg_repack is not installed for this server",
)

# Holds pg_repack after it has copied the rows, so that it must replay later changes on its copy.
PAUSE = """
    CREATE FUNCTION pause() RETURNS event_trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); END';
    CREATE EVENT TRIGGER pause ON ddl_command_end WHEN TAG IN ('CREATE INDEX')
        EXECUTE FUNCTION pause();
    SELECT pg_advisory_lock(1)
"""


@pytest.mark.parametrize(
    ("table", "default"), [("heap", "warm"), ("warm", "warm"), ("warm", "heap")]
)
def test_repack_with_concurrent_updates(start: Start, table: str, default: str) -> None:
    server = start()
    session = workload.create(server, table)
    workload.churn(session)
    session.run(f"CREATE EXTENSION pg_repack; {PAUSE}")
    session.run(f"ALTER DATABASE postgres SET default_table_access_method = {default}")
    file = session.value("SELECT pg_relation_filenode('t')")

    with ThreadPoolExecutor() as pool:
        repack = pool.submit(server.run, "pg_repack", "--table=t", "postgres")
        try:
            server.wait_for(
                "SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
            )
            copy = session.value("SELECT 'repack.table_' || 't'::regclass::oid")
            assert session.access_method(copy) == default
            workload.churn(session)
            expected = workload.contents(session)
        finally:
            session.run("SELECT pg_advisory_unlock(1)")
        repack.result()

    assert session.value("SELECT pg_relation_filenode('t')") != file
    assert session.access_method() == table
    assert workload.contents(session) == expected
    assert_sound(session)
    if table == "warm":
        workload.leave_stale_entries(session)
        assert_vacuum_cleans(session)
