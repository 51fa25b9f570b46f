//! The upgrade script's step into a newer format.

use super::server::tables_with_handler;
use crate::catalog::suspension::suspend_all_in_transaction;
use crate::pg::{Open, before_commit};
use pgrx::pg_extern;
use pgrx::pg_sys::{AccessExclusiveLock, Oid};

/// Makes every session ask `handler` again before it next uses a warm table.
#[pg_extern]
fn warm_reopen_tables(handler: Oid) {
    // A rollback brings the older format back, but takes no index entry away.
    suspend_all_in_transaction();
    lock_tables(handler);
    // More may have been made by then.
    before_commit(move || lock_tables(handler));
}

/// Outwaits the queries that an older library is running, on standbys too. A table that
/// is missed because it is just being made has its maker's lock.
fn lock_tables(handler: Oid) {
    let mut locked = Vec::new();
    loop {
        let tables = tables_with_handler(handler);
        if tables == locked {
            return;
        }
        for &table in &tables {
            Open::locked(table, AccessExclusiveLock);
        }
        locked = tables;
    }
}

/// That of the library which this session has loaded.
#[pg_extern]
fn warm_version() -> &'static str {
    env!("CARGO_PKG_VERSION")
}
