//! Fingerprints of keys, the same for a row's version and for the entry that it needs.
//!
//! They are seeded anew for each VACUUM, so no two keys collide every time.

use crate::index::{Examiner, HeldLocks, Likeness, OpenIndex};
use crate::pg::vacuum::Vacuum;
use crate::pg::{Local, Pinned, Scratch, Storage, Values};
use crate::testing;
use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState as Seed;
use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};
use warm_format::{Block, Column, Key, Tid, Version};
use warm_protocol::signals::EntryName;
use warm_protocol::vacuum::{self, SHORT_BITS, Traits};

struct Hashing {
    seed: Seed,
    /// For each key column.
    likeness: Vec<Likeness>,
}

/// Test builds have the same seeds in every run, so that no test meets a contest by chance.
pub fn new_seed() -> Seed {
    static TAKEN: Local<Cell<u64>> = Local::new(Cell::new(1));
    match cfg!(feature = "testing") {
        true => Seed::with_seed(TAKEN.replace(TAKEN.get() + 1), SharedSeed::global_fixed()),
        false => Seed::random(),
    }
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

/// An index that can hold stale entries, as a round sees it.
pub struct Fingerprinter<'a> {
    vacuum: &'a Vacuum<'a>,
    examiner: Examiner<'a>,
    hashing: Hashing,
    traits: Traits,
    /// The stored key, if it is one word. Such keys are read at a fraction of the server's cost.
    word: Option<Storage>,
    /// The table's column, if that word is just a copy of it.
    column: Option<Column>,
}

impl<'a> Fingerprinter<'a> {
    /// No buffer may be locked.
    pub fn new(vacuum: &'a Vacuum<'a>, index: OpenIndex<'a>) -> Self {
        let facts = index.facts;
        let likeness = Vec::from_iter((0..facts.key_count()).map(|at| index.likeness(at)));
        let word = Some(facts.stored_storages[0]).filter(|key| key.by_value && likeness.len() == 1);
        let word = word.filter(|_| !testing::is_disabled("word_fingerprints"));
        let keeps_values = !likeness.contains(&Likeness::Unknown);
        Self {
            vacuum,
            examiner: Examiner::new(index),
            hashing: Hashing {
                seed: new_seed(),
                likeness,
            },
            traits: Traits {
                mask: facts.mask,
                is_repeatable: facts.code.is_repeatable,
                needs_witness: facts.has_expressions()
                    || !keeps_values
                    || testing::is_mode("witnesses"),
                keeps_values,
                has_costly_recheck: facts.is_partial || facts.plain_key.first().is_none(),
            },
            word,
            column: word.and(facts.plain_key.first().filter(|_| !facts.is_partial)),
        }
    }

    /// It never sleeps, since an index page is locked.
    fn read(&self, block: Block) -> Pinned {
        Pinned::read(self.vacuum.table, block, self.vacuum.strategy)
    }
}

impl vacuum::Index for Fingerprinter<'_> {
    type Version<'p> = Version<'p>;
    type Key<'k> = Key<'k>;

    #[inline]
    fn traits(&self) -> &Traits {
        &self.traits
    }

    #[inline]
    fn fingerprints(
        &mut self,
        block: Block,
        member: &vacuum::Member<Self::Version<'_>>,
        mut found: impl FnMut(u64),
    ) -> Option<usize> {
        let hashing = &self.hashing;
        if let Some(column) = self.column
            && let Some(value) = self.examiner.row(block, member.version).get(column)
        {
            found(hashing.of_word(value.word()?));
            return Some(1);
        }
        let (version, fate) = (member.version, Some(member.fate));
        let add_all = |_: &_, own: &[Values<'_>], scratch: &_| {
            (own.iter()).for_each(|entry| found(hashing.of_entry(entry, scratch)));
            own.len()
        };
        (self.examiner).with_entries_of(block, version, fate, HeldLocks::None, add_all)
    }

    #[inline]
    fn fingerprint(&self, key: Key<'_>) -> u64 {
        match (self.word, key.body().first_chunk()) {
            (Some(storage), Some(word)) if !key.has_nulls() => {
                (self.hashing).of_word(storage.extend(u64::from_le_bytes(*word)))
            }
            _ => (self.hashing).of_entry(&self.examiner.maker.stored(key), &Scratch::enter()),
        }
    }

    fn name(&self, key: Key<'_>, root: Tid) -> EntryName {
        let maker = &self.examiner.maker;
        maker.name_of(&maker.stored(key), root, &Scratch::enter())
    }

    fn lsn(&self, block: Block) -> u64 {
        self.read(block).share().page().lsn()
    }

    fn is_proved_stale(&mut self, key: Key<'_>, root: Tid) -> bool {
        let (page, entry) = (self.read(root.block), self.examiner.maker.stored(key));
        let proof = (self.examiner).examine(&page, root, &entry, HeldLocks::BulkDelete);
        proof.is_some()
    }
}
