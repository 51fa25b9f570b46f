//! Giving a chain's root a new code in a hash index.

use super::entry::Former;
use crate::pg::buffer::Pinned;
use crate::pg::datum::Values;
use crate::pg::hash::visit_bucket;
use crate::testing;
use warm_format::{Tid, read_u32};

/// The bucket for a new code, held against splits and VACUUM until the chain
/// has been extended. From then on VACUUM sees that a reused entry is needed.
pub struct Reservation {
    bucket: Pinned,
    has_entry: bool,
}

impl Reservation {
    /// `None` if the root cannot be given `entry`.
    ///
    /// Finishing an interrupted split tells entries apart by address alone, so a
    /// bucket must never hold two for one root. Buckets only ever divide, so
    /// looking at the time of insertion is enough.
    pub fn make(index: &Former<'_>, entry: &Values<'_>, root: Tid) -> Option<Self> {
        let code = entry.get(0)?.datum().value() as u32;
        let (mut has_entry, mut has_other) = (false, false);
        let bucket = visit_bucket(index.rel, code, |item| {
            if item.tids().any(|tid| tid == root) && !testing::is_disabled("probe") {
                let is_reusable = read_u32(item.key.body(), 0) == code && !item.is_dead;
                has_entry |= is_reusable;
                has_other |= !is_reusable;
            }
        })?;
        (!has_other).then_some(Self { bucket, has_entry })
    }

    /// After promotion: lets go of the bucket, and says whether to insert.
    pub fn needs_insert(self, index: &Former<'_>) -> bool {
        if self.has_entry {
            index.rel.check_serializable_readers(self.bucket.block());
        }
        !self.has_entry
    }
}
