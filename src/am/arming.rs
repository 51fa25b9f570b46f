//! Stepping into the callbacks of a warm table's indexes.
//!
//! The table's fetch is told neither the index nor the entry that led to it. So
//! we point the index's cache entry at a routine of our own. That outlives every
//! invalidation while the index is open. When the entry goes, so do the table's
//! facts, and gathering them again arms the next.

use super::{build, fetch, guarded, heap, hidden, is_warm, sifting, unique};
use crate::index::cache;
use crate::index::definition::{Definition, Kind};
use crate::pg::buffer::lock_may_be_held;
use crate::pg::local::Local;
use crate::pg::memory::on_reset;
use crate::pg::relation::{OpenIndex, Rel};
use pgrx::pg_sys::{self, IndexAmRoutine, IndexScanDesc, ScanKey};
use std::cell::Cell;
use std::ffi::c_int;

/// What an armed index's cache entry points at. It lives in the entry's memory.
#[repr(C)]
struct Armed {
    routine: IndexAmRoutine,
    original: *const IndexAmRoutine,
}

/// The routine that an armed index had.
#[inline]
pub fn original(index: Rel<'_>) -> &IndexAmRoutine {
    // SAFETY: only our callbacks ask, which only an `Armed` has. Both routines
    // last as long as the index is open.
    unsafe { &*(*(*index.raw()).rd_indam.cast::<Armed>()).original }
}

/// Arms an index of any kind, valid or not.
pub fn arm(index: Rel<'_>, definition: &Definition) {
    type Rescan = unsafe extern "C-unwind" fn(IndexScanDesc, ScanKey, c_int, ScanKey, c_int);
    // SAFETY: an open index has a routine, and a memory context.
    let (original, context) = unsafe { (&*(*index.raw()).rd_indam, (*index.raw()).rd_indexcxt) };
    if original
        .amrescan
        .is_some_and(|armed| std::ptr::fn_addr_eq(armed, rescan as Rescan))
    {
        return;
    }
    let mut routine = *original;
    routine.amrescan = Some(rescan);
    routine.amgetbitmap = routine.amgetbitmap.and(Some(sifting::make_bitmap));
    routine.ambuild = Some(build::index);
    if definition.kind == Kind::Hash && !definition.stale_mask().is_empty() {
        routine.amgettuple = Some(hidden::next);
    }
    if definition.kind == Kind::Btree && !definition.stale_mask().is_empty() {
        if definition.is_unique {
            routine.aminsert = Some(unique::insert);
        }
        // SAFETY: reads shared state.
        if unsafe { pg_sys::RecoveryInProgress() } {
            routine.amgettuple = Some(fetch::next_on_standby);
        }
    }
    let oid = index.oid();
    // SAFETY: the context goes only with the cache entry. A drop that fails late
    // destroys that with no invalidation, so we watch the context itself.
    unsafe {
        let armed = pg_sys::MemoryContextAlloc(context, size_of::<Armed>()).cast::<Armed>();
        armed.write(Armed { routine, original });
        on_reset(context, move || cache::forget(oid));
        (*index.raw()).rd_indam = armed.cast();
    }
}

/// The executor asks this once a scan has opened its indexes, and before it reads them.
pub unsafe extern "C-unwind" fn slot_callbacks(
    table: pg_sys::Relation,
) -> *const pg_sys::TupleTableSlotOps {
    // SAFETY: the server's own argument, in a frame with nothing to drop.
    unsafe {
        ensure_armed(table);
        heap!(slot_callbacks)(table)
    }
}

static NEXT_HOOK: Local<Cell<pg_sys::get_relation_info_hook_type>> = Local::new(Cell::new(None));

pub fn init() {
    // SAFETY: libraries are never unloaded, and our hook calls the one before.
    NEXT_HOOK.set(unsafe { (&raw mut pg_sys::get_relation_info_hook).replace(Some(on_planning)) });
}

/// Our only chance before a parallel index build, which plans its table as a parent.
unsafe extern "C-unwind" fn on_planning(
    planner: *mut pg_sys::PlannerInfo,
    table: pg_sys::Oid,
    is_parent: bool,
    info: *mut pg_sys::RelOptInfo,
) {
    // SAFETY: the server's own arguments, in a frame with nothing to drop. The
    // planner has the table locked.
    unsafe {
        if let Some(next) = NEXT_HOOK.get() {
            next(planner, table, is_parent, info);
        }
        if is_parent {
            guarded(|| {
                if let Some(open) =
                    OpenIndex::for_definition(table).filter(|open| is_warm(open.rel()))
                {
                    cache::facts(open.rel());
                }
            });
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
        let rescan = original(Rel::from_raw((*scan).indexRelation)).amrescan;
        rescan.expect("every index can be scanned")(scan, keys, key_count, order, order_count);
        if !(*scan).xs_heapfetch.is_null() && is_warm(Rel::from_raw((*scan).heapRelation)) {
            fetch::attach(scan);
        }
    }
}
