"""An update that supplies a large value again keeps the one in the TOAST table."""

import pytest
from both import begin, on_both, outcome
from client import Session
from conftest import Start, Watch

_TABLE = """
    CREATE FUNCTION noise(n int) RETURNS text
        RETURN (SELECT string_agg(md5(n || '/' || k), '') FROM generate_series(1, 200) k);
    CREATE FUNCTION prose(n int) RETURNS text
        RETURN (SELECT string_agg(repeat(md5(n || '/' || k), 4), '')
            FROM generate_series(1, 200) k);
    CREATE TABLE t (id int PRIMARY KEY, n int, a text, b text); CREATE INDEX ON t (n);
    INSERT INTO t VALUES (1, 0, prose(1), noise(1))"""
_AGAIN = "UPDATE t SET n = n + 1, a = prose(1), b = noise(1)"
_STORED = """SELECT n, md5(a), md5(b), pg_column_compression(a),
    pg_column_size(a), pg_column_size(b) FROM t"""


def _value_ids(session: Session) -> set[object]:
    toast = session.value("SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass")
    return set(session.run(f"SELECT chunk_id FROM {toast}"))


@pytest.mark.parametrize(
    ("before", "statement", "kept"),
    [
        ("", _AGAIN, 2),
        ("", "UPDATE t SET a = prose(1), b = noise(2)", 1),
        ("", "UPDATE t SET a = left(prose(1), -1) || '!'", 0),
        ("CREATE INDEX ON t (md5(a)); CREATE INDEX ON t USING hash (b)", _AGAIN, 2),
        ("", "UPDATE t SET id = 2, a = prose(1), b = noise(1)", 2),
        (
            "",
            "INSERT INTO t VALUES (1, 5, prose(1), noise(1)) ON CONFLICT (id)"
            " DO UPDATE SET n = excluded.n, a = excluded.a, b = excluded.b",
            2,
        ),
        (
            "CREATE TABLE fresh AS TABLE t",
            "MERGE INTO t USING fresh f ON true WHEN MATCHED THEN UPDATE SET a = f.a, b = f.b",
            2,
        ),
        ("ALTER TABLE t DROP n, ADD n int DEFAULT 7", _AGAIN, 2),
        ("ALTER TABLE t ALTER a SET STORAGE EXTERNAL", _AGAIN, 1),
        ("ALTER TABLE t ALTER a SET STORAGE MAIN, ALTER b SET STORAGE EXTERNAL", _AGAIN, 1),
        (
            "ALTER TABLE t ALTER a SET STORAGE EXTERNAL; UPDATE t SET a = prose(1);"
            "ALTER TABLE t ALTER a SET STORAGE EXTENDED",
            _AGAIN,
            1,
        ),
        ("ALTER TABLE t SET (toast_tuple_target = 8000)", "UPDATE t SET b = noise(1)", 0),
        ("SET warm.enabled = off", _AGAIN, 0),
    ],
)
def test_the_row_is_stored_as_on_heap(start: Start, before: str, statement: str, kept: int) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(f"{_TABLE}; {before}")
        earlier = _value_ids(session)
        session.run(statement)
        session.run("VACUUM t")
        if method == "warm":
            assert session.counter("n_toast_kept") == kept
            assert len(earlier & _value_ids(session)) >= kept
            assert session.run("SELECT * FROM warm_check('t')") == []
        return session.run(_STORED)

    on_both(start(), scenario)


@pytest.mark.parametrize(
    "change", ["ALTER TABLE t ALTER a SET COMPRESSION lz4", "SET default_toast_compression = lz4"]
)
def test_a_rewrite_still_recompresses(start: Start, change: str) -> None:
    session = Session(start(default_table_access_method="warm"))
    methods = "SELECT enumvals FROM pg_settings WHERE name = 'default_toast_compression'"
    if "lz4" not in session.value(methods):
        pytest.skip("the server lacks lz4")
    session.run(f"{_TABLE}; {change}")
    for kept in (0, 1):
        session.run("UPDATE t SET a = prose(1)")
        assert session.value("SELECT pg_column_compression(a) FROM t") == "lz4"
        assert session.counter("n_toast_kept") == kept


