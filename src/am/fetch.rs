//! Fetching the row that an index entry points at.

use super::arming::{ensure_armed, original};
use super::cleanup::Cleanup;
use super::hidden::{Detour, lacks_rows};
use super::recheck::Recheck;
use super::{guarded, heap, is_warm, unique};
use crate::index::cache;
use crate::index::definition::Kind;
use crate::pg::ServerTid;
use crate::pg::buffer::Pinned;
use crate::pg::datum::Form;
use crate::pg::local::Local;
use crate::pg::memory::Attached;
use crate::pg::relation::Rel;
use crate::pg::row::{TableSlot, clear_slot, column_unguarded};
use crate::pg::visibility::VisibilityMap;
use crate::pg::{btree, serializable, snapshot};
use pgrx::pg_sys::{self, IndexFetchTableData, IndexScanDesc, SnapshotType, TupleTableSlot};
use std::cell::Cell;
use warm_format::columns::{Column, Mask};
use warm_format::{Offset, Tid};

/// Heap's state for a scan's fetches, and ours behind it. It lives in the scan's
/// memory context, and after an error is freed with it, not dropped.
#[repr(C)]
pub struct Fetch {
    pub heap: pg_sys::IndexFetchHeapData,
    /// Null if no index scan has announced itself.
    pub scan: IndexScanDesc,
    /// The bits of a note that call for a closer look.
    pub mask: Mask,
    /// The index's key, if it is one plain column.
    sole_key: Option<(Column, Form)>,
    /// Where the current entry points.
    pub root: Tid,
    /// For a snapshot taken in recovery, how far replay was when the scan began.
    /// Replay removes notes without waiting for scans, so on a page that has
    /// changed since then the lack of one means nothing.
    pub replayed: Option<u64>,
    /// Set if the scan reads the table in place of the index.
    pub detour: Option<Detour>,
    pub cleanup: Option<Attached<Cleanup>>,
    standby_check: Option<(VisibilityMap, TableSlot)>,
}

static LAST_ROOT: Local<Cell<Offset>> = Local::new(Cell::new(0));

/// The root of the row last fetched: a good guess at that of a row being updated.
pub fn last_root() -> Offset {
    LAST_ROOT.get()
}

pub unsafe extern "C-unwind" fn begin(table: pg_sys::Relation) -> *mut IndexFetchTableData {
    // SAFETY: the table is open, and the allocation is filled before it is used.
    unsafe {
        ensure_armed(table);
        guarded(|| {
            let fetch = pg_sys::palloc(size_of::<Fetch>()).cast::<Fetch>();
            fetch.write(Fetch {
                heap: pg_sys::IndexFetchHeapData {
                    xs_base: IndexFetchTableData { rel: table },
                    ..Default::default()
                },
                scan: std::ptr::null_mut(),
                mask: Mask::ALL,
                sole_key: None,
                root: Tid {
                    block: 0,
                    offset: 0,
                },
                replayed: None,
                detour: None,
                cleanup: None,
                standby_check: None,
            });
            fetch.cast()
        })
    }
}

/// Tells a scan's fetch state which index it serves.
///
/// # Safety
/// `scan` must be a scan of a warm table that has just been rescanned, and the
/// caller's frame hold nothing to drop.
#[inline]
pub unsafe fn attach(scan: IndexScanDesc) {
    // SAFETY: `begin` made the state of every scan of a warm table.
    unsafe {
        let fetch = &mut *(*scan).xs_heapfetch.cast::<Fetch>();
        let (table, rel) = (
            Rel::from_raw((*scan).heapRelation),
            Rel::from_raw((*scan).indexRelation),
        );
        if fetch.scan == scan {
            if let Some(detour) = &mut fetch.detour {
                detour.restart();
            }
            // The inner side of a join would meet the same stale entries in every loop.
            if let Some(cleanup) = &mut fetch.cleanup {
                guarded(|| cleanup.get().finish(table, rel));
            }
            return;
        }
        guarded(|| {
            let facts = cache::facts_for_scan(table, rel);
            let Some(index) = facts.index(rel.oid()) else {
                return;
            };
            (fetch.scan, fetch.mask) = (scan, index.mask);
            if index.kind == Kind::Btree && !index.mask.is_empty() {
                btree::keep_entries(scan);
                fetch.sole_key = index.sole_key();
            }
            if lacks_rows(table, &facts, index, rel, (*scan).xs_snapshot) {
                fetch.detour = Some(Detour::begin(table, index, rel, (*scan).xs_snapshot));
            }
            fetch.replayed = snapshot::replay_position(scan);
        });
    }
}

