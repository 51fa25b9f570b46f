//! Stepping into the callbacks of a warm table's indexes.
//!
//! The table's fetch is told neither the index nor the entry that led to it. So
//! we put our own callbacks into the index's cache entry, in its private copy of
//! the routine. They outlive every invalidation while the index is open; a
//! rebuilt entry is armed again along with the table's facts.

use super::{bitmap, fetch, guarded, is_warm, unique};
use crate::index::cache;
use crate::index::definition::{Definition, Kind};
use crate::pg::buffer::lock_may_be_held;
use crate::pg::local::Local;
use crate::pg::relation::Rel;
use pgrx::pg_sys::{self, IndexScanDesc, Oid, ScanKey};
use std::cell::RefCell;
use std::ffi::c_int;

/// The callbacks that we replaced in one kind of index.
#[derive(Clone, Copy)]
pub struct Original {
    kind: Oid,
    pub rescan: pg_sys::amrescan_function,
    pub next: pg_sys::amgettuple_function,
    pub insert: pg_sys::aminsert_function,
}

static ORIGINALS: Local<RefCell<Vec<Original>>> = Local::new(RefCell::new(Vec::new()));

#[inline]
pub fn original(index: Rel<'_>) -> Original {
    let kind = index.class(|class| class.relam);
    *ORIGINALS
        .borrow()
        .iter()
        .find(|original| original.kind == kind)
        .expect("noted when the index was armed")
}

/// Arms an index of any kind, valid or not.
pub fn arm(index: Rel<'_>, definition: &Definition) {
    type Rescan = unsafe extern "C-unwind" fn(IndexScanDesc, ScanKey, c_int, ScanKey, c_int);
    // SAFETY: an open index has its own copy of the routine.
    let routine = unsafe { &mut *(*index.raw()).rd_indam };
    if routine
        .amrescan
        .is_some_and(|armed| std::ptr::fn_addr_eq(armed, rescan as Rescan))
    {
        return;
    }
    let kind = index.class(|class| class.relam);
    let mut originals = ORIGINALS.borrow_mut();
    originals.retain(|original| original.kind != kind);
    originals.push(Original {
        kind,
        rescan: routine.amrescan,
        next: routine.amgettuple,
        insert: routine.aminsert,
    });
    routine.amrescan = Some(rescan);
    if definition.kind == Kind::Btree && !definition.stale_mask().is_empty() {
        if definition.is_unique {
            routine.aminsert = Some(unique::insert);
        }
        // SAFETY: reads shared state.
        if unsafe { pg_sys::RecoveryInProgress() } {
            routine.amgettuple = Some(fetch::next_on_standby);
        }
    }
}

/// Arms the open indexes of `table`, unless a buffer is locked: the caller is
/// then a uniqueness check, and its insert has armed them.
///
/// # Safety
/// `table` must be open, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn ensure_armed(table: pg_sys::Relation) {
    // SAFETY: the caller's promise.
    unsafe {
        let table = Rel::from_raw(table);
        if cache::cached(table.oid()).is_none() && !lock_may_be_held() {
            guarded(|| drop(cache::facts(table)));
        }
    }
}

#[inline(never)]
unsafe extern "C-unwind" fn rescan(
    scan: IndexScanDesc,
    keys: ScanKey,
    key_count: c_int,
    order: ScanKey,
    order_count: c_int,
) {
    // SAFETY: the server's own arguments. A bitmap scan has no fetch, and the
    // table may have gone back to heap since the index was armed.
    unsafe {
        let rescan = original(Rel::from_raw((*scan).indexRelation)).rescan;
        rescan.expect("every index can be scanned")(scan, keys, key_count, order, order_count);
        if (*scan).xs_heapfetch.is_null() {
            let row = (*(*scan).indexRelation).rd_index;
            bitmap::add_source((*row).indrelid, (*row).indexrelid);
        } else if is_warm(Rel::from_raw((*scan).heapRelation)) {
            fetch::attach(scan);
        }
    }
}
