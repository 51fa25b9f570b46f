//! Fetching the row that an index entry points at.

pub mod bitmap;
pub mod hidden;
mod recheck;
pub mod sifting;
pub mod standby;

pub use recheck::Recheck;

use super::dead_count::{self, Before};
use super::{cache, unique};
use crate::catalog::format::is_warm;
use crate::index::facts::TableFacts;
use crate::index::kind::{Deleter, Kind, Scanned};
use crate::pg::buffer::Pinned;
use crate::pg::heap::heap;
use crate::pg::local::Local;
use crate::pg::memory::Attached;
use crate::pg::peek::NoteReader;
use crate::pg::relation::Rel;
use crate::pg::row::{KeyColumn, TableSlot};
use crate::pg::unguarded::bare;
use crate::pg::visibility::VisibilityMap;
use crate::pg::{ServerTid, guarded, index_row, serializable, snapshot};
use crate::signals::Watch;
use crate::stats::{self, Sheet};
use hidden::{Detour, is_too_new};
use pgrx::pg_sys::{self, IndexFetchTableData, IndexScanDesc, SnapshotType, TupleTableSlot};
use std::cell::Cell;
use warm_format::columns::Mask;
use warm_format::{Offset, Tid};

/// Heap's state for a scan's fetches, and ours behind it. It lives in the scan's
/// memory context, and after an error is freed with it, not dropped.
#[repr(C)]
pub struct Fetch {
    heap: pg_sys::IndexFetchHeapData,
    /// Null if no index scan has announced itself.
    scan: IndexScanDesc,
    /// The bits of a note that call for a closer look.
    mask: Mask,
    /// Set once the index's kind has begun the scan.
    kind: Option<&'static dyn Kind>,
    /// The index's key, if it is one plain column.
    sole_key: Option<KeyColumn>,
    /// Whether even an all-visible page needs a closer look, on a standby or a detour.
    is_wary: bool,
    /// The running call's arguments.
    call: Call,
    notes: NoteReader,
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

static LAST_ROOT: Local<Cell<Offset>> = Local::new(Cell::new(0));

/// The root of the row last fetched: a good guess at that of a row being updated.
pub fn last_root() -> Offset {
    LAST_ROOT.get()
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
        scan: std::ptr::null_mut(),
        mask: Mask::ALL,
        kind: None,
        sole_key: None,
        is_wary: false,
        // SAFETY: null pointers.
        call: unsafe { std::mem::zeroed() },
        notes: NoteReader::of(table),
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
            Some(index.kind)
        };
        let known = cache::cached(table.oid()).and_then(|facts| adopt(&facts));
        let Some(kind) = known.or_else(|| guarded(|| adopt(&cache::facts_for_scan(table, rel))))
        else {
            return;
        };
        if !fetch.mask.is_empty() {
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
    if deleter.bytes() > 0
        && let Some(index) = cache::facts(table).open(table, rel)
    {
        deleter.run(index);
    }
}

/// Heap's fetch, of only the versions that the entry serves.
///
/// # Safety
/// The arguments must be fit for heap's, with a state from [`begin`], and the
/// caller's frame hold nothing to drop.
#[inline]
pub unsafe fn fetch(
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
            (*fetch).root = *tid;
            LAST_ROOT.set((*tid).ip_posid);
        }
        // Kept there and not in registers, they cost the quick path least.
        (*fetch).call = Call {
            tid,
            snapshot,
            slot,
            call_again,
            all_dead,
        };
        if serializable::is_running() {
            return fetch_serializably(fetch);
        }
        let found = heap!(index_fetch_tuple)(state, tid, snapshot, slot, call_again, all_dead);
        let is_settled = Pinned::borrow((*fetch).heap.xs_cbuf).peek_all_visible();
        if is_settled && !(*fetch).is_wary && !(*fetch).watch.is_overtaken() {
            return found;
        }
        filter(fetch, found)
    }
}

