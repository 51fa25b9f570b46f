//! What the checker asks the server about pages that it does not trust yet.

use super::buffer::{Locked, Share, Strategy};
use super::compat;
use super::relation::{Open, Rel};
use super::visibility::{FIRST_NORMAL_XID, is_own};
use pgrx::pg_sys;
use warm_format::columns::Column;
use warm_format::page::Version;
use warm_format::{Block, Xid};

/// A small ring of buffers, so that reading a large table leaves the cache alone.
pub struct Ring(pg_sys::BufferAccessStrategy);

impl Ring {
    pub fn new() -> Self {
        // SAFETY: allocates in the current context, which outlasts the function call.
        Self(unsafe { pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD) })
    }

    pub fn strategy(&self) -> Strategy {
        Strategy(self.0)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the ring is ours.
            unsafe { pg_sys::FreeAccessStrategy(self.0) }
        }
    }
}

pub fn maintenance_memory() -> usize {
    // SAFETY: reads a setting.
    unsafe { pg_sys::maintenance_work_mem as usize * 1024 }
}

/// The next multixact id that will be assigned.
pub fn next_multixact() -> u32 {
    // SAFETY: reads shared state under its own lock.
    unsafe { pg_sys::ReadNextMultiXactId().into() }
}

/// How many ids this transaction has made for pairs of its commands.
pub fn combined_command_ids() -> u32 {
    unsafe extern "C-unwind" {
        fn EstimateComboCIDStateSpace() -> usize;
    }
    // SAFETY: it adds up the sizes of a count and of that many pairs, and raises no error.
    ((unsafe { EstimateComboCIDStateSpace() } - size_of::<i32>()) / size_of::<[u32; 2]>()) as u32
}

/// Whether scans pass over the index entries that are hinted dead. On a standby
/// they don't: the hints may have come from the primary.
pub fn hints_are_trusted() -> bool {
    // SAFETY: reads the state of the running transaction.
    !unsafe { pg_sys::TransactionStartedDuringRecovery() }
}

/// Whether the calling query's snapshot sees a version on the locked `page`.
pub fn is_visible(
    table: Rel<'_>,
    page: &Locked<'_, Share>,
    block: Block,
    version: Version<'_>,
) -> bool {
    // SAFETY: a function called from SQL has an active snapshot.
    unsafe { super::snapshot::sees(pg_sys::GetActiveSnapshot(), table, page, block, version) }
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
    // SAFETY: an open index keeps its row of `pg_index`.
    unsafe {
        let index = &*index.raw();
        !(*index.rd_index).indcheckxmin && hints_are_trusted()
            || pg_sys::TransactionIdPrecedes(
                pg_sys::HeapTupleHeaderGetXmin((*index.rd_indextuple).t_data),
                pg_sys::TransactionXmin,
            )
    }
}

/// Locks an index of a locked table for reading, unless it is gone: on a standby,
/// the table's lock does not hold up a concurrent drop.
pub fn lock_index(oid: pg_sys::Oid) -> Option<Open> {
    // SAFETY: any oid can be locked and looked up.
    let exists = unsafe {
        pg_sys::LockRelationOid(oid, pg_sys::AccessShareLock as pg_sys::LOCKMODE);
        pg_sys::get_rel_relkind(oid) as u8 == pg_sys::RELKIND_INDEX
    };
    exists.then(|| Open::index(oid, pg_sys::AccessShareLock))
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

/// The alignment of a column's values, in bytes.
pub fn alignment(rel: Rel<'_>, column: Column) -> usize {
    bytes_of_alignment(compat::attribute(rel, column).attalign)
}

pub fn bytes_of_alignment(code: std::ffi::c_char) -> usize {
    match code as u8 {
        pg_sys::TYPALIGN_CHAR => 1,
        pg_sys::TYPALIGN_SHORT => 2,
        pg_sys::TYPALIGN_INT => 4,
        _ => 8,
    }
}

/// A column's name, unless it has been dropped.
pub fn column_name(table: Rel<'_>, column: Column) -> Option<String> {
    let attribute = compat::attribute(table, column);
    (!attribute.attisdropped).then(|| {
        // SAFETY: a name ends in a zero byte.
        let name = unsafe { std::ffi::CStr::from_ptr(attribute.attname.data.as_ptr()) };
        name.to_string_lossy().into_owned()
    })
}
