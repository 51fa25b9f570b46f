//! Counters for each table, shared by all backends.
//!
//! They live in a fixed number of slots. When a table finds none free among its
//! few candidates, it takes the one that has been idle longest.

#![deny(unsafe_code)]

use crate::pg::local::Local;
use crate::pg::shmem;
use pgrx::pg_sys::Oid;
use std::cell::{Cell, OnceCell};
use std::ops::Index;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What is counted, in the order of the columns of `warm_stat_tables`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    WarmUpdates,
    IndexWrites,
    IndexWritesSaved,
    PageFull,
    Ineligible,
    IndexBusy,
    EntryClash,
    Disabled,
    RemovedByScan,
    RemovedByInsert,
    RemovedByVacuum,
    // The rest are neither shown nor reset, but for `NoGain`.
    /// Updates whose stale entries await VACUUM.
    Unswept,
    /// Those of them whose pruned version was put back on the count of dead tuples.
    Restored,
    /// VACUUMs that swept the indexes.
    Sweeps,
    // The second sheet begins.
    NoGain,
    /// The room that the table is making, and the pages that it has ever added for that.
    Lesson,
    Added,
    /// The tally of its latest updates, and the most room that any of them lacked.
    Window,
    Shortfall,
    /// An estimate of its free space.
    Spare,
    /// The next block to look at for space that rows have left.
    Hand,
}

/// Counters lie on two boards. The first is full, and keeps its layout: sessions that run an older
/// library share it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sheet {
    First,
    Second,
}

impl Counter {
    #[inline]
    fn sheet(self) -> Sheet {
        match (self as usize) < PER_SHEET {
            true => Sheet::First,
            false => Sheet::Second,
        }
    }

    /// Its place in a slot.
    #[inline]
    fn word(self) -> usize {
        FIRST_COUNTER + self as usize % PER_SHEET
    }
}

const COUNTERS: usize = Counter::RemovedByVacuum as usize + 1;
const PER_SHEET: usize = WORDS - FIRST_COUNTER;
const _: () = assert!(Counter::NoGain as usize == PER_SHEET);
const SLOTS: usize = 16384;
const CANDIDATES: usize = 32;

/// A slot's words: its table, when it was last used, and the counters.
type Slot = [AtomicU64; WORDS];
const WORDS: usize = 16;
const OWNER: usize = 0;
const LAST_USED: usize = 1;
const FIRST_COUNTER: usize = 2;

#[derive(Clone, Copy)]
struct Board<'a> {
    /// Ticks whenever a slot is claimed.
    clock: &'a AtomicU64,
    slots: &'a [Slot],
}

impl<'a> Board<'a> {
    fn over(words: &'a [AtomicU64]) -> Self {
        let (slots, _) = words.as_chunks();
        Self {
            clock: &words[0],
            slots: &slots[1..],
        }
    }

    fn candidates(self, owner: u64) -> impl Iterator<Item = &'a Slot> {
        let first = shmem::scatter(owner);
        (first..first + CANDIDATES).map(move |n| &self.slots[n % self.slots.len()])
    }

    /// Usually one; two backends that claim at once may each take their own.
    fn slots_of(self, owner: u64) -> impl Iterator<Item = &'a Slot> {
        // Slots are first claimed in this order, and never freed.
        self.candidates(owner)
            .take_while(|slot| slot[OWNER].load(Relaxed) != 0)
            .filter(move |slot| slot[OWNER].load(Relaxed) == owner)
    }

    fn claim(self, owner: u64) -> &'a Slot {
        self.slots_of(owner).next().unwrap_or_else(|| {
            let idlest = self
                .candidates(owner)
                .min_by_key(|slot| slot[LAST_USED].load(Relaxed));
            let slot = idlest.expect("there are candidates");
            if slot[OWNER].swap(owner, Relaxed) != owner {
                clear(&slot[FIRST_COUNTER..]);
            }
            slot[LAST_USED].store(self.clock.fetch_add(1, Relaxed) + 1, Relaxed);
            slot
        })
    }

    /// The first so many counters.
    fn read<const N: usize>(self, owner: u64) -> [u64; N] {
        std::array::from_fn(|n| {
            self.slots_of(owner)
                .map(|slot| slot[FIRST_COUNTER + n].load(Relaxed))
                .sum()
        })
    }
}

fn clear(counters: &[AtomicU64]) {
    (counters.iter()).for_each(|counter| counter.store(0, Relaxed));
}

