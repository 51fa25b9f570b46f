//! Stepping into the callbacks of a warm table's indexes.
//!
//! The table's fetch is told neither the index nor the entry that led to it. So we
//! point the index's cache entry at a routine of our own. That outlives every
//! invalidation while the index is open. When the entry goes, so do the table's
//! facts, and the next are not armed yet.

use crate::index::facts::{IndexFacts, TableFacts};
use crate::ops::cache;
use crate::pg::buffer::lock_may_be_held;
use crate::pg::guarded;
use crate::pg::memory::on_reset;
use crate::pg::relation::{Open, Rel};
use pgrx::pg_sys::{self, IndexAmRoutine, Relation};

/// What an armed index's cache entry points at. It lives in the entry's memory.
#[repr(C)]
struct Armed {
    routine: IndexAmRoutine,
    original: *const IndexAmRoutine,
}

/// The routine that an index had.
///
/// # Safety
/// The index must be armed, and stay open for `'a`.
#[inline]
pub unsafe fn original<'a>(index: Relation) -> &'a IndexAmRoutine {
    // SAFETY: the caller's promise. Both routines last as long as the cache entry.
    unsafe { &*(*(*index).rd_indam.cast::<Armed>()).original }
}

/// Arms the open indexes of `table`, unless a buffer is locked: the caller is
/// then a uniqueness check, and its insert has armed them.
///
/// # Safety
/// `table` must be open, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn ensure_armed(table: Relation) {
    // SAFETY: the caller's promise.
    unsafe {
        let table = Rel::from_raw(table);
        let is_armed = cache::is_cached_with(table.oid(), |facts| facts.is_armed.get());
        if !is_armed && !lock_may_be_held() {
            guarded(|| arm(&cache::facts(table)));
        }
    }
}

/// Arms each index of a table, of any kind, valid or not.
#[inline]
pub fn arm(table: &TableFacts) {
    if !table.is_armed.get() {
        table.indexes.iter().for_each(arm_index);
        table.is_armed.set(true);
    }
}

/// A deferred uniqueness check opens its index after the table's last callback. If that took a
/// lock, it would let in an invalidation, and so get a new cache entry that is not armed.
#[cold]
pub fn arm_deferrable(table: Rel<'_>) {
    let facts = cache::facts(table);
    let deferrable = || {
        let indexes = facts.indexes.iter();
        indexes.filter(|index| index.is_deferrable && index.may_hold_stale())
    };
    // An open entry outlives the invalidations that the next index lets in.
    let open = Vec::from_iter(deferrable().map(|index| Open::for_writers(index.oid)));
    deferrable().for_each(arm_index);
    drop(open);
}

#[cold]
pub fn arm_index(index: &IndexFacts) {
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
            let armed = pg_sys::MemoryContextAlloc(context, size_of::<Armed>()).cast::<Armed>();
            armed.write(Armed { routine, original });
            on_reset(context, move || cache::forget(oid));
            (*entry).rd_indam = armed.cast();
        }
    }
}
