//! The pass over a table's own pages. Each is judged under its lock.

use super::report::{Invariant, Report};
use super::toast::Externals;
use crate::pg::{Locked, Share, VisibilityMap, notices};
use crate::untrusted::{Damage, Flaw, Table, UNREADABLE, structure};
use warm_format::{ALL_VISIBLE, Block, Offset, Page, Pointer};

pub fn check(table: &Table<'_>, report: Report<'_>) {
    let mut map = VisibilityMap::default();
    let blocks = table.rel.blocks();
    for block in 0..blocks {
        notices::tell(|| format!("reading page {block} of {blocks} in \"{}\"", table.rel));
        let Some(pinned) = table.try_pin(block) else {
            report.damage(Invariant::TablePage, Damage::of_page(block, UNREADABLE));
            continue;
        };
        let mut externals = Externals::default();
        let problems = problems(table, &pinned.share(), block, &mut map, &mut externals);
        drop(pinned);
        for (invariant, damage) in problems {
            report.damage(invariant, damage);
        }
        externals.check(report);
    }
}

fn problems(
    table: &Table<'_>,
    lock: &Locked<'_, Share>,
    block: Block,
    map: &mut VisibilityMap,
    externals: &mut Externals,
) -> Vec<(Invariant, Damage)> {
    let of_page = |damage| (Invariant::TablePage, damage);
    let versions = match structure::versions(table, lock, block) {
        Ok(versions) => versions,
        Err(all) => return all.into_iter().map(of_page).collect(),
    };
    (versions.iter()).for_each(|&version| externals.add(table, lock, block, version));
    let under = |invariant| move |(offset, flaw)| (invariant, Damage::at(block, offset, flaw));
    let of_chains = structure::chain_flaws(table, lock, block, &versions).into_iter();
    // The map's bit is cleared before a note is written, and set after it is gone.
    let of_notes = note_flaws(lock.page(), || map.is_all_visible(table.rel, block)).into_iter();
    of_chains
        .map(under(Invariant::Chain))
        .chain(of_notes.map(under(Invariant::Noted)))
        .collect()
}

fn note_flaws(page: Page<'_>, is_visible_in_map: impl FnOnce() -> bool) -> Vec<(Offset, Flaw)> {
    let mut notes = page
        .pointers()
        .filter(|(_, pointer)| matches!(pointer, Pointer::Note(_)))
        .map(|(offset, _)| offset);
    let Some(first) = notes.next() else {
        return Vec::new();
    };
    let mut flaws: Vec<_> = notes.map(|at| (at, "the page has a second note")).collect();
    if page.flags() & ALL_VISIBLE != 0 {
        flaws.push((first, "a noted page is marked all-visible"));
    } else if is_visible_in_map() {
        flaws.push((first, "a noted page is all-visible in the visibility map"));
    }
    flaws
}