static BOARDS: Local<[OnceCell<Option<Board<'static>>>; 2]> =
    Local::new([const { OnceCell::new() }; 2]);

/// `None` if the server has no shared memory to spare; nothing is counted then.
#[inline]
fn board(sheet: Sheet) -> Option<Board<'static>> {
    *BOARDS[sheet as usize].get_or_init(|| {
        let name = match sheet {
            Sheet::First => c"warm_am counters 16384x16",
            Sheet::Second => c"warm_am counters 16384x16, second",
        };
        shmem::shared_words(name, (SLOTS + 1) * WORDS).map(Board::over)
    })
}

#[inline]
pub fn is_mapped(sheet: Sheet) -> bool {
    BOARDS[sheet as usize].get().is_some()
}

/// One table's counters.
pub struct Counters {
    owner: u64,
    slots: [Cell<Option<&'static Slot>>; 2],
}

impl Counters {
    pub fn of(table: Oid) -> Self {
        Self {
            owner: shmem::table_id(table),
            slots: Default::default(),
        }
    }

    /// False if nothing was counted. No buffer lock may be held: the first call maps the
    /// shared memory.
    #[inline]
    pub fn add(&self, counter: Counter, count: usize) -> bool {
        let sheet = counter.sheet();
        let found = (count > 0).then(|| board(sheet).zip(self.words(sheet)));
        let Some((board, words)) = found.flatten() else {
            return false;
        };
        words[counter].fetch_add(count as u64, Relaxed);
        words.0[LAST_USED].store(board.clock.load(Relaxed), Relaxed);
        true
    }

    /// `None` if there is no memory for them. No buffer lock may be held.
    #[inline]
    pub fn words(&self, sheet: Sheet) -> Option<Words> {
        self.words_at_hand(sheet).or_else(|| {
            let slot = board(sheet)?.claim(self.owner);
            self.slots[sheet as usize].set(Some(slot));
            Some(Words(slot, sheet))
        })
    }

    /// The same if they need not be looked for. This calls no server code.
    #[inline]
    pub fn words_at_hand(&self, sheet: Sheet) -> Option<Words> {
        let slot = self.slots[sheet as usize].get()?;
        (slot[OWNER].load(Relaxed) == self.owner).then_some(Words(slot, sheet))
    }
}

/// A table's counters on one sheet, for changes other than adding.
pub struct Words(&'static Slot, Sheet);

impl Words {
    /// `None` if nothing has been counted, or if the memory is not mapped yet and `may_map`
    /// is false.
    pub fn of(table: Oid, sheet: Sheet, may_map: bool) -> Option<Self> {
        let board = (may_map || is_mapped(sheet)).then(|| board(sheet))??;
        let slot = board.slots_of(shmem::table_id(table)).next()?;
        Some(Self(slot, sheet))
    }
}

impl Index<Counter> for Words {
    type Output = AtomicU64;

    #[inline]
    fn index(&self, counter: Counter) -> &AtomicU64 {
        debug_assert!(counter.sheet() == self.1);
        &self.0[counter.word()]
    }
}

/// The counters of the first sheet that are shown, and that of the second.
pub fn read(table: Oid) -> ([u64; COUNTERS], u64) {
    let owner = shmem::table_id(table);
    let first = board(Sheet::First).map_or([0; COUNTERS], |board| board.read(owner));
    let [no_gain] = board(Sheet::Second).map_or([0], |board| board.read(owner));
    (first, no_gain)
}

/// Zeroes the counters of this database's tables.
pub fn reset() {
    let is_here =
        |slot: &&Slot| slot[OWNER].load(Relaxed) >> 32 == u64::from(shmem::database().to_u32());
    for (sheet, shown) in [(Sheet::First, COUNTERS), (Sheet::Second, 1)] {
        let slots = board(sheet).map_or(&[][..], |board| board.slots);
        (slots.iter().filter(is_here)).for_each(|slot| clear(&slot[FIRST_COUNTER..][..shown]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_board_gives_up_its_idlest_slot_and_starts_it_at_zero() {
        let words: Vec<AtomicU64> = (0..(CANDIDATES + 1) * WORDS)
            .map(|_| AtomicU64::new(0))
            .collect();
        let board = Board::over(&words);
        for owner in 1..=CANDIDATES as u64 {
            board.claim(owner)[FIRST_COUNTER].fetch_add(owner, Relaxed);
        }
        assert_eq!(board.read(1), [1]);
        board.claim(99);
        assert_eq!(
            [1, 2, 32, 99].map(|owner| board.read::<1>(owner)[0]),
            [0, 2, 32, 0]
        );
    }
}
