//! Choosing the page for a new or moved row, so that it keeps room for updates.
//!
//! Room within the file costs nothing. The file grows for its sake only while little of it is
//! spare, that is, free space that heap would have used first. That bounds its size by heap's.

use super::learn::{Event, Learned};
use super::price::spare_allowed;
use crate::index::TableFacts;
use crate::ops::dead_count::{self, Before};
use crate::pg::{EMPTY_PAGE, Placement, unsettled_among};
use crate::stats::{Tuning, TuningState};
use crate::testing::is_disabled;
use std::sync::atomic::Ordering::Relaxed;
use warm_format::{Block, PAGE_SIZE, POINTER_SIZE};

/// How far the hand moves in search of one page.
const STRIDE: Block = 16;
/// So many pages stand for the file.
const SAMPLE: Block = 64;
/// Less room than this beyond the table's own is not worth a search.
const LEAST_ROOM: usize = PAGE_SIZE / 32;

#[inline]
pub fn room_at(fillfactor: u32) -> usize {
    PAGE_SIZE * (100 - fillfactor as usize) / 100
}

struct Search<'a> {
    pages: Placement<'a>,
    size: usize,
    /// The page last looked at, and its free space.
    tried: Option<(Block, usize)>,
}

impl Search<'_> {
    /// A page that is as good as empty takes any row.
    fn needed(&self, room: usize) -> usize {
        (self.size + room).min(EMPTY_PAGE - LEAST_ROOM)
    }

    fn fits(&mut self, block: Block, room: usize) -> bool {
        let free = self.pages.free_on(block);
        self.tried = Some((block, free));
        free >= self.needed(room)
    }

    fn in_map(&mut self, room: usize) -> Option<Block> {
        loop {
            let block = self.pages.search(self.tried, self.needed(room))?;
            if self.fits(block, room) {
                return Some(block);
            }
            crate::pg::check_for_interrupts();
        }
    }

    /// Until VACUUM, the map knows nothing of the pages that rows have left. So all backends move
    /// one hand round the file, and prune the changed pages that it passes.
    fn among_vacated(&self, state: &TuningState, blocks: Block, room: usize) -> Option<Block> {
        let (table, hand) = (self.pages.0, &state[Tuning::Hand]);
        let first = Some(hand.load(Relaxed) as Block).filter(|&first| first < blocks);
        let first = first.unwrap_or(0);
        let end = blocks.min(first.saturating_add(STRIDE));
        let before = Before::scan_of(table);
        let found = unsettled_among(table, first..end)
            .find(|&block| self.pages.free_once_pruned(block) >= self.needed(room));
        hand.store(found.map_or(end, |block| block + 1).into(), Relaxed);
        if let Some(pruned) = before.pruned(table) {
            dead_count::restore(table, pruned);
        }
        found
    }

    /// The percentage of the file in which heap would put rows. It fills gaps with small ones.
    fn spare(&self, blocks: Block) -> usize {
        let smallest = (self.tried).and_then(|(block, _)| self.pages.smallest_on(block));
        let row = smallest.unwrap_or(0).min(self.size) + POINTER_SIZE;
        let own = room_at(self.pages.fillfactor());
        let count = blocks.clamp(1, SAMPLE);
        // The golden ratio's multiples are spread evenly, and in step with no pattern.
        let scattered =
            |n: Block| (u64::from(n.wrapping_mul(0x9e37_79b9)) * u64::from(blocks)) >> 32;
        let sample = (0..count).map(|n| match blocks > SAMPLE {
            true => scattered(n.wrapping_add(blocks)) as Block,
            false => n,
        });
        let rows = |free: usize| free.saturating_sub(own) / row;
        let spare: usize = sample.map(|block| rows(self.pages.recorded(block))).sum();
        (100 * spare).div_ceil(count as usize * rows(EMPTY_PAGE).max(1))
    }

    /// The last estimate, which serves until a small part of the file may have been filled. One
    /// above what is `allowed` adds no page, and so can serve longer.
    fn recent_spare(&self, state: &TuningState, blocks: Block, allowed: usize) -> usize {
        const USE: u64 = 1 << 8;
        let word = &state[Tuning::Spare];
        let earlier = word.try_update(Relaxed, Relaxed, |word| word.checked_sub(USE));
        let word = earlier.unwrap_or_else(|_| {
            let spare = self.spare(blocks).min(100);
            let fewest = if spare > allowed { SAMPLE / 8 } else { 0 };
            let fresh = spare as u64 + u64::from((blocks / 256).clamp(fewest, SAMPLE)) * USE;
            word.store(fresh, Relaxed);
            fresh
        });
        (word % USE) as usize
    }
}

/// Aims heap at a page for a row of `size` bytes. If that is not known, the row is taken for as
/// small as any before it: heap finds another page if it isn't.
pub fn place(
    pages: Placement<'_>,
    facts: &TableFacts,
    state: &TuningState,
    learned: Learned,
    (size, event): (Option<usize>, Event),
) {
    let (own, wanted) = (room_at(pages.fillfactor()), room_at(learned.fill()));
    if wanted <= own {
        return;
    }
    let size = size.or_else(|| pages.smallest_on(pages.target()?));
    let mut search = Search {
        pages,
        size: size.unwrap_or(0),
        tried: None,
    };
    let aim = |block, room| {
        pages.aim_at(block);
        facts.filling.set(Some((block, room)));
    };

    // Like heap, a backend with no target asks the map, and then tries the last page.
    let first = (pages.target())
        .or_else(|| search.in_map(wanted))
        .or_else(|| pages.0.blocks().checked_sub(1));
    let Some(first) = first else { return };
    let chosen = facts.filling.get().filter(|&(block, _)| block == first);
    let room = chosen.map_or(wanted, |(_, room)| room.clamp(own, wanted));
    if search.fits(first, room) {
        return aim(first, room);
    } else if let Some(block) = search.in_map(wanted) {
        return aim(block, wanted);
    }

    let blocks = pages.0.blocks();
    // The pages that this transaction's own rows have left can't be pruned yet.
    if facts.batch(|_| ()).searched_in_vain < blocks && !is_disabled("room_vacated") {
        if let Some(block) = search.among_vacated(state, blocks, wanted) {
            facts.batch(|batch| batch.searched_in_vain = 0);
            return aim(block, wanted);
        }
        facts.batch(|batch| batch.searched_in_vain = batch.searched_in_vain.saturating_add(STRIDE));
    }
    let start = facts.batch(|batch| _ = batch.blocks_at_start.get_or_insert(blocks));
    let cost = state[Tuning::CostOfMoves].load(Relaxed);
    let allowed = spare_allowed(
        cost,
        size.unwrap_or(PAGE_SIZE),
        start.blocks_at_start.unwrap_or(blocks),
        blocks,
    );
    if search.recent_spare(state, blocks, allowed) <= allowed && !is_disabled("room_growth") {
        return aim(pages.extend(), wanted);
    }
    // The emptiest pages fill first, each with a quarter less room than the one that failed. New rows
    // fill a page up, since those that come together are read together.
    let less = |room: &usize| Some(own + (room - own) * 3 / 4).filter(|&r| r >= own + LEAST_ROOM);
    let first = less(&wanted).filter(|_| !is_disabled("room_emptiest"));
    for room in std::iter::successors(first, less) {
        if let Some(block) = search.in_map(room) {
            return aim(block, if event == Event::Inserted { own } else { room });
        }
    }
    if let Some((block, _)) = search.tried {
        aim(block, own);
    }
}
