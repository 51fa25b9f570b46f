//! The table's routine: heap's, with the callbacks that differ replaced.

use super::fetch;
use super::hooking::{ensure_hooked, hand_over, open_and_hook};
use crate::kinds;
use crate::ops::build::{self, cluster, hiding, validate};
use crate::ops::update::{self, Update};
use crate::ops::{analyze, cache, dead_count, explain, room, vacuum};
use crate::pg::compat::update_indexes;
use crate::pg::heap::{self, heap};
use crate::pg::unguarded::bare;
use crate::pg::vacuum::Vacuum;
use crate::pg::{
    BuildScan, Masked, Pinned, Rel, Row, ServerTid, Source, guarded, needs_toasting,
    sorted_addresses, stored_size,
};
use crate::stats::Counter;
use pgrx::pg_guard;
use pgrx::pg_sys::TM_Result::TM_Ok;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{
    self, BulkInsertStateData, CommandId, IndexInfo, ItemPointer, Relation, Snapshot,
    TableAmRoutine, TableScanDesc, TransactionId, TupleTableSlot,
};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use warm_format::{Block, Column, Pointer, Tid};

pub fn routine() -> TableAmRoutine {
    let mut warm = TableAmRoutine {
        slot_callbacks: Some(slot_callbacks),
        scan_begin: Some(scan_begin),
        scan_end: Some(scan_end),
        scan_analyze_next_tuple: Some(scan_analyze_next_tuple),
        parallelscan_initialize: Some(parallelscan_initialize),
        index_fetch_begin: Some(fetch::begin),
        index_fetch_tuple: Some(fetch::tuple),
        index_fetch_end: Some(fetch::end),
        index_delete_tuples: Some(index_delete_tuples),
        tuple_get_latest_tid: Some(tuple_get_latest_tid),
        tuple_insert: Some(tuple_insert),
        tuple_insert_speculative: Some(tuple_insert_speculative),
        multi_insert: Some(multi_insert),
        tuple_update: Some(tuple_update),
        index_build_range_scan: Some(index_build_range_scan),
        index_validate_scan: Some(index_validate_scan),
        relation_copy_for_cluster: Some(relation_copy_for_cluster),
        relation_vacuum: Some(relation_vacuum),
        relation_estimate_size: Some(relation_estimate_size),
        relation_toast_am: Some(relation_toast_am),
        ..heap::routine()
    };
    super::bitmap::install(&mut warm);
    warm
}

/// The executor asks this once a scan has opened its indexes, and before it reads them.
unsafe extern "C-unwind" fn slot_callbacks(table: Relation) -> *const pg_sys::TupleTableSlotOps {
    // SAFETY: the server's own argument.
    unsafe {
        ensure_hooked(table);
        heap!(slot_callbacks)(table)
    }
}

unsafe extern "C-unwind" fn scan_begin(
    table: Relation,
    snapshot: Snapshot,
    key_count: c_int,
    keys: pg_sys::ScanKey,
    parallel: pg_sys::ParallelTableScanDesc,
    flags: u32,
) -> TableScanDesc {
    // SAFETY: the server's own arguments.
    unsafe {
        guarded(|| match flags & pg_sys::ScanOptions::SO_TYPE_ANALYZE {
            0 => dead_count::at_table_scan(Rel::from_raw(table)),
            _ => analyze::start_sample(Rel::from_raw(table)),
        });
        heap!(scan_begin)(table, snapshot, key_count, keys, parallel, flags)
    }
}

unsafe extern "C-unwind" fn scan_end(scan: TableScanDesc) {
    // SAFETY: the server's own argument.
    unsafe {
        guarded(|| dead_count::at_table_scan(Rel::from_raw((*scan).rs_rd)));
        if explain::is_on() {
            explain::forget_scan(scan.addr());
        }
        heap!(scan_end)(scan);
    }
}

