//! What the server's VACUUM would make of the pages that are already all-visible.
//!
//! It skips them only in long runs, and counts the rows of the others. We skip them all, and so
//! count a sample: the pages that change are often denser than their neighbours.

use super::census::Census;
use crate::pg::vacuum::Vacuum;
use crate::pg::{Rel, VisibilityMap};
use std::ops::{ControlFlow, Range};
use warm_format::Block;

/// The shortest run that the server skips.
const LONG_RUN: usize = 32;
/// So many pages of short runs are all read, and then one in [`STRIDE`].
const IN_FULL: usize = 64;
const STRIDE: usize = 31;

#[derive(Default)]
pub struct Survey {
    /// The pages in short runs that the sample stands for, and their rows.
    pub pages: Block,
    pub live: usize,
    pub unfrozen: Unfrozen,
}

/// Where there are all-visible pages that are not frozen.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unfrozen {
    #[default]
    Nowhere,
    InShortRuns,
    /// The server would skip them, and leave `relfrozenxid` as it is.
    InLongRun,
}

/// Each run of all-visible pages, and whether they are all frozen.
fn runs(table: Rel<'_>) -> impl Iterator<Item = (Range<Block>, bool)> {
    let (mut map, mut blocks) = (VisibilityMap::default(), 0..table.blocks());
    std::iter::from_fn(move || {
        let (mut run, mut is_frozen) = (None::<Range<Block>>, true);
        for block in blocks.by_ref() {
            crate::pg::check_for_interrupts();
            match map.is_frozen_if_visible(table, block) {
                Some(frozen) => {
                    run.get_or_insert(block..block).end += 1;
                    is_frozen &= frozen;
                }
                None if run.is_some() => break,
                None => {}
            }
        }
        Some((run?, is_frozen))
    })
}

pub fn survey(vacuum: &Vacuum<'_>) -> Survey {
    let (mut survey, mut unfrozen, mut read) = (Survey::default(), Unfrozen::Nowhere, 0);
    let short = runs(vacuum.table).filter_map(|(run, is_frozen)| {
        let is_short = run.len() < LONG_RUN;
        unfrozen = unfrozen.max(match (is_frozen, is_short) {
            (true, _) => Unfrozen::Nowhere,
            (false, true) => Unfrozen::InShortRuns,
            (false, false) => Unfrozen::InLongRun,
        });
        is_short.then_some(run)
    });
    // The last page is seldom full, and stands for no other.
    let last = vacuum.table.blocks().wrapping_sub(1);
    let sample = (short.flatten().enumerate())
        .filter(|(at, _)| *at < IN_FULL || (at + 1 - IN_FULL).is_multiple_of(STRIDE));
    vacuum.read_each(sample.map(|(_, block)| block), |block, page| {
        let stands_alone = read < IN_FULL || block == last;
        let weight = if stands_alone { 1 } else { STRIDE };
        let census = Census::whole(vacuum, &page.share(), block);
        read += 1;
        survey.pages += weight as Block;
        survey.live += weight * census.live;
        ControlFlow::Continue(())
    });
    Survey { unfrozen, ..survey }
}