def test_triggers_and_returning_see_the_supplied_row(start: Start) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(
            f"""{_TABLE}; CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                RAISE NOTICE '% % %', md5(OLD.a), md5(NEW.a), NEW.n; RETURN NEW; END $$;
            CREATE TRIGGER early BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION tell();
            CREATE TRIGGER late AFTER UPDATE OF a ON t FOR EACH ROW EXECUTE FUNCTION tell()"""
        )
        returned = session.run(
            f"""{_AGAIN} RETURNING pg_column_size(a), pg_column_compression(a), ctid, xmax = xmin,
            cmin, xmin = pg_current_xact_id()::xid, tableoid = 't'::regclass"""
        )
        assert method == "heap" or session.counter("n_toast_kept") == 2
        return returned, session.connection.notices

    on_both(start(), scenario)


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_the_row_changes_while_the_update_waits(start: Start, end: str) -> None:
    def scenario(connect, _method):
        first, second = connect(), connect()
        first.run(_TABLE)
        first.run("BEGIN; UPDATE t SET a = prose(2)")
        running = begin(second, _AGAIN, first)
        first.run(end)
        assert running.result() == []
        first.run("VACUUM t")
        return first.run(_STORED)

    on_both(start(), scenario)


def test_misses_are_backed_off_from_and_hits_resume(start: Start) -> None:
    session = Session(start(default_table_access_method="warm"))
    session.run(_TABLE)

    def reads(statement: str) -> int:
        query = "SELECT pg_stat_get_xact_numscans(indexrelid) FROM pg_index, pg_class c"
        query += " WHERE c.oid = 't'::regclass AND indrelid = reltoastrelid"
        session.run("BEGIN")
        before = session.value(query)
        session.run(";".join([statement] * 100))
        count = session.value(query) - before
        session.run("COMMIT")
        return count

    # Deleting the old value takes one scan, and finding an id for the new one another.
    assert 200 < reads("UPDATE t SET n = n + 1, b = noise(n + 2)") < 215
    reads("UPDATE t SET b = noise(1)")
    assert session.counter("n_toast_kept") > 60


def test_logical_decoding_gives_the_value(start: Start) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(f"{_TABLE}; CREATE PUBLICATION {method} FOR TABLE t")
        session.run(f"SELECT pg_create_logical_replication_slot('{method}', 'pgoutput')")
        session.run(_AGAIN)
        assert session.counter("n_toast_kept") == 0
        return session.run(
            f"""SELECT md5(substr(data, 6)), length(data) FROM pg_logical_slot_get_binary_changes(
                '{method}', NULL, NULL, 'proto_version', '1', 'publication_names', '{method}')
            WHERE get_byte(data, 0) = ascii('U')"""
        )

    [(_, length)] = on_both(start(wal_level="logical"), scenario)
    assert length > 30_000


def test_a_standby_and_a_crash_keep_it_too(start: Start, watch: Watch) -> None:
    server = start(default_table_access_method="warm")
    session = Session(server)
    session.run(_TABLE)
    standby = watch(server.standby())
    for statement in (_AGAIN, f"BEGIN; {_AGAIN}; ROLLBACK", "VACUUM t", _AGAIN):
        session.run(statement)
    assert session.counter("n_toast_kept") == 6
    expected = session.run(_STORED)
    server.wait_for_replay(standby)
    server.kill()
    assert Session(server.start()).run(_STORED) == Session(standby).run(_STORED) == expected


def test_a_value_that_has_lost_a_chunk_is_written_anew(start: Start) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(f"{_TABLE}; CREATE EXTENSION IF NOT EXISTS pg_surgery SCHEMA public")
        toast = session.value(
            "SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 't'::regclass"
        )
        lost = f"ARRAY(SELECT ctid FROM {toast} WHERE chunk_seq = 1)"
        session.run(f"SELECT heap_force_kill('{toast}'::regclass, {lost})")
        assert outcome(session, _STORED) == "XX001"
        session.run(_AGAIN)
        assert method == "heap" or session.counter("n_toast_kept") == 0
        return session.run(_STORED)

    on_both(start(), scenario)


def test_a_value_that_no_longer_decompresses_is_written_anew(start: Start) -> None:
    server = start(default_table_access_method="warm")
    server.psql(f"{_TABLE}; TRUNCATE t; INSERT INTO t VALUES (1, 0, prose(1))")
    expected = Session(server).run(_STORED)
    path = "SELECT pg_relation_filepath(reltoastrelid) FROM pg_class WHERE relname = 't'"
    path = server.datadir / server.psql(path)
    server.stop()
    with path.open("r+b") as file:
        file.seek(8192 - 1900)  # Within the first chunk.
        file.write(b"\xff" * 200)
    session = Session(server.start({"ignore_checksum_failure": "on", "log_min_messages": "error"}))
    assert outcome(session, _STORED) == "XX001"
    session.run("UPDATE t SET a = prose(1)")
    assert session.run(_STORED) == expected and session.counter("n_toast_kept") == 0
