//! What a scan's snapshot says, and lending it to the functions that need one.

use super::buffer::{Locked, Share};
use super::relation::Rel;
use super::visibility::heap_tuple;
use pgrx::pg_sys::{self, Snapshot, SnapshotType};
use warm_format::Block;
use warm_format::page::Version;

/// # Safety
/// `snapshot` must be valid.
#[inline]
pub unsafe fn is_mvcc(snapshot: Snapshot) -> bool {
    // SAFETY: the caller's promise. Other kinds may have no other field set.
    unsafe { (*snapshot).snapshot_type == SnapshotType::SNAPSHOT_MVCC }
}

/// Whether `snapshot` sees a version on the locked `page`.
///
/// # Safety
/// `snapshot` must be valid.
pub unsafe fn sees(
    snapshot: Snapshot,
    table: Rel<'_>,
    page: &Locked<'_, Share>,
    block: Block,
    version: Version<'_>,
) -> bool {
    let mut tuple = heap_tuple(table, block, version);
    // SAFETY: the version is on the page, whose lock allows setting hint bits.
    unsafe { pg_sys::HeapTupleSatisfiesVisibility(&mut tuple, snapshot, page.pinned().raw()) }
}

/// Whether a version on the locked `page` is live or may yet be, which is all that a constraint
/// asks.
pub fn may_stay(
    table: Rel<'_>,
    page: &Locked<'_, Share>,
    block: Block,
    version: Version<'_>,
) -> bool {
    let mut dirty = pg_sys::SnapshotData {
        snapshot_type: SnapshotType::SNAPSHOT_DIRTY,
        ..Default::default()
    };
    // SAFETY: such a snapshot needs no other field.
    unsafe { sees(&mut dirty, table, page, block, version) }
}

/// # Safety
/// `scan` must be valid.
#[inline]
pub unsafe fn may_meet_replay(scan: pg_sys::IndexScanDesc) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let snapshot = (*scan).xs_snapshot;
        (*scan).xactStartedInRecovery || is_mvcc(snapshot) && (*snapshot).takenDuringRecovery
    }
}

/// For a scan that replay may overtake, how far replay has come.
///
/// # Safety
/// `scan` must be valid.
#[inline]
pub unsafe fn replay_position(scan: pg_sys::IndexScanDesc) -> Option<u64> {
    // SAFETY: the caller's promise.
    unsafe { may_meet_replay(scan).then(|| pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut())) }
}

/// Runs `work` under a snapshot of this moment, in place of the calling query's.
pub fn with_latest<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: what is pushed is popped here, or by the abort after an error.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetLatestSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Runs `work` if it can read catalogs and evaluate expressions. A scan may be
/// ended in a failed subtransaction, or with no snapshot active but its own.
///
/// # Safety
/// `snapshot` must be valid.
pub unsafe fn if_able_to_evaluate(snapshot: Snapshot, work: impl FnOnce()) {
    // SAFETY: what is pushed is popped here, or by the abort after an error.
    unsafe {
        if !super::is_in_transaction() {
        } else if pg_sys::ActiveSnapshotSet() {
            work();
        } else if is_mvcc(snapshot) {
            pg_sys::PushActiveSnapshot(snapshot);
            work();
            pg_sys::PopActiveSnapshot();
        }
    }
}
