//! Choosing the rows of one pass: from each page, those that have room for a second version.

use crate::admin::server::Found;
use crate::kinds;
use crate::ops::dead_count::{self, Before};
use crate::pg::{Fate, Growing, Horizon, Open, Pinned, Rel, free_on, prune_now};
use std::cmp::Reverse;
use warm_format::{MAX_POINTERS, POINTER_SIZE, Pointer, Version};

/// The rows of one page that are yet to be changed.
pub struct Page(pub Vec<Found>);

/// A row, and the bytes that its version takes.
#[derive(Clone, Copy)]
pub struct Taken {
    pub row: Found,
    pub size: usize,
    /// If it stays, it takes another line pointer for good.
    is_root: bool,
}

/// What the passes so far have shown.
#[derive(Clone, Copy)]
pub struct Outlook {
    /// See [`writes_of`].
    pub writes: usize,
    /// By how many bytes a row is expected to grow.
    pub growth: usize,
    /// The room of old versions does not come back.
    pub is_hopeless: bool,
}

fn size_of(version: Version<'_>) -> usize {
    version.bytes.len().next_multiple_of(8)
}

/// Of those among `rows` that are in `table`.
pub fn mean_size(table: Rel<'_>, rows: &[Found]) -> Option<usize> {
    let (mut bytes, mut count) = (0, 0);
    let by_page = rows.chunk_by(|a, b| (a.table, a.tid.block) == (b.table, b.tid.block));
    for rows in by_page.filter(|rows| rows[0].table == table.oid().to_u32()) {
        let pinned = table.pin(rows[0].tid.block);
        let lock = pinned.share();
        for version in rows
            .iter()
            .filter_map(|it| lock.page().version(it.tid.offset))
        {
            (bytes, count) = (bytes + size_of(version), count + 1);
        }
    }
    bytes.checked_div(count)
}

/// What a row that moves costs, in writes to an index.
pub fn writes_of(table: Rel<'_>) -> usize {
    let indexes = table.index_oids().into_iter().filter_map(Open::unlocked);
    indexes.map(|index| kinds::of(index.rel()).writes()).sum()
}

impl Page {
    /// Takes the next rows off the page's list. Those that somebody has locked go to `busy`, if given.
    pub fn take(
        &mut self,
        table: Rel<'_>,
        outlook: Outlook,
        taken: &mut Growing<Taken>,
        mut busy: Option<&mut Growing<Found>>,
    ) {
        let block = self.0[0].tid.block;
        let pinned = table.pin(block);
        let mut rows = Vec::with_capacity(self.0.len());
        {
            let (lock, horizon) = (pinned.share(), Horizon::of(table));
            for row in self.0.drain(..) {
                let Some(version) = lock.page().version(row.tid.offset) else {
                    continue;
                };
                let is_locked = match horizon.fate(&lock, block, version) {
                    Fate::Live => version.may_be_locked() && lock.is_locked(table, version),
                    Fate::Deleting => true,
                    _ => continue,
                };
                let (size, is_root) = (size_of(version), !version.is_heap_only());
                match busy.as_mut().filter(|_| is_locked) {
                    Some(busy) => busy.push(row),
                    None => rows.push(Taken { row, size, is_root }),
                }
            }
        }
        if outlook.is_hopeless || outlook.writes == 0 || rows.is_empty() {
            return taken.extend(rows);
        }
        let needed = |row: &Taken| row.size + outlook.growth + POINTER_SIZE;
        let wanted: usize = rows.iter().map(needed).sum();
        let (mut free, pointers) = room_on(table, &pinned, wanted);

        // Those for which the page will lack bytes or pointers in the end had best leave now.
        let (count, roots) = (rows.len(), rows.iter().filter(|row| row.is_root).count());
        let lacking = (count * outlook.growth + roots * POINTER_SIZE).saturating_sub(free);
        let surplus = (lacking * count / wanted).max(roots.saturating_sub(pointers));

        // The largest go first, and leave room that any other fits into.
        rows.sort_by_key(|row| Reverse(row.size));
        let before = taken.len();
        taken.extend(rows.extract_if(.., |row| {
            let fits = needed(row) <= free;
            free -= if fits { needed(row) } else { 0 };
            fits
        }));
        let moving = fewest(count, outlook.writes).saturating_sub(taken.len() - before);
        taken.extend(rows.drain(..moving.max(surplus).min(rows.len())));
        self.0.extend(rows.iter().map(|it| it.row));
    }
}

/// How many of a page's `rows` a pass takes even if they must move, which makes room for as many in the
/// next. One more than `k` costs the `writes` of a move, and spares `rows / k - rows / (k + 1)` prunings,
/// each about as dear as one write.
fn fewest(rows: usize, writes: usize) -> usize {
    (1..rows)
        .find(|k| k * (k + 1) * writes >= rows)
        .unwrap_or(rows)
}

/// The page's free bytes and line pointers, once it has been pruned if the bytes were fewer than `wanted`.
fn room_on(table: Rel<'_>, page: &Pinned, wanted: usize) -> (usize, usize) {
    if free_on(page) < wanted {
        let before = Before::scan_of(table);
        prune_now(table, page);
        if let Some(pruned) = before.pruned(table) {
            dead_count::restore(table, pruned);
        }
    }
    let is_used = |(_, pointer): &(_, Pointer)| !matches!(pointer, Pointer::Unused);
    let used = page.share().page().pointers().filter(is_used).count();
    (
        free_on(page) + POINTER_SIZE,
        usize::from(MAX_POINTERS).saturating_sub(used),
    )
}
