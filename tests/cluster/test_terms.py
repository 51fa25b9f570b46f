"""Updates that change single terms of a GIN index, against a heap twin."""

import random
from dataclasses import dataclass

import pytest
from both import begin, on_both, outcome
from client import Session, sized
from conftest import Start, Watch, with_and_without_checksums
from oracle import force

from harness.cluster import Cluster, wait_until


@dataclass(frozen=True)
class Class:
    """`value` is made from the array of small numbers `n`, which may be empty or null."""

    type: str
    value: str
    conditions: tuple[str, ...]
    opclass: str = ""
    extension: str = ""


_WORDS = "(SELECT array_agg('word' || x) FROM unnest(n) x)"
_OBJECT = "(SELECT coalesce(jsonb_object_agg('k' || x % 7, x), '{}') FROM unnest(n) x)"
_JSON = ("""v @> '{"k1": 1}'""", "v @> '{}'", "v @@ '$.k2 != 2'", "v @? '$.k3 ? (@ == 3)'")
_ARRAY = ("v && '{1,2}'", "v @> '{1,3}'", "v <@ '{0,1,2,3,4,5}'", "v = '{}'", "v @> '{}'")
_NEGATING = ("w1 & !w2", "!w1", "!(w1 | w2) & !w3", "w1:* & !w10", "!w1:*", "w1 | !w2", "w1 & w2")
CLASSES = {
    "array": Class("int[]", "array_replace(n, 9, NULL)", _ARRAY),
    "texts": Class("text[]", _WORDS, ("v && '{word1,word2}'", "v <@ '{word1,word2,word3}'")),
    "intarray": Class(
        "int[]",
        "n",
        (*_ARRAY, "v @@ '1&!2'", "v @@ '!1'", "v @@ '!(1|2|3|4|5)&!6'", "v @@ '!1' AND v && '{2}'"),
        "gin__int_ops",
        "intarray",
    ),
    "jsonb": Class("jsonb", _OBJECT, (*_JSON, "v ? 'k1'", "v ?| '{k1,k2}'", "v ?& '{k1,k2}'")),
    "jsonb_path": Class("jsonb", _OBJECT, _JSON, "jsonb_path_ops"),
    "hstore": Class(
        "hstore", f"hstore({_WORDS}, n::text[])", ("v ? 'word1'", "v @> 'word2=>2'"), "", "hstore"
    ),
    "tsvector": Class(
        "tsvector",
        "array_to_tsvector(ARRAY(SELECT 'w' || x FROM unnest(n) x))",
        tuple(f"v @@ '{query}'::tsquery" for query in _NEGATING),
    ),
    "trigrams": Class(
        "text",
        f"array_to_string({_WORDS}, ' ')",
        ("v LIKE '%word1 %'", "v ~ 'd[23]$'", "v % 'word1 word2'", "v ILIKE '%D1%'", "v = 'word1'"),
        "gin_trgm_ops",
        "pg_trgm",
    ),
}
# With what its queries must add.
SHAPES = {
    "plain": ("(v {})", "true"),
    "no list": ("(v {}) WITH (fastupdate = off)", "true"),
    "partial": ("(v {}) WHERE is_open", "is_open"),
    "first of two": ("(v {}, other)", "other IS DISTINCT FROM '{7}'"),
    "last of two": ("(other, v {})", "other && '{0,1}'"),
}
_BTREES = "".join(f"CREATE INDEX ON t ((id + {n}));" for n in range(8))


def _create(session: Session, kind: Class, index: str, rows: int = 60) -> None:
    if kind.extension:
        session.run(f"CREATE EXTENSION IF NOT EXISTS {kind.extension} SCHEMA public")
    session.run(
        f"""CREATE FUNCTION made(n int[]) RETURNS {kind.type} STRICT RETURN {kind.value};
        CREATE TABLE t (id int PRIMARY KEY, numbers int[], v {kind.type}, other int[], is_open bool)
            WITH (fillfactor = 20);
        INSERT INTO t SELECT id, n, made(n), ARRAY[id % 3], true
            FROM generate_series(1, {rows}) id, LATERAL (SELECT ARRAY[id % 5, id % 11]) s (n);
        CREATE INDEX terms ON t USING gin {index.format(kind.opclass)}; {_BTREES}"""
    )


