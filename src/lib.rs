//! The `warm` table access method: heap tables whose updates write only to the
//! indexes that changed. `docs/design/overview.md` explains how.

#[cfg(not(any(feature = "pg15", feature = "pg16", feature = "pg17", feature = "pg18")))]
compile_error!("warm_am supports PostgreSQL 15 to 18: choose one of the features pg15 to pg18");

#[allow(unsafe_code, reason = "a SQL function's call is a raw pointer")]
mod admin;
mod am;
mod catalog;
mod index;
mod kinds;
#[cfg(test)]
mod layers;
mod ops;
mod pg;
mod settings;
mod signals;
mod stats;
mod testing;
mod untrusted;

use pgrx::pg_guard;

pgrx::pg_module_magic!(name, version);

#[pg_guard]
pub extern "C-unwind" fn _PG_init() {
    settings::define();
    ops::cache::init();
    am::install_hooks();
}
