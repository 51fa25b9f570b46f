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
    NoGain,
    // The rest are neither shown nor reset.
    /// Updates whose stale entries await VACUUM.
    Unswept,
    /// Those of them whose pruned version was put back on the count of dead tuples.
    Restored,
    /// VACUUMs that swept the indexes.
    Sweeps,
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

const COUNTERS: usize = Counter::NoGain as usize + 1;
const SLOTS: usize = 16384;
const CANDIDATES: usize = 32;

/// A slot's words: its table, when it was last used, and the counters.
type Slot = [AtomicU64; WORDS];
const WORDS: usize = 24;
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

    fn read(self, owner: u64) -> [u64; COUNTERS] {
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

static BOARD: Local<OnceCell<Option<Board<'static>>>> = Local::new(OnceCell::new());

/// `None` if the server has no shared memory to spare; nothing is counted then.
fn board() -> Option<Board<'static>> {
    *BOARD.get_or_init(|| {
        shmem::shared_words(c"warm_am counters 16384x24", (SLOTS + 1) * WORDS).map(Board::over)
    })
}

#[inline]
pub fn is_mapped() -> bool {
    BOARD.get().is_some()
}

/// One table's counters.
pub struct Counters {
    owner: u64,
    slot: Cell<Option<&'static Slot>>,
}

impl Counters {
    pub fn of(table: Oid) -> Self {
        Self {
            owner: shmem::table_id(table),
            slot: Cell::new(None),
        }
    }

    /// False if nothing was counted. No buffer lock may be held: the first call maps the
    /// shared memory.
    #[inline]
    pub fn add(&self, counter: Counter, count: usize) -> bool {
        let Some((board, words)) = (count > 0).then(|| board().zip(self.words())).flatten() else {
            return false;
        };
        words[counter].fetch_add(count as u64, Relaxed);
        words.0[LAST_USED].store(board.clock.load(Relaxed), Relaxed);
        true
    }

    /// `None` if there is no memory for them. No buffer lock may be held.
    #[inline]
    pub fn words(&self) -> Option<Words> {
        self.words_at_hand().or_else(|| {
            self.slot.set(Some(board()?.claim(self.owner)));
            self.slot.get().map(Words)
        })
    }

    /// The same if they need not be looked for. This calls no server code.
    #[inline]
    pub fn words_at_hand(&self) -> Option<Words> {
        let is_ours = |slot: &&Slot| slot[OWNER].load(Relaxed) == self.owner;
        self.slot.get().filter(is_ours).map(Words)
    }
}

/// A table's counters, for changes other than adding.
pub struct Words(&'static Slot);

impl Words {
    /// `None` if nothing has been counted, or if the memory is not mapped yet and `may_map`
    /// is false.
    pub fn of(table: Oid, may_map: bool) -> Option<Self> {
        let board = match may_map {
            true => board(),
            false => *BOARD.get()?,
        };
        board?.slots_of(shmem::table_id(table)).next().map(Self)
    }
}

impl Index<Counter> for Words {
    type Output = AtomicU64;

    fn index(&self, counter: Counter) -> &AtomicU64 {
        &self.0[FIRST_COUNTER + counter as usize]
    }
}

pub fn read(table: Oid) -> [u64; COUNTERS] {
    board().map_or([0; COUNTERS], |board| board.read(shmem::table_id(table)))
}

/// Zeroes the counters of this database's tables.
pub fn reset() {
    let slots = board().map_or(&[][..], |board| board.slots);
    let is_here =
        |slot: &&Slot| slot[OWNER].load(Relaxed) >> 32 == u64::from(shmem::database().to_u32());
    (slots.iter().filter(is_here)).for_each(|slot| clear(&slot[FIRST_COUNTER..][..COUNTERS]));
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
        assert_eq!(board.read(1)[0], 1);
        board.claim(99);
        assert_eq!(
            [1, 2, 32, 99].map(|owner| board.read(owner)[0]),
            [0, 2, 32, 0]
        );
    }
}
