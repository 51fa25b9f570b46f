"""What a DBA sees of long calls, and of the library's version."""

import re
from concurrent.futures import ThreadPoolExecutor

from both import outcome
from client import Session
from conftest import Start

_TABLE = """
    CREATE TABLE t (id int PRIMARY KEY, n int) USING warm WITH (fillfactor = 40);
    INSERT INTO t SELECT id, id FROM generate_series(1, 300) id; CREATE INDEX ON t (n)"""


def test_the_library_reports_the_extensions_version(start: Start) -> None:
    session = Session(start())
    version = session.value("SELECT extversion FROM pg_extension WHERE extname = 'warm_am'")
    assert session.value("SELECT warm_version()") == version
    if session.connection.server_version >= 180000:
        modules = session.run("SELECT module_name, version FROM pg_get_loaded_modules()")
        assert ("warm_am", version) in modules


def test_checks_and_releases_report_their_progress_only_when_it_is_due(start: Start) -> None:
    session = Session(start())
    notices = session.connection.notices = []
    session.run(f"{_TABLE}; UPDATE t SET n = -n; SELECT warm_check('t')")
    assert notices == []
    session.run("SET warm.test_mode = constant_notices")
    for call in ("warm_check('t')", "warm_check_database()"):
        assert session.run(f"SELECT * FROM {call}") == []
        assert any(re.search(r'warm_check: reading page 1 of \d+ in "t"', it) for it in notices)
        notices.clear()
    session.run("VACUUM t")
    session.run("UPDATE t SET n = -n")
    assert notices == []
    session.run("CALL warm_release('t')")
    assert any('warm_release: cleaning index "t_n_idx"' in it for it in notices)


def test_a_release_that_waits_has_a_wait_event(start: Start) -> None:
    server = start()
    session, old = Session(server), Session(server)
    session.run(_TABLE)
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    session.run("UPDATE t SET n = -n")
    is_named = session.connection.server_version >= 170000
    event = "WarmReleaseSnapshots" if is_named else "Extension"
    with ThreadPoolExecutor() as pool:
        release = pool.submit(outcome, session, "CALL warm_release('t', '1 minute')")
        server.wait_for(f"SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = '{event}'")
        old.run("COMMIT")
        assert release.result() == []
    assert session.access_method() == "heap"
