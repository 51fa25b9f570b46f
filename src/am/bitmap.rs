//! Bitmap scans: the executor rechecks the rows of a noted page.
//!
//! A bitmap holds each root once, so a stale entry cannot double a row. It can
//! only bring in one that no longer meets the conditions, or the predicate.

use super::heap;
use crate::pg::buffer::Pinned;
use crate::testing;
use pgrx::pg_sys::{self, HeapScanDescData, TableScanDesc};

/// # Safety
/// `scan` must be a heap scan that has a page pinned.
#[inline]
unsafe fn needs_recheck(scan: TableScanDesc) -> bool {
    // SAFETY: the caller's promise. Replay may have removed a note since the
    // bitmap was made.
    let may_be_stale = unsafe {
        (*(*scan).rs_snapshot).takenDuringRecovery
            || !Pinned::borrow((*scan.cast::<HeapScanDescData>()).rs_cbuf)
                .peek_note()
                .is_empty()
    };
    may_be_stale && !testing::is_disabled("bitmap_recheck")
}

#[cfg(not(feature = "pg18"))]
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
                (*block).recheck = (*block).recheck || needs_recheck(scan);
            }
            has_rows
        }
    }
    routine.scan_bitmap_next_block = Some(next_block);
}

#[cfg(feature = "pg18")]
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
                *recheck = *recheck || needs_recheck(scan);
            }
            found
        }
    }
    routine.scan_bitmap_next_tuple = Some(next_tuple);
}