pub unsafe extern "C-unwind" fn tuple(
    state: *mut IndexFetchTableData,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
    call_again: *mut bool,
    all_dead: *mut bool,
) -> bool {
    let fetch = state.cast::<Fetch>();
    // SAFETY: `begin` made the state, and this frame holds nothing to drop.
    // Heap's fetch leaves the row's page pinned, found or not.
    unsafe {
        if !*call_again {
            (*fetch).root = Tid::of(*tid);
            LAST_ROOT.set((*tid).ip_posid);
        }
        let found = heap!(index_fetch_tuple)(state, tid, snapshot, slot, call_again, all_dead);
        if found && serializable::is_running() {
            let (table, at) = (Rel::from_raw((*state).rel), Tid::of(*tid));
            let page = Pinned::borrow((*fetch).heap.xs_cbuf);
            guarded(|| serializable::read_past(table, &page, [at.offset], snapshot));
        }
        let mask = (*fetch).mask;
        if mask.is_empty()
            || (*fetch).replayed.is_none()
                && (*fetch).detour.is_none()
                && !Pinned::borrow((*fetch).heap.xs_cbuf)
                    .peek_note()
                    .meets(mask)
        {
            return found;
        }
        // Nearly every recheck succeeds, and a key of one column shows that at once.
        if found && let Some((column, form)) = (*fetch).sole_key {
            let (key, _) = btree::current_entry((*fetch).scan);
            if !key.has_nulls()
                && column_unguarded(slot, column, form).is_some_and(|own| own.starts(key.body()))
            {
                #[cfg(feature = "testing")]
                guarded(|| crate::testing::reach("fetch_before_recheck"));
                return true;
            }
        }
        guarded(|| {
            let recheck = Recheck::new(fetch, tid, snapshot, slot, call_again);
            match (*snapshot).snapshot_type {
                _ if !(*fetch).scan.is_null() => recheck.for_scan(found, all_dead.as_mut()),
                SnapshotType::SNAPSHOT_DIRTY => found && unique::filter(recheck),
                SnapshotType::SNAPSHOT_SELF => found,
                _ => recheck.refuse(),
            }
        })
    }
}

pub unsafe extern "C-unwind" fn end(state: *mut IndexFetchTableData) {
    let fetch = state.cast::<Fetch>();
    // SAFETY: `begin` made the state. Its scan and index are still open, and
    // heap's callback frees the whole allocation.
    unsafe {
        if (*fetch).cleanup.is_some() || (*fetch).standby_check.is_some() {
            guarded(|| {
                (*fetch).standby_check = None;
                if let Some(mut cleanup) = (*fetch).cleanup.take() {
                    let scan = &*(*fetch).scan;
                    let (table, index) = (
                        Rel::from_raw((*state).rel),
                        Rel::from_raw(scan.indexRelation),
                    );
                    snapshot::if_able_to_evaluate(scan.xs_snapshot, || {
                        cleanup.get().finish(table, index)
                    });
                    cleanup.free();
                }
            });
        }
        heap!(index_fetch_end)(state);
    }
}

/// A btree's `amgettuple` on a standby.
///
/// An index-only scan skips the fetch for an all-visible page. Replay may make a
/// page so while the scan holds a stale entry for it, so unless the page was
/// all-visible before the scan began, the entry is checked here.
pub unsafe extern "C-unwind" fn next_on_standby(
    scan: IndexScanDesc,
    direction: pg_sys::ScanDirection::Type,
) -> bool {
    // SAFETY: the server's own arguments, in a frame with nothing to drop. A scan
    // of a warm table has our state, and its slot goes into the scan's context.
    unsafe {
        let next = original(Rel::from_raw((*scan).indexRelation))
            .amgettuple
            .expect("a btree returns tuples");
        let (table, state) = (Rel::from_raw((*scan).heapRelation), (*scan).xs_heapfetch);
        let fetch = state.cast::<Fetch>();
        let replayed = ((*scan).xs_want_itup && !state.is_null() && is_warm(table))
            .then(|| (*fetch).replayed)
            .flatten();
        while next(scan, direction) {
            let Some(replayed) = replayed else {
                return true;
            };
            let mut tid = (*scan).xs_heaptid;
            let slot_to_check = guarded(|| {
                let (map, slot) = (*fetch).standby_check.get_or_insert_with(|| {
                    let outer =
                        pg_sys::MemoryContextSwitchTo(pg_sys::GetMemoryChunkContext(state.cast()));
                    let slot = TableSlot::new(table);
                    pg_sys::MemoryContextSwitchTo(outer);
                    (VisibilityMap::default(), slot)
                });
                (!map.is_all_visible_since(table, Tid::of(tid).block, replayed)).then(|| slot.raw())
            });
            let Some(slot) = slot_to_check else {
                return true;
            };
            if tuple(
                state,
                &mut tid,
                (*scan).xs_snapshot,
                slot,
                &mut false,
                std::ptr::null_mut(),
            ) {
                guarded(|| clear_slot(slot));
                return true;
            }
        }
        false
    }
}
