//! Counting what is on a table's pages.

use crate::pg::vacuum::Vacuum;
use crate::pg::{Fate, Locked};
use std::ops::AddAssign;
use warm_format::{Block, Pointer};

/// The versions on some pages, counted as the statistics count them, and what else VACUUM has to
/// do there.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub live: usize,
    /// Those that are yet to be pruned.
    pub dead: usize,
    /// Those with a successor on a noted page, whether or not that has committed.
    pub linked: usize,
    pub dead_pointers: usize,
    pub dead_pages: usize,
    pub noted_pages: usize,
    /// The noted pages on which a chain has lost its first version.
    pub pruned_pages: usize,
    /// Those on which no version has a successor.
    pub quiet_pages: usize,
}

impl Census {
    /// That of one page. `None` as soon as it meets a version that can be pruned, if it `stops_at_dead`.
    pub fn of<Mode>(
        vacuum: &Vacuum<'_>,
        lock: &Locked<'_, Mode>,
        block: Block,
        stops_at_dead: bool,
    ) -> Option<Self> {
        let (page, horizon) = (lock.page(), vacuum.horizon());
        let (mut census, mut has_redirect) = (Self::default(), false);
        for (offset, pointer) in page.pointers() {
            match pointer {
                Pointer::Unused => {}
                Pointer::Redirect(_) => has_redirect = true,
                Pointer::Dead => census.dead_pointers += 1,
                Pointer::Note(_) => census.noted_pages = 1,
                Pointer::Normal { .. } => {
                    let Some(version) = page.version_at(offset, pointer) else {
                        continue;
                    };
                    match horizon.fate(lock, block, version) {
                        Fate::Live => {
                            census.live += 1;
                            continue;
                        }
                        Fate::Dead if stops_at_dead => return None,
                        Fate::Deleting => census.live += 1,
                        Fate::RecentlyDead | Fate::Dead => census.dead += 1,
                        Fate::Inserting => {}
                    }
                    census.linked += usize::from(version.is_hot_updated());
                }
            }
        }
        let if_noted = census.noted_pages;
        Some(Self {
            linked: if_noted * census.linked,
            dead_pages: census.dead_pointers.min(1),
            pruned_pages: if_noted * usize::from(has_redirect),
            quiet_pages: if_noted * usize::from(census.linked == 0),
            ..census
        })
    }

    pub fn whole<Mode>(vacuum: &Vacuum<'_>, lock: &Locked<'_, Mode>, block: Block) -> Self {
        Self::of(vacuum, lock, block, false).expect("it stops at nothing")
    }

    /// Whether there is a note or a dead pointer.
    pub fn needs_round(&self) -> bool {
        self.noted_pages + self.dead_pages > 0
    }
}

impl AddAssign for Census {
    fn add_assign(&mut self, other: Self) {
        self.live += other.live;
        self.dead += other.dead;
        self.linked += other.linked;
        self.dead_pointers += other.dead_pointers;
        self.dead_pages += other.dead_pages;
        self.noted_pages += other.noted_pages;
        self.pruned_pages += other.pruned_pages;
        self.quiet_pages += other.quiet_pages;
    }
}
