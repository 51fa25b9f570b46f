//! Fetching the row that an index entry points at, and deciding whether it needs a recheck.

use super::{Call, Fetch, Recheck};
use crate::index::kind::Scanned;
use crate::ops::unique;
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::local::Local;
use crate::pg::relation::Rel;
use crate::pg::{ServerTid, guarded, serializable, snapshot};
use pgrx::pg_sys::{self, Buffer, IndexFetchTableData, SnapshotType, TupleTableSlot};
use std::cell::Cell;
use warm_format::{Block, Offset, Tid};

/// After a note has been found, so many rows are compared with their entries before it is looked for.
const COMPARISONS: u8 = 32;

static LAST_ROOT: Local<Cell<Offset>> = Local::new(Cell::new(0));

/// The root of the row last fetched: a good guess at that of a row being updated.
pub fn last_root() -> Offset {
    LAST_ROOT.get()
}

/// The block that a row was last fetched from, unless it was all-visible, and its buffer.
static LAST_PAGE: Local<Cell<(Block, Buffer)>> = Local::new(Cell::new((Block::MAX, 0)));

/// Pins a page of `table`, at less cost if a row has just been fetched from it.
#[inline]
pub fn pin_again(table: Rel<'_>, block: Block) -> Pinned {
    match LAST_PAGE.get() {
        (last, buffer) if last == block => Pinned::read_again(table, block, buffer),
        _ => Pinned::read(table, block, Strategy::NORMAL),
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
        let found = ((*fetch).heap_fetch)(state, tid, snapshot, slot, call_again, all_dead);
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
        let found = ((*fetch).heap_fetch)(fetch.cast(), tid, snapshot, slot, call_again, all_dead);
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
        LAST_PAGE.set((block, page.raw()));
        if mask.is_empty() {
            return found;
        }
        // Nearly every recheck succeeds, and a key of one column shows that sooner than a
        // search finds the note.
        let compares_first = (*fetch).comparisons_first > 0;
        if compares_first {
            (*fetch).comparisons_first -= 1;
            if found && has_key(fetch) {
                return true;
            }
        }
        if (*fetch).notes.peek(&page, block).meets(mask) {
            (*fetch).comparisons_first = COMPARISONS;
        } else if !(*fetch).is_wary && !(*fetch).watch.is_overtaken() {
            return found;
        }
        if !compares_first && found && has_key(fetch) {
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

/// True if the version that heap found is seen at a glance to have the entry's key.
///
/// # Safety
/// As for [`fetch`], which has set the call.
#[inline(always)]
unsafe fn has_key(fetch: *mut Fetch) -> bool {
    // SAFETY: the caller's promise. The kind is set once it has begun the scan.
    unsafe {
        let (Some(column), Some(kind)) = ((*fetch).sole_key, (*fetch).kind) else {
            return false;
        };
        let Scanned::Key(key, _) = kind.scanned((*fetch).scan) else {
            return false;
        };
        let has_key = !key.has_nulls() && column.starts((*fetch).call.slot, key.body());
        #[cfg(feature = "testing")]
        if has_key && (Pinned::borrow((*fetch).heap.xs_cbuf).peek_note()).meets((*fetch).mask) {
            guarded(|| crate::testing::reach("fetch_before_recheck"));
        }
        has_key
    }
}

/// Whether the scan's entry serves neither the version that `snapshot` sees nor a later one.
/// Heap's fetch would count as a read of that row, which the entry does not lead to on heap.
///
/// # Safety
/// As for [`fetch`], which has set the root.
pub(super) unsafe fn leads_nowhere(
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
        ((*fetch).heap_fetch)(fetch.cast(), &mut tid, any, slot, &mut more, no_hint)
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
