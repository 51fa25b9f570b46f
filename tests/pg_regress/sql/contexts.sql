-- Reading a definition runs nothing, and what we do run, we run as the table's owner.
CALL fresh();
CREATE ROLE regress_app;
GRANT ALL ON SCHEMA warm, heap, public TO regress_app;
SET ROLE regress_app;
CREATE TYPE tag AS ENUM ('x');
CREATE FUNCTION tag_text(tag) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF current_setting('regress.trap', true) = 'always' THEN
        RAISE object_in_use USING MESSAGE = 'the cast ran';
    ELSIF current_setting('regress.trap', true) = 'others' AND current_user <> 'regress_app' THEN
        RAISE WARNING 'the cast ran as %', current_user;
    END IF;
    RETURN 'x';
END $$;
CREATE CAST (tag AS text) WITH FUNCTION tag_text(tag);
CALL twins($$CREATE TABLE t (id int, s text, label warm.tag) WITH (fillfactor = 20);
             CREATE INDEX t_s ON t (s);
             CREATE INDEX t_constant ON t ((s || 'x'::warm.tag)) WHERE id < 0;
             CREATE TABLE u (LIKE t) WITH (fillfactor = 20);
             CREATE INDEX u_s ON u (s);
             CREATE INDEX u_column ON u (id, (left(s, 1) || label));
             INSERT INTO t SELECT i, 'a', 'x' FROM generate_series(1, 20) i;
             INSERT INTO u TABLE t$$);
CALL cheap($$UPDATE t SET s = 'ab'$$, writes => 1);
CALL cheap($$UPDATE u SET s = 'ab'$$, writes => 1);
-- A closer match for a call in warm_advise, if that passed an oid.
CREATE FUNCTION public.warm_indexes(oid) RETURNS TABLE (relid regclass, index regclass, is_cheap bool, reason text)
LANGUAGE plpgsql AS $$BEGIN RAISE 'the overload ran'; END$$;
RESET ROLE;
SELECT pg_stat_force_next_flush() \gset

\connect
CALL use_warm();
SET regress.trap = 'others';
CALL yields($$SELECT count(*) FROM warm_advise(1) WHERE schemaname IN ('heap', 'warm')$$, '4');
CALL finds('SELECT id FROM u WHERE id > 0', '20 rows', 'index bitmap');

-- A function that has come to fail stops neither VACUUM nor an update that heap would allow.
\connect
CALL use_warm();
SET regress.trap = 'always';
CALL yields($$SELECT count(*) FROM warm_indexes('heap.t'::regclass)$$, '2');
CALL finds('SELECT id FROM u WHERE id > 0', '20 rows', 'index bitmap');
SELECT pg_current_xact_id()::xid AS before \gset
VACUUM (FREEZE) warm.t, heap.t, warm.u, heap.u;
CALL yields(format($$SELECT count(*) FROM pg_class WHERE relname IN ('t', 'u') AND age(relfrozenxid) < age(%L::xid)$$, :'before'), '4');
CALL takes('ineligible', 'UPDATE u SET label = NULL WHERE id = 1');
RESET regress.trap;
VACUUM t, u;
CALL swept('t');
CALL swept('u');

-- The server's cached trees outlive a cast. What they hold is not compiled with our privileges.
SET ROLE regress_app;
CREATE TYPE mark AS ENUM ('m');
CREATE DOMAIN watched AS text CHECK (true);
CREATE FUNCTION mark_text(mark) RETURNS text LANGUAGE sql IMMUTABLE STRICT AS $$SELECT ($1 = 'm')::text::warm.watched::text$$;
CREATE CAST (mark AS text) WITH FUNCTION mark_text(mark);
CREATE TABLE w (id int, label mark) USING warm;
CREATE INDEX ON w (id);
CREATE INDEX ON w ((label || 'x'));
INSERT INTO w VALUES (1, 'm');
DROP CAST (mark AS text);
ALTER DOMAIN watched ADD CHECK (tag_text('x') = 'x') NOT VALID;
SET regress.trap = 'others';
UPDATE w SET label = NULL;
RESET ROLE;
RESET regress.trap;
DROP TABLE w;

-- A release reads definitions between its transactions, where it has no snapshot.
CREATE TABLE v (id int, amount numeric) USING warm WITH (fillfactor = 20);
CREATE INDEX ON v (id) WHERE amount > round(9.5);
INSERT INTO v SELECT i, i FROM generate_series(1, 20) i;
UPDATE v SET amount = 21 - amount;
CALL yields($$counter('v', 'n_tup_warm_upd')$$, '20');
\connect
CALL warm_release('warm.v');
CALL use_warm();
CALL yields($$entries('v_id_idx')$$, '10');
CALL finish();
DROP OWNED BY regress_app;
DROP ROLE regress_app;
