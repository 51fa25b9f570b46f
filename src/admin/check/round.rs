//! The entries that a run of table pages expects of one index, as fingerprints.

use super::by_page::ByPage;
use std::hash::{DefaultHasher, Hash, Hasher};
use warm_format::{Block, Key, Offset, Tid};

/// What a root, or one of its versions, expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expectation {
    /// The chain has no version that we can vouch for.
    Unknown,
    /// A version is outside the index.
    NoEntry,
    /// A version needs an entry with this fingerprint.
    Entry([u8; 4]),
}

impl Expectation {
    pub fn of(key: Key<'_>) -> Self {
        let mut hasher = DefaultHasher::new();
        (key.has_nulls(), key.body()).hash(&mut hasher);
        Self::Entry((hasher.finish() as u32).to_le_bytes())
    }
}

#[derive(Clone, Copy)]
pub struct Slot {
    root: Offset,
    expects: Expectation,
    /// The version's seal says that no stale entry leads to it.
    pub is_sealed: bool,
    is_met: bool,
}

impl Slot {
    pub fn new(root: Offset, expects: Expectation) -> Self {
        Self {
            root,
            expects,
            is_sealed: false,
            is_met: false,
        }
    }
}

/// A table page as it was when we passed.
#[derive(Clone, Copy)]
pub enum Remembered {
    Damaged,
    Sound {
        /// Its note names a column of the index.
        is_noted: bool,
    },
}

/// What speaks against an entry.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Suspicion {
    /// It may lead to no chain, or to a version with another key and a seal, or no note.
    pub misleads: bool,
    /// It may not be the only one with its key and root.
    pub repeats: bool,
}

pub struct Round {
    first: Block,
    pages: ByPage<Remembered, Slot>,
}

impl Round {
    pub fn starting_at(first: Block) -> Self {
        Self {
            first,
            pages: ByPage::new(),
        }
    }

    pub fn blocks(&self) -> std::ops::Range<Block> {
        self.first..self.first + self.pages.len() as Block
    }

    pub fn is_full(&mut self, limit: usize) -> bool {
        self.pages.is_full(limit)
    }

    /// Becomes the next round.
    pub fn advance(&mut self) {
        self.first = self.blocks().end;
        self.pages.clear();
    }

    /// Adds the next page. Its slots are in the order of their roots, and every root has one at least.
    pub fn add(&mut self, page: Remembered, slots: &[Slot]) {
        self.pages.push(page, slots);
    }

    /// Ticks off an entry whose root is not before the round's first block.
    pub fn meet(&mut self, root: Tid, entry: Expectation) -> Suspicion {
        let (is_noted, slots) = match self.pages.get_mut((root.block - self.first) as usize) {
            Some((Remembered::Damaged, _)) => return Suspicion::default(),
            Some((Remembered::Sound { is_noted }, slots)) => (is_noted, slots),
            None => (false, &mut [][..]),
        };
        let start = slots.partition_point(|slot| slot.root < root.offset);
        let end = slots.partition_point(|slot| slot.root <= root.offset);
        let own = &mut slots[start..end];
        if own.iter().any(|slot| slot.expects == Expectation::Unknown) {
            return Suspicion::default();
        }
        let mut suspicion = Suspicion {
            misleads: own.is_empty(),
            repeats: !own.is_empty(),
        };
        for slot in own {
            if slot.expects == entry {
                suspicion.repeats = std::mem::replace(&mut slot.is_met, true);
            } else {
                suspicion.misleads |= !is_noted || slot.is_sealed;
            }
        }
        suspicion
    }

    /// The roots that expect an entry which has not been met.
    pub fn unmet(&self) -> impl Iterator<Item = Tid> {
        let is_unmet = |slot: &Slot| !slot.is_met && matches!(slot.expects, Expectation::Entry(_));
        self.blocks()
            .zip(self.pages.items())
            .flat_map(move |(block, slots)| {
                slots
                    .chunk_by(|a, b| a.root == b.root)
                    .filter(move |own| own.iter().any(is_unmet))
                    .map(move |own| Tid {
                        block,
                        offset: own[0].root,
                    })
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: Expectation = Expectation::Entry([1; 4]);
    const B: Expectation = Expectation::Entry([2; 4]);

    fn round(is_noted: bool) -> Round {
        let slots = [(1, A), (2, A), (2, B), (4, Expectation::Unknown)];
        let mut round = Round::starting_at(7);
        let slots = slots.map(|(root, expects)| Slot::new(root, expects));
        round.add(Remembered::Sound { is_noted }, &slots);
        round
    }

    fn meet(round: &mut Round, block: Block, offset: Offset, entry: Expectation) -> (bool, bool) {
        let suspicion = round.meet(Tid { block, offset }, entry);
        (suspicion.misleads, suspicion.repeats)
    }

    #[test]
    fn a_root_is_unmet_until_each_of_its_keys_has_come() {
        let mut round = round(true);
        assert_eq!(meet(&mut round, 7, 1, A), (false, false));
        assert_eq!(meet(&mut round, 7, 2, B), (false, false));
        assert_eq!(
            round.unmet().map(|root| root.offset).collect::<Vec<_>>(),
            [2]
        );
        assert_eq!(meet(&mut round, 7, 2, A), (false, false));
        assert_eq!(round.unmet().count(), 0);
        assert_eq!(meet(&mut round, 7, 2, A), (false, true));
    }

    #[test]
    fn another_key_needs_a_note_and_any_key_a_chain() {
        assert_eq!(meet(&mut round(true), 7, 1, B), (false, true));
        assert_eq!(meet(&mut round(false), 7, 1, B), (true, true));
        assert_eq!(meet(&mut round(false), 7, 2, B), (true, false));
        assert_eq!(meet(&mut round(false), 7, 4, B), (false, false));
        assert_eq!(meet(&mut round(true), 7, 3, A), (true, false));
        assert_eq!(meet(&mut round(true), 8, 1, A), (true, false));
    }
}
