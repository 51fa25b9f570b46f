//! The index entries that updaters have written, or taken up again, during a round of VACUUM.
//!
//! On a busy table nearly every block is stamped, and the sweep would read a table page for each
//! stale entry. A ledger has one bit for an entry, found by a hash. Its layout and its hash are
//! shared with every library that serves the same format.

use super::{LEDGERS_OPEN, LINKED_SOMEWHERE, Marks, Signals, Slot, board};
use crate::pg::datum::{Values, hash_bytes};
use crate::pg::local::Local;
use crate::pg::memory::Scratch;
use crate::pg::{object_lock, shmem};
use crate::testing;
use pgrx::pg_sys::Oid;
use std::cell::OnceCell;
use std::ffi::CStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use warm_format::{Block, Tid};

const NAMES: [&CStr; 4] = [
    c"warm_am ledger 0 262144+1",
    c"warm_am ledger 1 262144+1",
    c"warm_am ledger 2 262144+1",
    c"warm_am ledger 3 262144+1",
];
const MOST_WORDS: usize = 1 << 18;
const WORDS_PER_BLOCK: usize = 4;

/// Stands for one entry of one index, however its values are compressed or padded with blanks.
#[derive(Clone, Copy)]
pub struct EntryName(u64);

impl EntryName {
    /// Only the first `keys` columns count.
    pub fn new(index: Oid, root: Tid, entry: &Values<'_>, keys: usize, scratch: &Scratch) -> Self {
        let place = u64::from(root.block) << 16 | u64::from(root.offset);
        let start = hash_bytes(&place.to_le_bytes(), index.to_u32().into());
        let values = (0..keys).filter_map(|at| entry.get(at));
        Self(values.fold(start, |seed, value| match value.word() {
            Some(word) => hash_bytes(&word.to_le_bytes(), seed),
            None => hash_bytes(value.content(scratch).trim_ascii_end(), seed),
        }))
    }
}

/// A ledger's shared memory.
#[derive(Clone, Copy)]
struct Book {
    /// The round's number, above 32 bits that say how many words it uses. It seeds the hash, so
    /// that no entry is mistaken for another in every round.
    heading: &'static AtomicU64,
    words: &'static [AtomicU64],
}

impl Book {
    /// No buffer may be locked.
    fn map(number: usize) -> Option<Self> {
        type Mapping = OnceCell<Option<&'static [AtomicU64]>>;
        static BOOKS: Local<[Mapping; NAMES.len()]> = Local::new([const { OnceCell::new() }; _]);
        let all =
            *BOOKS[number].get_or_init(|| shmem::shared_words(NAMES[number], MOST_WORDS + 1, None));
        let (heading, words) = all?.split_first()?;
        (!testing::is_mode("no_ledger")).then_some(Self { heading, words })
    }

    /// An entry's word, and its bit there.
    fn place(self, name: EntryName) -> (&'static AtomicU64, u64) {
        let heading = self.heading.load(Acquire);
        let hash = hash_bytes(&name.0.to_le_bytes(), heading);
        let used = (heading as u32).max(1) as usize;
        (&self.words[(hash >> 6) as usize % used], 1 << (hash % 64))
    }
}

impl Signals {
    /// Whether a VACUUM wants to hear of entries. Ask after the link: one that has read the page
    /// has said so by then.
    #[inline]
    pub fn has_ledger(self) -> bool {
        self.slot[LEDGERS_OPEN].load(Acquire) != 0 && !testing::is_disabled("ledger")
    }

    /// Records an entry, after the link and before its index page is looked at. No buffer may
    /// be locked.
    pub fn record(self, name: EntryName) {
        let open = self.slot[LEDGERS_OPEN].load(Acquire);
        for number in (0..NAMES.len()).filter(|number| open >> number & 1 != 0) {
            match Book::map(number).map(|book| book.place(name)) {
                Some((word, bit)) => word.fetch_or(bit, SeqCst),
                None => self.slot[LINKED_SOMEWHERE].fetch_max(self.clock.load(Acquire), SeqCst),
            };
        }
    }
}

/// A ledger that one VACUUM has to itself.
pub struct Claim {
    slot: &'static Slot,
    number: usize,
    book: Book,
    used_words: usize,
}

impl Claim {
    /// For a table of so many `blocks`. `None` if other VACUUMs have all the ledgers. It must be
    /// dropped before the transaction ends. No buffer may be locked.
    pub fn take(signals: Signals, blocks: Block) -> Option<Self> {
        let number = (0..NAMES.len()).find(|&number| object_lock::claim(number as u32))?;
        let book = Book::map(number)?;
        // A process that was terminated has left it open.
        for slot in board()?.as_chunks().0 {
            Self::close(slot, number);
        }
        signals.slot[LEDGERS_OPEN].fetch_or(1 << number, SeqCst);
        Some(Self {
            slot: signals.slot,
            number,
            book,
            used_words: (blocks as usize * WORDS_PER_BLOCK).clamp(1, MOST_WORDS),
        })
    }

    fn close(slot: &Slot, number: usize) {
        slot[LEDGERS_OPEN].fetch_and(!(1 << number), SeqCst);
    }

    /// Empties it. Call this before reading the round's pages.
    pub fn begin_round(&self, marks: Marks) -> Ledger {
        let (book, fill) = (self.book, u64::from(testing::is_mode("full_ledger")));
        (book.words[..self.used_words].iter())
            .for_each(|word| word.store(fill.wrapping_neg(), Relaxed));
        (book.heading).store(marks.since << 32 | self.used_words as u64, SeqCst);
        Ledger { book, marks }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        Self::close(self.slot, self.number);
    }
}

/// What a ledger says of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    No,
    Probably,
    /// Too many were recorded to tell, or some could not be.
    Unknown,
}

/// The ledger of one round.
#[derive(Clone, Copy)]
pub struct Ledger {
    book: Book,
    marks: Marks,
}

impl Ledger {
    /// Ask under the lock of the entry's page. An updater that has yet to record the entry has yet
    /// to look for it, and adds it again if it is gone.
    pub fn has(self, name: EntryName) -> Recorded {
        let (word, bit) = self.book.place(name);
        match word.load(Acquire) {
            _ if self.marks.may_be_anywhere() => Recorded::Unknown,
            bits if bits & bit == 0 => Recorded::No,
            bits if bits.count_ones() <= u64::BITS / 2 => Recorded::Probably,
            _ => Recorded::Unknown,
        }
    }
}
