//! Hiding an index from old snapshots, and invalidations.

use super::index_row::checks_xmin;
use super::{Rel, compat};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid};

pub(super) const INDEX_CACHE: i32 = pg_sys::SysCacheIdentifier::INDEXRELID as i32;

/// The transaction that wrote an open index's row of `pg_index`.
pub fn writer_of(index: Rel<'_>) -> pg_sys::TransactionId {
    // SAFETY: an open index keeps that row.
    unsafe { pg_sys::HeapTupleHeaderGetXmin((*(*index.raw()).rd_indextuple).t_data) }
}

/// Whether an open index must not be used by a snapshot that began at `xmin`.
pub fn is_hidden_from(index: Rel<'_>, xmin: pg_sys::TransactionId) -> bool {
    // SAFETY: compares two numbers.
    checks_xmin(index) && !unsafe { pg_sys::TransactionIdPrecedes(writer_of(index), xmin) }
}

/// A relation's row of `pg_class`, as the cache has it.
pub fn class_of(oid: Oid) -> Option<pg_sys::FormData_pg_class> {
    let _scratch = super::memory::Scratch::enter();
    let row = compat::try_syscache_copy(pg_sys::SysCacheIdentifier::RELOID as i32, oid)?;
    let mut class = pg_sys::FormData_pg_class::default();
    let fixed = std::mem::offset_of!(pg_sys::FormData_pg_class, relminmxid) + size_of::<u32>();
    // SAFETY: only the row's fixed part is read.
    unsafe { pg_sys::heap_tuple_get_struct::<u8>(row).copy_to((&raw mut class).cast(), fixed) };
    Some(class)
}

pub fn is_index(oid: pg_sys::Oid) -> bool {
    // SAFETY: takes any oid.
    unsafe { pg_sys::get_rel_relkind(oid) as u8 == pg_sys::RELKIND_INDEX }
}

/// Whether this transaction has hidden an open index.
pub fn is_newly_hidden(index: Rel<'_>) -> bool {
    checks_xmin(index) && super::visibility::is_own(writer_of(index).into())
}

/// Makes this transaction's changes to the catalogs visible to itself.
pub fn show_changes() {
    // SAFETY: may be called at any time in a transaction.
    unsafe { pg_sys::CommandCounterIncrement() }
}

/// Hides an index from the snapshots that are older than this transaction.
pub fn hide_from_older_snapshots(index: Rel<'_>) {
    let mode = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;
    // SAFETY: changes a copy of the index's row, which its lock protects. The
    // row is rewritten even if the flag is set, since its xmin is the limit.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::IndexRelationId, mode);
        let row = compat::syscache_copy(INDEX_CACHE, index.oid());
        (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row)).indcheckxmin = true;
        pg_sys::CatalogTupleUpdate(catalog, &raw mut (*row).t_self, row);
        pg_sys::table_close(catalog, mode);
    }
}

/// Whether REINDEX, or a rewrite of the table, is rebuilding this index.
pub fn is_being_rebuilt(index: Rel<'_>) -> bool {
    // SAFETY: reads this backend's state, which parallel workers inherit.
    unsafe { pg_sys::ReindexIsProcessingIndex(index.oid()) }
}

/// Calls `forget` whenever a relation's cache entry is invalidated; with an
/// invalid oid if all are, or if a cast has come or gone.
pub fn on_invalidation(forget: fn(Oid)) {
    #[pg_guard]
    unsafe extern "C-unwind" fn callback(forget: pg_sys::Datum, oid: Oid) {
        // SAFETY: the argument is the function registered below.
        unsafe { std::mem::transmute::<usize, fn(Oid)>(forget.value())(oid) }
    }
    #[pg_guard]
    unsafe extern "C-unwind" fn for_casts(forget: pg_sys::Datum, _cache: i32, _hash: u32) {
        // SAFETY: the same argument.
        unsafe { callback(forget, Oid::INVALID) }
    }
    let casts = pg_sys::SysCacheIdentifier::CASTSOURCETARGET;
    let forget = (forget as usize).into();
    // SAFETY: libraries are never unloaded.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(callback), forget);
        pg_sys::CacheRegisterSyscacheCallback(casts as i32, Some(for_casts), forget);
    }
}

/// Has every backend rebuild all its cache entries once this transaction commits.
pub fn invalidate_every_relation() {
    // SAFETY: may be called at any time in a transaction.
    unsafe { pg_sys::CacheInvalidateRelcacheAll() }
}

/// The same for one table.
pub fn invalidate(table: Rel<'_>) {
    // SAFETY: the table is open.
    unsafe { pg_sys::CacheInvalidateRelcache(table.raw()) }
}
