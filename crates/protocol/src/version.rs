//! What becomes of row versions.

use warm_format::Xid;

pub const FIRST_NORMAL_XID: Xid = 3;

/// Compares two normal transaction ids around their circle.
#[inline]
pub fn follows(a: Xid, b: Xid) -> bool {
    a.wrapping_sub(b) as i32 > 0
}

/// A version's state, whoever may still see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    Inserting,
    Live,
    Deleting,
    /// Deleted, but some snapshot may see it.
    RecentlyDead,
    /// No snapshot sees it, or ever will.
    Dead,
}

/// The newest transaction whose deletions a change takes from a standby's
/// snapshots. Replay cancels the queries that still need them.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Conflict(pub Xid);

impl Conflict {
    #[inline]
    pub fn add(&mut self, other: Self) {
        if other.0 >= FIRST_NORMAL_XID && (self.0 < FIRST_NORMAL_XID || follows(other.0, self.0)) {
            *self = other;
        }
    }
}
