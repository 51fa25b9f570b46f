//! The objects that the twins share.

use crate::catalog::{COLUMNS, Column, column_named};

/// The owner of the twins in some cases. It is no superuser.
pub const TENANT: &str = "tenant";

pub const TABLESPACES: [&str; 2] = ["near", "far"];

const SCHEMAS: &str = "
    CREATE EXTENSION IF NOT EXISTS warm_am;
    CREATE EXTENSION IF NOT EXISTS amcheck;
    CREATE EXTENSION IF NOT EXISTS pg_visibility;
    CREATE EXTENSION IF NOT EXISTS pageinspect;
    CREATE EXTENSION IF NOT EXISTS pg_walinspect;
    -- Off the path, since intarray's operators would hide those of arrays.
    CREATE SCHEMA contrib; GRANT USAGE ON SCHEMA contrib TO PUBLIC;
    CREATE EXTENSION hstore SCHEMA contrib;
    CREATE EXTENSION intarray SCHEMA contrib;
    CREATE EXTENSION pg_trgm SCHEMA contrib;
    CREATE SCHEMA model; CREATE SCHEMA warm_twin; CREATE SCHEMA heap_twin;
    GRANT ALL ON SCHEMA model, warm_twin, heap_twin TO PUBLIC;
    SET search_path = model, public;
    DO $$BEGIN
        CREATE COLLATION model.ignore_case
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    EXCEPTION WHEN feature_not_supported THEN
        -- A server without ICU has no nondeterministic collation.
        CREATE COLLATION model.ignore_case FROM pg_catalog.\"C\";
    END$$";

/// Marks every function that an index calls, and restores the marks that the server came with.
const LEAKPROOF: &str = r"
    CREATE TABLE first_marks (function regprocedure PRIMARY KEY, is_leakproof bool);
    CREATE PROCEDURE mark(function regprocedure, is_leakproof bool) LANGUAGE plpgsql AS $$BEGIN
        EXECUTE format('ALTER FUNCTION %s %s LEAKPROOF', function, CASE WHEN NOT is_leakproof THEN 'NOT' END);
    END$$;
    CREATE PROCEDURE mark_leakproof(index regclass, is_leakproof bool) SECURITY DEFINER LANGUAGE plpgsql AS $$
    DECLARE called oid;
    BEGIN
        FOR called IN SELECT DISTINCT (regexp_matches(concat(indexprs, indpred), 'funcid (\d+)', 'g'))[1]::oid
                      FROM pg_index WHERE indexrelid = index LOOP
            INSERT INTO first_marks SELECT oid, proleakproof FROM pg_proc WHERE oid = called ON CONFLICT DO NOTHING;
            CALL mark(called, is_leakproof);
        END LOOP;
    END$$;
    CREATE PROCEDURE restore_marks() LANGUAGE plpgsql AS $$
    DECLARE first record;
    BEGIN
        FOR first IN DELETE FROM first_marks RETURNING * LOOP
            CALL mark(first.function, first.is_leakproof);
        END LOOP;
    END$$";

/// Runs `command` so many `times` on each row of the cursor `walker`.
const WALK: &str = "
    CREATE FUNCTION walk(query text, command text, times int) RETURNS TABLE (id int, version int)
    LANGUAGE plpgsql AS $$
    DECLARE walker refcursor := 'walker'; fetched record;
    BEGIN
        OPEN walker NO SCROLL FOR EXECUTE query;
        LOOP
            FETCH walker INTO fetched;
            EXIT WHEN NOT FOUND;
            FOR n IN 1..times LOOP
                RETURN QUERY EXECUTE command;
            END LOOP;
        END LOOP;
        CLOSE walker;
    END$$";

/// Writes from inside another statement, some of which are rolled back while that goes on.
const NESTED: &str = "
    CREATE FUNCTION try(command text) RETURNS bool LANGUAGE plpgsql AS $$BEGIN
        EXECUTE command;
        RETURN true;
    EXCEPTION WHEN integrity_constraint_violation THEN
        RETURN true;
    WHEN OTHERS THEN -- Its context would name the twin.
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM;
    END$$;
    CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        EXECUTE format('UPDATE %I.p SET k = $1 WHERE id = -$2', TG_TABLE_SCHEMA) USING NEW.k, NEW.id;
        ASSERT NEW.k % 2 = 0;
        RETURN NEW;
    EXCEPTION WHEN assert_failure THEN
        RETURN NEW;
    END$$";

/// What a serializable transaction reads, so that its rival can write it.
const FLAG: &str = "CREATE TABLE flag (); GRANT SELECT ON flag TO PUBLIC";

const PAIR: &str = "CREATE TYPE pair AS (x int, y int)";

/// A script for a new cluster.
pub fn create() -> String {
    let mut statements =
        Vec::from([SCHEMAS, LEAKPROOF, WALK, NESTED, FLAG, PAIR].map(String::from));
    statements.push(format!("CREATE ROLE {TENANT} LOGIN"));
    for name in TABLESPACES {
        statements.push(format!("CREATE TABLESPACE {name} LOCATION ''"));
        statements.push(format!("GRANT CREATE ON TABLESPACE {name} TO {TENANT}"));
    }
    statements.extend(COLUMNS.iter().map(value_function));
    statements.join(";\n")
}

/// Undoes what an earlier case did. `is_small` refuses to run as anybody but the new `owner`.
pub fn reset(owner: &str) -> String {
    format!(
        "DROP TABLE IF EXISTS warm_twin.t, heap_twin.t, warm_twin.p, heap_twin.p; CALL restore_marks(); SELECT warm_stat_reset(); \
         DROP TYPE pair CASCADE; {PAIR}; ALTER TYPE pair OWNER TO {owner}; {}; \
         CREATE OR REPLACE FUNCTION is_small(n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql \
         AS $$BEGIN ASSERT current_user = '{owner}'; RETURN n < 4; END$$",
        value_function(column_named("pair"))
    )
}

fn value_function(column: &Column) -> String {
    let Column {
        name,
        sql_type,
        value,
        ..
    } = column;
    format!(
        "CREATE FUNCTION {name}_of(k int) RETURNS {sql_type} IMMUTABLE LANGUAGE plpgsql \
         AS $$BEGIN RETURN CASE WHEN k <> 0 THEN ({value})::{sql_type} END; END$$"
    )
}
