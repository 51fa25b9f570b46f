//! What VACUUM does to a table page apart from its note: pruning it, and judging its versions.

use super::Vacuum;
use crate::pg::compat::vacuum::{delay_point, read_each};
use crate::pg::{Horizon, Pinned};
use std::ops::ControlFlow;
use warm_format::Block;

impl Vacuum<'_> {
    /// Shows `visit` each of `blocks` at the pace of this VACUUM, until it breaks off.
    pub fn read_each(
        &self,
        mut blocks: impl Iterator<Item = Block>,
        mut visit: impl FnMut(Block, &mut Pinned) -> ControlFlow<()>,
    ) {
        read_each(self.table, self.strategy, &mut blocks, |block, page| {
            delay_point();
            visit(block, page)
        });
    }

    /// Prunes a page unless that means waiting, and returns how many versions went.
    pub fn prune(&self, page: &mut Pinned) -> usize {
        let cutoffs = self.cutoffs();
        let lock = page.if_alone().filter(|lock| !lock.page().is_new());
        // SAFETY: ours is the only pin, nothing borrows from it, and the page is initialised.
        lock.map_or(0, |lock| unsafe { cutoffs.prune(self.table, &lock) })
    }

    /// The oldest snapshots as they were when this VACUUM began.
    #[inline]
    pub fn horizon(&self) -> Horizon<'_> {
        Horizon::at(self.table, self.cutoffs().ages.oldest_xmin)
    }
}
