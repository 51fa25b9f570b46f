//! Making a bitmap: as the index does, or of entries that are checked one by one.
//!
//! The executor's recheck runs all of a query's index conditions on each row of a
//! page, where heap's bitmap would have run none. Some conditions fail on rows
//! outside their index. A query that may have one gets bitmaps with no stale entry,
//! so that it needs no recheck.

use super::Fetch;
use super::hidden::{Detour, is_too_new};
use crate::catalog::format::is_warm;
use crate::index::facts::{IndexFacts, TableFacts};
use crate::ops::cache;
use crate::pg::ServerTid;
use crate::pg::local::Local;
use crate::pg::memory::on_reset;
use crate::pg::relation::{Open, Rel};
use crate::pg::row::TableSlot;
use crate::pg::visibility::VisibilityMap;
use crate::pg::{compat, index_row, is_in_parallel_mode, serializable, snapshot};
use crate::signals::{self, Watch};
use pgrx::pg_sys::{self, IndexScanDesc, MemoryContext, Oid, ScanDirection, TIDBitmap};
use std::cell::RefCell;
use warm_format::Tid;
use warm_format::columns::Mask;

/// The bitmaps that one query has made for one table.
struct Sources {
    /// A query is known by the memory context of its scans.
    query: MemoryContext,
    table: Oid,
    /// The masks of the indexes whose entries were taken unchecked.
    unchecked: Mask,
    /// Since before the first of them.
    watch: Watch,
}

static SOURCES: Local<RefCell<Vec<Sources>>> = Local::new(RefCell::new(Vec::new()));

/// # Safety
/// `query` must be a live context.
unsafe fn add_source(query: MemoryContext, facts: &TableFacts, unchecked: Mask) {
    let table = facts.oid;
    let mut all = SOURCES.borrow_mut();
    match all
        .iter_mut()
        .rfind(|each| (each.query, each.table) == (query, table))
    {
        Some(sources) => sources.unchecked = sources.unchecked.union(unchecked),
        None => {
            let forget = move || SOURCES.borrow_mut().retain(|each| each.query != query);
            // SAFETY: the caller's promise; the closure borrows nothing.
            unsafe { on_reset(query, forget) };
            all.push(Sources {
                query,
                table,
                unchecked,
                watch: Watch::begin(facts.signals),
            });
        }
    }
}

/// What the query of `scan` knows of its own bitmaps: [`Sources::unchecked`] and its watch.
///
/// # Safety
/// `scan` must be valid.
unsafe fn own_sources(table: Rel<'_>, scan: pg_sys::TableScanDesc) -> Option<(Mask, Watch)> {
    // SAFETY: the scan came from `palloc`.
    let key = (
        unsafe { pg_sys::GetMemoryChunkContext(scan.cast()) },
        table.oid(),
    );
    let all = SOURCES.borrow();
    let own = all.iter().rfind(|each| (each.query, each.table) == key)?;
    Some((own.unchecked, own.watch))
}

/// Whether VACUUM may have removed notes since the bitmap of `scan` was made. Ask after
/// looking for the note.
///
/// # Safety
/// `scan` must be valid, with an MVCC snapshot.
pub unsafe fn is_overtaken(table: Rel<'_>, scan: pg_sys::TableScanDesc) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let xmax = (*(*scan).rs_snapshot).xmax.into();
        // In a parallel query, another process may have made the bitmap.
        signals::of(table.oid()).is_some_and(|signals| signals.may_have_freed_since(xmax))
            && (is_in_parallel_mode()
                || own_sources(table, scan).is_none_or(|(_, watch)| watch.is_overtaken()))
    }
}

/// The bits of a note that call for a recheck in a bitmap's scan of `table`.
///
/// # Safety
/// `scan` must be valid.
pub unsafe fn unchecked_sources(table: Rel<'_>, scan: pg_sys::TableScanDesc) -> Mask {
    // SAFETY: the caller's promise.
    let own = unsafe { own_sources(table, scan) }.map(|(unchecked, _)| unchecked);
    if !is_in_parallel_mode() {
        own.unwrap_or(Mask::ALL)
    } else if delicate(&cache::facts(table)).any(is_in_use) {
        // If another process made the bitmap, it knew of that index too.
        own.unwrap_or(Mask::EMPTY)
    } else {
        Mask::ALL
    }
}

/// The indexes whose conditions must not be forced on every row.
fn delicate(facts: &TableFacts) -> impl Iterator<Item = &IndexFacts> {
    facts
        .indexes
        .iter()
        .filter(|index| !index.conditions_suit_any_row())
}

