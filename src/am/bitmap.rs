//! The table's callbacks for bitmap scans, which changed in 18.
//!
//! The executor reads its flag for a recheck after each row, and heap sets it once for a page. Where
//! the page's rows differ, we tag them in heap's list of offsets, and take each tag off just in time.

use crate::ops::scan::bitmap::enter_page;
use crate::pg::heap::heap;
use crate::pg::{BitmapPage, guarded};
use pgrx::pg_sys::{self, HeapScanDescData, TableScanDesc, TupleTableSlot};

const TAGGED: u16 = 0x8000;
const NEEDS_RECHECK: u16 = 0x4000;

/// Sets the flag for the page's first row, and tags those at which it changes.
///
/// # Safety
/// `scan` must have just come to a page with rows, and the caller's frame hold nothing to drop.
#[inline]
unsafe fn plan_rechecks(scan: TableScanDesc, recheck: &mut bool) {
    // SAFETY: the caller's promise. The list is heap's, which reads an offset only to return its row.
    unsafe {
        let spared = guarded(|| enter_page(&BitmapPage::of(scan)));
        if let Some(spared) = spared.filter(|_| !*recheck) {
            let heap = &mut *scan.cast::<HeapScanDescData>();
            *recheck = !spared.contains(heap.rs_vistuples[0]);
            let mut last = *recheck;
            for offset in &mut heap.rs_vistuples[1..heap.rs_ntuples as usize] {
                if spared.contains(*offset) == last {
                    last = !last;
                    *offset |= TAGGED | if last { NEEDS_RECHECK } else { 0 };
                }
            }
        }
    }
}

/// # Safety
/// Heap must be about to return the next row of `scan`, and `recheck` be the executor's flag.
#[inline]
unsafe fn take_tag(scan: TableScanDesc, recheck: *mut bool) {
    // SAFETY: the caller's promise. What lies beyond the page's rows is not looked at.
    unsafe {
        let heap = &mut *scan.cast::<HeapScanDescData>();
        if heap.rs_cindex < heap.rs_ntuples
            && let Some(offset) = heap.rs_vistuples.get_mut(heap.rs_cindex as usize)
            && *offset & TAGGED != 0
        {
            *recheck = *offset & NEEDS_RECHECK != 0;
            *offset &= !(TAGGED | NEEDS_RECHECK);
        }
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
            let is_read = heap.rs_cbuf != 0 && heap.rs_cblock == (*block).blockno;
            if has_rows && is_read && heap.rs_ntuples > 0 {
                plan_rechecks(scan, &mut (*block).recheck);
            }
            has_rows
        }
    }
    unsafe extern "C-unwind" fn next_tuple(
        scan: TableScanDesc,
        block: *mut pg_sys::TBMIterateResult,
        slot: *mut TupleTableSlot,
    ) -> bool {
        // SAFETY: the server's own arguments, in a frame with nothing to drop.
        unsafe {
            take_tag(scan, &raw mut (*block).recheck);
            heap!(scan_bitmap_next_tuple)(scan, block, slot)
        }
    }
    routine.scan_bitmap_next_block = Some(next_block);
    routine.scan_bitmap_next_tuple = Some(next_tuple);
}

#[cfg(since_pg18)]
pub fn install(routine: &mut pg_sys::TableAmRoutine) {
    unsafe extern "C-unwind" fn next_tuple(
        scan: TableScanDesc,
        slot: *mut TupleTableSlot,
        recheck: *mut bool,
        lossy: *mut u64,
        exact: *mut u64,
    ) -> bool {
        // SAFETY: the server's own arguments, in a frame with nothing to drop.
        unsafe {
            take_tag(scan, recheck);
            let found = heap!(scan_bitmap_next_tuple)(scan, slot, recheck, lossy, exact);
            if found && (*scan.cast::<HeapScanDescData>()).rs_cindex == 1 {
                plan_rechecks(scan, &mut *recheck);
            }
            found
        }
    }
    routine.scan_bitmap_next_tuple = Some(next_tuple);
}
