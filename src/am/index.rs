//! The callbacks of a hooked index.

use super::fetch;
use super::hooking::original;
use crate::catalog::is_warm;
use crate::index::IndexFacts;
use crate::ops::scan::{Fetch, bitmap};
use crate::ops::{cache, unique};
use crate::pg::{Bitmap, IndexScan, Open, Rel, ServerTid, Values, guarded, index_row};
use crate::stats::Counter;
use pgrx::pg_guard;
use pgrx::pg_sys::SnapshotType::SNAPSHOT_NON_VACUUMABLE;
use pgrx::pg_sys::{
    self, IndexAmRoutine, IndexInfo, IndexScanDesc, Relation, ScanDirection, ScanKey,
};
use std::ffi::c_int;
use warm_format::Tid;

/// The index's own routine, with the callbacks that it needs replaced.
pub fn routine(own: &IndexAmRoutine, index: &IndexFacts) -> IndexAmRoutine {
    let mut routine = *own;
    routine.amrescan = Some(rescan);
    routine.amgetbitmap = own.amgetbitmap.and(Some(get_bitmap));
    if index.may_hold_stale_entries() {
        let can_detour = index.kind.stale().is_some_and(|kind| kind.can_detour());
        // SAFETY: reads shared state.
        if can_detour || unsafe { pg_sys::RecoveryInProgress() } {
            routine.amgettuple = Some(get_tuple);
        }
        if index.is_unique || index.is_partial {
            routine.aminsert = Some(insert);
        }
    }
    routine
}

pub fn is_ours(routine: &IndexAmRoutine) -> bool {
    type Rescan = unsafe extern "C-unwind" fn(IndexScanDesc, ScanKey, c_int, ScanKey, c_int);
    routine
        .amrescan
        .is_some_and(|given| std::ptr::fn_addr_eq(given, rescan as Rescan))
}

#[inline(never)]
unsafe extern "C-unwind" fn rescan(
    scan: IndexScanDesc,
    keys: ScanKey,
    key_count: c_int,
    order: ScanKey,
    order_count: c_int,
) {
    // SAFETY: the server's own arguments.
    unsafe {
        let rescan = original((*scan).indexRelation).amrescan;
        rescan.expect("every index can be scanned")(scan, keys, key_count, order, order_count);
        fetch::attach(scan);
    }
}

/// An index-only scan fetches nothing from an all-visible page, so on a standby we check its entries.
unsafe extern "C-unwind" fn get_tuple(scan: IndexScanDesc, direction: ScanDirection::Type) -> bool {
    // SAFETY: the server's own arguments.
    unsafe {
        let mut is_checked = false;
        if let Some(mut fetch) = fetch::of(scan) {
            if fetch.detour.is_some() {
                let next = guarded(|| fetch.next_on_detour(direction));
                next.inspect(|tid| ((*scan).xs_heaptid, (*scan).xs_recheck) = (tid.raw(), true));
                return next.is_some();
            }
            // The planner only wants an estimate, and gives up by itself among dead rows.
            is_checked = (*scan).xs_want_itup
                && fetch.replayed.is_some()
                && (*(*scan).xs_snapshot).snapshot_type != SNAPSHOT_NON_VACUUMABLE;
        }
        let check = || {
            Fetch::from_raw((*scan).xs_heapfetch).ask_about(scan, |entry| {
                let is_served = entry.leads_to_row();
                entry.clear();
                is_served
            })
        };
        let next = (original((*scan).indexRelation).amgettuple).expect("it returns tuples");
        while next(scan, direction) {
            if !is_checked || guarded(check) {
                return true;
            }
        }
        false
    }
}

unsafe extern "C-unwind" fn get_bitmap(scan: IndexScanDesc, raw: *mut pg_sys::TIDBitmap) -> i64 {
    // SAFETY: the server's own arguments.
    unsafe {
        let own = (original((*scan).indexRelation).amgetbitmap).expect("we replaced it");
        let fill = || {
            // The query has the table locked, which may have gone back to heap since the index was hooked.
            let scan = IndexScan::from_raw(scan);
            let open = Open::unlocked(index_row::table_of(scan.index()))?;
            is_warm(open.rel()).then(|| bitmap::fill(Bitmap::new(open.rel(), scan, raw, own)))?
        };
        guarded(fill).unwrap_or_else(|| own(scan, raw))
    }
}

#[pg_guard]
#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn insert(
    index: Relation,
    datums: *mut pg_sys::Datum,
    nulls: *mut bool,
    tid: pg_sys::ItemPointer,
    table: Relation,
    mode: pg_sys::IndexUniqueCheck::Type,
    unchanged: bool,
    info: *mut IndexInfo,
) -> bool {
    // SAFETY: the server's own arguments, with a value for each of the index's columns.
    // The inner closure holds nothing to drop.
    unsafe {
        let own = original(index).aminsert.expect("every index takes inserts");
        let insert = |mode| {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                own(index, datums, nulls, tid, table, mode, unchanged, info)
            })
        };
        let (table, rel) = (Rel::from_raw(table), Rel::from_raw(index));
        let facts = is_warm(table).then(|| cache::facts(table));
        let Some(index) = facts.as_ref().and_then(|facts| facts.open(table, rel)) else {
            return insert(mode);
        };
        let entry = || Values::from_raw(&index.facts.stored_storages, datums, nulls);
        if index.facts.is_unique {
            unique::around_insert(index, entry(), Tid::of(*tid), mode, insert)
        } else {
            // The answer of an index that is not unique is "false".
            let is_done = index.facts.is_valid
                && index.facts.kind.stores_given
                && index.facts.counters.get(Counter::Stale) > 0
                && (index.facts.kind.writer())
                    .is_some_and(|kind| kind.insert_tidily(index, &entry(), Tid::of(*tid)));
            !is_done && insert(mode)
        }
    }
}