def _change(numbers: str, rows: str) -> str:
    return f"UPDATE t SET numbers = {numbers}, v = made({numbers}) WHERE {rows}"


def _found(session: Session, conditions: tuple[str, ...], more: str = "true") -> list[object]:
    """By the index, within the running transaction."""
    found: list[object] = []
    for condition in conditions:
        query = f"SELECT id FROM t WHERE {condition} AND {more}"
        force(session, "Seq Scan")
        expected = sorted(session.run(query))
        force(session, "Bitmap Heap Scan")
        assert "Bitmap Index Scan on terms" in session.plan(query)
        assert sorted(session.run(query)) == expected, query
        found.append(expected)
    return found


def _agree(session: Session, conditions: tuple[str, ...], more: str = "true") -> list[object]:
    with session.snapshot():
        return _found(session, conditions, more)


def _is_sound(session: Session) -> bool:
    return session.run("SELECT * FROM warm_check('t')") == []


def _terms(session: Session, column: str) -> int:
    """A column of `warm_stat_indexes`, or of `warm_stale`."""
    query = f"""SELECT {column} FROM warm_stat_indexes, warm_stale('t')
        WHERE indexrelid = 'terms'::regclass AND index = indexrelid"""
    return session.value(query)


def _step(draw: random.Random, turn: int) -> str:
    rows, n = f"id % 12 = {draw.randrange(12)}", draw.randrange(13)
    return draw.choice(
        [
            *[_change(f"array_remove(numbers, {n}) || {n}", rows)] * 4,
            *[_change("numbers[2:]", rows)] * 3,
            _change(draw.choice(["NULL::int[]", "'{}'::int[]"]), rows),
            f"BEGIN; {_change(f'numbers[2:] || {n}', rows)}; ROLLBACK",
            f"UPDATE t SET is_open = NOT is_open WHERE {rows}",
            f"UPDATE t SET other = nullif(ARRAY[{n % 3}], '{{2}}') WHERE {rows}",
            f"INSERT INTO t VALUES ({100 + turn}, '{{1,{n}}}', made('{{1,{n}}}'), '{{0}}', true)",
            f"DELETE FROM t WHERE id = {draw.randrange(60)}",
            draw.choice(["SELECT gin_clean_pending_list('terms') * 0", "REINDEX INDEX terms"]),
            "VACUUM (INDEX_CLEANUP on) t",
        ]
    )


@pytest.mark.parametrize("name", CLASSES)
def test_random_changes_give_heaps_answers(start: Start, name: str) -> None:
    kind, server = CLASSES[name], start(deadlock_timeout="1s")
    for shape, (index, more) in SHAPES.items():

        def scenario(connect, method, shape=shape, index=index, more=more):
            session, old, draw, found = connect(), connect(), random.Random(name + shape), []
            session.run("DROP TABLE IF EXISTS t; DROP FUNCTION IF EXISTS made")
            _create(session, kind, index)
            for turn in range(sized(40, 600)):
                step = _step(draw, turn)
                if step.startswith("REINDEX") or turn % 16 == 8:
                    old.run("COMMIT")
                session.run(step)
                if turn % 16 == 0:
                    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
                if turn % 4 == 3:
                    found.append(_agree(session, kind.conditions, more))
                    if old.connection.info.transaction_status:
                        found.append(_found(old, kind.conditions, more))
                    assert method == "heap" or _is_sound(session)
            old.run("COMMIT")
            if method == "warm":
                assert _terms(session, "n_writes") > 10
                session.run("CALL warm_release('t')")
            return found, _agree(session, kind.conditions, more)

        on_both(server, scenario)


