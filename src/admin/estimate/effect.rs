//! What one write does to the indexes and the TOAST table, going by the rules of `ops::update`.
//!
//! Only code that is known to be steady is run. Any other index is taken to hold every row, and to
//! change whenever one of its columns does.

use super::bytes;
use crate::index::{Difference, EntryMaker, IndexFacts, Postings, TableFacts};
use crate::ops::update::{
    COMPARE_LIMIT, changed_columns, gains_nothing, is_plain_index, refusal_of,
};
use crate::pg::compat::update_indexes;
use crate::pg::{
    External, Open, Rel, Row, RowReader, Scratch, Value, Values, identical, is_decoded,
    stored_alike,
};
use pgrx::pg_sys::Oid;
use std::ops::AddAssign;
use warm_format::{Block, Column, Tid, Version};

/// No index's code is run on a larger value, since a few of them could outlast a burst.
const LARGEST_GIVEN: usize = 256 << 10;

/// Some writes to indexes, and their WAL.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub writes: f64,
    pub bytes: f64,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        (self.writes, self.bytes) = (self.writes + other.writes, self.bytes + other.bytes);
    }
}

impl Load {
    fn one(bytes: f64) -> Self {
        Self { writes: 1.0, bytes }
    }
}

#[derive(Default)]
pub struct Effect {
    /// What it writes as an ordinary update.
    pub all: Load,
    /// How it goes if it stays on its page.
    pub path: Path,
    /// What it then writes on the cheap path.
    pub changed: Load,
    /// The WAL for the row, if it stays on its page and if not.
    pub row: [f64; 2],
    /// That for its new external values, on heap and on warm.
    pub toast: [f64; 2],
    pub blockers: Vec<Oid>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Path {
    #[default]
    Hot,
    Warm,
    /// The same, unless the row is new enough to be in a pending list. On heap each update puts it there.
    Pending,
    Ordinary,
}

struct Index<'a> {
    facts: &'a IndexFacts,
    /// Present if its code may be run.
    maker: Option<EntryMaker<'a>>,
    postings: Option<Box<dyn Postings + 'a>>,
    /// Whether it stops every update that changes its entry.
    blocks: bool,
}

/// What an update does to one index whose entries change.
struct Change {
    written: Load,
    path: Path,
}

fn size_of_value(value: Value<'_>) -> usize {
    match value.word() {
        Some(_) => 8,
        None if value.is_external() => value.raw_size(),
        None => value.stored().len(),
    }
}

fn exceeds(row: Row<'_>, column: Column, limit: usize) -> bool {
    (row.get(column)).is_some_and(|value| value.is_varlena() && value.raw_size() > limit)
}

/// Fetches the external values that are small enough to be compared. False if one is gone.
fn fetch<'r>(row: Row<'r>, columns: &[Column], scratch: &'r Scratch) -> bool {
    let is_at_hand =
        |&it: &_| exceeds(row, it, COMPARE_LIMIT) || row.fetch_external(&[it], scratch);
    columns.iter().all(is_at_hand)
}

