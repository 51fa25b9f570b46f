//! What a table page must be like, taken alone.

use super::{Damage, Flaw, Member, Table, has_hot_flag, info, is_aborted};
use crate::pg::inspect::Outcome::{Aborted, Committed, Running};
use crate::pg::inspect::outcome;
use crate::pg::{Locked, Share};
use pgrx::pg_sys::{
    HEAP_XMAX_COMMITTED, HEAP_XMAX_INVALID, HEAP_XMAX_IS_MULTI, HEAP_XMAX_LOCK_ONLY,
    HEAP_XMIN_COMMITTED,
};
use warm_format::{Block, Offset, OffsetSet, Page, Pointer, Tid, Version, pointer_at, read_u32};

/// The versions of a page, or everything on it that cannot be read.
pub fn versions<'p>(
    table: &Table<'_>,
    lock: &Locked<'p, Share>,
    block: Block,
) -> Result<Vec<Version<'p>>, Vec<Damage>> {
    Table::verify_header(lock.bytes()).map_err(|flaw| vec![Damage::of_page(block, flaw)])?;
    let (mut versions, mut damage) = (Vec::new(), Vec::new());
    let mut found = |offset, flaw| damage.push(Damage::at(block, offset, flaw));
    for (offset, pointer) in lock.page().pointers() {
        let has_length = read_u32(lock.bytes(), pointer_at(offset)) >> 17 != 0;
        match pointer {
            Pointer::Normal { .. } => match table.verify(lock, offset) {
                Ok(version) => versions.push(version),
                Err(flaw) => found(offset, flaw),
            },
            _ if has_length => found(offset, "a line pointer without a row has a length"),
            _ => {}
        }
    }
    let mut by_place = versions.clone();
    by_place.sort_by_key(|version| version.start);
    for pair in by_place.windows(2) {
        if pair[0].start + pair[0].bytes.len() > pair[1].start {
            found(pair[1].offset, "a row overlaps another");
        }
    }
    if damage.is_empty() {
        Ok(versions)
    } else {
        Err(damage)
    }
}

/// What is wrong with the chains that a page's verified `versions` form.
pub fn chain_flaws<'p>(
    table: &Table<'_>,
    lock: &Locked<'p, Share>,
    block: Block,
    versions: &[Version<'p>],
) -> Vec<(Offset, Flaw)> {
    let (page, mut flaws, mut reached) = (lock.page(), Vec::new(), OffsetSet::EMPTY);
    for (root, pointer) in page.pointers() {
        let mut next = match pointer {
            Pointer::Redirect(target) => {
                let first = page.version(target).filter(Version::is_heap_only);
                if first.is_none() {
                    flaws.push((root, "a redirect does not lead to a heap-only version"));
                }
                first
            }
            _ => page.version(root).filter(|first| !first.is_heap_only()),
        };
        let mut own = OffsetSet::EMPTY;
        while let Some(version) = next {
            let at = version.offset;
            let flaw = if own.contains(at) {
                Some("a chain runs in a circle")
            } else if at != root && !version.is_heap_only() {
                Some("a version within a chain is not marked heap-only")
            } else {
                reached.contains(at).then_some("a version is in two chains")
            };
            if let Some(flaw) = flaw {
                flaws.push((at, flaw));
                break;
            }
            own.insert(at);
            reached.insert(at);
            next = page.next(version);
        }
    }
    for &version in versions {
        // The versions of an update that was rolled back may be left behind, or
        // be pruned before the one that they replaced.
        let is_stray = version.is_heap_only() && !reached.contains(version.offset);
        let is_cut = version.is_hot_updated()
            && (page.next(version).is_none() || version.successor().block != block);
        if is_stray || is_cut {
            // This also sets the hints.
            table.member(lock, block, version);
        }
        let has = |flags| info(version) & flags == flags;
        let lives = || matches!(outcome(version.xmin()), Some(Running | Committed));
        let flaw = if is_stray && (has(HEAP_XMIN_COMMITTED) || lives()) {
            "a heap-only version is in no chain"
        } else if version.is_heap_only() && !version.comes_from_update() {
            "a heap-only version comes from no update"
        } else if is_cut && has(HEAP_XMIN_COMMITTED | HEAP_XMAX_COMMITTED) {
            "the version that replaced this one is missing"
        } else {
            continue;
        };
        flaws.push((version.offset, flaw));
    }
    if flaws.is_empty() {
        flaws.extend(update_flaws(page, block, versions));
    }
    flaws
}

/// What is wrong with the updates within a page, those that start a new chain or were rolled back included.
fn update_flaws(
    page: Page<'_>,
    block: Block,
    versions: &[Version<'_>],
) -> impl Iterator<Item = (Offset, Flaw)> {
    let mut claimed = OffsetSet::EMPTY;
    for (_, pointer) in page.pointers() {
        if let Pointer::Redirect(target) = pointer {
            claimed.insert(target);
        }
    }
    versions.iter().filter_map(move |&old| {
        let (to, has) = (old.successor(), |flags| info(old) & flags != 0);
        // A locker may have taken the place of an updater, and such a multixact may be forgotten.
        let has_updater = !has(HEAP_XMAX_LOCK_ONLY)
            && !(has(HEAP_XMAX_IS_MULTI) && (has(HEAP_XMAX_INVALID) || is_aborted(old)));
        let new = page.version(to.offset).filter(|new| {
            let is_linked = has_updater && to.block == block && to.offset != old.offset;
            is_linked && new.xmin() != 0 && new.xmin() == page.updater(old)
        })?;
        let is_shared = claimed.contains(new.offset);
        claimed.insert(new.offset);
        // The older transaction may end while we ask about the newer.
        let outcomes = || [old, new, old].map(|version| outcome(version.xmin()));
        let flaw = if is_shared {
            "two versions lead to the same one"
        } else if has_hot_flag(old) != new.is_heap_only() {
            "only one version of an update is marked as part of a chain"
        } else if matches!(
            outcomes(),
            [Some(Running), Some(Committed), Some(Running)]
                | [Some(Aborted), Some(Running | Committed), _]
        ) {
            "a version replaces one that was not committed"
        } else {
            return None;
        };
        Some((new.offset, flaw))
    })
}

/// Every chain of a page with its root, unless the page is damaged.
pub fn sound_chains<'p>(
    table: &Table<'_>,
    lock: &Locked<'p, Share>,
    block: Block,
) -> Option<Vec<(Tid, Vec<Member<'p>>)>> {
    let versions = versions(table, lock, block).ok()?;
    chain_flaws(table, lock, block, &versions)
        .is_empty()
        .then(|| {
            (1..=lock.page().last_offset())
                .map(|offset| Tid { block, offset })
                .filter_map(|root| Some((root, table.chain(lock, root).ok()??)))
                .collect()
        })
}
