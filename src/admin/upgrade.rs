//! The upgrade script's step into a newer format.

use crate::catalog::suspension::suspend_in_transaction;
use crate::pg::access::OpenTable;
use crate::pg::catalog;
use pgrx::pg_extern;
use pgrx::pg_sys::{AccessExclusiveLock, Oid};

/// Makes every session ask the handler again before it next uses a warm table.
///
/// The locks outwait the queries that an older library is running, on standbys too.
/// The tables that are missed because they are just being created have their
/// creator's lock.
#[pg_extern]
fn warm_reopen_tables(tables: Vec<Oid>) {
    for table in tables
        .iter()
        .filter_map(|&oid| OpenTable::try_open(oid, AccessExclusiveLock))
    {
        // A rollback brings the older format back, but takes no index entry away.
        suspend_in_transaction(table.rel());
    }
    catalog::invalidate_every_relation();
}