impl Index<'_> {
    /// What it is given for a row; `None` if that can't be told.
    fn given<'r>(&'r self, row: Row<'r>, scratch: &'r Scratch) -> Option<Option<Values<'r>>> {
        let is_large = (self.facts.columns.iter()).any(|&it| exceeds(row, it, LARGEST_GIVEN));
        let maker = self.maker.as_ref().filter(|_| !is_large)?;
        maker.attempt(false, || maker.given(row, scratch))
    }

    fn insert(&self, row: Row<'_>, scratch: &Scratch) -> Load {
        let size = |column: &Column| row.get(*column).map_or(0, size_of_value);
        let size: usize = self.facts.key_columns.iter().map(size).sum();
        let needs_code = self.facts.is_partial || self.postings.is_some();
        let given = needs_code.then(|| self.given(row, scratch)).flatten();
        match (given, &self.postings) {
            _ if !self.facts.is_ready => Load::default(),
            (Some(None), _) => Load::default(),
            (Some(Some(given)), Some(postings)) => {
                let all =
                    Difference::between(&**postings, [None, Some(&given)], 0..given.len(), scratch);
                Load::one(bytes::terms(all.added.len()))
            }
            _ if self.facts.kind.summarises() => Load::one(0.0),
            _ if self.facts.kind.terms().is_some() => Load::one(bytes::unknown_terms(size)),
            // An expression mostly takes a small part of a large value.
            _ if self.facts.kind.stale().is_some() && self.facts.has_expressions() => {
                Load::one(bytes::entry(size.min(32)))
            }
            _ => Load::one(bytes::entry(size)),
        }
    }

    /// `None` if its entries stay the same. The table has so many `others`.
    fn change(
        &self,
        (root, [old, new]): (Tid, [Row<'_>; 2]),
        others: usize,
        scratch: &Scratch,
    ) -> Option<Change> {
        let ordinary = |is_blocked| Change {
            written: self.insert(new, scratch),
            path: if is_blocked {
                Path::Ordinary
            } else {
                Path::Warm
            },
        };
        let Some((old, new)) = self.given(old, scratch).zip(self.given(new, scratch)) else {
            return Some(ordinary(self.blocks));
        };
        if let Some(postings) = self.postings.as_deref().filter(|_| !self.blocks) {
            let (versions, columns) = ([old.as_ref(), new.as_ref()], 0..self.facts.sources.len());
            let difference = Difference::between(postings, versions, columns, scratch);
            let is_settled =
                |old: &Values<'_>| postings.is_settled(root, old.get(old.len() - 1), scratch);
            return (!difference.is_empty()).then(|| Change {
                written: Load::one(bytes::changed_terms(
                    difference.added.len(),
                    difference.lost,
                )),
                path: match difference.is_affordable(postings, others) {
                    false => Path::Ordinary,
                    true if old.as_ref().is_none_or(is_settled) => Path::Warm,
                    true => Path::Pending,
                },
            });
        }
        match (old, new) {
            (None, None) => None,
            (Some(old), Some(new)) => (!old.identical(&new, usize::MAX)).then(|| {
                let is_same = |at| identical(old.get(at), new.get(at), usize::MAX);
                ordinary(self.blocks || (0..self.facts.key_count()).all(is_same))
            }),
            _ => Some(ordinary(self.blocks)),
        }
    }
}

pub struct Judge<'a> {
    table: Rel<'a>,
    facts: &'a TableFacts,
    indexes: Vec<Index<'a>>,
    readers: [RowReader; 2],
    /// The columns whose values the indexes' code is run on.
    needed: Vec<Column>,
}

impl<'a> Judge<'a> {
    /// `open` are the indexes of `facts`, in the same order.
    pub fn new(table: Rel<'a>, facts: &'a TableFacts, open: &'a [Open]) -> Self {
        let prepare = |(index, open): (&'a IndexFacts, &'a Open)| {
            let kind = index.kind.terms().filter(|_| index.refusal.is_none());
            Index {
                facts: index,
                blocks: refusal_of(index, Some(open.rel())).is_some(),
                postings: kind.map(|kind| kind.open(open.rel())),
                maker: (index.code.is_repeatable)
                    .then(|| EntryMaker::new(facts.join(table, open.rel(), index))),
            }
        };
        let indexes = Vec::from_iter(facts.indexes.iter().zip(open).map(prepare));
        let are_run = indexes
            .iter()
            .filter(|it| it.facts.is_partial || it.postings.is_some());
        Self {
            table,
            facts,
            needed: are_run.flat_map(|it| it.facts.columns.clone()).collect(),
            indexes,
            readers: [(); 2].map(|()| RowReader::new(table)),
        }
    }

    /// The WAL for a new row. `None`, here and below, if a value is gone.
    pub fn insert(&mut self, block: Block, version: Version<'_>) -> Option<f64> {
        let (facts, scratch) = (self.facts, Scratch::enter());
        let row = self.readers[0].read(block, version);
        let toast: f64 = (facts.keepable.iter())
            .filter_map(|(it, _)| toast_of(row, *it))
            .sum();
        fetch(row, &self.needed, &scratch)
            .then(|| bytes::insert(version) + toast + insert(&self.indexes, row, &scratch).bytes)
    }

