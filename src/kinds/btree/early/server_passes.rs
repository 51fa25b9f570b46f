//! The table's say in a btree's own deletion passes.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::kinds::btree::server::take_decided_deletion;
use pgrx::pg_sys::{self, TM_IndexDelete};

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
        let status = move |entry: &TM_IndexDelete| statuses.add(entry.id as usize);
        let entries =
            std::slice::from_raw_parts_mut((*operation).deltids, (*operation).ndeltids as usize);

        let (distinct, twins) = set_twins_aside(entries, |entry| (*status(entry)).knowndeletable);
        (*operation).ndeltids = distinct as i32;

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

/// Moves one entry of each root to the front, a preferred one if there is any, and counts those.
/// Also returns each other entry, with the one that stands for it.
///
/// This runs for every ordinary update's deletion pass, where a sort would double its cost.
fn set_twins_aside(
    entries: &mut [TM_IndexDelete],
    is_preferred: impl Fn(&TM_IndexDelete) -> bool,
) -> (usize, Vec<(TM_IndexDelete, TM_IndexDelete)>) {
    let root = |entry: &TM_IndexDelete| {
        let (block, offset) = (entry.tid.ip_blkid, entry.tid.ip_posid);
        u64::from(block.bi_hi) | u64::from(block.bi_lo) << 16 | u64::from(offset) << 32
    };
    // A hash table of places among the entries, counted from one.
    let mask = (2 * entries.len()).next_power_of_two() - 1;
    let mut places = vec![0u16; mask + 1];
    let (mut distinct, mut twins) = (0, Vec::new());
    for at in 0..entries.len() {
        let mut entry = entries[at];
        let mut slot = (root(&entry).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize;
        loop {
            let place = &mut places[slot & mask];
            let Some(first) = usize::from(*place).checked_sub(1) else {
                entries[distinct] = entry;
                distinct += 1;
                *place = distinct as u16;
                break;
            };
            if root(&entries[first]) == root(&entry) {
                if is_preferred(&entry) {
                    std::mem::swap(&mut entries[first], &mut entry);
                }
                twins.push((entry, first));
                break;
            }
            slot += 1;
        }
    }
    let twins = twins
        .into_iter()
        .map(|(twin, first)| (twin, entries[first]));
    (distinct, twins.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pg::ServerTid;
    use warm_format::Tid;

    #[test]
    fn each_root_is_asked_about_once_by_a_preferred_entry() {
        let entry = |id: i16| {
            let (block, offset) = ((id as u32 % 400) << 9, 1 + id as u16 % 400 % 7);
            let tid = Tid { block, offset }.raw();
            TM_IndexDelete { tid, id }
        };
        let mut entries = Vec::from_iter((0..1000).map(entry));
        let (distinct, twins) = set_twins_aside(&mut entries, |entry| entry.id >= 800);
        let asked = entries[..distinct].iter().map(|entry| entry.id);
        assert!(asked.eq((800..1000).chain(200..400)));
        assert_eq!(twins.len(), 600);
        for (twin, first) in twins {
            assert_ne!(twin.id, first.id);
            assert_eq!(first.id, entries[twin.id as usize % 400].id);
        }
    }
}
