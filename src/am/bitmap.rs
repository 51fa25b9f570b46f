//! Bitmap scans: the executor rechecks the rows of a noted page.
//!
//! A bitmap holds each root once, so a stale entry cannot double a row. It can
//! only bring in one that no longer meets the conditions, or the predicate.
//! A recheck can be costly, so it is left out when the note names no index from
//! which the query has taken unchecked entries.

use super::{guarded, heap, sifting};
use crate::pg::buffer::Pinned;
use crate::pg::relation::Rel;
use crate::pg::serializable;
use crate::testing;
use pgrx::pg_sys::{self, HeapScanDescData, TableScanDesc};
use warm_format::columns::Mask;

/// Does our part for a page that has rows, and says whether they need a recheck.
///
/// # Safety
/// `scan` must be a heap scan that has the page pinned and not locked, and the
/// caller's frame hold nothing to drop.
#[inline]
unsafe fn enter_page(scan: TableScanDesc) -> bool {
    // SAFETY: the caller's promise. Heap has listed the page's visible versions.
    unsafe {
        let (table, heap) = (
            Rel::from_raw((*scan).rs_rd),
            &*scan.cast::<HeapScanDescData>(),
        );
        let page = Pinned::borrow(heap.rs_cbuf);
        if serializable::is_running() {
            let visible = heap.rs_vistuples[..heap.rs_ntuples as usize]
                .iter()
                .copied();
            guarded(|| serializable::read_past(table, &page, visible, (*scan).rs_snapshot));
        }
        // Replay may have removed a note since the bitmap was made.
        let note = if (*(*scan).rs_snapshot).takenDuringRecovery {
            Mask::ALL
        } else {
            page.peek_note()
        };
        !note.is_empty()
            && guarded(|| {
                note.meets(sifting::unchecked_sources(table, scan))
                    && !testing::is_disabled("bitmap_recheck")
            })
    }
}

#[cfg(not(since_pg18))]
pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    unsafe extern "C-unwind" fn next_block(
        scan: TableScanDesc,
        block: *mut pg_sys::TBMIterateResult,
    ) -> bool {
        // SAFETY: the server's own arguments, in a frame with nothing to drop.
        // Heap may have answered for an all-visible page without reading it.
        unsafe {
            let has_rows = heap!(scan_bitmap_next_block)(scan, block);
            let heap = &*scan.cast::<HeapScanDescData>();
            if has_rows && heap.rs_cbuf != 0 && heap.rs_cblock == (*block).blockno {
                (*block).recheck |= enter_page(scan);
            }
            has_rows
        }
    }
    routine.scan_bitmap_next_block = Some(next_block);
}

#[cfg(since_pg18)]
pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    unsafe extern "C-unwind" fn next_tuple(
        scan: TableScanDesc,
        slot: *mut pg_sys::TupleTableSlot,
        recheck: *mut bool,
        lossy: *mut u64,
        exact: *mut u64,
    ) -> bool {
        // SAFETY: the server's own arguments, in a frame with nothing to drop.
        // Heap sets the flag with a page's first row, and it lasts for the page.
        unsafe {
            let found = heap!(scan_bitmap_next_tuple)(scan, slot, recheck, lossy, exact);
            if found && (*scan.cast::<HeapScanDescData>()).rs_cindex == 1 {
                *recheck |= enter_page(scan);
            }
            found
        }
    }
    routine.scan_bitmap_next_tuple = Some(next_tuple);
}