    /// The old version is in the chain of `root`.
    pub fn update(
        &mut self,
        (root, old): (Tid, Version<'_>),
        (block, new): (Block, Version<'_>),
    ) -> Option<Effect> {
        // Heap takes a value that it has yet to compress for a change, which no version shows.
        let was_not_hot = root.block == block && !new.is_heap_only();
        let mut effect = Effect {
            row: bytes::update(old, new, is_decoded(self.table)),
            ..Effect::default()
        };
        let old_size = old.bytes.len();
        let (facts, scratch, [first, second]) = (self.facts, Scratch::enter(), &mut self.readers);
        let rows @ [old, new] = [first.read(root.block, old), second.read(block, new)];
        if is_decoded(self.table) && self.table.has_full_identity() {
            let external = (1..=self.table.column_count()).filter_map(|it| external_size(old, it));
            let logged = (old_size + external.sum::<usize>()) as f64;
            effect.row = effect.row.map(|bytes| bytes + logged);
        }
        let is_whole =
            |columns: &[Column]| rows.map(|row| fetch(row, columns, &scratch)) == [true; 2];
        // Heap goes by the bytes as they are stored.
        let differs = |&column: &_| !stored_alike(old.get(column), new.get(column));
        let is_touched = |index: &&Index<'_>| index.facts.columns.iter().any(differs);
        let touched = Vec::from_iter(self.indexes.iter().filter(is_touched));
        for column in facts.keepable.iter().map(|it| it.0).filter(differs) {
            let (Some(cost), could_stay) = (toast_of(new, column), toast_of(old, column).is_some())
            else {
                continue;
            };
            let size = |row: Row<'_>| row.get(column).map(Value::raw_size);
            let is_kept = could_stay
                && !is_decoded(self.table)
                && size(old) == size(new)
                && is_whole(&[column])
                && identical(old.get(column), new.get(column), COMPARE_LIMIT);
            effect.toast[0] += cost;
            effect.toast[1] += if is_kept { 0.0 } else { cost };
        }
        (is_whole(&self.needed) && touched.iter().all(|it| is_whole(&it.facts.columns)))
            .then_some(())?;

        let columns = changed_columns(facts, old, new);
        effect.all = insert(&self.indexes, new, &scratch);
        let (mut rewritten, mut is_hot, mut worst) = (0, !was_not_hot, Path::Warm);
        for index in touched {
            is_hot &= index.facts.kind.summarises() && update_indexes::SUMMARIZING.is_some();
            if !(index.facts.columns.iter()).any(|&column| columns.contains(column)) {
                continue;
            }
            rewritten += usize::from(is_plain_index(index.facts));
            if let Some(change) = index.change((root, rows), self.indexes.len() - 1, &scratch) {
                effect.changed += change.written;
                (effect.blockers)
                    .extend((change.path == Path::Ordinary).then_some(index.facts.oid));
                worst = std::cmp::max_by_key(worst, change.path, |&path| path as u8);
            }
        }
        if is_hot {
            effect.blockers.clear();
        } else if facts.restriction.is_some() || gains_nothing(&facts.indexes, rewritten) {
            effect.path = Path::Ordinary;
        } else {
            effect.path = worst;
        }
        Some(effect)
    }
}

/// What a row's value takes in the TOAST table, if it is there.
fn external_size(row: Row<'_>, column: Column) -> Option<usize> {
    let value = row.get(column).filter(|value| value.is_external())?;
    Some(External::read(value.stored())?.stored)
}

/// The WAL for storing it.
fn toast_of(row: Row<'_>, column: Column) -> Option<f64> {
    external_size(row, column).map(bytes::toast)
}

fn insert(indexes: &[Index<'_>], row: Row<'_>, scratch: &Scratch) -> Load {
    let mut all = Load::default();
    indexes
        .iter()
        .for_each(|index| all += index.insert(row, scratch));
    all
}
