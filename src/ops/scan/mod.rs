//! An index scan's state, from its beginning to its end.

#![allow(unsafe_code, reason = "it takes raw pointers")]

pub mod bitmap;
mod fetching;
pub mod hidden;
mod recheck;
pub mod sifting;
pub mod standby;

pub use fetching::{fetch, last_root, pin_again};
pub use recheck::Recheck;

use super::dead_count::{self, Before};
use super::{cache, unique};
use crate::catalog::format::is_warm;
use crate::index::facts::TableFacts;
use crate::index::kind::{Deleter, HoldsStale};
use crate::pg::heap::heap;
use crate::pg::memory::Attached;
use crate::pg::peek::NoteReader;
use crate::pg::relation::Rel;
use crate::pg::row::{KeyColumn, TableSlot};
use crate::pg::unguarded::bare;
use crate::pg::visibility::VisibilityMap;
use crate::pg::{guarded, index_row, snapshot};
use crate::signals::Watch;
use crate::stats;
use hidden::{Detour, is_too_new};
use pgrx::pg_sys::{self, IndexFetchTableData, IndexScanDesc, SnapshotType, TupleTableSlot};
use warm_format::columns::Mask;

/// Heap's state for a scan's fetches, and ours behind it. It lives in the scan's
/// memory context, and after an error is freed with it, not dropped.
#[repr(C)]
pub struct Fetch {
    heap: pg_sys::IndexFetchHeapData,
    heap_fetch: HeapFetch,
    /// Null if no index scan has announced itself.
    scan: IndexScanDesc,
    /// The bits of a note that call for a closer look.
    mask: Mask,
    /// Set once the index's kind has begun the scan.
    kind: Option<&'static dyn HoldsStale>,
    /// The index's key, if it is one plain column.
    sole_key: Option<KeyColumn>,
    /// Whether even an all-visible page needs a closer look, as on a standby or a detour.
    is_wary: bool,
    /// The running call's arguments.
    call: Call,
    notes: NoteReader,
    /// For so many more rows, comparing that key comes before looking for a note.
    comparisons_first: u8,
    /// Where the current entry points.
    root: pg_sys::ItemPointerData,
    /// Once VACUUM has overtaken the scan, the lack of a note means nothing.
    watch: Watch,
    /// For a snapshot taken in recovery, how far replay was when the scan began.
    /// Replay removes notes without warning scans, so on a page that has
    /// changed since then the lack of one means nothing.
    replayed: Option<u64>,
    dead_before: Before,
    /// Set if the scan reads the table in place of the index.
    detour: Option<Detour>,
    cleanup: Option<Attached<Box<dyn Deleter>>>,
    /// The rejected entries since the last that an examination proved stale.
    examined_in_vain: u32,
    standby_check: Option<(VisibilityMap, TableSlot)>,
}

type HeapFetch = unsafe extern "C-unwind" fn(
    *mut IndexFetchTableData,
    pg_sys::ItemPointer,
    pg_sys::Snapshot,
    *mut TupleTableSlot,
    *mut bool,
    *mut bool,
) -> bool;

#[derive(Clone, Copy)]
struct Call {
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
    call_again: *mut bool,
    all_dead: *mut bool,
}

impl Fetch {
    /// Our state for an index scan; `None` for a bitmap scan, or if the table has gone
    /// back to heap since the index was armed.
    ///
    /// # Safety
    /// `scan` must be valid.
    #[inline]
    unsafe fn of(scan: IndexScanDesc) -> Option<*mut Self> {
        // SAFETY: a scan that fetches has a table, and `begin` made the state for a warm one.
        unsafe {
            let state = (*scan).xs_heapfetch;
            (!state.is_null() && is_warm(Rel::from_raw((*scan).heapRelation)))
                .then_some(state.cast())
        }
    }
}

/// Allocates the state in the current context.
///
/// # Safety
/// The caller's frame must hold nothing to drop.
#[inline]
pub unsafe fn begin(table: Rel<'_>) -> *mut IndexFetchTableData {
    // SAFETY: the caller's promise.
    let fetch = unsafe {
        if !table.has_found_statistics() {
            guarded(|| table.find_statistics());
        }
        bare::palloc(size_of::<Fetch>()).cast::<Fetch>()
    };
    let state = Fetch {
        heap: pg_sys::IndexFetchHeapData {
            xs_base: IndexFetchTableData { rel: table.raw() },
            ..Default::default()
        },
        heap_fetch: heap!(index_fetch_tuple),
        scan: std::ptr::null_mut(),
        mask: Mask::ALL,
        kind: None,
        sole_key: None,
        is_wary: unique::is_repeating(),
        // SAFETY: null pointers.
        call: unsafe { std::mem::zeroed() },
        notes: NoteReader::of(table),
        comparisons_first: 2,
        root: pg_sys::ItemPointerData::default(),
        watch: Watch::begin(None),
        replayed: None,
        dead_before: Before::scan_of(table),
        detour: None,
        cleanup: None,
        examined_in_vain: 0,
        standby_check: None,
    };
    // SAFETY: the allocation has the size of the state.
    unsafe { fetch.write(state) };
    fetch.cast()
}

