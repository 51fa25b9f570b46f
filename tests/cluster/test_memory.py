"""A backend's memory stays flat, and running out of it is an error like any other.

Rust allocates outside memory contexts, so the kernel is asked.
"""

import re
from itertools import pairwise
from pathlib import Path
from statistics import median

from both import outcome
from client import Session, sized
from conftest import Start

SAMPLES = 10
# A leak shows in every tenth. Even at the smaller sizes, the least allocation per update tops this.
ALLOWED_GROWTH_KB = 100
# The allocator's high-water mark may rise in a step or two.
ALLOWED_STEPS_KB = 3072
PRIVATE_KB = r"substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\s*(\d+)')::int"


def session_with_table(start: Start, rows: int, fillfactor: int) -> Session:
    """A new session: the one that built the indexes has freed memory in which a leak could hide."""
    server = start(max_wal_size="2GB", synchronous_commit="off", shared_buffers="128MB")
    server.psql(
        f"CREATE TABLE t (id int, a int, txt text) USING warm WITH (fillfactor = {fillfactor});"
        f"INSERT INTO t SELECT n, n, 'key' FROM generate_series(1, {rows}) n;"
        "CREATE INDEX ON t (id); CREATE INDEX ON t ((a::text || txt))"
    )
    session = Session(server)
    session.run("SET statement_timeout = 0")
    return session


def assert_flat(samples: list[int]) -> None:
    print(f"private memory in kB, after each tenth of the updates: {samples}")
    assert len(samples) == SAMPLES
    assert median(later - earlier for earlier, later in pairwise(samples)) < ALLOWED_GROWTH_KB
    assert max(samples) - samples[0] < ALLOWED_STEPS_KB


def test_many_updates_in_one_statement(start: Start) -> None:
    updates = sized(200_000, 10_000_000)
    session = session_with_table(start, updates, fillfactor=45)
    session.run(
        "CREATE FUNCTION sample() RETURNS bool LANGUAGE plpgsql AS"
        f" $$BEGIN RAISE NOTICE '% kB', {PRIVATE_KB}; RETURN true; END$$"
    )
    session.run(
        "UPDATE t SET a = a + 1"
        f" WHERE CASE id % {updates // SAMPLES} WHEN 0 THEN sample() ELSE true END"
    )
    assert session.counter("n_idx_writes") == updates
    assert_flat([int(kb) for kb in re.findall(r"(\d+) kB", "".join(session.connection.notices))])


def test_many_updates_on_one_connection(start: Start) -> None:
    updates = sized(100_000, 10_000_000)
    session = session_with_table(start, 1000, fillfactor=30)
    session.run("SET enable_seqscan = off; SET enable_bitmapscan = off")
    samples = []
    for _ in range(SAMPLES):
        session.run(
            f"""DO $$BEGIN
                FOR n IN 1..{updates // SAMPLES} LOOP
                    UPDATE t SET a = (a + 1) % 50 WHERE id = n % 1000 + 1;
                    IF n % 10 = 0 THEN COMMIT; END IF;
                    IF n % 2000 = 0 THEN PERFORM count(id) FROM t WHERE a::text || txt > ''; END IF;
                END LOOP;
            END$$"""
        )
        samples.append(session.value(f"SELECT {PRIVATE_KB}"))
    assert session.counter("n_tup_warm_upd") > 0.95 * updates
    assert session.counter("n_stale_removed_scan") > 0
    assert_flat(samples)


def test_a_backend_that_runs_out_of_memory_fails_alone(start: Start) -> None:
    server = start(max_parallel_maintenance_workers=0, maintenance_work_mem="2MB")
    bystander = Session(server)
    bystander.run(
        "CREATE TABLE t (id int, a int) USING warm WITH (fillfactor = 90);"
        "INSERT INTO t SELECT n, n FROM generate_series(1, 150000) n;"
        + "CREATE INDEX ON t (a);"
        * 3
        + "CREATE TABLE long (word text UNIQUE) USING warm;"
        "INSERT INTO long SELECT repeat('x', 100000) || n FROM generate_series(1, 20) n"
    )
    outcomes = set()
    for spare_kb in (0, 100, 200, 300, 1000, 1500, 2500, 50_000):
        bystander.run("UPDATE t SET a = -a WHERE id % 100 = 0")
        checks = [f"SELECT warm_check('{table}')" for table in ("t", "long")]
        for statement in ("UPDATE t SET a = -a WHERE id = 1", "VACUUM t", *checks):
            session = Session(server)
            session.run("SELECT warm_stat_since(), count(*) FROM t")
            pid = session.connection.get_backend_pid()
            [size] = re.findall(r"VmSize:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
            server.run("prlimit", f"--pid={pid}", f"--as={(int(size) + spare_kb) * 1024}")
            outcomes.add(str(outcome(session, statement)))
            session.connection.close()
    assert outcomes == {"[]", "53200"}
    assert bystander.run("SELECT * FROM warm_check('t')") == []
