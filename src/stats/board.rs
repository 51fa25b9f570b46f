//! A fixed number of slots of counters. An owner that finds none free among its few candidates
//! takes the one that has been idle longest.

use crate::pg::shmem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const SLOTS: usize = 16384;
const CANDIDATES: usize = 32;

/// A slot's words: its table, when it was last used, and the counters.
pub type Slot = [AtomicU64; WORDS];
pub const WORDS: usize = 16;
pub const OWNER: usize = 0;
pub const LAST_USED: usize = 1;
pub const FIRST_COUNTER: usize = 2;

#[derive(Clone, Copy)]
pub struct Board<'a> {
    /// Ticks whenever a slot is claimed.
    pub clock: &'a AtomicU64,
    /// Not zero once the saved counters have been read back.
    pub is_restored: &'a AtomicU64,
    pub slots: &'a [Slot],
}

impl<'a> Board<'a> {
    pub fn over(words: &'a [AtomicU64]) -> Self {
        let (slots, _) = words.as_chunks();
        Self {
            clock: &words[0],
            is_restored: &words[1],
            slots: &slots[1..],
        }
    }

    fn candidates(self, owner: u64) -> impl Iterator<Item = &'a Slot> {
        let first = shmem::scatter(owner);
        (first..first + CANDIDATES).map(move |n| &self.slots[n % self.slots.len()])
    }

    /// Usually one; two backends that claim at once may each take their own.
    pub fn slots_of(self, owner: u64) -> impl Iterator<Item = &'a Slot> {
        // Slots are first claimed in this order, and never freed.
        self.candidates(owner)
            .take_while(|slot| slot[OWNER].load(Relaxed) != 0)
            .filter(move |slot| slot[OWNER].load(Relaxed) == owner)
    }

    pub fn claim(self, owner: u64) -> &'a Slot {
        self.slots_of(owner).next().unwrap_or_else(|| {
            let idlest = self
                .candidates(owner)
                .min_by_key(|slot| slot[LAST_USED].load(Relaxed) + head_start(slot));
            let slot = idlest.expect("there are candidates");
            if slot[OWNER].swap(owner, Relaxed) != owner {
                clear(&slot[FIRST_COUNTER..]);
            }
            slot[LAST_USED].store(self.clock.fetch_add(1, Relaxed) + 1, Relaxed);
            slot
        })
    }

    /// The first so many counters.
    pub fn read<const N: usize>(self, owner: u64) -> [u64; N] {
        std::array::from_fn(|n| {
            self.slots_of(owner)
                .map(|slot| slot[FIRST_COUNTER + n].load(Relaxed))
                .sum()
        })
    }
}

/// A database's own slot is seldom used, and should outlast those of its relations.
fn head_start(slot: &Slot) -> u64 {
    let owner = slot[OWNER].load(Relaxed);
    u64::from(owner != 0 && owner as u32 == 0) << 20
}

pub fn clear(counters: &[AtomicU64]) {
    (counters.iter()).for_each(|counter| counter.store(0, Relaxed));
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
        let database = 7 << 32;
        board.claim(database)[FIRST_COUNTER].store(5, Relaxed);
        (100..1000).for_each(|owner| _ = board.claim(owner));
        assert_eq!(board.read(database), [5]);
    }
}