/// Tells a scan's fetch state which index it serves.
///
/// # Safety
/// `scan` must just have been rescanned, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn attach(scan: IndexScanDesc) {
    // SAFETY: the caller's promise. The facts give the kind of the scan's index.
    unsafe {
        let Some(fetch) = Fetch::of(scan).map(|fetch| &mut *fetch) else {
            return;
        };
        let (table, rel) = (
            Rel::from_raw((*scan).heapRelation),
            Rel::from_raw((*scan).indexRelation),
        );
        if fetch.scan == scan {
            fetch.watch.restart();
            if let Some(detour) = &mut fetch.detour {
                detour.restart();
            }
            // The inner side of a join would meet the same stale entries in every loop.
            if let Some(cleanup) = &mut fetch.cleanup {
                guarded(|| clean_up(&mut **cleanup.get(), table, rel));
            }
            return;
        }
        let mut adopt = |facts: &TableFacts| {
            let index = facts.index(rel.oid())?;
            (fetch.scan, fetch.mask) = (scan, index.mask);
            // CLUSTER keeps VACUUM out, and must not be made to recheck by another table's
            // signal: it would lose the versions that are older than the index.
            if index.may_hold_stale()
                && (*(*scan).xs_snapshot).snapshot_type != SnapshotType::SNAPSHOT_ANY
            {
                fetch.watch = Watch::begin(facts.signals);
            }
            fetch.sole_key = index.sole_key;
            Some(index.kind.stale())
        };
        let known = cache::cached(table.oid()).and_then(|facts| adopt(&facts));
        let Some(kind) = known.or_else(|| guarded(|| adopt(&cache::facts_for_scan(table, rel))))
        else {
            return;
        };
        if let Some(kind) = kind.filter(|_| !fetch.mask.is_empty()) {
            kind.begin_scan(scan);
            fetch.kind = Some(kind);
        }
        if index_row::checks_xmin(rel) || snapshot::may_meet_replay(scan) {
            guarded(|| {
                let facts = cache::facts_for_scan(table, rel);
                fetch.detour = (facts.open(table, rel))
                    .filter(|&index| is_too_new(index, (*scan).xs_snapshot))
                    .map(|index| Detour::begin(index, (*scan).xs_snapshot));
                fetch.replayed = snapshot::replay_position(scan);
                fetch.is_wary = fetch.replayed.is_some() || fetch.detour.is_some();
            });
        }
    }
}

fn clean_up(deleter: &mut dyn Deleter, table: Rel<'_>, rel: Rel<'_>) {
    if !deleter.is_empty()
        && let Some(index) = cache::facts(table).open(table, rel)
    {
        deleter.run(index);
    }
}

/// Ends our part, before heap's callback frees the whole state. True if it served no scan but
/// looked for a row of our own, as the trigger of a deferred constraint does.
///
/// # Safety
/// `state` must come from [`begin`], and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn end(state: *mut IndexFetchTableData) -> bool {
    let fetch = state.cast::<Fetch>();
    // SAFETY: the state's scan and index are still open.
    unsafe {
        let table = Rel::from_raw((*state).rel);
        if (*fetch).cleanup.is_some() || (*fetch).standby_check.is_some() {
            guarded(|| {
                (*fetch).standby_check = None;
                if let Some(mut cleanup) = (*fetch).cleanup.take() {
                    let scan = (*fetch).scan;
                    let index = Rel::from_raw((*scan).indexRelation);
                    snapshot::if_able_to_evaluate((*scan).xs_snapshot, || {
                        (*fetch).kind.inspect(|kind| kind.unpin(scan));
                        clean_up(&mut **cleanup.get(), table, index)
                    });
                    cleanup.free();
                }
            });
        }
        if let Some(kind) = (*fetch).kind {
            kind.end_scan((*fetch).scan);
        }
        match (*fetch).dead_before.pruned(table) {
            Some(pruned) if stats::is_mapped() => dead_count::restore(table, pruned),
            Some(pruned) => guarded(|| dead_count::restore(table, pruned)),
            None => {}
        }
        (*fetch).call.snapshot == &raw mut pg_sys::SnapshotSelfData
    }
}