def _warm(
    server: Cluster, name: str = "tsvector", index: str = "(v {})", rows: int = 60
) -> Session:
    session = Session(server)
    session.run("SET default_table_access_method = warm")
    _create(session, CLASSES[name], index, rows)
    return session


_QUERIES = CLASSES["tsvector"].conditions


def test_which_path_an_update_takes(start: Start) -> None:
    session = _warm(start(), "array")

    def path(statement: str) -> tuple[int, ...]:
        session.run(f"SELECT warm_stat_reset(); {statement}")
        names = ("n_tup_warm_upd", "n_idx_writes", "n_ordinary_no_gain", "n_ordinary_entry_clash")
        return tuple(map(session.counter, names))

    assert path(_change("numbers || 20", "id = 1")) == (1, 1, 0, 0)
    assert path(_change("ARRAY[20, 1, 20]", "id = 1")) == (1, 0, 0, 0)
    assert path(_change("ARRAY[1]", "id = 1")) == (1, 1, 0, 0)
    assert (_terms(session, "stale_entries"), _terms(session, "n_stale_estimate")) == (1, 1)
    assert path(_change("ARRAY(SELECT generate_series(30, 60))", "id = 2")) == (0, 0, 1, 0)
    assert path(_change("numbers || 20", "id = 2")) == (0, 0, 0, 1)
    session.run("SELECT gin_clean_pending_list('terms'); INSERT INTO t (id) VALUES (0)")
    assert path(_change("numbers || 21", "id = 2")) == (1, 1, 0, 0)
    session.run("VACUUM t")
    columns = ("n_stale_removed", "stale_entries", "noted_pages", "n_stale_estimate")
    assert [_terms(session, column) for column in columns] == [1, 0, 0, 0]
    assert _is_sound(session)


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ("(to_tsvector('simple', words))", "store the expression in a generated column"),
        ("(amounts)", "a GIN index of a supported class"),
        ("(tags folding_ops)", "a GIN index of a supported class"),
        ("((ARRAY[words]))", None),
    ],
)
def test_other_classes_and_code_stay_ordinary(start: Start, definition: str, reason: str) -> None:
    session = Session(start())
    session.run(
        f"""CREATE FUNCTION folding(text, text) RETURNS int IMMUTABLE
            RETURN bttextcmp(lower($1), lower($2));
        CREATE OPERATOR CLASS folding_ops FOR TYPE text[] USING gin AS STORAGE text,
            OPERATOR 1 && (anyarray, anyarray), FUNCTION 1 folding (text, text),
            FUNCTION 2 ginarrayextract (anyarray, internal, internal),
            FUNCTION 3 ginqueryarrayextract (anyarray, internal, int2, internal, internal, internal,
                internal),
            FUNCTION 6 ginarraytriconsistent (internal, int2, anyarray, int4, internal, internal,
                internal);
        CREATE TABLE t (id int PRIMARY KEY, words text, amounts numeric[], tags text[]) USING warm;
        INSERT INTO t VALUES (1, 'a', '{{1}}', '{{a}}');
        CREATE INDEX terms ON t USING gin {definition};
        UPDATE t SET words = 'b', amounts = '{{1.0, 2}}', tags = '{{A}}'"""
    )
    said = session.value("SELECT reason FROM warm_indexes('t') WHERE index = 'terms'::regclass")
    assert (said is None) if reason is None else (reason in said)
    assert session.counter("n_tup_warm_upd") == (reason is None)
    session.run("VACUUM t")
    assert _is_sound(session)


