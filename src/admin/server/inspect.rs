//! What the functions that read a table and its indexes ask the server.

use crate::pg::catalog::writer_of;
use crate::pg::index_row::checks_xmin;
use crate::pg::inspect::hints_are_trusted;
use crate::pg::{
    FIRST_NORMAL_XID, Open, Rel, compat, follows, is_own, text_at, with_latest, with_own_resources,
    with_setting,
};
use pgrx::datum::DatumWithOid;
use pgrx::{Spi, pg_sys};
use warm_format::{Column, Xid};

pub fn maintenance_memory() -> usize {
    // SAFETY: reads a setting.
    unsafe { pg_sys::maintenance_work_mem as usize * 1024 }
}

/// Whether the active snapshot keeps what `xid` has deleted from being pruned.
pub fn snapshot_holds_back(xid: Xid) -> bool {
    // SAFETY: a function called from SQL has an active snapshot.
    !follows(unsafe { (*pg_sys::GetActiveSnapshot()).xmin }.into(), xid)
}

/// Whether `xid` is another's, and had not ended when the active snapshot was taken.
pub fn is_newer_than_snapshot(xid: Xid) -> bool {
    // SAFETY: a function called from SQL has an active snapshot.
    xid >= FIRST_NORMAL_XID
        && !is_own(xid)
        && unsafe { pg_sys::XidInMVCCSnapshot(xid.into(), pg_sys::GetActiveSnapshot()) }
}

/// Whether an open index has an entry for every version that the calling query's
/// snapshot sees. This is the planner's test, but for a standby, where a
/// concurrent build has not waited for older snapshots.
pub fn serves_snapshot(index: Rel<'_>) -> bool {
    // SAFETY: compares two numbers, of which one is this backend's.
    !checks_xmin(index) && hints_are_trusted()
        || unsafe { pg_sys::TransactionIdPrecedes(writer_of(index), pg_sys::TransactionXmin) }
}

/// Locks an index of a locked table for reading, unless it is gone: on a standby,
/// the table's lock does not hold up a concurrent drop.
pub fn lock_index(oid: pg_sys::Oid) -> Option<Open> {
    Open::locked(oid, pg_sys::AccessShareLock)
}

/// Gives back one reader's lock on a relation that is no longer open.
pub fn unlock(oid: pg_sys::Oid) {
    // SAFETY: the server only warns of a lock that we do not hold.
    unsafe { pg_sys::UnlockRelationOid(oid, pg_sys::AccessShareLock as pg_sys::LOCKMODE) }
}

/// Whether a locked index is valid at this moment. On a standby a concurrent
/// drop does not wait for our lock before writers stop maintaining the index.
pub fn is_valid_now(index: Rel<'_>) -> bool {
    // SAFETY: no buffer is locked, and the index's lock keeps its catalog row.
    unsafe {
        pg_sys::AcceptInvalidationMessages();
        pg_sys::get_index_isvalid(index.oid())
    }
}

/// A column's name, unless it has been dropped.
pub fn column_name(table: Rel<'_>, column: Column) -> Option<String> {
    let attribute = compat::attribute(table, column);
    // SAFETY: a name ends in a zero byte.
    (!attribute.attisdropped).then(|| unsafe { text_at(attribute.attname.data.as_ptr()) })
}

/// The rows of a query that gives one column of text. It finds only the catalogs' objects.
pub fn ask(query: &str, arguments: &[DatumWithOid<'_>]) -> Vec<String> {
    let run = || {
        Spi::connect(|spi| {
            let rows = spi.select(query, None, arguments)?;
            (rows.filter_map(|row| row.get::<String>(1).transpose())).collect::<Result<_, _>>()
        })
    };
    let rows = with_setting(c"search_path", c"pg_catalog, pg_temp", || with_latest(run));
    rows.expect("the query gives text")
}

/// Runs `work`, which only reads and closes what it opens, and gives its locks back.
pub fn releasing_locks<R>(work: impl FnOnce() -> R) -> R {
    with_own_resources(work, |_| false)
}
