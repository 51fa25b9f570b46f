//! Keeping ANALYZE from calling off the VACUUM that stale entries need.
//!
//! ANALYZE replaces the count of dead tuples with what it samples, and stale
//! entries are not in the table. By default it also runs twice as often as
//! VACUUM, so the count would never reach VACUUM's threshold. We raise the sample
//! to the count so far. Where that may have been lost, we add what noted pages show.

use crate::ops::cache;
use crate::pg::buffer::{Locked, Pinned, Share};
use crate::pg::compat;
use crate::pg::guarded;
use crate::pg::local::Local;
use crate::pg::relation::Rel;
use crate::signals::Signals;
use pgrx::pg_sys::{HeapScanDescData, TableScanDesc};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use warm_format::page::Pointer;

/// The count so far, spread over the table's pages.
static DEAD_PER_PAGE: Local<Cell<f64>> = Local::new(Cell::new(0.0));
static PAGES_SAMPLED: Local<Cell<f64>> = Local::new(Cell::new(0.0));
/// The count may have started anew with stale entries in place: after a crash, a reset, or a
/// VACUUM that left the indexes alone. At other times, what the pages show is mostly swept.
static COUNT_IS_PARTIAL: Local<Cell<bool>> = Local::new(Cell::new(false));

pub fn start_sample(table: Rel<'_>) {
    let (facts, counted) = (cache::facts(table), compat::vacuum::counted(table));
    let dead = if facts.may_hold_stale() {
        counted.dead_tuples
    } else {
        0
    };
    let has_skipped = facts.signals.is_none_or(Signals::has_skipped_indexes);
    COUNT_IS_PARTIAL.set(counted.vacuums == 0 || has_skipped);
    DEAD_PER_PAGE.set(dead as f64 / f64::from(table.blocks().max(1)));
    PAGES_SAMPLED.set(0.0);
}

/// Lets heap sample the `next` row of a page, and adds to its count of the `dead`.
///
/// # Safety
/// `scan` and `dead` must be those of the running sample, and the caller's frame
/// hold nothing to drop.
pub unsafe fn sample(scan: TableScanDesc, dead: *mut f64, next: impl FnOnce() -> bool) -> bool {
    // SAFETY: heap keeps the page share-locked from its first row until it has no more.
    unsafe {
        let heap = scan.cast::<HeapScanDescData>();
        if (*heap).rs_cindex == 1 {
            *dead += guarded(|| {
                let pinned = Pinned::borrow((*heap).rs_cbuf);
                correction(&ManuallyDrop::new(pinned.already_locked()))
            });
        }
        let found = next();
        if !found {
            PAGES_SAMPLED.set(PAGES_SAMPLED.get() + 1.0);
            *dead = (*dead).max(PAGES_SAMPLED.get() * DEAD_PER_PAGE.get());
        }
        found
    }
}

/// What to add to heap's count for a page, which takes its note for a dead tuple.
fn correction(lock: &Locked<'_, Share>) -> f64 {
    let page = lock.page();
    if page.note().is_empty() {
        0.0
    } else if COUNT_IS_PARTIAL.get() {
        // Each pruned chain may have left a stale entry, and has no dead version left to count.
        let is_pruned = |(_, pointer): &(_, Pointer)| matches!(pointer, Pointer::Redirect(_));
        page.pointers().filter(is_pruned).count() as f64
    } else {
        // The note need not stand in for a version that is still there.
        -f64::from(page.versions().any(|version| version.is_hot_updated()))
    }
}
