//! The start of a round: pruning the table's pages, and remembering what the sweep must know.

use super::Round;
use super::map::offer_to_map;
use super::work::Work;
use crate::pg::vacuum::Vacuum;
use crate::pg::{Fate, Pinned, VisibilityMap, notices, unsettled_among};
use std::ops::{ControlFlow, Range};
use warm_format::{Block, Pointer};
use warm_protocol::vacuum::Member;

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
        notices::tell(|| {
            format!(
                "reading page {block} of {} in \"{}\"",
                work.report.pages, vacuum.table
            )
        });
        if !work.plan.server_goes_first && has_dead_version(vacuum, block, pinned) {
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

/// Asking costs a fraction of a pruning that finds nothing, as under an old snapshot.
fn has_dead_version(vacuum: &Vacuum<'_>, block: Block, pinned: &Pinned) -> bool {
    let lock = pinned.share();
    (lock.page().versions()).any(|version| vacuum.fate(&lock, block, version) == Fate::Dead)
}

/// False if the page has neither a note nor a dead pointer.
fn remember(work: &mut Work<'_>, round: &mut Round, block: Block, pinned: &Pinned) -> bool {
    let lock = pinned.share();
    work.report.census.add(work.vacuum, &lock, block);
    let (page, note) = (lock.page(), lock.page().note());
    let is_dead = |(offset, pointer)| (pointer == Pointer::Dead).then_some(offset);
    let dead = Vec::from_iter(page.pointers().filter_map(is_dead));
    if note.is_empty() && dead.is_empty() {
        return false;
    }
    let mut members = Vec::with_capacity(page.last_offset().into());
    let wants_chains = round.wants_chains(note);
    for (root, head) in (page.heads()).filter(|(_, head)| wants_chains && !head.is_sealed()) {
        for version in page.chain_from(Some(head)) {
            let fate = work.vacuum.fate(&lock, block, version);
            members.extend(lock.keep(version.offset).map(|version| Member {
                root,
                version,
                fate,
            }));
        }
    }
    // Read last: setting hint bits above may have logged the page.
    let lsn = lock.page().lsn();
    drop(lock);
    let indexes = work.targets.iter_mut().map(|it| it.fingerprinter.as_mut());
    round.collect((block, lsn, note), &dead, &members, indexes);
    true
}
