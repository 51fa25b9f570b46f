//! What a scan's snapshot says, and lending it to the functions that need one.

use pgrx::pg_sys::{self, Snapshot, SnapshotType};

/// # Safety
/// `snapshot` must be valid.
#[inline]
pub unsafe fn is_mvcc(snapshot: Snapshot) -> bool {
    // SAFETY: the caller's promise. Other kinds may have no other field set.
    unsafe { (*snapshot).snapshot_type == SnapshotType::SNAPSHOT_MVCC }
}

/// For a scan that replay may overtake, how far replay has come.
///
/// # Safety
/// `scan` must be valid.
#[inline]
pub unsafe fn replay_position(scan: pg_sys::IndexScanDesc) -> Option<u64> {
    // SAFETY: the caller's promise.
    unsafe {
        let snapshot = (*scan).xs_snapshot;
        ((*scan).xactStartedInRecovery || is_mvcc(snapshot) && (*snapshot).takenDuringRecovery)
            .then(|| pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut()))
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
        if !pg_sys::IsTransactionState() {
        } else if pg_sys::ActiveSnapshotSet() {
            work();
        } else if is_mvcc(snapshot) {
            pg_sys::PushActiveSnapshot(snapshot);
            work();
            pg_sys::PopActiveSnapshot();
        }
    }
}
