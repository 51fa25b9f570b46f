//! A fixed number of slots of counters. An owner that finds none free among its few candidates
//! takes the one that has been idle longest.

use crate::pg::shmem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub const SLOTS: usize = 32768;
const CANDIDATES: usize = 32;

/// A slot's words: its relation, the tuning state, when it was last used, and the counters.
pub type Slot = [AtomicU64; WORDS];
pub const WORDS: usize = 32;
pub const OWNER: usize = 0;
pub const FIRST_TUNING: usize = 1;
pub const LAST_USED: usize = 10;
pub const FIRST_COUNTER: usize = 11;

#[derive(Clone, Copy)]
pub struct Slots<'a> {
    /// Ticks whenever a slot is claimed.
    pub clock: &'a AtomicU64,
    /// Not zero once the saved counters have been read back.
    pub is_restored: &'a AtomicU64,
    pub all: &'a [Slot],
}

impl<'a> Slots<'a> {
    pub fn over(words: &'a [AtomicU64]) -> Self {
        let (slots, _) = words.as_chunks();
        Self {
            clock: &words[0],
            is_restored: &words[1],
            all: &slots[1..],
        }
    }

    fn candidates(self, owner: u64) -> impl Iterator<Item = &'a Slot> {
        let first = shmem::scatter(owner);
        (first..first + CANDIDATES).map(move |n| &self.all[n % self.all.len()])
    }

    /// Usually one; two backends that claim at once may each take their own.
    pub fn of(self, owner: u64) -> impl Iterator<Item = &'a Slot> {
        // Slots are first claimed in this order, and never freed.
        self.candidates(owner)
            .take_while(|slot| slot[OWNER].load(Relaxed) != 0)
            .filter(move |slot| slot[OWNER].load(Relaxed) == owner)
    }

    pub fn claim(self, owner: u64) -> &'a Slot {
        self.of(owner).next().unwrap_or_else(|| {
            let idlest = self
                .candidates(owner)
                .min_by_key(|slot| slot[LAST_USED].load(Relaxed) + head_start(slot));
            let slot = idlest.expect("there are candidates");
            if slot[OWNER].swap(owner, Relaxed) != owner {
                clear(&slot[FIRST_TUNING..LAST_USED]);
                clear(&slot[FIRST_COUNTER..]);
            }
            slot[LAST_USED].store(self.clock.fetch_add(1, Relaxed) + 1, Relaxed);
            slot
        })
    }

    pub fn sum(self, owner: u64, word: usize) -> u64 {
        self.of(owner).map(|slot| slot[word].load(Relaxed)).sum()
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
    fn the_idlest_slot_is_given_up_and_starts_at_zero() {
        let words: Vec<AtomicU64> = (0..(CANDIDATES + 1) * WORDS)
            .map(|_| AtomicU64::new(0))
            .collect();
        let slots = Slots::over(&words);
        for owner in 1..=CANDIDATES as u64 {
            slots.claim(owner)[FIRST_COUNTER].fetch_add(owner, Relaxed);
        }
        assert_eq!(slots.sum(1, FIRST_COUNTER), 1);
        slots.claim(99);
        assert_eq!(
            [1, 2, 32, 99].map(|owner| slots.sum(owner, FIRST_COUNTER)),
            [0, 2, 32, 0]
        );
        let database = 7 << 32;
        slots.claim(database)[FIRST_COUNTER].store(5, Relaxed);
        (100..1000).for_each(|owner| _ = slots.claim(owner));
        assert_eq!(slots.sum(database, FIRST_COUNTER), 5);
    }
}
