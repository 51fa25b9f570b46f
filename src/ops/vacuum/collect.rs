//! The start of a round: pruning the table's pages, and remembering what the sweep must know.

use super::Round;
use super::census::Census;
use super::map::offer_to_map;
use super::work::Work;
use crate::pg::{Pinned, VisibilityMap, notices, unsettled_among};
use std::ops::{ControlFlow, Range};
use warm_format::{Block, Mask, Pointer};
use warm_protocol::vacuum::{Links, Member, Others};

/// How many pages are read between two looks at the failsafe.
const FAILSAFE_INTERVAL: Block = 1 << 16;

/// Prunes and counts the table's pages for as long as nothing speaks for a sweep, as under an old
/// snapshot. Fingerprints would be wasted then. Returns the block at which the rounds are to begin,
/// which is the table's end if none is due; `None` if the failsafe stopped it.
pub fn look_ahead(work: &mut Work<'_>) -> Option<Block> {
    let (pages, mut first, mut is_due) = (work.report.pages, None, false);
    let mut next_sampled = 1;
    visit_pages(work, 0..pages, |work, block, pinned, has_pruned| {
        first.get_or_insert(block);
        is_due = has_pruned || work.expects_sweep(block + 1);
        // The census can't tell a HOT update from a WARM one.
        if !is_due && work.report.census.pruned_pages == next_sampled {
            next_sampled *= 2;
            is_due = has_plain_chains(work, block, pinned);
        }
        is_due
    })?;
    let is_due = is_due || work.expects_sweep(pages);
    Some(first.filter(|_| is_due).unwrap_or(pages))
}

/// Whether a round would find the page's note fit to go.
fn has_plain_chains(work: &mut Work<'_>, block: Block, pinned: &Pinned) -> bool {
    let links = Links::from_now(Others::Nothing, None, None);
    let mut trial = Round::new(work.targets.len(), Mask::EMPTY, links);
    remember(work, &mut trial, block, pinned);
    trial.may_remove_note(&trial.pages[0])
}

/// Reads the pages among `blocks` until the round has `limit` bytes. Returns the block at which to
/// go on; `None` if the failsafe stopped it.
pub fn collect(
    work: &mut Work<'_>,
    round: &mut Round,
    blocks: Range<Block>,
    limit: usize,
) -> Option<Block> {
    visit_pages(work, blocks, |work, block, pinned, _| {
        remember(work, round, block, pinned);
        round.bytes() >= limit
    })
}

/// Reads the pages among `blocks` that are not all-visible. Those with a note or a dead pointer are
/// shown to `is_last`, which also hears whether a noted one has just been pruned. Returns the block
/// at which to go on; `None` if the failsafe stopped it.
fn visit_pages(
    work: &mut Work<'_>,
    blocks: Range<Block>,
    mut is_last: impl FnMut(&mut Work<'_>, Block, &Pinned, bool) -> bool,
) -> Option<Block> {
    let (vacuum, mut map) = (work.vacuum, VisibilityMap::default());
    let mut next = Some(blocks.end);
    vacuum.read_each(unsettled_among(vacuum.table, blocks), |block, pinned| {
        if work.report.pages_scanned.is_multiple_of(FAILSAFE_INTERVAL) && vacuum.failsafe_is_due() {
            next = None;
            return ControlFlow::Break(());
        }
        let pruned_before = work.report.pruned;
        let census = prune_and_count(work, block, pinned);
        let has_pruned = census.noted_pages > 0 && work.report.pruned > pruned_before;
        if census.needs_round() && is_last(work, block, pinned, has_pruned) {
            next = Some(block + 1);
            return ControlFlow::Break(());
        }
        if !census.needs_round() && census.dead == 0 && work.plan.map_ages.is_some() {
            map.pin(vacuum.table, block);
            offer_to_map(work, &map, block, pinned.exclusive());
        }
        ControlFlow::Continue(())
    });
    next
}

/// A page that is read a second time is not counted again.
fn prune_and_count(work: &mut Work<'_>, block: Block, pinned: &mut Pinned) -> Census {
    let (vacuum, report) = (work.vacuum, &mut *work.report);
    // Asking costs a fraction of a pruning that finds nothing.
    let unpruned = Census::of(vacuum, &pinned.share(), block, !work.plan.server_goes_first);
    let census = unpruned.unwrap_or_else(|| {
        report.pruned += vacuum.prune(pinned);
        Census::whole(vacuum, &pinned.share(), block)
    });
    if block >= work.counted_to {
        work.counted_to = block + 1;
        report.census += census;
        report.pages_scanned += 1;
        work.progress.scanned(block + 1);
        let (pages, table) = (report.pages, vacuum.table);
        notices::tell(|| format!("reading page {block} of {pages} in \"{table}\""));
    }
    census
}

fn remember(work: &mut Work<'_>, round: &mut Round, block: Block, pinned: &Pinned) {
    let (lock, horizon) = (pinned.share(), work.vacuum.horizon());
    let (page, note) = (lock.page(), lock.page().note());
    let is_dead = |(offset, pointer)| (pointer == Pointer::Dead).then_some(offset);
    let dead = Vec::from_iter(page.pointers().filter_map(is_dead));
    let mut members = Vec::new();
    if round.wants_chains(note) {
        members.reserve(page.last_offset().into());
        for (root, head) in page.heads().filter(|(_, head)| !head.is_sealed()) {
            for version in page.chain_from(Some(head)) {
                let fate = horizon.fate(&lock, block, version);
                members.extend(lock.keep(version.offset).map(|version| Member {
                    root,
                    version,
                    fate,
                }));
            }
        }
    }
    // Read last: setting hint bits above may have logged the page.
    let lsn = lock.page().lsn();
    drop(lock);
    let indexes = work.targets.iter_mut().map(|it| it.fingerprinter.as_mut());
    round.collect((block, lsn, note), &dead, &members, indexes);
}
