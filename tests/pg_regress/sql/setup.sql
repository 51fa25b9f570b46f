\set ECHO none
-- Assertions shared by the SQL and isolation suites.
--
-- Each table exists twice under one name, in the schemas "warm" and "heap", with the access method
-- of that name. Statements run on both twins, and a sequential scan of the heap twin is the oracle.
-- An assertion prints nothing when it holds and raises an error when it doesn't, so a test states
-- what it expects in its own text.
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS warm_am;
CREATE EXTENSION IF NOT EXISTS amcheck;
CREATE EXTENSION IF NOT EXISTS btree_gist;
CREATE EXTENSION IF NOT EXISTS citext;
CREATE EXTENSION IF NOT EXISTS dblink;
CREATE EXTENSION IF NOT EXISTS pageinspect;
CREATE EXTENSION IF NOT EXISTS pg_trgm;
CREATE EXTENSION IF NOT EXISTS pg_visibility;
CREATE EXTENSION IF NOT EXISTS pgstattuple;

CREATE PROCEDURE require(holds bool, complaint text) LANGUAGE plpgsql AS $$
BEGIN
    IF holds IS NOT TRUE THEN
        RAISE EXCEPTION '%', coalesce(complaint, 'an assertion met a null');
    END IF;
END $$;

-- Running statements

-- Unqualified names mean the warm twin from here on.
CREATE PROCEDURE use_warm() LANGUAGE plpgsql AS $$
BEGIN
    LOAD 'warm_am';
    SET search_path = warm, public;
    -- VACUUM marks a page all-visible only once its commits are flushed.
    SET synchronous_commit = on;
    -- Discouraged plans look costly enough to compile.
    SET jit = off;
END $$;

-- A spec's sessions outlive each permutation, and so would their settings.
CREATE PROCEDURE new_session() LANGUAGE plpgsql AS $$
BEGIN
    RESET ALL;
    CALL use_warm();
END $$;

CREATE PROCEDURE fresh() LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    DROP SCHEMA IF EXISTS warm, heap CASCADE;
    CREATE SCHEMA warm;
    CREATE SCHEMA heap;
    CALL use_warm();
END $$;

-- Runs statements on one twin, with n as $1, and returns the last one's row count.
CREATE FUNCTION run_on(twin text, statements text, n int = 1) RETURNS bigint LANGUAGE plpgsql
SET search_path = public SET default_table_access_method = heap AS $$
DECLARE
    row_count bigint;
BEGIN
    PERFORM set_config('search_path', twin || ', public', true),
            set_config('default_table_access_method', twin, true);
    EXECUTE statements USING n;
    GET DIAGNOSTICS row_count = ROW_COUNT;
    RETURN row_count;
END $$;

-- Runs statements on both twins. When repeated, $1 counts the rounds and each one commits.
CREATE PROCEDURE twins(statements text, times int = 1) LANGUAGE plpgsql AS $$
DECLARE
    on_heap bigint;
    on_warm bigint;
BEGIN
    FOR n IN 1..times LOOP
        on_heap := run_on('heap', statements, n);
        on_warm := run_on('warm', statements, n);
        CALL require(on_warm = on_heap, format('%s rows on warm, %s on heap', on_warm, on_heap));
        IF times > 1 THEN
            COMMIT;
        END IF;
    END LOOP;
END $$;

