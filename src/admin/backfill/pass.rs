//! Choosing the rows of one pass: from each page, those that have room for a second version.

use crate::kinds;
use crate::ops::dead_count::{self, Before};
use crate::pg::{Fate, Horizon, Open, Pinned, Rel, free_on, prune_now};
use warm_format::{MAX_POINTERS, POINTER_SIZE, Tid, Version};

/// The rows of one page that are yet to be changed.
pub struct Page {
    pub rows: Vec<Tid>,
    /// So many are taken in a pass even if they must move. That makes room for as many in the next.
    fewest: usize,
}

/// A row, and the bytes that its version takes.
#[derive(Clone, Copy)]
pub struct Taken {
    pub tid: Tid,
    pub size: usize,
}

fn size_of(version: Version<'_>) -> usize {
    version.bytes.len().next_multiple_of(8) + POINTER_SIZE
}

/// The same for the row at `tid`, if there is one.
pub fn size_at(table: Rel<'_>, tid: Tid) -> Option<usize> {
    table
        .pin(tid.block)
        .share()
        .page()
        .version(tid.offset)
        .map(size_of)
}

/// What a row that moves costs, in writes to an index.
pub fn writes_of(table: Rel<'_>) -> usize {
    let indexes = table.index_oids().into_iter().filter_map(Open::unlocked);
    indexes.map(|index| kinds::of(index.rel()).writes()).sum()
}

impl Page {
    /// Moving `k` of `n` rows costs `k` times the `writes`, and leaves `n / k` prunings, each about as
    /// dear as one write. The sum is least at the root of `n / writes`.
    pub fn new(rows: Vec<Tid>, writes: usize) -> Self {
        let fewest = rows
            .len()
            .checked_div(writes)
            .map_or(rows.len(), |each| each.isqrt() + 1);
        let fewest = if rows.len() <= writes { 1 } else { fewest };
        Self { rows, fewest }
    }

    /// Takes the next rows off the page's list, or all if room is `hopeless`. Each is expected to grow
    /// by `growth`. Those that somebody else is changing go to `busy`.
    pub fn take(
        &mut self,
        table: Rel<'_>,
        (growth, hopeless): (usize, bool),
        taken: &mut Vec<Taken>,
        busy: &mut Vec<Tid>,
    ) {
        let block = self.rows[0].block;
        let pinned = table.pin(block);
        let mut rows = Vec::with_capacity(self.rows.len());
        let pointers = {
            let (lock, horizon) = (pinned.share(), Horizon::of(table));
            for tid in self.rows.drain(..) {
                let Some(version) = lock.page().version(tid.offset) else {
                    continue;
                };
                match horizon.fate(&lock, block, version) {
                    Fate::Live if !version.may_be_locked() || !lock.is_locked(table, version) => {
                        let size = size_of(version);
                        rows.push(Taken { tid, size });
                    }
                    Fate::Live | Fate::Deleting => busy.push(tid),
                    _ => {}
                }
            }
            usize::from(lock.page().last_offset())
        };
        // A row that stays takes another line pointer for good.
        if hopeless || pointers + self.fewest >= MAX_POINTERS.into() {
            return taken.extend(rows);
        }
        let mut free = room_on(
            table,
            &pinned,
            rows.iter().map(|row| row.size + growth).sum(),
        );
        // The largest go first, and leave room that any other fits into.
        rows.sort_unstable_by_key(|row| usize::MAX - row.size);
        let before = taken.len();
        rows.retain(|&row| {
            let rest = free.checked_sub(row.size + growth);
            rest.inspect(|&rest| (free, _) = (rest, taken.push(row)))
                .is_none()
        });
        let moving = self
            .fewest
            .saturating_sub(taken.len() - before)
            .min(rows.len());
        taken.extend(rows.drain(..moving));
        self.rows.extend(rows.iter().map(|row| row.tid));
    }
}

/// The page's free bytes, once it has been pruned if they were fewer than `wanted`.
fn room_on(table: Rel<'_>, page: &Pinned, wanted: usize) -> usize {
    if free_on(page) < wanted {
        let before = Before::scan_of(table);
        prune_now(table, page);
        before
            .pruned(table)
            .inspect(|&pruned| dead_count::restore(table, pruned));
    }
    free_on(page) + POINTER_SIZE
}
