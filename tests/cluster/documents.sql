-- A table whose updates change single terms of GIN indexes, and supply a toasted value again.
CREATE EXTENSION IF NOT EXISTS pg_trgm;

-- Every fourth row has one. It goes out of line, compressed in every other edition.
CREATE FUNCTION essay(id int, edition int) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT string_agg(repeat(md5(id || '/' || edition || '/' || n), 1 + edition % 2 * 2), '')
    FROM generate_series(1, 100) n WHERE id % 4 = 0
$$;

CREATE TABLE documents (
    id int PRIMARY KEY,
    tags int[],
    fields jsonb,
    words tsvector,
    title text,
    is_open bool NOT NULL DEFAULT true,
    edition int NOT NULL,
    body text,
    edits int NOT NULL DEFAULT 0,
    summary jsonb GENERATED ALWAYS AS (fields - 'by') STORED
) WITH (fillfactor = 25);

INSERT INTO documents (id, tags, fields, words, title, edition, body)
SELECT id, ARRAY[id % 8, 10, 11], jsonb_build_object('k' || id % 8, id % 3, 'by', 'x'),
       ('all w' || id % 8)::tsvector, 'a title of some length' || ' no' || id % 8,
       id / 4 % 2, essay(id, id / 4 % 2)
FROM generate_series(1, 200) id;

CREATE INDEX documents_edits ON documents (edits);
CREATE INDEX gin_tags ON documents USING gin (tags) WITH (fastupdate = off);
CREATE INDEX gin_fields ON documents USING gin (fields);
CREATE INDEX gin_open ON documents USING gin (words, summary jsonb_path_ops) WHERE is_open;
CREATE INDEX gin_title ON documents USING gin (title gin_trgm_ops) WITH (gin_pending_list_limit = 64);

-- Changes one thing in a row, and writes every column as an ORM would. Terms come and go.
CREATE FUNCTION edit(row_id int) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    k int := floor(random() * 8);
    d documents;
BEGIN
    SELECT * INTO d FROM documents WHERE id = row_id;
    CASE floor(random() * 12)
    WHEN 0, 1 THEN
        d.tags := CASE WHEN k = ANY (d.tags) THEN array_remove(d.tags, k) ELSE d.tags || k END;
    WHEN 2, 3 THEN
        d.fields := CASE WHEN d.fields ? ('k' || k) THEN d.fields - ('k' || k)
                         ELSE d.fields || jsonb_build_object('k' || k, row_id % 3) END;
    WHEN 4, 5 THEN
        d.words := ('all w' || k)::tsvector;
    WHEN 6, 7 THEN
        d.title := left(d.title, -1) || k;
    WHEN 8 THEN
        d.tags := CASE WHEN k < 4 THEN '{}'::int[] END;
    WHEN 9 THEN
        d.is_open := k > 1;
    WHEN 10 THEN
        d.edition := d.edition + 1;
    ELSE -- Into the pending lists.
        DELETE FROM documents WHERE id = row_id;
        INSERT INTO documents SELECT (d).id, (d).tags, (d).fields, (d).words, (d).title, (d).is_open,
                                     (d).edition, essay(row_id, d.edition), (d).edits;
    END CASE;
    UPDATE documents
    SET tags = d.tags, fields = d.fields, words = d.words, title = d.title, is_open = d.is_open,
        edition = d.edition, body = essay(id, d.edition), edits = edits + 1
    WHERE id = row_id;
END
$$;
