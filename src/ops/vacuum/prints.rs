//! Fingerprints of keys, the same for a row's version and for the entry that it needs.
//!
//! They are seeded anew for each VACUUM, so no two keys collide every time.

use super::needed::{SHORT_BITS, Wanted};
use crate::index::facts::OpenIndex;
use crate::index::kind::Likeness;
use crate::index::stale::{Examiner, HeldLocks};
use crate::pg::buffer::{Locked, Share};
use crate::pg::datum::{Storage, Values};
use crate::pg::memory::Scratch;
use crate::pg::vacuum::Vacuum;
use crate::pg::visibility::Fate;
use crate::testing;
use foldhash::quality::RandomState;
use std::hash::{BuildHasher, Hasher};
use warm_format::columns::Column;
use warm_format::index_page::Key;
use warm_format::page::Version;
use warm_format::{Block, Offset};

/// A version that is physically in the chain of `root`, dead or not.
pub struct Member<'p> {
    pub root: Offset,
    version: Version<'p>,
    pub fate: Fate,
}

impl<'p> Member<'p> {
    #[inline]
    pub fn add_chain(
        members: &mut Vec<Self>,
        vacuum: &Vacuum<'_>,
        lock: &Locked<'p, Share>,
        block: Block,
        root: Offset,
    ) {
        for version in lock.page().chain(root) {
            let fate = vacuum.fate(lock, block, version);
            members.extend(lock.keep(version.offset).map(|version| Self {
                root,
                version,
                fate,
            }));
        }
    }
}

struct Hashing {
    seed: RandomState,
    /// For each key column.
    likeness: Vec<Likeness>,
}

#[inline]
fn finish(hasher: &impl Hasher) -> u64 {
    hasher.finish() >> (u32::from(testing::is_mode("collisions")) * SHORT_BITS)
}

impl Hashing {
    #[inline]
    fn of_entry(&self, entry: &Values<'_>, scratch: &Scratch) -> u64 {
        let mut hasher = self.seed.build_hasher();
        for (at, &likeness) in self.likeness.iter().enumerate() {
            let value = entry.get(at);
            hasher.write_u8(value.is_some().into());
            if let Some(word) = value.and_then(|value| value.word()) {
                hasher.write_u64(word);
            } else if let Some(mut content) = value.map(|value| value.content(scratch)) {
                while let (Likeness::ButForBlanks, [rest @ .., b' ']) = (likeness, content) {
                    content = rest;
                }
                hasher.write_usize(content.len());
                hasher.write(content);
            }
        }
        finish(&hasher)
    }

    /// The same for a key of one column that is passed by value, and is not null.
    #[inline]
    fn of_word(&self, word: u64) -> u64 {
        let mut hasher = self.seed.build_hasher();
        hasher.write_u8(1);
        hasher.write_u64(word);
        finish(&hasher)
    }
}

/// Takes the fingerprints for one index.
pub struct Printer<'a> {
    pub examiner: Examiner<'a>,
    hashing: Hashing,
    /// A version's key may differ from its entry's, so that a mismatch alone proves nothing.
    pub needs_witness: bool,
    /// An entry has the values that it was written with, but for trailing blanks.
    pub keeps_values: bool,
    /// The stored key, if it is one word. Such keys are read at a fraction of the server's cost.
    word: Option<Storage>,
    /// The table's column, if that word is just a copy of it.
    column: Option<Column>,
    wanted: Vec<Wanted>,
}

impl<'a> Printer<'a> {
    /// No buffer may be locked.
    pub fn new(index: OpenIndex<'a>) -> Self {
        let facts = index.facts;
        let likeness = Vec::from_iter((0..facts.key_count()).map(|at| index.likeness(at)));
        let word = Some(facts.stored_storages[0]).filter(|key| key.by_value && likeness.len() == 1);
        let keeps_values = !likeness.contains(&Likeness::Unknown);
        Self {
            keeps_values,
            examiner: Examiner::new(index),
            needs_witness: facts.has_expressions() || !keeps_values,
            hashing: Hashing {
                seed: RandomState::default(),
                likeness,
            },
            word,
            column: word.and(facts.sole_key).map(|key| key.column),
            wanted: Vec::new(),
        }
    }

    /// The fingerprint of a key on one of the index's pages.
    #[inline]
    pub fn of_key(&self, key: Key<'_>) -> u64 {
        match (self.word, key.body().first_chunk()) {
            (Some(storage), Some(word)) if !key.has_nulls() => self
                .hashing
                .of_word(storage.extend(u64::from_le_bytes(*word))),
            _ => (self.hashing).of_entry(&self.examiner.maker.stored(key), &Scratch::enter()),
        }
    }

    /// Adds a version's keys to those wanted, and counts them. `None` if they can't be told.
    #[inline]
    fn add_version(&mut self, block: Block, member: &Member<'_>) -> Option<usize> {
        let (hashing, wanted) = (&self.hashing, &mut self.wanted);
        let is_awaited = self.needs_witness && member.fate != Fate::Dead;
        let mut add = |print| match wanted.iter_mut().find(|key| key.print == print) {
            Some(known) => known.is_awaited |= is_awaited,
            None => wanted.push(Wanted { print, is_awaited }),
        };
        if let Some(column) = self.column
            && let Some(value) = self.examiner.row(block, member.version).get(column)
        {
            add(hashing.of_word(value.word()?));
            return Some(1);
        }
        let add_all = |_: &_, own: &[Values<'_>], scratch: &_| {
            own.iter()
                .for_each(|entry| add(hashing.of_entry(entry, scratch)));
            own.len()
        };
        let (version, is_live) = (member.version, member.fate.is_live());
        (self.examiner).with_entries_of(block, version, is_live, HeldLocks::None, add_all)
    }

    /// The different keys of a chain, unless some can't be formed. Also whether all its versions
    /// are known to have the same entries, so that the sweep will leave a plain HOT chain.
    /// No buffer may be locked.
    #[inline]
    pub fn of_chain(&mut self, block: Block, chain: &[Member<'_>]) -> (Option<&[Wanted]>, bool) {
        self.wanted.clear();
        let counts = chain.iter().map(|member| self.add_version(block, member));
        let Some(total) = counts.sum::<Option<usize>>() else {
            return (None, false);
        };
        // Only steady code can be believed when it finds two versions alike.
        let is_believed = chain.len() <= 1 || self.examiner.maker.facts.code.is_repeatable;
        let is_plain = is_believed && total == self.wanted.len() * chain.len();
        (Some(&self.wanted), is_plain)
    }
}
