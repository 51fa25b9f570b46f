//! Index-only scans on a standby.
//!
//! Such a scan skips the fetch for an all-visible page. Replay may make a page so
//! while the scan holds a stale entry for it, so unless the page was all-visible
//! before the scan began, the entry is checked here.

use super::Fetch;
use crate::pg::relation::Rel;
use crate::pg::row::{TableSlot, clear_slot};
use crate::pg::visibility::VisibilityMap;
use crate::pg::{ServerTid, guarded};
use pgrx::pg_sys::{self, IndexScanDesc};
use warm_format::Tid;

/// Whether the scan may return the entry that it stands on.
///
/// # Safety
/// `scan` must stand on an entry, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn admits_entry(scan: IndexScanDesc) -> bool {
    // SAFETY: the caller's promise. The slot goes into the scan's context.
    unsafe {
        let fetch = Fetch::of(scan).filter(|_| (*scan).xs_want_itup);
        let Some((fetch, replayed)) = fetch.and_then(|fetch| Some((fetch, (*fetch).replayed?)))
        else {
            return true;
        };
        let (table, mut tid) = (Rel::from_raw((*scan).heapRelation), (*scan).xs_heaptid);
        let slot_to_check = guarded(|| {
            let (map, slot) = (*fetch).standby_check.get_or_insert_with(|| {
                let outer =
                    pg_sys::MemoryContextSwitchTo(pg_sys::GetMemoryChunkContext(fetch.cast()));
                let slot = TableSlot::new(table);
                pg_sys::MemoryContextSwitchTo(outer);
                (VisibilityMap::default(), slot)
            });
            (!map.is_all_visible_since(table, Tid::of(tid).block, replayed)).then(|| slot.raw())
        });
        slot_to_check.is_none_or(|slot| {
            let found = super::fetch(
                fetch.cast(),
                &mut tid,
                (*scan).xs_snapshot,
                slot,
                &mut false,
                std::ptr::null_mut(),
            );
            guarded(|| clear_slot(slot));
            found
        })
    }
}
