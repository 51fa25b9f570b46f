//! Letting a long call hold back no old row versions, by moving its own statement's snapshot on.

use crate::pg::list_cells;
use pgrx::pg_sys::{self, SnapshotData};

/// The snapshot of a client's query that can read no table, and is all that this backend holds.
pub struct Renewable(*mut SnapshotData);

impl Renewable {
    /// `None` if anything may still need the snapshot as it is, or another is held anyway.
    pub fn of_this_statement() -> Option<Self> {
        // SAFETY: the active portal is running, and so its query is valid. The snapshot is registered,
        // and so outlasts being taken off the stack, where it is put back at once.
        unsafe {
            let query = pg_sys::ActivePortal.as_ref()?.queryDesc.as_ref()?;
            let is_table = |cell: &pg_sys::ListCell| {
                (*cell.ptr_value.cast::<pg_sys::RangeTblEntry>()).rtekind
                    == pg_sys::RTEKind::RTE_RELATION
            };
            // The plan lists the functions that are not built in. Any but the caller may read tables.
            let mut functions = list_cells((*query.plannedstmt).invalItems)
                .iter()
                .map(|cell| {
                    let item = &*cell.ptr_value.cast::<pg_sys::PlanInvalItem>();
                    (item.cacheId, item.hashValue)
                });
            let caller = functions.next();
            pg_sys::InvalidateCatalogSnapshot();
            // The query and its executor have each registered it.
            let is_alone = pg_sys::ActiveSnapshotSet()
                && pg_sys::GetActiveSnapshot() == query.snapshot
                && (*query.snapshot).regd_count == 2
                && pg_sys::ThereAreNoPriorRegisteredSnapshots()
                && pg_sys::XactIsoLevel <= pg_sys::XACT_READ_COMMITTED as i32
                && pg_sys::GetTopTransactionIdIfAny() == pg_sys::TransactionId::INVALID
                && !pg_sys::IsInParallelMode()
                && !list_cells((*query.plannedstmt).rtable).iter().any(is_table)
                && functions.all(|function| Some(function) == caller);
            is_alone.then_some(())?;
            pg_sys::PopActiveSnapshot();
            let is_only = !pg_sys::ActiveSnapshotSet();
            pg_sys::PushActiveSnapshot(query.snapshot);
            is_only.then_some(Self(query.snapshot))
        }
    }

    /// Makes it one of this moment. It must be the active one again.
    pub fn renew(&self) {
        // SAFETY: nothing else uses the snapshot, and the copies last for the transaction, as it does
        // at most. Emptying the stack has the server work out anew what this backend holds back.
        unsafe {
            assert!(pg_sys::GetActiveSnapshot() == self.0);
            // The registered snapshots are ordered by `xmin`, so ours must be the only one.
            pg_sys::InvalidateCatalogSnapshot();
            let (latest, own) = (&*pg_sys::GetLatestSnapshot(), &mut *self.0);
            let copy = |ids: *mut pg_sys::TransactionId, count: usize| {
                let copy =
                    pg_sys::MemoryContextAlloc(pg_sys::TopTransactionContext, 4 * count).cast();
                ids.copy_to(copy, count);
                copy
            };
            (own.xmin, own.xmax, own.suboverflowed) =
                (latest.xmin, latest.xmax, latest.suboverflowed);
            (own.xip, own.xcnt) = (copy(latest.xip, latest.xcnt as usize), latest.xcnt);
            (own.subxip, own.subxcnt) =
                (copy(latest.subxip, latest.subxcnt as usize), latest.subxcnt);
            pg_sys::PopActiveSnapshot();
            pg_sys::PushActiveSnapshot(self.0);
        }
    }
}
