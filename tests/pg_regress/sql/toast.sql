-- Keys are compared by content, however the table or the index stores them.
CALL fresh();
-- Every form of key fits in an index entry: the repetitive ones are compressed there.
CREATE FUNCTION public.toast_key(form int) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE form WHEN 0 THEN 'short' WHEN 1 THEN repeat('medium ', 100) WHEN 2 THEN repeat('large ', 2000)
                 WHEN 3 THEN noise(3, 75) WHEN 4 THEN noise(3, 75) || 'tail' END;
CALL twins('CREATE TABLE t (id int PRIMARY KEY, k text, a int, big text);
            CREATE INDEX t_k ON t (k); CREATE INDEX t_a ON t (a);
            INSERT INTO t VALUES (1, toast_key(0), 0, noise(1, 1000))');
CALL yields($$SELECT amname FROM pg_class t JOIN pg_class c ON c.oid = t.reltoastrelid JOIN pg_am a ON a.oid = c.relam
              WHERE t.oid = 't'::regclass$$, 'heap');

-- Twice round all forms: the second round reuses the entries of the first.
DO $$
BEGIN
    FOR n IN 1..12 LOOP
        CALL cheap(format('UPDATE t SET k = toast_key(%s)', n % 5));
        CALL finds($q$SELECT md5(k) FROM t WHERE k > ''$q$, '1 rows');
        CALL finds(format('SELECT length(k) FROM t WHERE k = toast_key(%s)', (n - 1) % 5), 'none');
        CALL sound();
    END LOOP;
END $$;
CALL at_most(entries('t_k'), 5);
VACUUM t;
CALL swept('t');

-- The same content in another form is the same key.
CALL twins('ALTER TABLE t ALTER k SET STORAGE EXTERNAL');
CALL cheap('UPDATE t SET k = toast_key(4), a = 1', writes => 2);
CALL cheap($$UPDATE t SET k = k || '', a = 2$$, writes => 1);
CALL twins('ALTER TABLE t ALTER k SET STORAGE PLAIN');
CALL cheap($$UPDATE t SET k = k || '', a = 3$$, writes => 1);
CALL twins('ALTER TABLE t ALTER k SET STORAGE MAIN');
CALL cheap('UPDATE t SET k = toast_key(1)', writes => 1);
CALL cheap('UPDATE t SET k = toast_key(0)', writes => 1);
-- The entry to reuse is compressed; a new one would no longer be.
CALL twins('ALTER TABLE t ALTER k SET STORAGE EXTERNAL');
CALL cheap('UPDATE t SET k = toast_key(1)');
CALL finds($$SELECT length(k) FROM t WHERE k > ''$$, '700');
VACUUM t;
CALL finds($$SELECT length(k) FROM t WHERE k > ''$$, '700');
CALL yields($$entries('t_k'), noted_pages('t')$$, '(1,0)');
CALL twins('ALTER TABLE t ALTER k SET STORAGE EXTENDED');

-- VACUUM sweeps an index whose live key is out of line.
CALL cheap('UPDATE t SET k = toast_key(3)', writes => 1);
CALL cheap('UPDATE t SET k = toast_key(4)', writes => 1);
VACUUM t;
CALL swept('t');
-- A key whose TOAST data is vacuumed away before its entry.
SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE oid = 't'::regclass \gset
BEGIN;
CALL cheap('UPDATE t SET k = noise(5, 75)', writes => 1);
ROLLBACK;
CALL cheap('UPDATE t SET k = toast_key(3)', writes => 1);
VACUUM :toast;
CALL finds($$SELECT length(k) FROM t WHERE k > ''$$, '2400');
VACUUM t;
CALL swept('t');

-- Expressions over a large value.
CALL twins('CREATE INDEX t_head ON t (left(big, 8)); CREATE INDEX t_md5 ON t (md5(big))');
CALL cheap($$UPDATE t SET big = big || 'x'$$, writes => 1);
CALL cheap('UPDATE t SET big = noise(2, 1000)', writes => 2);
CALL cheap('UPDATE t SET big = noise(1, 1000)');
CALL finds($$SELECT length(big) FROM t WHERE md5(big) > ''$$, '32000', 'index bitmap');
CALL finds($$SELECT length(big) FROM t WHERE left(big, 8) > ''$$, '32000', 'index bitmap');
VACUUM t;
CALL swept('t');

-- VACUUM reaches the TOAST table and its index.
CALL twins('DELETE FROM t');
VACUUM t;
CALL yields(format('pages(%L), entries(%L)', :'toast', :'toast' || '_index'), '(0,0)');
DROP FUNCTION public.toast_key;
CALL finish();