@with_and_without_checksums
@pytest.mark.parametrize("checking", ["", "all"])
def test_long_lists_reach_a_standby_and_survive_a_crash(
    start: Start, watch: Watch, checking: str
) -> None:
    server = start(wal_consistency_checking=checking, maintenance_work_mem="1MB")
    rows = 1500 if checking else 6000
    session = _warm(server, rows=rows)
    standby = watch(server.standby())
    reader = Session(standby)
    for change, sweeps in [
        (_change("numbers[2:] || (id % 2 + 20) || id", "id % 5 > 0"), False),
        (_change("numbers[2:] || 1", "id % 3 > 0"), True),
        (f"DELETE FROM t WHERE id > 99; {_change('numbers || 2', 'id % 2 = 0')}", True),
        (_change("numbers[2:]", "true"), False),
    ]:
        session.run(change)
        if sweeps:
            session.run("SET warm.test_mode = short_rounds")
            session.run("VACUUM t")
            assert (_terms(session, "stale_entries"), _terms(session, "noted_pages")) == (0, 0)
        server.wait_for_replay(standby)
        assert _agree(reader, _QUERIES) == _agree(session, _QUERIES)
        assert _is_sound(reader) and _is_sound(session)
    assert _terms(session, "n_writes") > rows
    expected = _agree(session, _QUERIES)
    server.kill()
    session = Session(server.start())
    assert _agree(session, _QUERIES) == expected and _is_sound(session)


@pytest.mark.parametrize("point", ["update_before_insert", "update_after_term"])
@pytest.mark.parametrize("action", ["error", "crash"])
def test_an_update_fails_halfway(start: Start, point: str, action: str) -> None:
    server = start()
    session = _warm(server)
    expected = _agree(session, _QUERIES)
    session.run(f"SET warm.test_point = {point}; SET warm.test_action = {action}")
    assert outcome(session, _change("numbers || 2 || 3", "id = 1")) in ("XX000", None)
    if action == "crash":
        wait_until(lambda: server.log().count("ready to accept") == 2, "the recovery")
    session = Session(server)
    assert _agree(session, _QUERIES) == expected and _is_sound(session)
    session.run("VACUUM t")
    assert _terms(session, "noted_pages") == 0 and _is_sound(session)


@pytest.mark.parametrize("mode", ["''", "no_recent_entries", "full_recent_entries"])
@pytest.mark.parametrize("point", ["vacuum_after_collect", "vacuum_before_terms"])
def test_a_term_comes_back_during_a_vacuum(start: Start, point: str, mode: str) -> None:
    server = start()
    session, vacuum = _warm(server), Session(server)
    session.run(_change("'{3}'::int[]", "id IN (1, 56)"))
    session.run("SELECT pg_advisory_lock(4242)")
    vacuum.run(f"SET warm.test_point = {point}; SET warm.test_action = wait")
    vacuum.run(f"SET warm.test_mode = {mode}")
    running = begin(vacuum, "VACUUM t", session)
    session.run(_change("'{1}'::int[]", "id = 1"))
    assert not running.done()
    session.run("SELECT pg_advisory_unlock(4242)")
    assert running.result() == []
    _agree(session, _QUERIES)
    assert _is_sound(session) and _terms(session, "noted_pages") == 1
    session.run("VACUUM t")
    assert _is_sound(session) and _terms(session, "noted_pages") == 0


def test_vacuum_keeps_the_note_for_an_update_that_has_yet_to_mark(start: Start) -> None:
    server = start()
    session, updater = _warm(server), Session(server)
    session.run("SELECT pg_advisory_lock(4242)")
    updater.run("SET warm.test_point = update_before_insert; SET warm.test_action = wait")
    running = begin(updater, _change("'{3}'::int[]", "id = 1"), session)
    session.run("VACUUM t")
    session.run("SELECT pg_advisory_unlock(4242)")
    assert running.result() == [] and _terms(session, "n_writes") == 1
    _agree(session, _QUERIES)
    assert _is_sound(session)


