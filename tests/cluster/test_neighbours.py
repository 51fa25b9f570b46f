"""Extensions that make, move or swap tables leave no stale entry under a heap one.

Each test is skipped where its extension is not installed for the server. `make test-neighbours`
brings TimescaleDB and pg_squeeze. Neither Debian nor conda-forge has Citus.
"""

from contextlib import nullcontext

import pytest
import workload
from client import Session
from conftest import Start
from oracle import assert_sound
from psycopg2 import Error, errors

from harness.cluster import Cluster
from harness.installation import Installation


def needs(extension: str) -> pytest.MarkDecorator:
    is_absent = not Installation().has_extension(extension)
    return pytest.mark.skipif(is_absent, reason=f"{extension} is not installed for this server")


CHANGE = "UPDATE t SET a = a + 1000 WHERE id % 4 = 0"


def create(session: Session, method: str, options: str = "WITH (fillfactor = 40)") -> None:
    session.run(f"CREATE TABLE t (id int PRIMARY KEY, a int, b int) USING {method} {options}")


def fill(session: Session) -> None:
    session.run("CREATE INDEX ON t (a)")
    session.run("CREATE INDEX ON t (b)")
    session.run("INSERT INTO t SELECT n, n, n FROM generate_series(1, 1000) n")


def assert_each_row_is_found_once(session: Session) -> None:
    session.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
    assert session.run("SELECT count(*), count(DISTINCT id) FROM t WHERE a > 0") == [(1000, 1000)]


def warm_updates(session: Session) -> int:
    return session.value("SELECT coalesce(sum(n_tup_warm_upd), 0) FROM warm_stat_tables")


def distributed_table(start: Start, method: str) -> tuple[Session, list[Cluster]]:
    """Its coordinator's session, and two workers. All are reached by their sockets."""
    settings = {"shared_preload_libraries": "citus", "wal_level": "logical", "max_connections": 60}
    nodes = []
    for _ in range(3):
        node = start(**settings, deadlock_timeout="1s")
        nodes.append(node.restart({"citus.local_hostname": node.host}))
        node.psql("CREATE EXTENSION citus")
    session = Session(nodes[0])
    session.run("SELECT citus_set_coordinator_host(%s, %s)", nodes[0].host, nodes[0].port)
    for worker in nodes[1:]:
        session.run("SELECT citus_add_node(%s, %s)", worker.host, worker.port)
    session.run("SET citus.shard_count = 4")
    create(session, method)
    session.run("SELECT create_distributed_table('t', 'id')")
    fill(session)
    return session, nodes[1:]


def methods_of_shards(session: Session) -> set[str]:
    ask = "SELECT amname FROM pg_am a, pg_class c WHERE a.oid = relam AND c.oid = %L::regclass"
    rows = session.run("SELECT result FROM run_command_on_placements('t', %s)", ask)
    return {method for (method,) in rows}


@needs("citus")
def test_citus_updates_shards_cheaply_and_moves_them(start: Start) -> None:
    session, workers = distributed_table(start, "warm")
    session.run(CHANGE)
    counts = "run_command_on_workers('SELECT sum(n_tup_warm_upd) FROM warm_stat_tables')"
    assert session.value(f"SELECT sum(result::int) FROM {counts}") == 250
    first, second = ((worker.host, worker.port) for worker in workers)
    shards = session.run("SELECT shardid FROM citus_shards WHERE nodename = %s", first[0])
    for (shard,), mode in zip(shards, ["block_writes", "force_logical"], strict=True):
        session.run(
            "SELECT citus_move_shard_placement(%s, %s, %s, %s, %s, %s)",
            shard,
            *first,
            *second,
            mode,
        )
    assert methods_of_shards(session) == {"warm"}
    session.run(CHANGE)
    checks = "run_command_on_placements('t', 'SELECT count(*) FROM warm_check(%L)')"
    assert session.run(f"SELECT DISTINCT success, result FROM {checks}") == [(True, "0")]
    assert_each_row_is_found_once(session)


@needs("citus")
def test_citus_tables_are_converted_by_the_command_that_the_refusal_names(start: Start) -> None:
    session, _ = distributed_table(start, "heap")
    for call, target in [("SELECT warm_adopt('t')", "warm"), ("CALL warm_release('t')", "heap")]:
        with pytest.raises(errors.FeatureNotSupported) as refusal:
            session.run(call)
        assert methods_of_shards(session) == {session.access_method()} != {target}
        session.run(refusal.value.diag.message_hint.partition(": ")[2])
        assert methods_of_shards(session) == {session.access_method()} == {target}
        session.run(CHANGE)
        assert_each_row_is_found_once(session)
    assert session.value("CREATE TABLE own (a int); SELECT warm_adopt('own')") == 1


