//! The index entries that updaters have written, or taken up again, during a round of VACUUM.
//!
//! On a busy table nearly every block is stamped, and the sweep would read a table page for each
//! stale entry. A table of recent entries has one bit for an entry, found by a hash. Its layout and
//! its hash are shared with every library that serves the same format.

use super::{LINKED_SOMEWHERE, NewStamps, RECORDING, Signals, Slot};
use crate::{Host, Safeguard};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use warm_format::Block;

pub const RECENT_TABLES: usize = 4;
/// Each has so many words of bits, after its heading.
pub const MOST_WORDS: usize = 1 << 18;
const WORDS_PER_BLOCK: usize = 4;

/// A hash that stands for one entry of one index.
#[derive(Clone, Copy)]
pub struct EntryName(pub u64);

impl EntryName {
    /// Stands for any link on a block. It only spares VACUUM a look at that page.
    pub(crate) fn of_link(block: Block) -> Self {
        Self(u64::from(!block))
    }
}

/// The shared memory of a table of recent entries.
#[derive(Clone, Copy)]
struct Bits {
    /// The round's number, above 32 bits that say how many words it uses. It seeds the hash, so
    /// that no entry is mistaken for another in every round.
    heading: &'static AtomicU64,
    words: &'static [AtomicU64],
}

impl Bits {
    /// No buffer may be locked.
    fn map<H: Host>(number: usize) -> Option<Self> {
        let (heading, words) = H::recent_entries(number)?.split_first()?;
        Some(Self { heading, words })
    }

    /// An entry's word, and its bit there.
    fn place<H: Host>(self, name: EntryName) -> (&'static AtomicU64, u64) {
        let heading = H::load(self.heading);
        let hash = H::hash(name.0, heading);
        let used = (heading as u32).max(1) as usize;
        (&self.words[(hash >> 6) as usize % used], 1 << (hash % 64))
    }
}

impl<H: Host> Signals<H> {
    /// Whether a VACUUM wants to hear of entries. Ask after the link: one that has read the page
    /// has said so by then.
    #[inline]
    pub(crate) fn wants_entries(self) -> bool {
        H::load(&self.slot[RECORDING]) != 0 && H::keeps(Safeguard::Record)
    }

    /// No buffer may be locked.
    pub(crate) fn record(self, name: EntryName) {
        let open = H::load(&self.slot[RECORDING]);
        for number in (0..RECENT_TABLES).filter(|number| open >> number & 1 != 0) {
            match Bits::map::<H>(number).map(|bits| bits.place::<H>(name)) {
                Some((word, bit)) => _ = H::access(word, |word| word.fetch_or(bit, SeqCst)),
                None => H::raise(&self.slot[LINKED_SOMEWHERE], H::load(self.clock)),
            }
        }
    }
}

/// A table of recent entries that one VACUUM has to itself.
pub struct Claim<H: Host> {
    signals: Signals<H>,
    number: usize,
    bits: Bits,
    used_words: usize,
}

impl<H: Host> Claim<H> {
    /// For a table of so many `blocks`. The caller must hold the lock on `number` until this is
    /// dropped. No buffer may be locked.
    pub fn take(signals: Signals<H>, number: usize, slots: &[Slot], blocks: Block) -> Option<Self> {
        let claim = Self {
            signals,
            number,
            bits: Bits::map::<H>(number)?,
            used_words: (blocks as usize * WORDS_PER_BLOCK).clamp(1, MOST_WORDS),
        };
        // A process that was terminated has left it open.
        slots.iter().for_each(|slot| claim.close(slot));
        H::access(&signals.slot[RECORDING], |open| {
            open.fetch_or(1 << number, SeqCst)
        });
        Some(claim)
    }

    fn close(&self, slot: &Slot) {
        H::access(&slot[RECORDING], |open| {
            open.fetch_and(!(1 << self.number), SeqCst)
        });
    }

    /// Empties it. Call this before reading the round's pages.
    pub(crate) fn begin_round(&self, stamps: NewStamps<H>) -> RecentEntries {
        let blank = if H::overflows() { u64::MAX } else { 0 };
        for word in &self.bits.words[..self.used_words] {
            H::access(word, |word| (word.store(blank, Relaxed), 0).1);
        }
        let heading = stamps.since << 32 | self.used_words as u64;
        H::access(self.bits.heading, |word| word.swap(heading, SeqCst));
        RecentEntries(self.bits)
    }
}

impl<H: Host> Drop for Claim<H> {
    fn drop(&mut self) {
        self.close(self.signals.slot);
    }
}

/// What the recent entries say of one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    No,
    Probably,
    /// Too many were recorded to tell, or some could not be.
    Unknown,
}

/// Those of one round.
#[derive(Clone, Copy)]
pub struct RecentEntries(Bits);

impl RecentEntries {
    /// Ask under the lock of the entry's page. An updater that has yet to record the entry has yet
    /// to look for it, and adds it again if it is gone.
    pub(crate) fn has<H: Host>(self, name: EntryName, stamps: &NewStamps<H>) -> Recorded {
        let (word, bit) = self.0.place::<H>(name);
        match H::load(word) {
            _ if stamps.may_be_anywhere() => Recorded::Unknown,
            bits if bits & bit == 0 => Recorded::No,
            bits if bits.count_ones() <= u64::BITS / 2 => Recorded::Probably,
            _ => Recorded::Unknown,
        }
    }
}