def test_parallel_and_lossy_bitmaps(start: Start) -> None:
    session = _warm(start(work_mem="64kB", min_parallel_table_scan_size=0), rows=30_000)
    session.run(_change("numbers[2:] || 1", "id % 4 = 0"))
    assert _terms(session, "n_writes") > 3000
    _agree(session, _QUERIES)
    session.run("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET work_mem = '4MB'")
    session.run("SET cpu_tuple_cost = 1; ANALYZE t")
    with session.snapshot():
        _found(session, _QUERIES)
        assert "Parallel Bitmap" in session.plan(f"SELECT id FROM t WHERE {_QUERIES[0]}")


def test_a_stale_term_runs_no_condition_outside_its_index(start: Start) -> None:
    def scenario(connect, method):
        session = connect()
        _create(session, CLASSES["tsvector"], "(v {})")
        session.run("CREATE INDEX ratio ON t ((100 / (id - 1))) WHERE is_open IS NULL")
        session.run(_change("'{3}'::int[]", "id = 1"))
        assert method == "heap" or _terms(session, "stale_entries") == 1
        query = (
            "SELECT id FROM t WHERE 100 / (id - 1) = 5 AND is_open IS NULL OR v @@ 'w1'::tsquery"
        )
        with session.snapshot():
            force(session, "Bitmap Heap Scan")
            assert "ratio" in session.plan(query)
            return sorted(session.run(query))

    assert len(on_both(start(), scenario)) > 9


@pytest.mark.parametrize("index", ["(v {})", "(v {}) WITH (fastupdate = off)"])
@pytest.mark.parametrize("reads_first", [True, False])
@pytest.mark.parametrize("change", ["numbers[1:1]", "numbers || 7"])
def test_serializable_transactions_fail_as_on_heap(
    start: Start, index: str, reads_first: bool, change: str
) -> None:
    """Each makes a row match what the other reads: rows 46 and 3 have the terms 1, 2 and 3."""

    def scenario(connect, method):
        first, second = connect(), connect()
        _create(first, CLASSES["tsvector"], index)
        first.run(_change("'{3,4}'::int[]", "id = 3"))
        first.run("VACUUM t")
        asked = ("w3 & !w4", "w1 & !w2") if "7" not in change else ("w7 & w3", "w7 & w1")
        steps = [
            (first, f"SELECT id FROM t WHERE v @@ '{asked[0]}'::tsquery"),
            (second, f"SELECT id FROM t WHERE v @@ '{asked[1]}'::tsquery"),
            (first, _change(change, "id = 46")),
            (second, _change(change, "id = 3")),
        ]
        for session in (first, second):
            session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
            force(session, "Bitmap Heap Scan")
        steps = [*(steps if reads_first else steps[::-1]), (first, "COMMIT"), (second, "COMMIT")]
        failures = [it for session, sql in steps if isinstance(it := outcome(session, sql), str)]
        if method == "warm":
            assert (_terms(first, "n_writes") > 1) == ("fastupdate" not in index)
        return failures

    assert on_both(start(), scenario) == ["40001"]


def test_a_stale_term_is_no_serializable_read(start: Start) -> None:
    def scenario(connect, _method):
        session = connect()
        _create(session, CLASSES["tsvector"], "(v {})")
        session.run(_change("'{3}'::int[]", "id > 1"))
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        force(session, "Bitmap Heap Scan")
        assert session.run("SELECT id FROM t WHERE v @@ 'w1'::tsquery") == [(1,)]
        locks = (
            "SELECT count(*) FROM pg_locks WHERE locktype = 'tuple' AND relation = 't'::regclass"
        )
        return session.value(locks)

    assert on_both(start(), scenario) == 1


def test_a_rescue_and_a_rebuild_drop_stale_terms(start: Start) -> None:
    session = _warm(start())
    commands = ("REINDEX INDEX terms", "REINDEX TABLE CONCURRENTLY t", "CALL warm_rescue('t')")
    for turn, command in enumerate(commands):
        session.run(_change(f"numbers[2:] || id % 4 + {turn}", "true"))
        assert _terms(session, "stale_entries") > 0
        session.run(command)
        _agree(session, _QUERIES)
        assert session.access_method() == "heap" or _terms(session, "stale_entries") == 0


