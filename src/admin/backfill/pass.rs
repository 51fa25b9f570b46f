//! Choosing the rows of one pass: from each page, those that have room for a second version.

use crate::admin::server::Found;
use crate::kinds;
use crate::ops::dead_count::{self, Before};
use crate::pg::{Fate, Growing, Horizon, Open, Pinned, Rel, free_on, prune_now};
use std::cmp::Reverse;
use warm_format::{MAX_POINTERS, POINTER_SIZE, Version};

/// The rows of one page that are yet to be changed.
pub struct Page {
    pub rows: Vec<Found>,
    /// So many are taken in a pass even if they must move. That makes room for as many in the next.
    fewest: usize,
}

/// A row, and the bytes that its version takes.
#[derive(Clone, Copy)]
pub struct Taken {
    pub row: Found,
    pub size: usize,
}

/// What the passes so far have shown.
#[derive(Clone, Copy)]
pub struct Outlook {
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
    /// Moving `k` of `n` rows costs `k` times the `writes`, and leaves `n / k` prunings, each about as
    /// dear as one write. The sum is least at the root of `n / writes`.
    pub fn new(rows: &[Found], writes: usize) -> Self {
        let fewest = match writes {
            0 => rows.len(),
            _ => (rows.len().div_ceil(writes) - 1).isqrt() + 1,
        };
        Self {
            rows: rows.to_vec(),
            fewest,
        }
    }

    /// Takes the next rows off the page's list. Those that somebody has locked go to `busy`, if given.
    pub fn take(
        &mut self,
        table: Rel<'_>,
        outlook: Outlook,
        taken: &mut Growing<Taken>,
        mut busy: Option<&mut Growing<Found>>,
    ) {
        let block = self.rows[0].tid.block;
        let pinned = table.pin(block);
        let mut rows = Vec::with_capacity(self.rows.len());
        let pointers = {
            let (lock, horizon) = (pinned.share(), Horizon::of(table));
            for row in self.rows.drain(..) {
                let Some(version) = lock.page().version(row.tid.offset) else {
                    continue;
                };
                let is_locked = match horizon.fate(&lock, block, version) {
                    Fate::Live => version.may_be_locked() && lock.is_locked(table, version),
                    Fate::Deleting => true,
                    _ => continue,
                };
                match busy.as_mut().filter(|_| is_locked) {
                    Some(busy) => busy.extend([row]),
                    None => rows.push(Taken {
                        row,
                        size: size_of(version),
                    }),
                }
            }
            usize::from(lock.page().last_offset())
        };
        // A row that stays takes another line pointer for good.
        if outlook.is_hopeless || pointers + self.fewest >= MAX_POINTERS.into() {
            return taken.extend(rows);
        }
        let needed = |row: &Taken| row.size + outlook.growth + POINTER_SIZE;
        let mut free = room_on(table, &pinned, rows.iter().map(needed).sum());
        // The largest go first, and leave room that any other fits into.
        rows.sort_by_key(|row| Reverse(row.size));
        let before = taken.len();
        taken.extend(rows.extract_if(.., |row| {
            let fits = needed(row) <= free;
            free -= if fits { needed(row) } else { 0 };
            fits
        }));
        let moving = self.fewest.saturating_sub(taken.len() - before);
        taken.extend(rows.drain(..moving.min(rows.len())));
        self.rows.extend(rows.iter().map(|it| it.row));
    }
}

/// The page's free bytes, once it has been pruned if they were fewer than `wanted`.
fn room_on(table: Rel<'_>, page: &Pinned, wanted: usize) -> usize {
    if free_on(page) < wanted {
        let before = Before::scan_of(table);
        prune_now(table, page);
        if let Some(pruned) = before.pruned(table) {
            dead_count::restore(table, pruned);
        }
    }
    free_on(page) + POINTER_SIZE
}
