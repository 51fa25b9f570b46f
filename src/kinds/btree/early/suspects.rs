//! The entries that recent updates have left behind, as all backends remember them.
//!
//! Examining an entry means reading its row, which is too dear for every entry of
//! a full leaf. This tells which are worth it. It is a hint and no more: it
//! forgets the oldest entries, and now and then accuses one that is needed.

use crate::index::RowEntries;
use crate::pg::{Local, Values, shmem};
use crate::testing;
use foldhash::quality::FixedState;
use pgrx::pg_sys::Oid;
use std::cell::OnceCell;
use std::hash::{BuildHasher, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use warm_format::{Key, Tid};

/// Each word holds the 16-bit tags of the last four entries that hashed to it.
const WORDS: usize = 1 << 17;
/// An index compresses no value of so few bytes.
const SHORT: usize = 256;

#[derive(Clone, Copy)]
pub struct Suspects(&'static [AtomicU64]);

impl Suspects {
    /// `None` if the server has no shared memory to spare. No buffer lock may be
    /// held: the first call maps the memory.
    pub fn shared() -> Option<Self> {
        static SHARED: Local<OnceCell<Option<Suspects>>> = Local::new(OnceCell::new());
        if testing::is_disabled("suspects") {
            return None;
        }
        *SHARED
            .get_or_init(|| shmem::shared_words(c"warm_am suspects 131072", WORDS, None).map(Self))
    }

    /// Names one entry of one index. A key that may have been compressed is left out.
    #[inline]
    pub fn name(index: Oid, key: Option<Key<'_>>, root: Tid) -> u64 {
        let place = u64::from(root.block) << 16 | u64::from(root.offset);
        let mut hasher = FixedState::with_seed(0).build_hasher();
        hasher.write_u64(place ^ u64::from(index.to_u32()).rotate_right(16));
        if let Some(body) = key.map(Key::body).filter(|body| body.len() <= SHORT) {
            hasher.write(body);
        }
        hasher.finish()
    }

    /// Remembers an entry that a row is leaving.
    pub fn accuse(self, row: RowEntries<'_>, entry: &Values<'_>) {
        let index = row.maker.rel;
        let key =
            (entry.is_plain_within(SHORT)).then(|| index.form_key(entry, row.root, row.scratch));
        self.add(Self::name(index.oid(), key, row.root));
    }

    #[inline]
    fn place(self, name: u64) -> (&'static AtomicU64, u64) {
        (&self.0[name as usize % WORDS], (name >> 48).max(1))
    }

    /// Of two backends that add to one word at once, one may be forgotten.
    fn add(self, name: u64) {
        let (word, tag) = self.place(name);
        word.store(word.load(Relaxed) << 16 | tag, Relaxed);
    }

    #[inline]
    pub fn contains(self, name: u64) -> bool {
        let (word, tag) = self.place(name);
        let tags = word.load(Relaxed);
        (0..4).fold(false, |found, n| found | (tags >> (16 * n) & 0xffff == tag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_remembers_its_last_four_entries() {
        let suspects = Suspects(Vec::from_iter((0..WORDS).map(|_| AtomicU64::new(0))).leak());
        let names = [1, 2, 3, 4, 5].map(|tag| tag << 48 | 77);
        assert!(!suspects.contains(77));
        names.into_iter().for_each(|name| suspects.add(name));
        assert_eq!(
            names.map(|name| suspects.contains(name)),
            [false, true, true, true, true]
        );
    }
}
