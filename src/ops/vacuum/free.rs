//! The end of a round: freeing the dead pointers and the notes that nothing needs, and sealing rows
//! under the others.

use super::Round;
use super::map::offer_to_map;
use super::work::Work;
use crate::pg::vacuum::Phase;
use crate::pg::{FIRST_NORMAL_XID, VisibilityMap, follows, notices};
use crate::testing;
use std::ops::ControlFlow;
use warm_format::{Edit, OffsetSet, Version};
use warm_protocol::vacuum::Remembered;

pub fn free(work: &mut Work<'_>, round: Round, frees_dead: bool) {
    let (vacuum, table, freeing) = (work.vacuum, work.vacuum.table, round.end());
    let round = freeing.round();
    testing::reach("vacuum_before_free");

    work.progress.phase(Phase::VacuumingHeap);
    let is_due = |page: &&Remembered| frees_dead && page.has_dead() || freeing.is_due(page);
    let oldest_xmin = vacuum.cutoffs().ages.oldest_xmin;
    let is_old = |version: Version<'_>| {
        version.is_hinted_committed()
            && (version.xmin() < FIRST_NORMAL_XID || follows(oldest_xmin, version.xmin()))
    };
    let blocks = round.pages.iter().filter(is_due).map(|page| page.block);
    let (mut map, mut removed) = (VisibilityMap::default(), 0);
    vacuum.read_each(blocks, |block, pinned| {
        let page = &round.pages[round.find(block).expect("it is remembered")];
        let dead = OffsetSet::from_iter(round.dead(page).filter(|_| frees_dead));
        work.progress.vacuumed(block);
        notices::tell(|| {
            format!(
                "cleaning page {block} of {} in \"{table}\"",
                work.report.pages
            )
        });
        if work.plan.map_ages.is_some() {
            map.pin(table, block);
        }
        let mut lock = pinned.exclusive();
        let removes_note = freeing.removes_note(page, lock.page().lsn());
        let mut edit = Edit::free(lock.page(), &dead, removes_note);
        if !removes_note && round.may_seal(page) {
            let heads = lock.page().heads();
            let fit = heads.filter(|&(root, it)| freeing.seals(page, root, it.into(), is_old(it)));
            edit.seal(fit.map(|(_, head)| head));
        }
        if !edit.payload().is_empty() {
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
