//! The end of a round: freeing the dead pointers, and the notes that nothing needs.

use super::Round;
use super::map::offer_to_map;
use super::work::Work;
use crate::pg::VisibilityMap;
use crate::pg::vacuum::Phase;
use crate::testing;
use std::ops::ControlFlow;
use warm_format::{Edit, OffsetSet};
use warm_protocol::vacuum::Remembered;

pub fn free(work: &mut Work<'_>, round: Round, frees_dead: bool) {
    let (vacuum, table, freeing) = (work.vacuum, work.vacuum.table, round.end());
    let round = freeing.round();
    testing::reach("vacuum_before_free");

    work.progress.phase(Phase::VacuumingHeap);
    let is_due = |page: &&Remembered| round.may_remove_note(page) || frees_dead && page.has_dead();
    let blocks = round.pages.iter().filter(is_due).map(|page| page.block);
    let (mut map, mut removed) = (VisibilityMap::default(), 0);
    vacuum.read_each(blocks, |block, pinned| {
        let page = &round.pages[round.find(block).expect("it is remembered")];
        let mut dead = OffsetSet::EMPTY;
        (round.dead(page).filter(|_| frees_dead)).for_each(|offset| dead.insert(offset));
        work.progress.vacuumed(block);
        if work.plan.map_ages.is_some() {
            map.pin(table, block);
        }
        let mut lock = pinned.exclusive();
        let removes_note = freeing.removes_note(page, lock.page().lsn());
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
    match frees_dead {
        true => report.pointers_freed += round.dead_pointers,
        false => report.pointers_left += round.dead_pointers,
    }
}
