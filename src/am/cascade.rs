//! Refusing a cascade that would take warm tables where it would leave heap ones.
//!
//! It is judged when the access method's turn comes, because dropping the first table
//! may be what loads the library. The error brings the tables back.

use crate::pg::dropping::{Named, ask_earlier_catalogs};
use crate::pg::raise;
use pgrx::PgSqlErrorCode::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST;
use pgrx::pg_sys::Oid;

pub fn verify(method: Oid, Named { owners, extensions }: Named) {
    if !extensions.contains(&c"warm_am".into())
        && let Some(table) = ask_earlier_catalogs(include_str!("cascade.sql"), method, owners)
    {
        raise(
            ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            format!("cannot drop extension warm_am by a cascade because table {table} needs it"),
            "Release the warm tables that are to stay with warm_release(). \
             To drop them all, run DROP EXTENSION warm_am CASCADE first.",
        )
    }
}
