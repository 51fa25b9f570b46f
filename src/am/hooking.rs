//! Stepping into the callbacks of a warm table's indexes.
//!
//! The table's fetch is told neither the index nor the entry that led to it. So we
//! point the index's cache entry at a routine of our own. That outlives every
//! invalidation while the index is open. When the entry goes, so do the table's
//! facts, and the next are not hooked yet.

use crate::index::{IndexFacts, TableFacts};
use crate::ops::cache;
use crate::pg::{Open, Rel, guarded, index_list, lock_may_be_held, on_reset};
use crate::testing;
use pgrx::pg_sys::{self, IndexAmRoutine, Relation};

/// What a hooked index's cache entry points at. It lives in the entry's memory.
#[repr(C)]
struct Hooked {
    routine: IndexAmRoutine,
    original: *const IndexAmRoutine,
}

/// The routine that an index had.
///
/// # Safety
/// The index must be hooked, and stay open for `'a`.
#[inline]
pub unsafe fn original<'a>(index: Relation) -> &'a IndexAmRoutine {
    // SAFETY: the caller's promise. Both routines last as long as the cache entry.
    unsafe { &*(*(*index).rd_indam.cast::<Hooked>()).original }
}

/// Hooks the open indexes of `table`, unless a buffer is locked: the caller is
/// then a uniqueness check, and its insert has hooked them.
///
/// # Safety
/// `table` must be open, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn ensure_hooked(table: Relation) {
    // SAFETY: the caller's promise.
    unsafe {
        let table = Rel::from_raw(table);
        let is_hooked = cache::is_cached_with(table.oid(), |facts| facts.is_hooked.get());
        if !is_hooked && !lock_may_be_held() {
            guarded(|| hook(&cache::facts(table)));
        }
    }
}

/// Readies the indexes of `table` for the executor to write. Opening them takes locks, and so may
/// replace their cache entries.
///
/// # Safety
/// As for [`ensure_hooked`].
#[inline]
pub unsafe fn hand_over(table: Relation) {
    // SAFETY: the caller's promise.
    unsafe {
        match index_list::is_waiting() {
            true => guarded(|| open_and_hook(Rel::from_raw(table))),
            false => ensure_hooked(table),
        }
    }
}

pub fn open_and_hook(table: Rel<'_>) {
    if !testing::is_disabled("hand_over") {
        index_list::open(table);
    }
    hook(&cache::facts(table));
}

/// Hooks each index of a table, of any kind, valid or not.
#[inline]
pub fn hook(table: &TableFacts) {
    if !table.is_hooked.get() {
        table.indexes.iter().for_each(hook_index);
        table.is_hooked.set(true);
    }
}

/// A deferred uniqueness check opens its index after the table's last callback. If that took a
/// lock, it would let in an invalidation, and so get a new cache entry that is not hooked.
#[cold]
pub fn hook_deferrable(table: Rel<'_>) {
    let facts = cache::facts(table);
    let deferrable = || {
        let indexes = facts.indexes.iter();
        indexes.filter(|index| index.is_deferrable && index.may_hold_stale())
    };
    // An open entry outlives the invalidations that the next index lets in.
    let lock = |index: &IndexFacts| Open::locked(index.oid, pg_sys::RowExclusiveLock);
    let open = Vec::from_iter(deferrable().map(lock));
    deferrable().for_each(hook_index);
    drop(open);
}

#[cold]
pub fn hook_index(index: &IndexFacts) {
    let Some(open) = Open::unlocked(index.oid) else {
        return;
    };
    let (entry, oid) = (open.rel().raw(), index.oid);
    // SAFETY: an open index has a routine, and a memory context that goes only with
    // the cache entry. A drop that fails late destroys that with no invalidation, so
    // we watch the context itself.
    unsafe {
        let (original, context) = (&*(*entry).rd_indam, (*entry).rd_indexcxt);
        if !super::index::is_ours(original) {
            let routine = super::index::routine(original, index);
            let hooked = pg_sys::MemoryContextAlloc(context, size_of::<Hooked>()).cast::<Hooked>();
            hooked.write(Hooked { routine, original });
            on_reset(context, move || cache::forget(oid));
            (*entry).rd_indam = hooked.cast();
        }
    }
}