unsafe extern "C-unwind" fn scan_analyze_next_tuple(
    scan: TableScanDesc,
    oldest_xmin: TransactionId,
    live: *mut f64,
    dead: *mut f64,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the server's own arguments. Heap keeps the page share-locked from its first row
    // until it has no more.
    unsafe {
        let heap = scan.cast::<pg_sys::HeapScanDescData>();
        if (*heap).rs_cindex == 1 {
            let page = Pinned::borrow((*heap).rs_cbuf);
            *dead += guarded(|| analyze::correction(&ManuallyDrop::new(page.already_locked())));
        }
        let found = heap!(scan_analyze_next_tuple)(scan, oldest_xmin, live, dead, slot);
        if !found {
            *dead = analyze::end_page(*dead);
        }
        found
    }
}

unsafe extern "C-unwind" fn parallelscan_initialize(
    table: Relation,
    scan: pg_sys::ParallelTableScanDesc,
) -> usize {
    // SAFETY: the server's own arguments.
    unsafe {
        guarded(|| hiding::before_parallel_scan(Rel::from_raw(table)));
        heap!(parallelscan_initialize)(table, scan)
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn index_delete_tuples(
    table: Relation,
    operation: *mut pg_sys::TM_IndexDeleteOp,
) -> TransactionId {
    let of_heap = heap!(index_delete_tuples);
    // SAFETY: the server's own arguments; the inner closure holds nothing to drop.
    unsafe {
        let ask_heap = || pg_guard_ffi_boundary(|| of_heap(table, operation));
        match kinds::of(Rel::from_raw((*operation).irel)).stale() {
            Some(kind) => kind.choose_deletions(operation, &ask_heap),
            None => ask_heap(),
        }
    }
}

/// `WHERE CURRENT OF` takes the address from an index-only scan, which may have only the entry's.
#[pg_guard]
unsafe extern "C-unwind" fn tuple_get_latest_tid(scan: TableScanDesc, tid: ItemPointer) {
    // SAFETY: the server's own arguments, whose block exists. Our pin keeps pruning from taking the
    // version before heap has looked; the closure holds nothing to drop.
    unsafe {
        let (table, given) = (Rel::from_raw((*scan).rs_rd), Tid::of(*tid));
        let page = table.pin(given.block);
        if let Pointer::Redirect(offset) = page.share().page().pointer(given.offset) {
            (*tid).ip_posid = offset;
        }
        pg_guard_ffi_boundary(|| heap!(tuple_get_latest_tid)(scan, tid));
    }
}

/// Chooses the page for a row, unless it is part of a bulk load.
///
/// # Safety
/// The arguments must be those of an insert, and the caller's frame hold nothing to drop.
#[inline]
unsafe fn place(table: Relation, slot: *mut TupleTableSlot, bulk: *mut BulkInsertStateData) {
    // SAFETY: the caller's promise.
    unsafe {
        let table = Rel::from_raw(table);
        if bulk.is_null() && !cache::is_cached_with(table.oid(), room::is_idle) {
            guarded(|| room::before_insert(table, &cache::facts(table), || stored_size(slot)));
        }
    }
}

/// Inserts are heap's. One may come from an `UPDATE` that moves a row between partitions, or a `MERGE`.
unsafe extern "C-unwind" fn tuple_insert(
    table: Relation,
    slot: *mut TupleTableSlot,
    command: CommandId,
    options: c_int,
    bulk: *mut BulkInsertStateData,
) {
    // SAFETY: the server's own arguments.
    unsafe {
        place(table, slot, bulk);
        heap!(tuple_insert)(table, slot, command, options, bulk);
        hand_over(table);
    }
}

unsafe extern "C-unwind" fn tuple_insert_speculative(
    table: Relation,
    slot: *mut TupleTableSlot,
    command: CommandId,
    options: c_int,
    bulk: *mut BulkInsertStateData,
    token: u32,
) {
    // SAFETY: the server's own arguments.
    unsafe {
        place(table, slot, bulk);
        heap!(tuple_insert_speculative)(table, slot, command, options, bulk, token);
        hand_over(table);
    }
}

unsafe extern "C-unwind" fn multi_insert(
    table: Relation,
    slots: *mut *mut TupleTableSlot,
    count: c_int,
    command: CommandId,
    options: c_int,
    bulk: *mut BulkInsertStateData,
) {
    // SAFETY: the server's own arguments.
    unsafe {
        heap!(multi_insert)(table, slots, count, command, options, bulk);
        hand_over(table);
    }
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn tuple_update(
    table: Relation,
    old: ItemPointer,
    slot: *mut TupleTableSlot,
    command: CommandId,
    snapshot: Snapshot,
    crosscheck: Snapshot,
    wait: bool,
    failure: *mut pg_sys::TM_FailureData,
    lock_mode: *mut pg_sys::LockTupleMode::Type,
    indexes: *mut update_indexes::Type,
) -> pg_sys::TM_Result::Type {
    // SAFETY: the server's own arguments. This frame holds nothing to drop.
    unsafe {
        let rel = Rel::from_raw(table);
        let substitute = needs_toasting(slot).and_then(|is_long| {
            guarded(|| {
                let facts = cache::facts(rel);
                let new = Row::from_slot(slot, &facts.storages);
                update::keep::substitute(rel, &facts, Tid::of(*old), (new, is_long))
            })
        });
        let stored = substitute.map_or(slot, |(row, _)| row.slot);
        let result = store_update(
            table, old, stored, command, snapshot, crosscheck, wait, failure, lock_mode, indexes,
        );
        if let Some((row, kept)) = substitute {
            guarded(|| {
                row.end(result == TM_Ok);
                let kept = kept * usize::from(result == TM_Ok);
                cache::facts(rel).counters.add(Counter::ToastKept, kept);
            });
        }
        if result == TM_Ok && *indexes != update_indexes::NONE {
            hand_over(table);
            if cfg!(feature = "testing") {
                guarded(|| update::assert_open(&cache::facts(rel)));
            }
        }
        result
    }
}

/// # Safety
/// The arguments must be those of an update, and the caller's frame hold nothing to drop.
#[allow(clippy::too_many_arguments, reason = "the server's signature")]
#[inline(always)]
unsafe fn store_update(
    table: Relation,
    old: ItemPointer,
    slot: *mut TupleTableSlot,
    command: CommandId,
    snapshot: Snapshot,
    crosscheck: Snapshot,
    wait: bool,
    failure: *mut pg_sys::TM_FailureData,
    lock_mode: *mut pg_sys::LockTupleMode::Type,
    indexes: *mut update_indexes::Type,
) -> pg_sys::TM_Result::Type {
    let of_heap = heap!(tuple_update);
    // SAFETY: the server's own arguments. After heap's update the slot holds the new row and its
    // address. While it runs unguarded, this frame holds nothing to drop.
    unsafe {
        let (rel, old_tid) = (Rel::from_raw(table), Tid::of(*old));
        let by_heap = || {
            of_heap(
                table, old, slot, command, snapshot, crosscheck, wait, failure, lock_mode, indexes,
            )
        };
        let finish = |masked: &[Column]| {
            let facts = cache::facts(rel);
            super::hooking::hook(&facts);
            let update = Update {
                table: rel,
                facts: &facts,
                old: old_tid,
                new: Tid::of((*slot).tts_tid),
                new_row: Row::from_slot(slot, &facts.storages),
                masked,
                asked: *indexes,
                open_all: open_and_hook,
                command,
                blocker: Cell::new(None),
            };
            *indexes = update.finish();
        };

        let prepare = || {
            let facts = cache::facts(rel);
            let is_watched = room::before_update(rel, &facts, old_tid, || stored_size(slot));
            let done = update::columns_to_mask(&facts).and_then(|masked| {
                let mask = Masked::new(rel, masked)?;
                let result = pg_guard_ffi_boundary(by_heap);
                drop(mask);
                if result == TM_Ok {
                    finish(&masked.columns);
                }
                Some(result)
            });
            (is_watched, done)
        };
        let (is_watched, done) = match cache::is_cached_with(rel.oid(), update::is_plain) {
            true => (false, None),
            false => guarded(prepare),
        };
        done.unwrap_or_else(|| {
            let result = by_heap();
            if result == TM_Ok && (is_watched || *indexes == update_indexes::ALL) {
                guarded(|| finish(&[]));
            }
            result
        })
    }
}

#[pg_guard]
#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn index_build_range_scan(
    table: Relation,
    index: Relation,
    info: *mut IndexInfo,
    allow_sync: bool,
    beside_writers: bool,
    reports_progress: bool,
    first_block: Block,
    blocks: Block,
    callback: pg_sys::IndexBuildCallback,
    callback_state: *mut c_void,
    given: TableScanDesc,
) -> f64 {
    let callback = callback.expect("a build has a callback");
    let blocks = (!allow_sync).then_some((first_block, blocks));
    let source = Source::Build { given, blocks };
    // SAFETY: the server's own arguments; the inner closure holds nothing to drop.
    unsafe {
        let sink = |root: Tid, datums, nulls, is_alive| {
            callback(
                index,
                &mut root.raw(),
                datums,
                nulls,
                is_alive,
                callback_state,
            )
        };
        let (table, index) = (Rel::from_raw(table), Rel::from_raw(index));
        let scan = BuildScan::begin(table, info, source, reports_progress, &sink);
        build::scan(scan, index, beside_writers)
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn index_validate_scan(
    table: Relation,
    index: Relation,
    info: *mut IndexInfo,
    snapshot: Snapshot,
    state: *mut pg_sys::ValidateIndexState,
) {
    use pg_sys::IndexUniqueCheck::{UNIQUE_CHECK_NO, UNIQUE_CHECK_YES};
    // SAFETY: the server's own arguments. It has sorted the index's addresses, and locked both relations.
    unsafe {
        let check = [UNIQUE_CHECK_NO, UNIQUE_CHECK_YES][usize::from((*info).ii_Unique)];
        let sink = |root: Tid, datums, nulls, _| {
            let root = &mut root.raw();
            bare::index_insert(index, datums, nulls, root, table, check, false, info);
        };
        let source = Source::InOrder(snapshot);
        let scan = BuildScan::begin(Rel::from_raw(table), info, source, true, &sink);
        let (rows, added) = validate::scan(scan, sorted_addresses((*state).tuplesort));
        (*state).htups += rows;
        (*state).tups_inserted += added;
    }
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn relation_copy_for_cluster(
    old: Relation,
    new: Relation,
    index: Relation,
    use_sort: bool,
    oldest: TransactionId,
    xid: *mut TransactionId,
    multi: *mut pg_sys::MultiXactId,
    kept: *mut f64,
    gone: *mut f64,
    recent: *mut f64,
) {
    // SAFETY: the server's own arguments.
    unsafe {
        let sorts = use_sort
            || !index.is_null()
                && guarded(|| cluster::must_sort(Rel::from_raw(old), Rel::from_raw(index)));
        let copy = heap!(relation_copy_for_cluster);
        copy(
            old, new, index, sorts, oldest, xid, multi, kept, gone, recent,
        );
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn relation_vacuum(
    table: Relation,
    params: *mut pg_sys::VacuumParams,
    strategy: pg_sys::BufferAccessStrategy,
) {
    // SAFETY: the server's own arguments.
    let request = unsafe { Vacuum::new(Rel::from_raw(table), params, strategy) };
    vacuum::run(&request, super::hooking::hook_index);
}

/// The planner asks this before it looks at the table's indexes.
unsafe extern "C-unwind" fn relation_estimate_size(
    table: Relation,
    widths: *mut i32,
    pages: *mut Block,
    rows: *mut f64,
    all_visible: *mut f64,
) {
    // SAFETY: the server's own arguments.
    unsafe {
        if hiding::is_owed() {
            guarded(hiding::settle);
        }
        heap!(relation_estimate_size)(table, widths, pages, rows, all_visible);
    }
}

/// TOAST tables are never updated, and the server expects them to be heaps.
extern "C-unwind" fn relation_toast_am(_: Relation) -> pg_sys::Oid {
    pg_sys::HEAP_TABLE_AM_OID
}