@pytest.mark.parametrize(
    ("switch", "flaw"), [("mark", "has not marked"), ("note", "no note on the page")]
)
def test_the_checker_finds_a_stale_term_that_vacuum_would_miss(
    start: Start, switch: str, flaw: str
) -> None:
    session = _warm(start())
    session.run(f"SET warm.test_disable = {switch}; " + _change("'{3}'::int[]", "id = 1"))
    [(invariant, message)] = session.run("SELECT invariant, message FROM warm_check('t')")
    assert invariant == "noted" and flaw in message


@pytest.mark.parametrize("options", ["", "WITH (fastupdate = off)"])
def test_a_row_that_comes_to_match_with_its_old_terms_is_a_conflict(
    start: Start, options: str
) -> None:
    def scenario(connect, method):
        first, second = connect(), connect()
        _create(first, CLASSES["jsonb"], f"(v {{}}) {options}")
        first.run("UPDATE t SET v = jsonb_build_object('a', id, 'b', -id) WHERE id < 3")
        first.run("REINDEX INDEX terms; UPDATE t SET v = v || '{\"c\": 1}' WHERE id < 3")
        first.run("REINDEX INDEX terms; SELECT warm_stat_reset()")
        for session, row in ((first, 1), (second, 2)):
            session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
            force(session, "Bitmap Heap Scan")
            assert session.run(f"SELECT FROM t WHERE v @> jsonb_build_object('b', {row})") == []
        swap = "UPDATE t SET v = v || jsonb_build_object('a', -id, 'b', id) WHERE id = "
        steps = [(first, swap + "2"), (second, swap + "1"), (first, "COMMIT"), (second, "COMMIT")]
        failures = [it for session, sql in steps if isinstance(it := outcome(session, sql), str)]
        assert method == "heap" or (first.counter("n_tup_warm_upd") > 0) == (not options)
        return failures

    assert on_both(start(), scenario) == ["40001"]


def test_a_serializable_reader_between_the_link_and_the_terms_is_a_conflict(start: Start) -> None:
    server = start()
    reader, updater = _warm(server), Session(server)
    reader.run("SELECT pg_advisory_lock(4242)")
    updater.run("SET warm.test_point = update_before_insert; SET warm.test_action = wait")
    for session in (reader, updater):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        force(session, "Bitmap Heap Scan")
    updater.run("SELECT is_open FROM t WHERE id = 50")
    running = begin(updater, _change("numbers || 77", "id = 1"), reader)
    assert reader.run("SELECT id FROM t WHERE v @@ 'w77'::tsquery") == []
    reader.run("SELECT pg_advisory_unlock(4242)")
    assert running.result() == []
    steps = [(reader, "DELETE FROM t WHERE id = 50"), (updater, "COMMIT"), (reader, "COMMIT")]
    assert [it for who, sql in steps if isinstance(it := outcome(who, sql), str)] == ["40001"]
    assert _terms(updater, "n_writes") == 1


def test_a_null_under_unsteady_code_is_not_taken_for_a_mark(start: Start) -> None:
    session = Session(start())
    session.run(
        """CREATE TABLE t (id int PRIMARY KEY, n int, at timestamptz) USING warm;
        INSERT INTO t VALUES (1, 1, '2020-01-01'), (2, 2, NULL); CREATE INDEX ON t (n);
        CREATE INDEX terms ON t USING gin
            ((CASE WHEN at IS NOT NULL THEN ARRAY[at AT TIME ZONE 'UTC'] END)) WHERE n > 0;
        UPDATE t SET n = n + 2"""
    )
    assert session.counter("n_tup_warm_upd") == 2
    session.run("VACUUM t")
    assert _terms(session, "noted_pages") == 0 and _is_sound(session)
    session.run("CALL warm_release('t')")


