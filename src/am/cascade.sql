-- The first table that access method $1 is taking along although a heap one would stay. $2 are the
-- roles of a DROP OWNED, as far as they are known. The catalogs are those from before the statement.
WITH RECURSIVE locks AS (
    SELECT * FROM pg_locks WHERE pid = pg_backend_pid()
), doomed (class, object) AS (
    -- The server locks all that it will drop before it drops any.
    SELECT coalesce(classid, 'pg_class'::regclass), coalesce(objid, relation) FROM locks
    WHERE locktype IN ('object', 'relation') AND mode = 'AccessExclusiveLock'
), own (class, object) AS (
    -- The access method, its handler, their extension, and all their parts.
    SELECT part.* FROM pg_am a, LATERAL (VALUES (a.tableoid, a.oid), ('pg_proc'::regclass, amhandler)) part
    WHERE a.oid = $1
    UNION
    SELECT next.* FROM own, LATERAL (
        SELECT refclassid, refobjid FROM pg_depend
        WHERE (classid, objid) = (class, object) AND deptype = 'e'
        UNION ALL
        SELECT classid, objid FROM pg_depend
        WHERE (refclassid, refobjid) = (class, object) AND deptype IN ('e', 'i')) next
), anyway (class, object, part) AS (
    -- What goes whatever its access method.
    SELECT class, object, 0 FROM doomed WHERE class = 'pg_namespace'::regclass
    UNION
    SELECT classid, objid, 0 FROM pg_shdepend s JOIN pg_database d ON d.oid = s.dbid
    WHERE datname = current_database() AND deptype = 'o' AND refobjid = ANY ($2)
    UNION
    SELECT next.* FROM anyway, LATERAL (
        SELECT classid, objid, objsubid FROM pg_depend
        WHERE (refclassid, refobjid) = (class, object) AND part IN (0, refobjsubid)
        UNION ALL
        SELECT refclassid, refobjid, refobjsubid FROM pg_depend
        WHERE (classid, objid) = (class, object) AND part IN (0, objsubid) AND deptype IN ('e', 'i')) next
    WHERE class <> 'pg_am'::regclass
), victims (oid) AS (
    SELECT oid FROM pg_class WHERE relam = $1
    EXCEPT
    SELECT object FROM anyway WHERE class = 'pg_class'::regclass AND part = 0
)
SELECT format('%I.%I', nspname, relname)
FROM victims JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
WHERE EXISTS (SELECT FROM pg_am a JOIN pg_proc p ON p.oid = amhandler
              WHERE a.oid = $1 AND probin LIKE '%warm\_am')
  -- Unless the statement names it, it goes with something that it needs, or by DROP OWNED, which
  -- alone keeps pg_shdepend open while it drops.
  AND (EXISTS (SELECT FROM own JOIN pg_depend ON (classid, objid) = (class, object)
               WHERE (refclassid, refobjid) IN (TABLE doomed EXCEPT TABLE own))
       OR EXISTS (SELECT FROM locks WHERE relation = 'pg_shdepend'::regclass AND mode = 'RowExclusiveLock'))
ORDER BY c.oid
LIMIT 1
