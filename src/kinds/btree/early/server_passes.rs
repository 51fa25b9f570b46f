//! The table's say in a btree's own deletion passes.

use crate::kinds::btree::server::take_decided_deletion;
use crate::pg::ServerTid;
use pgrx::pg_sys;
use warm_format::Tid;

/// Heap tells which entries lead to wholly dead chains, but insists on being
/// asked about each root once. A root may have several entries on one leaf, so it
/// is asked about one of them, and the others share that one's fate.
///
/// # Safety
/// `operation` must be the running one, and `ask_heap` hand it to heap.
pub unsafe fn choose_deletions(
    operation: *mut pg_sys::TM_IndexDeleteOp,
    ask_heap: &dyn Fn() -> pg_sys::TransactionId,
) -> pg_sys::TransactionId {
    if let Some(conflict) = take_decided_deletion() {
        return conflict.0.into();
    }
    // SAFETY: the operation has `ndeltids` entries, whose ids index its statuses.
    // Heap only reorders and shortens the list, so the twins fit back in.
    unsafe {
        let statuses = (*operation).status;
        let status = move |entry: &pg_sys::TM_IndexDelete| statuses.add(entry.id as usize);
        let entries =
            std::slice::from_raw_parts_mut((*operation).deltids, (*operation).ndeltids as usize);

        let mut distinct = entries.to_vec();
        distinct
            .sort_unstable_by_key(|entry| (Tid::of(entry.tid), !(*status(entry)).knowndeletable));
        let mut twins = Vec::new();
        distinct.dedup_by(|twin, first| {
            let is_twin = Tid::of(twin.tid) == Tid::of(first.tid);
            twins.extend(is_twin.then_some((*twin, *first)));
            is_twin
        });
        (*operation).ndeltids = distinct.len() as i32;
        entries[..distinct.len()].copy_from_slice(&distinct);

        let conflict = ask_heap();

        for (twin, _) in twins
            .iter()
            .filter(|(_, first)| (*status(first)).knowndeletable)
        {
            (*status(twin)).knowndeletable = true;
            (*operation)
                .deltids
                .add((*operation).ndeltids as usize)
                .write(*twin);
            (*operation).ndeltids += 1;
        }
        conflict
    }
}