def test_a_term_that_is_too_long_fails_in_its_turn(start: Start) -> None:
    def scenario(connect, _method):
        session = connect()
        _create(session, CLASSES["texts"], "(v {})")
        session.run("ALTER TABLE t ADD code int UNIQUE; UPDATE t SET code = id")
        session.run("SELECT gin_clean_pending_list('terms')")
        long = "(SELECT string_agg(md5(k::text), '') FROM generate_series(1, 150) k)"
        return outcome(session, f"UPDATE t SET code = 2, v = v || {long} WHERE id = 1")

    assert on_both(start(), scenario) == "54000"


def test_intarray_never_sees_a_null_element_that_heap_would_hide_from_it(start: Start) -> None:
    def scenario(connect, method):
        session = connect()
        _create(session, CLASSES["intarray"], "(v {})")
        session.run("UPDATE t SET v = array_append(v, NULL) WHERE id % 2 = 0")
        session.run("UPDATE t SET v = v[2:] WHERE id % 3 = 0; UPDATE t SET v[0] = 9 WHERE id = 1")
        assert method == "heap" or _terms(session, "n_writes") > 40
        with session.snapshot():
            force(session, "Bitmap Heap Scan")
            conditions = ("v && '{1}'", "v @> '{1,2}'", "v @@ '1&!2'", "v @@ '!1'")
            conditions += ("v = '[0:2]={9,1,1}'",)
            return [sorted(session.run(f"SELECT id FROM t WHERE {it}")) for it in conditions]

    assert all(on_both(start(), scenario))


@pytest.mark.parametrize("condition", ["v @@ '1&!2'", "v && '{0}' OR ts @@ 'a & !b'::tsquery"])
def test_a_doubted_row_brings_no_recheck_upon_intarray(start: Start, condition: str) -> None:
    def scenario(connect, method):
        session = connect()
        session.run(
            """CREATE EXTENSION IF NOT EXISTS intarray SCHEMA public;
            CREATE TABLE t (id int PRIMARY KEY, v int[], ts tsvector, pad text)
                WITH (fillfactor = 10);
            INSERT INTO t SELECT id, '{1,2,3,NULL}', 'a b', repeat('x', 600)
                FROM generate_series(1, 3000) id;
            CREATE INDEX ON t USING gin (v gin__int_ops); CREATE INDEX ON t USING gin (ts);
            UPDATE t SET v[3] = 9; UPDATE t SET v[2] = 10, ts = 'a' WHERE id = 1;
            BEGIN; SET work_mem = '64kB'"""
        )
        assert method == "heap" or session.counter("n_tup_warm_upd") == 3001
        force(session, "Bitmap Heap Scan")
        return session.run(f"SELECT id FROM t WHERE {condition}")

    assert on_both(start(), scenario) == [(1,)]


def test_a_root_is_spliced_into_a_long_list_with_little_wal(start: Start) -> None:
    session = _warm(start(full_page_writes="off", wal_consistency_checking=""), "array", rows=0)
    session.run(
        """INSERT INTO t (id, v) SELECT n, ARRAY[n % 2] FROM generate_series(1, 3000) n;
        REINDEX INDEX terms; CREATE EXTENSION pg_walinspect"""
    )
    position = "SELECT pg_current_wal_flush_lsn()"
    first = session.value(position)
    for n in range(300):
        session.run(f"UPDATE t SET v = v || 0 WHERE id = {n * 389 % 1500 * 2 + 1}")
    logged = session.value(
        f"""SELECT sum(record_length) FROM pg_get_wal_records_info('{first}', ({position}))
        WHERE block_ref ~ ('/' || pg_relation_filenode('terms') || ' ')"""
    )
    # The list has over 2 kB, of which half would move each time if it had no pads.
    assert _terms(session, "n_writes") == 300
    assert logged < 300 * 500
    assert len(_agree(session, ("v @> '{0}'",))[0]) == 1800
    assert _is_sound(session)
