-- The table of the cluster tests, with one index of each kind that the cheap path writes.
CREATE TABLE t (
    id int PRIMARY KEY,
    a int,
    b int,
    txt text,
    state text,
    lock_key int,
    seen bigint,
    level int,
    token int,
    hits int NOT NULL DEFAULT 0
) WITH (fillfactor = 40);

INSERT INTO t
SELECT id, id % 8, id % 8, 'key' || id % 4, 'todo', id % 200, id, id / 100, id * 2
FROM generate_series(1, 1000) id;

CREATE INDEX t_a ON t (a);
CREATE INDEX t_seen ON t (seen);
CREATE INDEX t_lower ON t (lower(txt));
-- An update within one bucket is an ordinary one, so there are many. They also split often.
CREATE INDEX t_hash ON t USING hash (b) WITH (fillfactor = 10);
CREATE INDEX t_brin ON t USING brin (level) WITH (pages_per_range = 1);
CREATE UNIQUE INDEX t_doing ON t (lock_key) WHERE state = 'doing';
CREATE UNIQUE INDEX t_token ON t (token);

-- What each writer has committed. The hits add up to those in t.
CREATE TABLE ledger (writer int PRIMARY KEY, commits bigint NOT NULL, hits bigint NOT NULL)
WITH (fillfactor = 10);
CREATE INDEX ON ledger (commits);
INSERT INTO ledger SELECT writer, 0, 0 FROM generate_series(0, 7) writer;

CREATE SEQUENCE clock START 1001;

-- One change to one row. Keys come from small sets, so a row often returns to a key that it had.
CREATE FUNCTION change(row_id int) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    k int := floor(random() * 8);
    old_row t;
BEGIN
    CASE floor(random() * 14)
    WHEN 0, 1, 2 THEN
        UPDATE t SET hits = hits + 1, a = nullif(k, 7) WHERE id = row_id;
    WHEN 3, 4 THEN
        UPDATE t SET hits = hits + 1, b = nullif(k, 7) WHERE id = row_id;
    WHEN 5 THEN
        UPDATE t SET hits = hits + 1, txt = (ARRAY['key', 'KEY'])[k % 2 + 1] || k / 2 WHERE id = row_id;
    WHEN 6, 7 THEN
        UPDATE t SET hits = hits + 1, state = CASE state WHEN 'doing' THEN 'todo' ELSE 'doing' END
        WHERE id = row_id;
    WHEN 8, 9 THEN
        UPDATE t SET hits = hits + 1, seen = nextval('clock'), a = k WHERE id = row_id;
    WHEN 10 THEN
        UPDATE t SET hits = hits + 1, level = k * 5 WHERE id = row_id;
    WHEN 11, 12 THEN
        UPDATE t SET hits = hits + 1, token = CASE WHEN k < 3 THEN id * 2 ELSE k * 2 + 1 END WHERE id = row_id;
    ELSE
        DELETE FROM t WHERE id = row_id RETURNING * INTO old_row;
        old_row.hits := old_row.hits + 1;
        IF FOUND THEN
            INSERT INTO t SELECT (old_row).*;
        END IF;
    END CASE;
    RETURN FOUND::int;
EXCEPTION WHEN unique_violation THEN
    RETURN 0;
END
$$;

-- Changes some rows, half of them among a busy few, and enters that in the ledger.
CREATE FUNCTION churn(writer_id int, changes int) RETURNS void LANGUAGE sql AS $$
    WITH chosen AS (
        SELECT CASE n % 2 WHEN 0 THEN 1 + floor(random() * 1000) ELSE 1 + 50 * floor(random() * 20) END
        FROM generate_series(1, changes) n ORDER BY 1
    )
    UPDATE ledger
    SET commits = commits + 1, hits = hits + (SELECT sum(change(id::int)) FROM chosen c (id))
    WHERE writer = writer_id
$$;
