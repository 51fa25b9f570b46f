//! What one write does to the indexes, going by the rules of `ops::update`.
//!
//! Only code that is known to be steady is run. Any other index is taken to hold every row, and to
//! change whenever one of its columns does.

use crate::index::{EntryMaker, IndexFacts, TableFacts};
use crate::ops::update::{changed_columns, gains_nothing, is_plain_index, refusal_of};
use crate::pg::compat::update_indexes;
use crate::pg::{Open, Rel, Row, RowReader, Scratch, Values, identical, stored_alike};
use pgrx::pg_sys::Oid;
use warm_format::{Block, Version};

#[derive(Default)]
pub struct Effect {
    /// The entries that it writes as an ordinary update.
    pub all: usize,
    /// How it goes if it stays on its page.
    pub path: Path,
    /// The entries that it then writes on the cheap path, and those that it leaves stale.
    pub changed: usize,
    pub stale: usize,
    pub blockers: Vec<Oid>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Path {
    #[default]
    Hot,
    Warm,
    Ordinary,
}

struct Index<'a> {
    facts: &'a IndexFacts,
    /// Present if its code may be run.
    maker: Option<EntryMaker<'a>>,
    /// Whether it stops every update that changes its entry.
    blocks: bool,
}

impl Index<'_> {
    fn takes(&self, row: Row<'_>, scratch: &Scratch) -> bool {
        let ask = |maker: &EntryMaker<'_>| maker.attempt(false, || maker.admits(row, scratch));
        !self.facts.is_partial || self.maker.as_ref().and_then(ask).unwrap_or(true)
    }

    /// Whether the old row has an entry, the new one has, and their keys are the same. `None` if
    /// nothing changes.
    fn change(&self, old: Row<'_>, new: Row<'_>, scratch: &Scratch) -> Option<[bool; 3]> {
        let entries = (self.maker.as_ref()).and_then(|maker| {
            maker.attempt(false, || [old, new].map(|row| maker.given(row, scratch)))
        });
        let has_same_key = |old: &Values<'_>, new: &Values<'_>| {
            (0..self.facts.key_count()).all(|at| identical(old.get(at), new.get(at), usize::MAX))
        };
        match entries {
            None => Some([true, true, false]),
            Some([None, None]) => None,
            Some([Some(old), Some(new)]) => {
                (!old.identical(&new, usize::MAX)).then(|| [true, true, has_same_key(&old, &new)])
            }
            Some([old, new]) => Some([old.is_some(), new.is_some(), false]),
        }
    }
}

pub struct Judge<'a> {
    facts: &'a TableFacts,
    indexes: Vec<Index<'a>>,
    readers: [RowReader; 2],
}

impl<'a> Judge<'a> {
    /// `open` are the indexes of `facts`, in the same order.
    pub fn new(table: Rel<'a>, facts: &'a TableFacts, open: &'a [Open]) -> Self {
        let prepare = |(index, open): (&'a IndexFacts, &'a Open)| {
            let blocks = refusal_of(index, Some(open.rel())).is_some();
            let open = facts.join(table, open.rel(), index);
            Index {
                facts: index,
                maker: (index.code.is_repeatable).then(|| EntryMaker::new(open)),
                blocks,
            }
        };
        Self {
            facts,
            indexes: facts.indexes.iter().zip(open).map(prepare).collect(),
            readers: [(); 2].map(|()| RowReader::new(table)),
        }
    }

    /// The entries of a new row. `None`, here and below, if a value is gone.
    pub fn insert(&mut self, block: Block, version: Version<'_>) -> Option<usize> {
        let (facts, scratch) = (self.facts, Scratch::enter());
        let row = self.readers[0].read(block, version);
        let mut partial = facts.indexes.iter().filter(|index| index.is_partial);
        (partial.all(|index| row.fetch_external(&index.columns, &scratch)))
            .then(|| entries_of(&self.indexes, row, &scratch))
    }

    pub fn update(
        &mut self,
        old: (Block, Version<'_>),
        new: (Block, Version<'_>),
    ) -> Option<Effect> {
        // Heap takes a value that it has yet to compress for a change, which no version shows.
        let was_not_hot = old.0 == new.0 && !new.1.is_heap_only();
        let (facts, scratch, [first, second]) = (self.facts, Scratch::enter(), &mut self.readers);
        let old = first.read(old.0, old.1);
        let new = second.read(new.0, new.1);
        // Heap goes by the bytes as they are stored.
        let differs = |&column: &_| !stored_alike(old.get(column), new.get(column));
        let is_touched = |index: &&Index<'_>| index.facts.columns.iter().any(differs);
        let touched = Vec::from_iter(self.indexes.iter().filter(is_touched));
        let partial = self.indexes.iter().filter(|index| index.facts.is_partial);
        let is_whole = |index: &Index<'_>| {
            [old, new].map(|row| row.fetch_external(&index.facts.columns, &scratch)) == [true; 2]
        };
        if !touched.iter().copied().chain(partial).all(is_whole) {
            return None;
        }

        let columns = changed_columns(facts, old, new);
        let mut effect = Effect {
            all: entries_of(&self.indexes, new, &scratch),
            path: if was_not_hot { Path::Warm } else { Path::Hot },
            ..Effect::default()
        };
        let mut rewritten = 0;
        for index in touched {
            let facts = index.facts;
            if !facts.kind.summarises() || update_indexes::SUMMARIZING.is_none() {
                effect.path = Path::Warm;
            }
            if !facts.columns.iter().any(|&column| columns.contains(column)) {
                continue;
            }
            rewritten += usize::from(is_plain_index(facts));
            if let Some([had, has, clashes]) = index.change(old, new, &scratch) {
                effect.changed += usize::from(has);
                effect.stale += usize::from(had && facts.may_hold_stale());
                let is_blocker = index.blocks || clashes;
                effect.blockers.extend(is_blocker.then_some(facts.oid));
            }
        }
        if effect.path == Path::Hot {
            effect.blockers.clear();
        } else if !effect.blockers.is_empty()
            || facts.restriction.is_some()
            || gains_nothing(&facts.indexes, rewritten)
        {
            effect.path = Path::Ordinary;
        }
        Some(effect)
    }
}

fn entries_of(indexes: &[Index<'_>], row: Row<'_>, scratch: &Scratch) -> usize {
    let takes = |index: &&Index<'_>| index.facts.is_ready && index.takes(row, scratch);
    indexes.iter().filter(takes).count()
}
