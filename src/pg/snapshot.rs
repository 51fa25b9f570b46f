//! What a scan's snapshot says, and lending it to the functions that need one.

use super::{Locked, Rel, Share, heap_tuple};
use pgrx::pg_sys::{self, SnapshotType};
use std::marker::PhantomData;
use warm_format::{Block, Version, Xid};

/// A snapshot that stays valid for `'a`.
#[derive(Clone, Copy)]
pub struct Snapshot<'a>(pub(super) pg_sys::Snapshot, PhantomData<&'a ()>);

impl Snapshot<'_> {
    /// # Safety
    /// `raw` must stay valid for the lifetime chosen.
    #[inline]
    pub unsafe fn from_raw(raw: pg_sys::Snapshot) -> Self {
        Self(raw, PhantomData)
    }

    #[inline]
    pub fn kind(self) -> SnapshotType::Type {
        // SAFETY: it is valid. Only an MVCC snapshot is sure to have any other field set.
        unsafe { (*self.0).snapshot_type }
    }

    #[inline]
    pub fn is_mvcc(self) -> bool {
        self.kind() == SnapshotType::SNAPSHOT_MVCC
    }

    #[inline]
    pub fn is_of_recovery(self) -> bool {
        // SAFETY: it is an MVCC one.
        self.is_mvcc() && unsafe { (*self.0).takenDuringRecovery }
    }

    /// An MVCC snapshot's `xmin` and `xmax`.
    #[inline]
    pub fn bounds(self) -> (Xid, Xid) {
        assert!(self.is_mvcc());
        // SAFETY: it has them.
        unsafe { ((*self.0).xmin.into(), (*self.0).xmax.into()) }
    }

    /// Whether it sees a version on the locked `page`.
    pub fn sees(
        self,
        table: Rel<'_>,
        page: &Locked<'_, Share>,
        block: Block,
        version: Version<'_>,
    ) -> bool {
        let mut tuple = heap_tuple(table.oid(), block, version);
        // SAFETY: the version is on the page, whose lock allows setting hint bits.
        unsafe { pg_sys::HeapTupleSatisfiesVisibility(&mut tuple, self.0, page.pinned().raw()) }
    }

    /// Runs `work` if it can read catalogs and evaluate expressions. A scan may be
    /// ended in a failed subtransaction, or with no snapshot active but its own.
    pub fn if_able_to_evaluate(self, work: impl FnOnce()) {
        // SAFETY: what is pushed is popped here, or by the abort after an error.
        unsafe {
            if !super::is_in_transaction() {
            } else if pg_sys::ActiveSnapshotSet() {
                work();
            } else if self.is_mvcc() {
                pg_sys::PushActiveSnapshot(self.0);
                work();
                pg_sys::PopActiveSnapshot();
            }
        }
    }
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
    unsafe { Snapshot::from_raw(&mut dirty) }.sees(table, page, block, version)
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
