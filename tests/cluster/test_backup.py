"""Backups, dumps and upgrades."""

import os

import psycopg2.errors
import pytest
import workload
from client import Rows, Session
from conftest import Start, Watch, with_and_without_checksums, without_the_extension
from oracle import assert_sound, assert_vacuum_cleans
from workload import CONSISTENCY_CHECKING, contents

from harness.cluster import Cluster
from harness.installation import Installation
from harness.model_servers import increments_have_the_map


def assert_carries_on(session: Session, expected: list[Rows]) -> None:
    assert session.access_method() == "warm"
    assert contents(session) == expected
    assert_sound(session)
    workload.leave_stale_entries(session)
    assert_vacuum_cleans(session)


@with_and_without_checksums
def test_point_in_time_recovery_needs_no_library(start: Start, watch: Watch) -> None:
    primary = start(wal_consistency_checking=CONSISTENCY_CHECKING)
    archive = primary.mkdir("archive")
    primary.restart({"archive_mode": "on", "archive_command": f"cp %p {archive}/%f"})
    session = workload.create(primary)
    bare = without_the_extension(primary)
    recovery = {
        "archive_mode": "off",
        "restore_command": f"cp {archive}/%f %p",
        "recovery_target_name": "wanted",
        "recovery_target_action": "promote",
    }
    restored = watch(primary.backup(pg_config=bare.pg_config, settings=recovery))

    workload.leave_stale_entries(session)
    assert_vacuum_cleans(session)
    workload.leave_stale_entries(session)
    assert_sound(session)
    expected = contents(session)
    session.run("SELECT pg_create_restore_point('wanted')")
    workload.churn(session, 3)
    last = session.value("SELECT pg_walfile_name(pg_switch_wal())")
    primary.wait_for(f"SELECT last_archived_wal >= '{last}' FROM pg_stat_archiver")

    restored.write("data/recovery.signal", "")
    restored.start().wait_for("SELECT NOT pg_is_in_recovery()")
    with pytest.raises(psycopg2.errors.UndefinedFile, match="warm_am"):
        Session(restored).run("TABLE t")
    restored.stop()
    restored.installation = primary.installation
    assert_carries_on(Session(restored.start()), expected)


@with_and_without_checksums
def test_incremental_backups_combine(start: Start, watch: Watch) -> None:
    """An increment has only the pages that WAL records name, so no edit may go unlogged."""
    if Installation().major < 17:
        pytest.skip("incremental backups came with 17")
    primary = start(summarize_wal="on")
    session = workload.create(primary)
    # So large that an increment holds some of a file's pages, and not the file.
    session.run(
        "CREATE TABLE wide (id int PRIMARY KEY, a int) USING warm WITH (fillfactor = 10);"
        "INSERT INTO wide SELECT n, n FROM generate_series(1, 30000) n; CREATE INDEX ON wide (a)"
    )
    workload.leave_stale_entries(session)
    session.run("UPDATE wide SET a = -a WHERE id % 500 = 0")
    backups = [watch(primary.backup())]

    def add_increment() -> None:
        manifest = backups[-1].datadir / "backup_manifest"
        backups.append(watch(primary.backup(f"--incremental={manifest}")))

    assert_vacuum_cleans(session)
    session.run("VACUUM wide")
    add_increment()
    workload.leave_stale_entries(session)
    session.run("UPDATE wide SET a = a + 50000 WHERE id % 700 = 0")
    assert session.counter("n_tup_warm_upd", "wide") == 60 + 42
    add_increment()
    directory, _, file = session.value("SELECT pg_relation_filepath('wide')").rpartition("/")
    assert (backups[-1].datadir / directory / f"INCREMENTAL.{file}").exists()

    combined = watch(Cluster(settings=primary.settings))
    directories = [backup.datadir for backup in backups]
    combined.run("pg_combinebackup", "--no-sync", "-o", combined.datadir, *directories)
    restored = Session(combined.start())
    for each in (session, restored):
        each.run("CREATE EXTENSION pg_visibility")
    session.run("CREATE EXTENSION pg_walinspect")
    bits = "*"
    if not increments_have_the_map(primary):
        bits = "blkno, pd_all_visible"
        restored.run("SELECT pg_truncate_visibility_map(r) FROM unnest('{wide,t}'::regclass[]) r")
    for query in (
        f"SELECT {bits} FROM pg_visibility('wide')",
        f"SELECT {bits} FROM pg_visibility('t')",
        "SELECT * FROM warm_stale('wide')",
        "SELECT ctid, * FROM wide",
    ):
        assert restored.run(query) == session.run(query), query
    assert restored.stale_entries("wide") == 42
    assert restored.run("SELECT * FROM warm_check('wide')") == []
    assert_carries_on(restored, contents(session))


def restore(server: Cluster, dump: str, dbname: str, *options: str) -> Session:
    server.psql(f"CREATE DATABASE {dbname}")
    server.run("pg_restore", "--exit-on-error", *options, "-d", dbname, dump)
    return Session(server, dbname)


def test_dump_and_restore(start: Start) -> None:
    server = start()
    session = workload.create(server)
    workload.leave_stale_entries(session)
    server.run("pg_dump", "-Fc", "-f", "dump")
    assert_carries_on(restore(server, "dump", "again", "--jobs=2"), contents(session))

    as_heap = restore(server, "dump", "as_heap", "--no-table-access-method")
    assert as_heap.access_method() == "heap"
    assert contents(as_heap) == contents(session)
    assert_sound(as_heap)


def test_dump_follows_adoption_and_release(start: Start) -> None:
    server = start()
    session = workload.create(server, "heap")
    session.run("SELECT warm_adopt('t'), warm_adopt('ledger')")
    workload.leave_stale_entries(session)
    server.run("pg_dump", "-Fc", "-f", "adopted")
    assert_carries_on(restore(server, "adopted", "adopted"), contents(session))

    for table in ("t", "ledger"):
        session.run(f"CALL warm_release('{table}')")
    assert "default_table_access_method = warm" not in server.run("pg_dump", "-s").stdout
    session.run("DROP EXTENSION warm_am")
    assert_sound(session)


@pytest.mark.skipif(not os.environ.get("WARM_OLD_PG_CONFIG"), reason="WARM_OLD_PG_CONFIG is unset")
def test_pg_upgrade_with_stale_entries(watch: Watch) -> None:
    settings = {"autovacuum": "off"}
    old = watch(Cluster(os.environ["WARM_OLD_PG_CONFIG"], settings=settings, checksums=True))
    old.start().psql("CREATE EXTENSION warm_am; CREATE EXTENSION amcheck")
    session = workload.create(old)
    workload.leave_stale_entries(session)
    expected, stale = contents(session), session.stale_entries()
    # 15.20 gives every column this option, which 18.6, an earlier release, refuses for heap too.
    session.run("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ 'pg_attver'")
    old.stop()

    new = watch(Cluster(settings=settings, checksums=True)).initdb()
    new.configure()
    directories = ("-b", old.installation.bindir, "-d", old.datadir, "-D", new.datadir)
    result = new.run("pg_upgrade", "--no-sync", "--socketdir", new.root, *directories, check=False)
    logs = [log.read_text()[-1500:] for log in new.datadir.glob("**/pg_upgrade_dump_*.log")]
    assert result.returncode == 0, "\n".join([result.stdout, *logs])

    session = Session(new.start())
    assert session.stale_entries() == stale > 0
    assert_carries_on(session, expected)
