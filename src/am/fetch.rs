//! The table's callbacks for index scans, and how a scan announces itself to them.
//!
//! They are on every row's path, so they call heap's with no guard. What they ask of `ops` outside
//! [`guarded`] raises no error.

use super::hooking::{ensure_hooked, hook_deferrable};
use crate::catalog::is_warm;
use crate::index::TableFacts;
use crate::ops::scan::{Answer, Fetch, Question, State};
use crate::ops::{cache, dead_count, explain, room};
use crate::pg::fetch::{self, Call};
use crate::pg::heap::heap;
use crate::pg::{IndexScan, Rel, guarded, lock_may_be_held, serializable};
use crate::{stats, testing};
use pgrx::pg_sys::{self, IndexFetchTableData, IndexScanDesc, Relation};

/// The state of an index scan; `None` for a bitmap scan, or if the table has gone back to heap
/// since the index was hooked.
///
/// # Safety
/// `scan` must be valid, and its state have no other user for `'a`.
#[inline]
pub unsafe fn of<'a>(scan: IndexScanDesc) -> Option<Fetch<'a>> {
    // SAFETY: a scan that fetches has a table, and `begin` made the state for a warm one.
    unsafe {
        let state = (*scan).xs_heapfetch;
        (!state.is_null() && is_warm(Rel::from_raw((*scan).heapRelation)))
            .then(|| Fetch::from_raw(state))
    }
}

pub unsafe extern "C-unwind" fn begin(table: Relation) -> *mut IndexFetchTableData {
    // SAFETY: the server's own argument.
    unsafe {
        ensure_hooked(table);
        let table = Rel::from_raw(table);
        if !table.has_found_statistics() {
            guarded(|| table.find_statistics());
        }
        fetch::begin(table, || State::new(table))
    }
}

/// Tells a scan's fetch state which index it serves.
///
/// # Safety
/// `raw` must just have been rescanned, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn attach(raw: IndexScanDesc) {
    // SAFETY: the caller's promise. The facts give the kind of the scan's index.
    unsafe {
        let Some(mut fetch) = of(raw) else {
            return;
        };
        let (table, scan) = (fetch.table(), IndexScan::from_raw(raw));
        if fetch.scan().is_some() {
            if fetch.restart() {
                guarded(|| fetch.clean_up(table, scan, false));
            }
            return;
        }
        let mut adopt = |facts: &TableFacts| {
            let index = facts.index(scan.index().oid())?;
            fetch.adopt(facts, index, scan);
            Some(index.kind.stale().filter(|_| index.may_hold_stale()))
        };
        let known = cache::cached(table.oid()).and_then(|facts| adopt(&facts));
        let gather = || guarded(|| adopt(&cache::facts_for_scan(table, scan.index())));
        if let Some(kind) = known.or_else(gather) {
            fetch.announce(raw, kind.map(|kind| kind as _));
            if State::may_be_wary(scan) {
                guarded(|| fetch.grow_wary(table, scan));
            }
        }
    }
}

/// Heap's fetch, of only the versions that the entry serves.
pub unsafe extern "C-unwind" fn tuple(
    state: *mut IndexFetchTableData,
    tid: pg_sys::ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut pg_sys::TupleTableSlot,
    call_again: *mut bool,
    all_dead: *mut bool,
) -> bool {
    let call = Call {
        tid,
        snapshot,
        slot,
        call_again,
        all_dead,
    };
    // SAFETY: the server's own arguments.
    unsafe {
        let question = Fetch::from_raw(state).ask(call);
        question.remember_root();
        match question.is_plain() {
            true => answer(question, call),
            false => prepare_and_answer(question),
        }
    }
}

/// # Safety
/// The caller's frame must hold nothing to drop.
#[inline(never)]
unsafe fn prepare_and_answer(mut question: Question<'_>) -> bool {
    let (table, root, call) = (question.table(), question.root().offset, question.call());
    // SAFETY: the caller's promise.
    unsafe {
        if std::mem::take(&mut question.prunes_late) {
            question.pin_first(|page| room::is_short(table, page, root));
        }
        match serializable::is_running() {
            true => guarded(move || question.fetch()),
            false => !question.is_known_unseen() && answer(question, call),
        }
    }
}

/// # Safety
/// `call` must be the one asked, and the caller's frame hold nothing to drop.
#[inline(always)]
unsafe fn answer(question: Question<'_>, call: Call) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let answer = question.answer_bare(call);
        match answer.is_settled() {
            true => answer.is_found(),
            false => filter(answer),
        }
    }
}

/// # Safety
/// The caller's frame must hold nothing to drop.
#[inline(never)]
unsafe fn filter(mut answer: Answer<'_>) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if explain::is_on() {
            return guarded(move || answer.judge());
        }
        let Some(is_served) = answer.glance() else {
            return guarded(move || answer.recheck());
        };
        if cfg!(feature = "testing") && is_served && answer.is_noted() {
            guarded(|| testing::reach("fetch_before_recheck"));
        }
        is_served
    }
}

pub unsafe extern "C-unwind" fn end(state: *mut IndexFetchTableData) {
    // SAFETY: the server's own argument. The scan ends next, and its index is still open.
    unsafe {
        let mut fetch = Fetch::from_raw(state);
        let (table, dead_before) = (fetch.table(), fetch.dead_before);
        let may_be_deferred_check = fetch.was_asked_about_own_row();
        if fetch.holds_resources() {
            guarded(|| fetch.release(Fetch::finish));
        }
        if let Some(scan) = fetch.scan().filter(|_| explain::is_on()) {
            explain::forget_scan(scan.raw().addr());
        }
        fetch.end();
        match dead_before.pruned(table) {
            Some(pruned) if stats::is_mapped() => dead_count::restore(table, pruned),
            Some(pruned) => guarded(|| dead_count::restore(table, pruned)),
            None => {}
        }
        heap!(index_fetch_end)(state);
        if may_be_deferred_check && !lock_may_be_held() {
            guarded(|| hook_deferrable(table));
        }
    }
}