@needs("citus")
def test_citus_shards_are_rescued_on_their_nodes(start: Start) -> None:
    session, workers = distributed_table(start, "warm")
    session.run(CHANGE)
    session.run("CALL warm_rescue('t')")
    assert "stay warm until each is rescued on its node" in "".join(session.connection.notices)
    assert methods_of_shards(session) == {"warm"}
    for worker in workers:
        node = Session(worker)
        assert node.run("SELECT relname FROM warm_stat_tables") == [("t",)]
        node.run("SET citus.show_shards_for_app_name_prefixes = '*'")
        assert len(node.run("TABLE warm_stat_tables")) == 3
        node.run("SET citus.enable_manual_changes_to_shards = on")
        for (shard,) in session.run(
            "SELECT shard_name FROM citus_shards WHERE nodename = %s", worker.host
        ):
            node.run("CALL warm_rescue(%s)", shard)
    assert methods_of_shards(session) == {"heap"}
    assert_each_row_is_found_once(session)
    session.run("REINDEX TABLE t")
    assert_each_row_is_found_once(session)
    with pytest.raises(errors.UniqueViolation):
        session.run("INSERT INTO t VALUES (1, 1, 1)")


@needs("timescaledb")
def test_timescaledb_chunks_are_converted_one_by_one(start: Start) -> None:
    session = Session(start(shared_preload_libraries="timescaledb"))
    session.run("CREATE EXTENSION timescaledb")
    create(session, "warm")
    session.run("SELECT create_hypertable('t', 'id', chunk_time_interval => 300)")
    fill(session)
    session.run(CHANGE)
    assert warm_updates(session) == 250
    chunks = [chunk for (chunk,) in session.run("SELECT show_chunks('t')::text")]

    session.run("CALL warm_release('t')")
    assert "stay warm until each is converted" in session.connection.notices[-1]
    assert {session.access_method(chunk) for chunk in chunks} == {"warm"}
    assert_each_row_is_found_once(session)
    for chunk in chunks:
        session.run("CALL warm_release(%s)", chunk)
    assert_each_row_is_found_once(session)

    session.run("SELECT warm_adopt('t')")
    assert "stay heap until each is converted" in session.connection.notices[-1]
    session.run("SELECT warm_adopt(chunk) FROM show_chunks('t') chunk")
    for command in [CHANGE, "CLUSTER t USING t_pkey", CHANGE, "VACUUM FULL t", CHANGE, "VACUUM t"]:
        session.run(command)
        assert session.run("SELECT * FROM warm_check_database()") == []
        assert_each_row_is_found_once(session)
    assert {session.access_method(chunk) for chunk in chunks} == {"warm"}


@needs("pg_squeeze")
@pytest.mark.parametrize("method", ["heap", "warm"])
def test_pg_squeeze_takes_only_heap_tables_and_leaves_them_so(start: Start, method: str) -> None:
    server = start(shared_preload_libraries="pg_squeeze", wal_level="logical")
    if server.psql("SELECT name FROM pg_settings WHERE name = 'output_plugin_libraries'"):
        server.restart({"output_plugin_libraries": "pg_squeeze"})
    session = workload.create(server, method)
    workload.churn(session)
    session.run("CREATE EXTENSION pg_squeeze")
    session.run("ALTER DATABASE postgres SET default_table_access_method = warm")
    file, expected = session.value("SELECT pg_relation_filenode('t')"), workload.contents(session)
    with pytest.raises(Error, match="heap") if method == "warm" else nullcontext():
        session.run("SELECT squeeze.squeeze_table('public', 't')")
    assert (session.value("SELECT pg_relation_filenode('t')") == file) == (method == "warm")
    assert (session.access_method(), workload.contents(session)) == (method, expected)
    assert_sound(session)


@needs("pg_partman")
def test_pg_partman_follows_the_default_access_method(start: Start) -> None:
    session = Session(start())
    session.run("CREATE EXTENSION pg_partman; SET default_table_access_method = warm")
    session.run("CREATE TABLE t (id int PRIMARY KEY, a int, b int) PARTITION BY RANGE (id)")
    version = session.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_partman'")
    kind = "'native', " if version < "5" else ""
    session.run(f"SELECT create_parent('public.t', 'id', {kind}'300')")
    fill(session)
    session.run("SELECT run_maintenance()")
    leaves = session.run("SELECT relid::text FROM pg_partition_tree('t') WHERE isleaf")
    assert len(leaves) > 6 and {session.access_method(leaf) for (leaf,) in leaves} == {"warm"}
