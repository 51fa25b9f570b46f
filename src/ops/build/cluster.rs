//! CLUSTER.

use crate::ops::cache;
use crate::pg::{Rel, has_note};

/// Heap's copy wants every version once, and an index with stale entries can offer
/// one twice or, if it is older than the index, not at all. Only a btree is both
/// clusterable and able to hold stale entries, and it can be sorted for instead.
pub fn must_sort(table: Rel<'_>, index: Rel<'_>) -> bool {
    let facts = cache::facts(table);
    let index = facts.index(index.oid());
    index.is_some_and(|index| index.may_hold_stale() && has_note(table, index.mask))
}
