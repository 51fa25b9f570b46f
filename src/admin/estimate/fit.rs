//! The chance that an update stays on its page.
//!
//! Where the watched updates went says little, since our snapshot has kept their pages full. The
//! constants were fitted to the workloads on which `bench/shapes` is modelled. Sizes are shares of a page.

use super::costs::ENOUGH;
use super::sample::Writes;
use crate::pg::{EMPTY_PAGE, Placement, Rel};
use std::collections::BTreeMap;
use std::ops::Range;
use warm_format::Xid;

/// The share of a churning table that is free for updates: what it adds, and what heap would waste.
const ROOM: f64 = 0.35;
/// The same for rows that have never been updated.
const ROOM_AT_FIRST: f64 = 0.1;
/// The chance for an update that comes alone, and what a whole page of others takes off it.
const BEST: f64 = 0.995;
const CROWDING: f64 = 0.2;
/// A table whose updates stay so often makes no room.
const CONTENT: f64 = 0.9;

/// How long after the watch's first transaction another began. Unlike ids, these sort across wraparound.
type Turn = i32;

#[derive(Default)]
pub struct Fit {
    /// The table's updates before the watch, and the HOT ones among them.
    earlier: [u64; 2],
    /// The pages that the sample would have had if all had changed.
    pages: f64,
    own_room: f64,
    /// The first of the server's transactions during the watch, and their number.
    first: Xid,
    watched: f64,
    updates: f64,
    /// For each update, the size of its transaction's others on that page.
    crowding: f64,
    /// The rows that were there when the watch began and were updated, and those that heap had room for.
    rows: f64,
    rows_fitting: f64,
    /// Those of them that had been updated before, and how many watches earlier.
    returns: f64,
    intervals: f64,
    /// Their pages, and for each the most that one transaction needed.
    busy_pages: f64,
    needed: f64,
    /// What each transaction needed on all pages.
    transactions: BTreeMap<Turn, f64>,
}

impl Fit {
    pub fn new(table: Rel<'_>, earlier: [u64; 2], watched: &Range<Xid>) -> Self {
        Self {
            earlier,
            first: watched.start,
            watched: watched.end.wrapping_sub(watched.start).max(1).into(),
            pages: table.blocks().into(),
            own_room: f64::from(100 - Placement(table).fillfactor()) / 100.0,
            ..Self::default()
        }
    }

    /// Once all pages have been added, which were that share of those that had changed.
    pub fn set_share_sampled(&mut self, share: f64) {
        self.pages *= share;
    }

    pub fn add(&mut self, page: &Writes) {
        let share = |bytes: usize| bytes as f64 / EMPTY_PAGE as f64;
        let turn_of = |xid: Xid| xid.wrapping_sub(self.first).cast_signed();
        let mut batches: BTreeMap<Turn, Vec<_>> = BTreeMap::new();
        for update in &page.updates {
            batches.entry(turn_of(update.by)).or_default().push(update);
        }
        let (mut free, mut most) = (1.0 - share(page.filled), 0f64);
        for (&turn, batch) in &batches {
            let size = share(batch.iter().map(|update| update.size).sum());
            self.updates += batch.len() as f64;
            self.crowding += size.min(1.0) * (batch.len() - 1) as f64;
            // A row that has to move leaves its room to the transactions that follow, and takes
            // some on another page.
            let earlier = page.arrivals.iter().filter(|&&(by, _)| turn_of(by) < turn);
            let room = free - share(earlier.map(|&(_, size)| size).sum());
            let (mut needed, mut vacated) = (0.0, 0.0);
            for update in batch.iter().filter(|update| update.is_first) {
                needed += share(update.size);
                self.rows += 1.0;
                if let Some(interval) = update.interval {
                    self.returns += 1.0;
                    self.intervals += f64::from(interval) / self.watched;
                }
                match needed <= room {
                    true => self.rows_fitting += 1.0,
                    false => vacated += share(update.size),
                }
            }
            *self.transactions.entry(turn).or_default() += needed;
            (free, most) = (free + vacated, most.max(needed));
        }
        self.busy_pages += f64::from(most > 0.0);
        self.needed += most;
    }

    /// With the room that the pages have now. A row that comes back finds that of its last version.
    pub fn on_heap(&self) -> f64 {
        1.0 - (self.rows - self.rows_fitting) / self.updates
    }

    /// Once a warm table has made its room.
    pub fn on_warm(&self) -> f64 {
        let (room, among) = if 2.0 * self.returns >= self.rows || self.updates >= 1.5 * self.rows {
            // Rows that come back after three watches keep three times the pages busy that we saw.
            let cycle = (self.intervals / self.returns.max(1.0)).max(1.0);
            (ROOM, (self.pages / cycle).max(self.busy_pages))
        } else {
            (ROOM_AT_FIRST, self.busy_pages)
        };
        // Heap must keep room for the largest transaction too, so that costs nothing.
        let largest = self.transactions.values().copied().fold(0.0, f64::max);
        let afforded = match self.needed {
            0.0 => 1.0,
            needed => (room + self.own_room + largest / self.pages) * among / needed,
        };
        afforded.min(BEST - CROWDING * self.crowding / self.updates)
    }

    /// On heap and on warm, for the updates that change no index, of which so many were `seen`.
    /// `on_warm` is the chance for the others.
    pub fn of_hot(&self, seen: f64, on_warm: f64) -> [f64; 2] {
        let [updates, hot] = self.earlier;
        // The statistics lag behind a table that is settling, and the pages know nothing of repeats.
        let so_far = match updates < ENOUGH as u64 {
            // Heap's pages settle under updates that come alone, and not under batches.
            true => 1.0 - self.crowding / self.updates,
            false => hot as f64 / updates as f64 * self.updates / seen.max(1.0),
        };
        match so_far.max(self.rows_fitting / self.rows.max(1.0)).min(1.0) {
            on_heap @ CONTENT.. => [on_heap; 2],
            on_heap => [on_heap, on_warm.max(on_heap)],
        }
    }
}
