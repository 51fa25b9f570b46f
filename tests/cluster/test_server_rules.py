"""States in which the server allows less than usual, and settings that only one session has."""

import socket
import struct
import threading

import pytest
from client import Session
from conftest import Start, Watch

from harness.cluster import Cluster

TABLE = """CREATE TABLE t (id int PRIMARY KEY, a int) USING warm WITH (fillfactor = 50);
    CREATE INDEX ON t (a);
    INSERT INTO t SELECT i, i FROM generate_series(1, 100) i;
    UPDATE t SET a = a + 1000 WHERE id <= 20"""


class Wire:
    """A connection that can send the protocol's Close, which libpq before 17 cannot."""

    def __init__(self, cluster: Cluster) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(f"{cluster.host}/.s.PGSQL.{cluster.port}")
        self.replies = self.socket.makefile("rb")
        self.send((b"", struct.pack("!i", 3 << 16) + f"user\0{cluster.user}\0\0".encode()))

    def send(self, *messages: tuple[bytes, bytes]) -> bytes:
        """Returns the types of the replies."""
        for kind, body in messages:
            self.socket.sendall(kind + struct.pack("!i", 4 + len(body)) + body)
        kinds = b""
        while not kinds.endswith(b"Z"):
            kind, size = struct.unpack("!ci", self.replies.read(5))
            self.replies.read(size - 4)
            kinds += kind
        return kinds

    def query(self, sql: str) -> bytes:
        return self.send((b"Q", sql.encode() + b"\0"))


def test_a_scan_that_ends_in_a_failed_subtransaction_deletes_nothing(start: Start) -> None:
    server = start()
    session, wire = Session(server), Wire(server)
    session.run(TABLE)
    assert session.stale_entries() == 20
    wire.query("SET enable_seqscan = off; SET enable_sort = off; BEGIN")
    assert b"D" in wire.query("DECLARE c CURSOR FOR SELECT * FROM t ORDER BY a; FETCH 5 c")
    session.run("ANALYZE t")
    assert b"E" in wire.query("SAVEPOINT s; SELECT count(*) FROM pg_am; SELECT 1 / 0")
    assert wire.send((b"C", b"Pc\0"), (b"S", b"")) == b"3Z"
    assert session.stale_entries() == 20


def test_single_user_mode(start: Start) -> None:
    server = start()
    Session(server).run(TABLE)
    server.stop()
    script = "VACUUM FREEZE t\nUPDATE t SET a = -a WHERE id < 8\nTABLE warm_stat_tables\n"
    done = server.run("postgres", "--single", "-D", server.datadir, "postgres", input=script)
    assert 'n_tup_warm_upd = "7"' in done.stdout
    assert Session(server.start()).stale_entries() == 7


def test_an_update_waits_for_the_toast_table_with_no_page_locked(start: Start) -> None:
    server = start()
    locker, updater = Session(server), Session(server)
    locker.run(
        """CREATE TABLE t (a int, url text) USING warm;
        ALTER TABLE t ALTER url SET STORAGE EXTERNAL;
        CREATE INDEX ON t (a) INCLUDE (url);
        INSERT INTO t VALUES (1, repeat('x', 2200));
        UPDATE t SET a = 2"""
    )
    index = locker.value(
        "SELECT indexrelid::regclass::text FROM pg_index, pg_class c"
        " WHERE c.oid = 't'::regclass AND indrelid = reltoastrelid"
    )
    locker.run(f"BEGIN; REINDEX INDEX {index}")
    update = threading.Thread(target=updater.run, args=("UPDATE t SET a = 1",))
    update.start()
    server.wait_for("SELECT bool_or(NOT granted) FROM pg_locks")
    assert locker.run("SET enable_seqscan = off; SELECT a FROM t WHERE a > 0") == [(2,)]
    locker.run("COMMIT")
    update.join()
    assert locker.counter("n_tup_warm_upd") == 2


def test_a_key_that_only_another_compression_makes_fit(start: Start) -> None:
    server = start()
    writer, cleaner = Session(server), Session(server)
    methods = "SELECT enumvals FROM pg_settings WHERE name = 'default_toast_compression'"
    if "lz4" not in writer.value(methods):
        pytest.skip("this server has no lz4")
    writer.run(
        """SET default_toast_compression = lz4;
        CREATE TABLE t (id int, s bytea) USING warm;
        CREATE INDEX t_s ON t (substr(s, 2));
        INSERT INTO t SELECT 1, decode(repeat(string_agg(noise, ''), 8), 'hex')
        FROM generate_series(1, 20) i, encode(sha512(int4send(i)), 'hex') noise;
        INSERT INTO t VALUES (2, 'bb');
        UPDATE t SET s = 'cc' WHERE id = 2"""
    )
    assert cleaner.run("SELECT * FROM warm_check('t')") == []
    cleaner.run("VACUUM t")
    assert cleaner.run("SELECT noted_pages, entries FROM warm_stale('t')") == [(0, 2)]


def test_a_standby_runs_no_expression_outside_its_predicate(start: Start, watch: Watch) -> None:
    primary = start()
    Session(primary).run(
        """CREATE TABLE t (kind text, val text, tag int) USING warm WITH (fillfactor = 30);
        INSERT INTO t SELECT 'int', i::text, i FROM generate_series(2, 1000, 2) i;
        INSERT INTO t SELECT 'text', 'word', i FROM generate_series(1, 1000, 2) i;
        CREATE INDEX ON t ((val::int)) WHERE kind = 'int';
        CREATE INDEX ON t (tag);
        UPDATE t SET tag = -tag WHERE tag = 9"""
    )
    assert Session(primary).counter("n_idx_writes") == 1
    reader = Session(watch(primary.standby()))
    query = "SELECT count(*) FROM t WHERE kind = 'int' AND val::int < 11 OR tag IN (7, 9)"
    reader.run("SET enable_seqscan = off")
    assert "BitmapOr" in reader.plan(query)
    assert reader.value(query) == 6


def test_a_temporary_table_may_have_the_file_number_of_another(start: Start) -> None:
    server = start()
    columns = "(id int PRIMARY KEY, a int) USING warm"
    server.psql(f"CREATE TABLE t {columns}; CREATE INDEX ON t (a)")
    server.psql("TRUNCATE t; INSERT INTO t VALUES (1, 1)")
    number = int(server.psql("SELECT pg_relation_filenode('t')"))
    server.stop()
    # As after the counter has wrapped. The two temporary schemas come first.
    server.run("pg_resetwal", "--next-oid", number - 2, server.datadir)
    session = Session(server.start())
    session.run(f"CREATE TEMP TABLE own {columns}; INSERT INTO own VALUES (1, 1)")
    assert session.value("SELECT pg_relation_filenode('own')") == number
    session.run("UPDATE own SET a = 2; SET enable_seqscan = off; SET enable_bitmapscan = off")
    assert session.run("SELECT a FROM own WHERE id = 1") == [(2,)]
    session.run("UPDATE t SET a = 7 WHERE ctid = '(0,1)'")
    assert session.counter("n_tup_warm_upd") == 1
    assert session.run("SELECT id FROM t WHERE a = 7") == [(1,)]
    assert session.run("SELECT * FROM warm_check('t')") == []
