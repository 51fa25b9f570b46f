//! Bitmap scans: the executor rechecks the rows of a noted page.
//!
//! A bitmap holds each root once, so a stale entry cannot double a row. It can
//! only bring in one that no longer meets the conditions, or the predicate.
//! A recheck can be costly, so it is left out when the note names no index from
//! which the query has taken unchecked entries.

use super::sifting;
use crate::pg::buffer::Pinned;
use crate::pg::guarded;
use crate::pg::relation::Rel;
use crate::pg::serializable;
use crate::testing;
use pgrx::pg_sys::{HeapScanDescData, TableScanDesc};
use warm_format::columns::Mask;

/// Does our part for a page that has rows, and says whether they need a recheck.
///
/// # Safety
/// `scan` must be a heap scan that has the page pinned and not locked, and the
/// caller's frame hold nothing to drop.
#[inline]
pub unsafe fn enter_page(scan: TableScanDesc) -> bool {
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
        let found = page.peek_note();
        guarded(|| {
            // Replay or VACUUM may have removed a note since the bitmap was made.
            let is_in_doubt =
                (*(*scan).rs_snapshot).takenDuringRecovery || sifting::is_overtaken(table, scan);
            let note = if is_in_doubt { Mask::ALL } else { found };
            !note.is_empty()
                && note.meets(sifting::unchecked_sources(table, scan))
                && !testing::is_disabled("bitmap_recheck")
        })
    }
}
