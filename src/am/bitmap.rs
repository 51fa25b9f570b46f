//! The table's callbacks for bitmap scans, which changed in 18.

use crate::ops::scan::bitmap::enter_page;
use crate::pg::heap::heap;
use crate::pg::{BitmapPage, guarded};
use pgrx::pg_sys::{self, HeapScanDescData, TableScanDesc};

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
                (*block).recheck |= guarded(|| enter_page(&BitmapPage::of(scan)));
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
                *recheck |= guarded(|| enter_page(&BitmapPage::of(scan)));
            }
            found
        }
    }
    routine.scan_bitmap_next_tuple = Some(next_tuple);
}