/// # Safety
/// As for [`fetch`], which has set the call.
#[inline(never)]
unsafe fn fetch_serializably(fetch: *mut Fetch) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let Call {
            tid,
            snapshot,
            slot,
            call_again,
            all_dead,
        } = (*fetch).call;
        if leads_nowhere(fetch, snapshot, slot) {
            return false;
        }
        let found =
            heap!(index_fetch_tuple)(fetch.cast(), tid, snapshot, slot, call_again, all_dead);
        if found {
            let table = Rel::from_raw((*fetch).heap.xs_base.rel);
            let page = Pinned::borrow((*fetch).heap.xs_cbuf);
            guarded(|| serializable::read_past(table, &page, [(*tid).ip_posid], snapshot));
        }
        filter(fetch, found)
    }
}

/// Whether the caller gets a version, given that heap `found` one.
///
/// # Safety
/// As for [`fetch`], which has set the call.
#[inline(never)]
unsafe fn filter(fetch: *mut Fetch, found: bool) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let (mask, page) = ((*fetch).mask, Pinned::borrow((*fetch).heap.xs_cbuf));
        let block = Tid::of((*fetch).root).block;
        if mask.is_empty()
            || !(*fetch).notes.peek(&page, block).meets(mask)
                && !(*fetch).is_wary
                && !(*fetch).watch.is_overtaken()
        {
            return found;
        }
        // Nearly every recheck succeeds, and a key of one column shows that at once.
        if found
            && let (Some(column), Some(kind)) = ((*fetch).sole_key, (*fetch).kind)
            && let Some(Scanned::Key(key, _)) = kind.scanned((*fetch).scan)
            && !key.has_nulls()
            && column.starts((*fetch).call.slot, key.body())
        {
            #[cfg(feature = "testing")]
            guarded(|| crate::testing::reach("fetch_before_recheck"));
            return true;
        }
        guarded(move || {
            let call = (*fetch).call;
            let recheck = Recheck::new(fetch, call);
            match (*call.snapshot).snapshot_type {
                _ if !(*fetch).scan.is_null() => recheck.for_scan(found, call.all_dead.as_mut()),
                SnapshotType::SNAPSHOT_DIRTY => found && unique::filter(recheck),
                SnapshotType::SNAPSHOT_SELF => found,
                _ => recheck.refuse(),
            }
        })
    }
}

/// Whether the scan's entry serves neither the version that `snapshot` sees nor a later one.
/// Heap's fetch would count as a read of that row, which the entry does not lead to on heap.
///
/// # Safety
/// As for [`fetch`], which has set the root.
unsafe fn leads_nowhere(
    fetch: *mut Fetch,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the caller's promise. With this snapshot heap pins and prunes the page, and takes
    // no predicate lock.
    unsafe {
        let is_plain = !(*fetch).scan.is_null() && (*fetch).detour.is_none();
        if !is_plain || (*fetch).mask.is_empty() || !snapshot::is_mvcc(snapshot) {
            return false;
        }
        let (mut tid, mut more) = ((*fetch).root, false);
        let (any, no_hint) = (&raw mut pg_sys::SnapshotAnyData, std::ptr::null_mut());
        heap!(index_fetch_tuple)(fetch.cast(), &mut tid, any, slot, &mut more, no_hint)
            && (Pinned::borrow((*fetch).heap.xs_cbuf).peek_note()).meets((*fetch).mask)
            && guarded(|| {
                let call = Call {
                    tid: &mut tid,
                    snapshot,
                    slot,
                    call_again: &mut more,
                    all_dead: no_hint,
                };
                Recheck::new(fetch, call).is_outdated()
            })
    }
}

/// Ends our part, before heap's callback frees the whole state.
///
/// # Safety
/// `state` must come from [`begin`], and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn end(state: *mut IndexFetchTableData) {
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
            Some(pruned) if stats::is_mapped(Sheet::First) => dead_count::restore(table, pruned),
            Some(pruned) => guarded(|| dead_count::restore(table, pruned)),
            None => {}
        }
    }
}
