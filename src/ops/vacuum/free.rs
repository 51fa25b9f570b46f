//! The end of a round: freeing the dead pointers, and the notes that nothing needs.

use super::round::{Remembered, Round};
use super::work::Work;
use crate::pg::buffer::{Exclusive, Locked};
use crate::pg::lockers::outwait_scans;
use crate::pg::vacuum::Phase;
use crate::pg::visibility::VisibilityMap;
use crate::testing;
use std::ops::ControlFlow;
use std::time::Duration;
use warm_format::Block;
use warm_format::columns::OffsetSet;
use warm_format::edit::Edit;

/// How long a round without signals waits for running scans before it leaves the notes in place.
const PATIENCE: Duration = Duration::from_secs(1);

/// A scan that began before the sweep may hold a stale entry, in its copy of a leaf or in a
/// bitmap. Returns whether every such scan has been warned, or has ended.
fn deal_with_scans(work: &Work<'_>) -> bool {
    match work.plan.signals {
        Some(signals) => {
            signals.announce_freeing();
            true
        }
        None => outwait_scans(work.vacuum.table, PATIENCE),
    }
}

pub fn free(work: &mut Work<'_>, round: &Round, frees_dead: bool) {
    let (vacuum, table) = (work.vacuum, work.vacuum.table);
    let is_removable = |page: &Remembered| !page.note.is_empty() && page.is_settled;
    let frees_notes = round.pages.iter().any(is_removable) && deal_with_scans(work);
    testing::reach("vacuum_before_free");

    work.progress.phase(Phase::VacuumingHeap);
    let is_due =
        |page: &&Remembered| frees_notes && is_removable(page) || frees_dead && page.has_dead();
    let blocks = round.pages.iter().filter(is_due).map(|page| page.block);
    let (mut map, mut removed) = (VisibilityMap::default(), 0);
    vacuum.read_each(blocks, |block, pinned| {
        let page = &round.pages[round.find(block).expect("it is remembered")];
        let mut dead = OffsetSet::EMPTY;
        round
            .dead(page)
            .filter(|_| frees_dead)
            .for_each(|offset| dead.insert(offset));
        work.progress.vacuumed(block);
        if work.plan.map_ages.is_some() {
            map.pin(table, block);
        }
        let mut lock = pinned.exclusive();
        let removes_note = frees_notes
            && is_removable(page)
            && round.links.are_none_on(page, || lock.page().lsn());
        if let Some(edit) = Edit::free(lock.page(), &dead, removes_note) {
            lock.apply(table, &edit);
        }
        removed += usize::from(removes_note);
        offer_to_map(work, &map, block, lock);
        testing::reach("vacuum_after_page");
        ControlFlow::Continue(())
    });

    let report = &mut *work.report;
    report.notes_removed += removed;
    report.notes_left += round.noted_pages().count() - removed;
    *(if frees_dead {
        &mut report.pointers_freed
    } else {
        &mut report.pointers_left
    }) += round.dead_pointers;
}

/// Puts a page into the visibility map, if the plan is to and the page is fit. The map must then
/// have been pinned for it.
pub fn offer_to_map(
    work: &mut Work<'_>,
    map: &VisibilityMap,
    block: Block,
    lock: Locked<'_, Exclusive>,
) {
    if let Some(ages) = work.plan.map_ages
        && let Some(visible) = work.vacuum.all_visible(&lock, block, ages)
        && (visible.is_frozen || !work.plan.maps_only_frozen)
    {
        map.set(work.vacuum.table, block, lock, visible);
        work.report.pages_mapped += 1;
    }
}