-- The table that most tests start from, holding (1, 10, 20) alone.
CREATE PROCEDURE fresh_t() LANGUAGE plpgsql AS $$
BEGIN
    CALL fresh();
    CALL twins('CREATE TABLE t (id int PRIMARY KEY, a int, b int, pad text) WITH (fillfactor = 50);
                CREATE INDEX t_a ON t (a);
                CREATE INDEX t_b ON t (b);
                INSERT INTO t VALUES (1, 10, 20)');
END $$;

-- The same table, holding (i, i, i) for each i up to row_count, with room to update every row.
CREATE PROCEDURE fresh_t(row_count int) LANGUAGE plpgsql AS $$
BEGIN
    CALL fresh_t();
    CALL twins(format('TRUNCATE t;
                       ALTER TABLE t SET (fillfactor = 20);
                       INSERT INTO t SELECT i, i, i FROM generate_series(1, %s) i', row_count));
END $$;

-- Text that no compression shrinks, 32 characters a piece.
CREATE FUNCTION noise(seed int, pieces int) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT string_agg(md5(seed || '/' || i), '') FROM generate_series(1, pieces) i);

-- Which path an update took

CREATE FUNCTION warm_tables() RETURNS SETOF regclass LANGUAGE sql STABLE AS $$
    SELECT c.oid::regclass FROM pg_class c
    WHERE c.relam = (SELECT oid FROM pg_am WHERE amname = 'warm') AND c.relkind IN ('r', 'm')
      AND c.relnamespace IN (to_regnamespace('warm'), pg_my_temp_schema())
$$;

-- The extension's counters, and the server's own count of this session's updates.
CREATE FUNCTION counters() RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT jsonb_build_object(
        'updated', coalesce(sum(pg_stat_get_xact_tuples_updated(t)), 0),
        'cheap', coalesce(sum(n_tup_warm_upd), 0),
        'writes', coalesce(sum(n_idx_writes), 0),
        'page_full', coalesce(sum(n_ordinary_page_full), 0),
        'ineligible', coalesce(sum(n_ordinary_ineligible), 0),
        'index_busy', coalesce(sum(n_ordinary_index_busy), 0),
        'entry_clash', coalesce(sum(n_ordinary_entry_clash), 0),
        'no_gain', coalesce(sum(n_ordinary_no_gain), 0),
        'disabled', coalesce(sum(n_ordinary_disabled), 0),
        'hot', coalesce(sum(pg_stat_get_xact_tuples_hot_updated(t)), 0))
    FROM warm_tables() t LEFT JOIN warm_stat_tables s ON s.relid = t);
END $$;

-- Runs statements on both twins. At least this share of the updated rows must take the path: a key
-- of counters(). If writes is given, each cheap update must write that many index entries.
CREATE PROCEDURE takes(path text, statements text, writes int = NULL, share numeric = 1, times int = 1)
LANGUAGE plpgsql AS $$
DECLARE
    before jsonb := counters();
    moved jsonb;
    nonzero jsonb;
    updated bigint;
BEGIN
    CALL twins(statements, times);
    SELECT jsonb_object_agg(key, value::bigint - (before->key)::bigint) INTO moved
    FROM jsonb_each(counters());
    SELECT jsonb_object_agg(key, value) INTO nonzero FROM jsonb_each(moved) WHERE value <> '0';
    updated := moved->'updated';
    CALL require(updated > 0 AND (moved->path)::bigint >= share * updated
                 AND (writes IS NULL OR (moved->'writes')::bigint = writes * (moved->'cheap')::bigint),
                 format('expected the path %s%s, counted %s', path, ' with writes = ' || writes, nonzero));
END $$;

CREATE PROCEDURE cheap(statements text, writes int = NULL, share numeric = 1, times int = 1)
LANGUAGE plpgsql AS $$
BEGIN
    CALL takes('cheap', statements, writes, share, times);
END $$;

-- Makes updates start new chains, though they could be cheap.
CREATE PROCEDURE ordinary(statements text) LANGUAGE plpgsql SET warm.enabled = off AS $$
BEGIN
    CALL takes('disabled', statements);
END $$;

-- One column of warm_stat_tables.
CREATE FUNCTION counter(rel regclass, name text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT (to_jsonb(s)->name)::bigint FROM warm_stat_tables s WHERE relid = rel);
END $$;

-- Runs a statement on one twin, by index where it can, and returns the top node's costs as run.
CREATE FUNCTION measured(twin text, statement text) RETURNS jsonb LANGUAGE plpgsql
SET search_path = public SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    plan json;
BEGIN
    PERFORM set_config('search_path', twin || ', public', true);
    EXECUTE 'EXPLAIN (ANALYZE, BUFFERS, WAL, TIMING OFF, FORMAT JSON) ' || statement INTO plan;
    RETURN plan->0->'Plan';
END $$;

CREATE FUNCTION buffers(twin text, statement text) RETURNS int LANGUAGE sql
RETURN (SELECT (m->'Shared Hit Blocks')::int + (m->'Shared Read Blocks')::int FROM measured(twin, statement) m);

-- What queries return

-- A query's rows on one twin by one kind of scan, sorted unless the query orders them. Planner
-- settings only discourage, so the plan is checked: it must match the pattern "via" or, without
-- one, leave no condition to a filter, which shows that it uses the index that the query is about.
CREATE FUNCTION scan(twin text, kind text, query text, via text = NULL) RETURNS text[] LANGUAGE plpgsql
SET search_path = public SET enable_sort = on SET enable_seqscan = on
SET enable_indexscan = on SET enable_indexonlyscan = on SET enable_bitmapscan = on AS $$
DECLARE
    wrapped text := format($q$SELECT coalesce(array_agg(btrim(q::text, '()')), '{}') FROM (%s) q$q$, query);
    node text := CASE kind WHEN 'index' THEN 'Index Scan (Backward )?using' WHEN 'only' THEN 'Index Only Scan'
                           WHEN 'bitmap' THEN 'Bitmap Heap Scan' END;
    line text;
    plan text;
    result text[];
BEGIN
    PERFORM set_config('search_path', twin || ', public', true),
            set_config('enable_seqscan', (kind = 'seq')::text, true),
            set_config('enable_indexscan', (kind IN ('index', 'only'))::text, true),
            set_config('enable_indexonlyscan', (kind = 'only')::text, true),
            set_config('enable_bitmapscan', (kind = 'bitmap')::text, true),
            set_config('enable_sort', (kind IN ('seq', 'bitmap'))::text, true);
    FOR line IN EXECUTE 'EXPLAIN (COSTS OFF) ' || wrapped LOOP
        plan := concat_ws(E'\n', plan, line);
    END LOOP;
    CALL require(CASE kind WHEN 'seq' THEN plan !~ 'Index'
                 ELSE plan ~ node AND plan !~ 'Seq Scan' AND coalesce(plan ~ via, plan !~ 'Filter:') END,
                 format(E'no %s scan in the plan of %s:\n%s', kind, query, plan));
    EXECUTE wrapped INTO result;
    RETURN CASE WHEN query ~ 'ORDER BY' THEN result
                ELSE ARRAY(SELECT r FROM unnest(result) r ORDER BY length(r), r) END;
END $$;

CREATE FUNCTION abridged(result text[]) RETURNS text LANGUAGE sql IMMUTABLE
RETURN format('%s rows (%s)', cardinality(result), left(array_to_string(result, ' '), 200));

-- The warm twin must answer like the heap twin, by a sequential scan and by each of "scans".
-- "want" is the rows themselves ('1,10 2,20'), their number ('400 rows'), 'none' or 'some'.
CREATE PROCEDURE finds(query text, want text = 'some', scans text = 'index only bitmap', via text = NULL)
LANGUAGE plpgsql AS $$
DECLARE
    oracle text[] := scan('heap', 'seq', query);
    result text[];
    kind text;
BEGIN
    CALL require(want IN (array_to_string(oracle, ' '), cardinality(oracle) || ' rows',
                          CASE cardinality(oracle) WHEN 0 THEN 'none' ELSE 'some' END),
                 format('%s: expected %s, but heap has %s', query, want, abridged(oracle)));
    FOREACH kind IN ARRAY 'seq'::text || string_to_array(scans, ' ') LOOP
        result := scan('warm', kind, query, via);
        CALL require(result = oracle, format('%s: %s scan found %s, but heap has %s',
                                             query, kind, abridged(result), abridged(oracle)));
    END LOOP;
END $$;

-- The rest of an open cursor's rows, in any order, must be these.
CREATE PROCEDURE rest_is(cursor_name text, want text) LANGUAGE plpgsql AS $$
DECLARE
    value int;
    got int[];
BEGIN
    FOR value IN EXECUTE format('FETCH ALL FROM %I', cursor_name) LOOP
        got := got || value;
    END LOOP;
    got := ARRAY(SELECT unnest(got) ORDER BY 1);
    CALL require(array_to_string(got, ' ') = want, format('expected %s from the cursor, got %s', want, got));
END $$;

-- A query's single value, or an expression's, must read as "want".
CREATE PROCEDURE yields(expression text, want text = 'true') LANGUAGE plpgsql AS $$
DECLARE
    got text;
BEGIN
    EXECUTE format('SELECT (%s)::text', expression) INTO got;
    CALL require(got = want, format('%s: expected %s, got %s', expression, want, coalesce(got, 'null')));
END $$;

CREATE PROCEDURE at_most(got numeric, most numeric) LANGUAGE plpgsql AS $$
BEGIN
    CALL require(got <= most, format('expected at most %s, got %s', most, got));
END $$;

CREATE PROCEDURE at_least(got numeric, fewest numeric) LANGUAGE plpgsql AS $$
BEGIN
    CALL require(got >= fewest, format('expected at least %s, got %s', fewest, got));
END $$;

-- Statements must fail on both twins with this SQLSTATE and constraint, and alike in every field.
CREATE PROCEDURE fails(statements text, want_state text, want_constraint text = '') LANGUAGE plpgsql AS $$
DECLARE
    twin text;
    e record;
    reports text[];
BEGIN
    FOREACH twin IN ARRAY '{heap, warm}'::text[] LOOP
        SELECT 'no error' AS state, '' AS name, '' AS message, '' AS detail, '' AS hint, '' AS context,
               '' AS in_schema, '' AS in_table, '' AS in_column, '' AS in_type INTO e;
        BEGIN
            PERFORM run_on(twin, statements);
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS e.state = RETURNED_SQLSTATE, e.name = CONSTRAINT_NAME,
                e.message = MESSAGE_TEXT, e.detail = PG_EXCEPTION_DETAIL, e.hint = PG_EXCEPTION_HINT,
                e.context = PG_EXCEPTION_CONTEXT, e.in_schema = SCHEMA_NAME, e.in_table = TABLE_NAME,
                e.in_column = COLUMN_NAME, e.in_type = PG_DATATYPE_NAME;
        END;
        CALL require(e.state = want_state AND e.name = want_constraint,
                     format('expected %s %s on %s, got %s %s', want_state, want_constraint, twin, e.state, e.message));
        e.in_schema := replace(e.in_schema, twin, 'twin');
        reports := reports || e::text;
    END LOOP;
    CALL require(reports[1] = reports[2], format(E'errors differ:\nheap %s\nwarm %s', VARIADIC reports));
END $$;

-- What is on disk, read with the server's own tools

CREATE FUNCTION pages(rel regclass) RETURNS int LANGUAGE sql
RETURN pg_relation_size(rel) / current_setting('block_size')::int;

CREATE FUNCTION noted_pages(rel regclass) RETURNS bigint LANGUAGE sql AS $$
    SELECT count(DISTINCT block)
    FROM generate_series(0, pages(rel) - 1) block, heap_page_items(get_raw_page(rel::text, block))
    WHERE lp_flags = 3 AND lp_off <> 0
$$;

CREATE FUNCTION all_visible(rel regclass) RETURNS bool LANGUAGE sql
AS 'SELECT bool_and(all_visible) FROM pg_visibility_map(rel)';

CREATE FUNCTION index_kind(index regclass) RETURNS name LANGUAGE sql STABLE
RETURN (SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = c.relam WHERE c.oid = index);

-- Every entry of a btree or hash index: live, stale or dead.
CREATE FUNCTION entries(index regclass) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF index_kind(index) = 'hash' THEN
        RETURN (SELECT live_items + dead_items FROM pgstathashindex(index));
    END IF;
    RETURN (WITH leaves AS MATERIALIZED (
                SELECT block, btpo_next <> 0 AS has_high_key
                FROM generate_series(1, pages(index) - 1) block, bt_page_stats(index::text, block)
                WHERE type = 'l')
            SELECT coalesce(sum(coalesce(cardinality(tids), 1)), 0)
            FROM leaves, bt_page_items(index::text, block)
            WHERE itemoffset > 1 OR NOT has_high_key);
END $$;

-- Changes whenever any page of a logged relation does.
CREATE FUNCTION last_change(rel regclass) RETURNS pg_lsn LANGUAGE sql AS $$
    SELECT max(lsn) FROM generate_series(0, pages(rel) - 1) block, page_header(get_raw_page(rel::text, block))
$$;

CREATE FUNCTION twin_of(rel regclass) RETURNS regclass LANGUAGE sql STABLE
RETURN (SELECT to_regclass(format('heap.%I', relname)) FROM pg_class WHERE oid = rel);

-- Every warm table passes warm_check, amcheck and pg_visibility, and holds its twin's rows.
CREATE PROCEDURE sound() LANGUAGE plpgsql AS $$
DECLARE
    rel regclass;
    name name;
    problems text;
BEGIN
    FOR rel, name IN SELECT oid, relname FROM pg_class WHERE oid IN (SELECT warm_tables()) AND relispopulated LOOP
        SELECT string_agg(p::text, E'\n') INTO problems FROM (SELECT * FROM warm_check(rel) LIMIT 5) p;
        CALL require(problems IS NULL, format('warm_check(%s): %s', rel, problems));
        PERFORM bt_index_check(indexrelid, true) FROM pg_index
        WHERE indrelid = rel AND indisvalid AND index_kind(indexrelid) = 'btree';
        CALL yields(format('SELECT count(*) FROM pg_check_visible(%L)', rel), '0');
        IF twin_of(rel) IS NOT NULL THEN
            CALL finds(format('SELECT count(*), sum(hashtext(ROW(r.*)::text)) FROM ONLY %I r', name), scans => '');
        END IF;
    END LOOP;
END $$;

-- A table has no note, and its btree and hash indexes hold as many entries as freshly built ones.
CREATE PROCEDURE swept(rel regclass) LANGUAGE plpgsql AS $$
DECLARE
    index regclass;
BEGIN
    CALL sound();
    CALL yields(format('noted_pages(%L)', rel), '0');
    FOR index IN SELECT indexrelid FROM pg_index
                 WHERE indrelid = rel AND index_kind(indexrelid) IN ('btree', 'hash') LOOP
        EXECUTE format('REINDEX INDEX %s', twin_of(index));
        CALL yields(format('entries(%L)', index), entries(twin_of(index))::text);
    END LOOP;
END $$;

CREATE PROCEDURE finish() LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    CALL sound();
    DROP SCHEMA warm, heap CASCADE;
END $$;

-- Specs that run once for each twin
--
-- Waits and errors can't be compared within one run. Such a spec has a link named *_on_heap, and so
-- has its expected file: under that name the same steps must give the same output on heap.

CREATE FUNCTION on_heap() RETURNS bool LANGUAGE sql STABLE
RETURN current_setting('application_name') ~ '_on_heap(/|$)';

CREATE PROCEDURE use_twin() LANGUAGE plpgsql AS $$
BEGIN
    CALL new_session();
    IF on_heap() THEN
        SET search_path = heap, public;
    END IF;
END $$;

CREATE PROCEDURE all_updates_were_cheap(rel regclass) LANGUAGE plpgsql AS $$
BEGIN
    CALL require(on_heap() = (rel = twin_of(rel)), 'this is the wrong twin');
    IF NOT on_heap() THEN
        CALL yields(format('SELECT (n_tup_warm_upd > 0, n_ordinary_page_full + n_ordinary_ineligible
                                    + n_ordinary_index_busy + n_ordinary_entry_clash + n_ordinary_no_gain)
                            FROM warm_stat_tables WHERE relid = %s', rel::oid), '(t,0)');
    END IF;
END $$;

-- Only one twin was used, so they are not compared.
CREATE PROCEDURE finish_twin() LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    DROP SCHEMA heap CASCADE;
    CREATE SCHEMA heap;
    CALL finish();
END $$;

-- Pause points

-- From now on, this session takes the action whenever it reaches the point.
CREATE PROCEDURE at_point(point text, action text = 'wait') LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('warm.test_point', point, false), set_config('warm.test_action', action, false);
END $$;

-- Makes sessions wait at their points, until resume().
CREATE PROCEDURE hold() LANGUAGE sql AS 'SELECT pg_advisory_lock(4242)';
CREATE PROCEDURE resume() LANGUAGE sql AS 'SELECT pg_advisory_unlock(4242)';

-- The isolation tester knows of waits for locks only, not of VACUUM's wait for a page to be unpinned.
CREATE PROCEDURE await_pin_waiter() LANGUAGE plpgsql AS $$
BEGIN
    WHILE NOT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'BufferPin') LOOP
        CALL require(clock_timestamp() < statement_timestamp() + '2 min', 'no session waits for a pin');
        PERFORM pg_sleep(0.001), pg_stat_clear_snapshot();
    END LOOP;
END $$;

-- Returns only when the session has left its wait, so that the steps are reported in one order.
CREATE PROCEDURE cancel_paused() LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_cancel_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted;
    CALL require(FOUND, 'no session is paused');
    WHILE EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted) LOOP
        PERFORM pg_sleep(0.001);
    END LOOP;
    CALL resume();
END $$;
