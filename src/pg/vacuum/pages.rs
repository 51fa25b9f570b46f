//! What VACUUM does to a table page apart from its note: pruning it, and judging its versions.

use super::Vacuum;
use crate::pg::buffer::{Exclusive, Locked, Pinned};
use crate::pg::compat::vacuum::{Ages, delay_point, read_each};
use crate::pg::visibility::{AllVisible, Conflict, FIRST_NORMAL_XID, Fate, Horizon, follows};
use pgrx::pg_sys;
use std::ops::ControlFlow;
use warm_format::Block;
use warm_format::page::{ALL_VISIBLE, Pointer, Version};

/// The versions on some pages, counted as the statistics count them.
#[derive(Default)]
pub struct Census {
    pub live: usize,
    /// Those that are yet to be pruned.
    pub dead: usize,
    /// Those with a successor on a noted page, whether or not that has committed.
    pub linked: usize,
}

impl Vacuum<'_> {
    /// Whether the table is so large that another pass over it may have to read it again.
    pub fn outgrows_cache(&self) -> bool {
        // SAFETY: set once, when the server starts.
        let buffers = unsafe { pg_sys::NBuffers } as Block;
        self.table.blocks() > (buffers / 4).min(1024)
    }

    /// Reads one page, at the pace of this VACUUM. No buffer may be locked.
    pub fn read(&self, block: Block) -> Pinned {
        delay_point();
        Pinned::read(self.table, block, self.strategy)
    }

    /// Shows `visit` each of `blocks` at that pace, until it breaks off.
    pub fn read_each(
        &self,
        mut blocks: impl Iterator<Item = Block>,
        mut visit: impl FnMut(Block, &Pinned) -> ControlFlow<()>,
    ) {
        read_each(self.table, self.strategy, &mut blocks, |block, page| {
            delay_point();
            visit(block, page)
        });
    }

    /// Prunes a page unless that means waiting, and returns how many versions went. No version
    /// may be [kept](Locked::keep) from it.
    pub fn prune(&self, page: &Pinned) -> usize {
        let cutoffs = self.cutoffs();
        let lock = page.if_alone().filter(|lock| !lock.page().is_new());
        // SAFETY: ours is the only pin, and the page is initialised.
        lock.map_or(0, |lock| unsafe { cutoffs.prune(self.table, &lock) })
    }

    #[inline]
    pub fn fate<Mode>(&self, lock: &Locked<'_, Mode>, block: Block, version: Version<'_>) -> Fate {
        match version.is_hinted_live() {
            true => Fate::Live,
            false => Horizon::of(self.table).fate(lock, block, version),
        }
    }

    /// Adds the versions of a page to `census`.
    pub fn count<Mode>(&self, lock: &Locked<'_, Mode>, block: Block, census: &mut Census) {
        let is_noted = !lock.page().note().is_empty();
        for version in lock.page().versions() {
            census.linked += usize::from(is_noted && version.is_hot_updated());
            match self.fate(lock, block, version) {
                Fate::Live | Fate::Deleting => census.live += 1,
                Fate::RecentlyDead | Fate::Dead => census.dead += 1,
                Fate::Inserting => {}
            }
        }
    }

    pub fn ages(&self) -> Ages {
        self.cutoffs().ages
    }

    /// `Some` if the page can go into the visibility map, and the server's pass has nothing
    /// else to do there.
    pub fn all_visible(
        &self,
        lock: &Locked<'_, Exclusive>,
        block: Block,
        ages: Ages,
    ) -> Option<AllVisible> {
        let (
            page,
            Ages {
                oldest_xmin,
                freeze_limit,
            },
        ) = (lock.page(), ages);
        // A page that has never had a row may be absent from the WAL.
        if page.last_offset() == 0 || page.flags() & ALL_VISIBLE != 0 {
            return None;
        }
        let mut visible = AllVisible {
            newest: Conflict::default(),
            is_frozen: true,
        };
        for (offset, pointer) in page.pointers() {
            if matches!(pointer, Pointer::Unused | Pointer::Redirect(_)) {
                continue;
            }
            // A dead pointer or a note has no version.
            let is_live = |version: &Version<'_>| self.fate(lock, block, *version) == Fate::Live;
            page.version(offset).filter(is_live)?;
            // Judging it may have set hint bits.
            let version = lock
                .page()
                .version(offset)
                .filter(Version::is_hinted_committed)?;
            let xmin = version.xmin();
            if xmin >= FIRST_NORMAL_XID && !follows(oldest_xmin, xmin) {
                return None;
            }
            visible.newest.add(Conflict(xmin));
            for xid in version.plain_xids()? {
                if xid >= FIRST_NORMAL_XID {
                    visible.is_frozen = false;
                    if follows(freeze_limit, xid) {
                        return None;
                    }
                }
            }
        }
        Some(visible)
    }
}
