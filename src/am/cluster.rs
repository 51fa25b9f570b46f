//! CLUSTER and VACUUM FULL.

use super::{guarded, heap};
use crate::index::cache;
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::relation::Rel;
use crate::pg::visibility::unsettled_blocks;
use pgrx::pg_sys::{self, Relation, TransactionId};

/// Heap's copy wants every version once, and an index with stale entries can
/// offer one twice or, if it is older than the index, not at all. So it sorts.
#[allow(clippy::too_many_arguments, reason = "the server's signature")]
pub unsafe extern "C-unwind" fn copy(
    old: Relation,
    new: Relation,
    index: Relation,
    use_sort: bool,
    oldest_xmin: TransactionId,
    xid_cutoff: *mut TransactionId,
    multi_cutoff: *mut pg_sys::MultiXactId,
    kept: *mut f64,
    vacuumed: *mut f64,
    recently_dead: *mut f64,
) {
    // SAFETY: the server's own arguments, in a frame with nothing to drop. Only a
    // btree is both clusterable and able to hold stale entries, and it can be sorted.
    unsafe {
        let use_sort = use_sort
            || !index.is_null()
                && guarded(|| is_named_by_a_note(Rel::from_raw(old), Rel::from_raw(index)));
        heap!(relation_copy_for_cluster)(
            old,
            new,
            index,
            use_sort,
            oldest_xmin,
            xid_cutoff,
            multi_cutoff,
            kept,
            vacuumed,
            recently_dead,
        );
    }
}

fn is_named_by_a_note(table: Rel<'_>, index: Rel<'_>) -> bool {
    let mask = cache::facts(table)
        .index(index.oid())
        .map(|index| index.mask)
        .unwrap_or_default();
    let names = |block| {
        Pinned::read(table, block, Strategy::NORMAL)
            .peek_note()
            .meets(mask)
    };
    !mask.is_empty() && unsettled_blocks(table).any(names)
}