/// A query keeps the indexes of its plan open from its start to its end.
fn is_in_use(index: &IndexFacts) -> bool {
    Open::unlocked(index.oid).is_some_and(|open| open.rel().is_open_elsewhere())
}

/// Fills `bitmap` and returns its size, unless the index can be left to do so.
///
/// # Safety
/// `scan` must be a bitmap scan, and `bitmap` valid.
pub unsafe fn make_bitmap(scan: IndexScanDesc, bitmap: *mut TIDBitmap) -> Option<i64> {
    // SAFETY: the caller's promise; the scan came from `palloc`.
    let (rel, snapshot, query) = unsafe {
        (
            Rel::from_raw((*scan).indexRelation),
            (*scan).xs_snapshot,
            pg_sys::GetMemoryChunkContext(scan.cast()),
        )
    };
    // The query has the table locked, which may have gone back to heap since the index was armed.
    let open = Open::unlocked(index_row::table_of(rel))?;
    let table = Some(open.rel()).filter(|&table| is_warm(table))?;
    let facts = cache::facts_for_scan(table, rel);
    let index = facts.open(table, rel);
    let mask = index.map_or(Mask::ALL, |index| index.facts.mask);
    let may_sift = || delicate(&facts).any(|index| is_in_parallel_mode() || is_in_use(index));
    let sifts = !mask.is_empty() && may_sift();
    // SAFETY: as above. Only an index that has entries may hold stale ones.
    unsafe {
        add_source(query, &facts, if sifts { Mask::EMPTY } else { mask });
        match index.filter(|&index| is_too_new(index, snapshot)) {
            None if sifts => Some(sift(table, scan, bitmap, Sieve::Stale)),
            None => (index.is_some() && !mask.is_empty() && serializable::is_running())
                .then(|| sift(table, scan, bitmap, Sieve::Outdated)),
            Some(index) if may_sift() => {
                Detour::require(index);
                Some(sift(table, scan, bitmap, Sieve::Detour))
            }
            Some(_) => {
                pg_sys::PredicateLockRelation(table.raw(), snapshot);
                (0..table.blocks()).for_each(|block| pg_sys::tbm_add_page(bitmap, block));
                Some(table.blocks().into())
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sieve {
    /// Keeps the entries from which an index scan would get a row.
    Stale,
    /// The same for a detour's addresses, which need a look on all-visible pages too.
    Detour,
    /// Drops only those that must not count as a serializable read, and takes no lock on a row.
    Outdated,
}

/// Adds the roots that pass the `sieve`, and returns how many.
///
/// # Safety
/// `outer` must be a bitmap scan of an index of the warm `table` that returns tuples too.
unsafe fn sift(table: Rel<'_>, outer: IndexScanDesc, bitmap: *mut TIDBitmap, sieve: Sieve) -> i64 {
    let (mut map, slot, mut count) = (VisibilityMap::default(), TableSlot::new(table), 0);
    // SAFETY: the inner scan is ours from its beginning to its end. Its callbacks are
    // called directly, so that the statistics count each entry once.
    unsafe {
        let replayed = snapshot::replay_position(outer).unwrap_or(u64::MAX);
        let scan = compat::begin_scan_like(table, outer);
        let next = (*(*(*scan).indexRelation).rd_indam)
            .amgettuple
            .expect("it returns tuples");
        while pg_sys::ffi::pg_guard_ffi_boundary(|| next(scan, ScanDirection::ForwardScanDirection))
        {
            crate::pg::check_for_interrupts();
            let (mut root, mut version) = ((*scan).xs_heaptid, (*scan).xs_heaptid);
            let (state, snapshot, slot) = ((*scan).xs_heapfetch, (*scan).xs_snapshot, slot.raw());
            let fetch = || {
                if sieve == Sieve::Outdated {
                    (*state.cast::<Fetch>()).root = root;
                    return !super::fetching::leads_nowhere(state.cast(), snapshot, slot);
                }
                super::fetch(
                    state,
                    &mut version,
                    snapshot,
                    slot,
                    &mut false,
                    std::ptr::null_mut(),
                )
            };
            if sieve != Sieve::Detour
                && map.is_all_visible_since(table, Tid::of(root).block, replayed)
                && !(*state.cast::<Fetch>()).watch.is_overtaken()
                || pg_sys::ffi::pg_guard_ffi_boundary(fetch)
            {
                pg_sys::tbm_add_tuples(bitmap, &mut root, 1, (*scan).xs_recheck);
                count += 1;
            }
        }
        pg_sys::index_endscan(scan);
    }
    count
}
