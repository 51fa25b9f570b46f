//! The start of a round: pruning the table's pages, and remembering what the sweep must know.

use super::free::offer_to_map;
use super::prints::Member;
use super::round::Round;
use super::work::Work;
use crate::pg::buffer::Pinned;
use crate::pg::visibility::{Fate, VisibilityMap, unsettled_among};
use std::ops::{ControlFlow, Range};
use warm_format::Block;
use warm_format::page::Pointer;

/// How many pages are read between two looks at the failsafe.
const FAILSAFE_INTERVAL: Block = 1 << 16;

/// Reads the pages among `blocks` that are not all-visible, until the round has `limit` bytes.
/// Returns the block at which to go on; `None` if the failsafe stopped it.
pub fn collect(
    work: &mut Work<'_>,
    round: &mut Round,
    blocks: Range<Block>,
    limit: usize,
) -> Option<Block> {
    let (vacuum, mut map) = (work.vacuum, VisibilityMap::default());
    let mut next = Some(blocks.end);
    vacuum.read_each(unsettled_among(vacuum.table, blocks), |block, pinned| {
        if work.report.pages_scanned.is_multiple_of(FAILSAFE_INTERVAL) && vacuum.failsafe_is_due() {
            next = None;
            return ControlFlow::Break(());
        }
        if round.bytes() >= limit {
            next = Some(block);
            return ControlFlow::Break(());
        }
        work.report.pages_scanned += 1;
        work.progress.scanned(block + 1);
        if !work.plan.server_goes_first {
            work.report.pruned += vacuum.prune(pinned);
        }
        if !remember(work, round, block, pinned) && work.plan.map_ages.is_some() {
            map.pin(vacuum.table, block);
            offer_to_map(work, &map, block, pinned.exclusive());
        }
        ControlFlow::Continue(())
    });
    next
}

/// False if the page has neither a note nor a dead pointer.
fn remember(work: &mut Work<'_>, round: &mut Round, block: Block, pinned: &Pinned) -> bool {
    let lock = pinned.share();
    work.vacuum.count(&lock, block, &mut work.report.census);
    let (page, note) = (lock.page(), lock.page().note());
    let dead = page
        .pointers()
        .filter(|(_, pointer)| *pointer == Pointer::Dead);
    let dead: Vec<_> = dead.map(|(offset, _)| offset).collect();
    if note.is_empty() && dead.is_empty() {
        return false;
    }
    let mut members = Vec::with_capacity(page.last_offset().into());
    for root in (1..=page.last_offset()).filter(|_| !note.is_empty()) {
        Member::add_chain(&mut members, work.vacuum, &lock, block, root);
    }
    // Read last: setting hint bits above may have logged the page.
    let lsn = lock.page().lsn();
    drop(lock);

    let chains = || members.chunk_by(|a, b| a.root == b.root);
    let number = round.add(
        block,
        lsn,
        note,
        dead.into_iter(),
        chains().map(|chain| chain[0].root),
    );
    round.pages[number].may_lose_root = chains().any(|chain| chain[0].fate == Fate::Inserting);
    for (target, needed) in work.targets.iter_mut().zip(&mut round.needed) {
        if let Some(printer) = target
            .printer
            .as_mut()
            .filter(|_| note.meets(target.index.facts.mask))
        {
            needed.begin_page(number);
            for chain in chains() {
                let (keys, is_plain) = printer.of_chain(block, chain);
                needed.push(keys);
                round.pages[number].is_settled &= is_plain;
            }
        }
    }
    true
}
