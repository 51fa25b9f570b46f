//! The rules for an index that lists a row under each of its terms, and that has a pending list.
//!
//! A scan judges a row's group in that list alone, so a version must have all its terms there or all
//! in the tree. A root with a stale posting has the *mark*, a posting of the greatest term there is.

use crate::scan::{Watch, is_unchanged};
use crate::{Host, Safeguard};

/// Whether a chain's terms may change, which they may once its first version is wholly in the tree.
/// The list is moved there in ascending order, so a version's greatest term arrives last.
#[inline]
pub fn is_settled<H: Host>(
    has_list: bool,
    holds_mark: impl FnOnce() -> bool,
    holds_greatest: impl FnOnce() -> bool,
) -> bool {
    !has_list || !H::keeps(Safeguard::Settled) || holds_mark() || holds_greatest()
}

/// What an update writes, in its order. If it fails halfway, the terms that it has added are stale.
pub fn with_mark<H: Host, T>(mark: T, added: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mark = H::keeps(Safeguard::Mark).then_some(mark);
    mark.into_iter().chain(added)
}

/// Whether a root had only its own terms when a scan read them. `in_map` gives the LSN of the map's
/// page if the root's is all-visible. `read` gives that page's, and whether the root is under a note
/// and unsealed.
#[inline]
pub fn is_believed<H: Host>(
    (watch, replayed): (Watch<H>, Option<u64>),
    in_map: impl FnOnce() -> Option<u64>,
    read: impl FnOnce() -> (u64, bool),
) -> bool {
    let is_old = |lsn| replayed.is_none_or(|replayed| is_unchanged::<H>(lsn, replayed));
    watch.trusts(|| in_map().is_some_and(is_old) || matches!(read(), (lsn, false) if is_old(lsn)))
}

/// Whether a root that its terms rule out may match all the same. A term that is absent is certainly
/// so, but one that is present may be stale.
#[inline]
pub fn may_match<H: Host>(
    matches_with_fewer: impl FnOnce() -> bool,
    is_believed: impl FnOnce() -> bool,
) -> bool {
    H::keeps(Safeguard::Negation) && matches_with_fewer() && !is_believed()
}
