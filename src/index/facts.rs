//! What follows from the definitions of a table and its indexes.

use super::{Backoff, Kind, Likeness, Matching, Refusal};
use crate::catalog::{Definition, Restriction, restriction, suspension};
use crate::pg::compat::own_local_xid;
use crate::pg::{
    Lent, Maskable, PlainKey, Pool, Program, Rel, RowReader, Scratch, Storage, Values,
};
use crate::signals::{self, Signals};
use crate::stats::{Counter, Counters};
use pgrx::pg_sys::Oid;
use std::cell::Cell;
use std::ops::Deref;
use warm_format::{Block, Column, ColumnSet, Mask, Tid};

/// An open index of a warm table, with all that is known of both.
#[derive(Clone, Copy)]
pub struct OpenIndex<'a> {
    pub table: Rel<'a>,
    pub table_facts: &'a TableFacts,
    pub rel: Rel<'a>,
    pub facts: &'a IndexFacts,
}

impl OpenIndex<'_> {
    /// That of key column `at`.
    pub fn likeness(self, at: usize) -> Likeness {
        let (equality, matching) = (self.facts.kind.equality, self.facts.matching[at]);
        equality.map_or(Likeness::Exact, |it| it.likeness(self.rel, at, matching))
    }

    /// Whether it holds `entry` under `root`; `None` if that can't be told. No buffer may be locked.
    pub fn holds(self, entry: &Values<'_>, root: Tid, scratch: &Scratch) -> Option<bool> {
        self.facts.kind.stale()?.holds(self, entry, root, scratch)
    }

    /// Counts stale entries that a scan or a write has `removed`. No buffer may be locked.
    pub fn count_removed(self, by: Counter, removed: usize) {
        self.table_facts.counters.add(by, removed);
        self.facts.counters.add(Counter::Removed, removed);
        self.facts.counters.subtract(Counter::Stale, removed);
    }
}

pub struct IndexFacts {
    definition: Definition,
    pub kind: Kind,
    /// For each key column.
    pub matching: Vec<Matching>,
    /// Why it may not *be given* stale entries. DDL and new releases can change this.
    pub refusal: Option<Refusal>,
    /// Whether a chain's versions may have different entries, by an update of any age or
    /// release. Nothing changes this for as long as the index exists.
    pub chains_may_vary: bool,
    /// The bits of a note that name it: none unless it may *hold* stale entries.
    pub mask: Mask,
    /// All its columns, [folded](ColumnSet::folded).
    pub folded_columns: u64,
    /// The table columns that an entry begins with, if they are the whole key.
    pub plain_key: PlainKey,
    /// Whether a key with other bytes is another key.
    pub is_key_exact: bool,
    pub programs: Pool<Box<Program>>,
    pub counters: Counters,
    /// A leaf or a hash code, and how often the latest scans have met stale entries there.
    stepped_over: Cell<(u32, usize)>,
    /// The entries that scans have rejected since the last that an examination proved stale.
    pub examined_in_vain: Cell<u32>,
    /// The entries in the hash bucket that a scan last cleaned.
    pub bucket_size: Cell<usize>,
    /// Whether it is worth comparing the terms of two versions, and why it last was not.
    pub backoff: Backoff,
    pub last_refusal: Cell<Refusal>,
}

impl Deref for IndexFacts {
    type Target = Definition;

    #[inline]
    fn deref(&self) -> &Definition {
        &self.definition
    }
}

/// What rules stale entries out for good.
fn refusal_by_shape(index: &Definition, is_known: bool) -> Option<Refusal> {
    if !is_known {
        Some(Refusal::Kind)
    } else if index.is_exclusion {
        Some(Refusal::Exclusion)
    } else {
        (!index.has_admitted_code).then_some(Refusal::UnsteadyCode)
    }
}

/// What rules out new ones.
fn refusal_for_now(index: &Definition) -> Option<Refusal> {
    if !index.code.is_repeatable {
        Some(Refusal::UnsteadyCode)
    } else if index.is_deferrable {
        Some(Refusal::Deferrable)
    } else if index.is_unique && !index.code.cannot_fail {
        Some(Refusal::UniqueNotSimple)
    } else {
        let mut composites = index.composites.iter().flatten();
        composites
            .any(|each| each.has_lost_attribute)
            .then_some(Refusal::LostAttribute)
            .or(index.restriction.map(Refusal::Restricted))
    }
}

/// An index's `refusal`, `chains_may_vary` and `mask`, by whether its kind can be written, and
/// whether that leaves stale entries.
fn eligibility(
    index: &Definition,
    (is_known, goes_stale): (bool, bool),
) -> (Option<Refusal>, bool, Mask) {
    let by_shape = refusal_by_shape(index, is_known);
    let may_hold = by_shape.is_none() && goes_stale;
    let columns = index.columns.iter().copied().filter(|_| may_hold);
    let refusal = by_shape.or_else(|| refusal_for_now(index));
    (refusal, by_shape.is_none(), Mask::of(columns))
}

impl IndexFacts {
    pub fn read(table: Rel<'_>, rel: Rel<'_>, kind: Kind) -> Self {
        let definition = Definition::read(table, rel);
        let upkeep = (kind.is_known(), !kind.summarises());
        let (refusal, chains_may_vary, mask) = eligibility(&definition, upkeep);
        // No posting bears witness to what the code gave when it was written.
        let refusal = refusal.or_else(|| match kind.terms()?.compares_bytes(rel) {
            true => (!definition.code.is_steady).then_some(Refusal::UnsteadyCode),
            false => Some(Refusal::Kind),
        });
        let is_plain = kind.stores_given && definition.key_code.is_absent;
        let sources = definition.sources[..definition.key_count()].iter();
        let key = Vec::from_iter(sources.flatten().copied().filter(|_| is_plain));
        let matching =
            |at| (kind.equality).map_or(Matching::Bytes, |it| it.matching(&definition, rel, at));
        let matching = Vec::from_iter((0..definition.key_count()).map(matching));
        Self {
            is_key_exact: !matching.contains(&Matching::Equality),
            plain_key: PlainKey::of(table, rel, &key),
            kind,
            matching,
            refusal,
            chains_may_vary,
            mask,
            folded_columns: ColumnSet::from_iter(definition.columns.iter().copied()).folded(),
            programs: Pool::new(),
            counters: Counters::of(rel.oid()),
            stepped_over: Cell::new((0, 0)),
            examined_in_vain: Cell::new(0),
            bucket_size: Cell::new(0),
            backoff: Backoff::default(),
            last_refusal: Cell::new(Refusal::ManyTerms),
            definition,
        }
    }

    #[inline]
    pub fn may_hold_stale(&self) -> bool {
        !self.mask.is_empty()
    }

    /// The same for an index with one entry for a row.
    #[inline]
    pub fn may_hold_stale_entries(&self) -> bool {
        self.may_hold_stale() && self.kind.stale().is_some()
    }

    /// Counts a scan's `steps` over stale entries at a leaf or hash code. True once the latest
    /// scans have made `enough` there, and the count then starts again.
    pub fn count_steps(&self, place: u32, steps: usize, enough: usize) -> bool {
        let (last_place, earlier) = self.stepped_over.get();
        let met = steps + if last_place == place { earlier } else { 0 };
        let is_due = met >= enough;
        self.stepped_over.set((place, if is_due { 0 } else { met }));
        is_due
    }

    /// Whether a version may be linked before we have looked at its entry. A uniqueness check
    /// could reach it too early through a stale one, and wait where it would not on heap.
    fn lets_heap_link(&self) -> bool {
        self.is_valid && self.refusal.is_none() && self.may_hold_stale() && !self.is_unique
    }

    /// Whether the executor can test a query's conditions on this index against any
    /// row, with no error and with the index's own answer. It may test the parts of
    /// a predicate in any order, so that guards nothing that could fail.
    pub fn conditions_suit_any_row(&self) -> bool {
        let may_fail = !self.kind.is_known() || !self.code.cannot_fail;
        self.code.is_steady && !(self.is_partial && may_fail) && !self.kind.has_failing_operators
    }

    /// Whether entries with equal keys are always identical.
    pub fn key_fixes_entry(&self) -> bool {
        self.key_count() == self.sources.len()
            && self.matching.iter().all(|&how| how == Matching::Bytes)
    }
}

pub struct TableFacts {
    pub oid: Oid,
    /// In the order of their oids, in which the executor writes them.
    pub indexes: Vec<IndexFacts>,
    /// How many of those that are ready take every row, and how many are partial.
    pub ready: (usize, usize),
    /// What a new row costs them all.
    pub writes: usize,
    /// Every column that an index depends on, in order.
    pub indexed_columns: Vec<Column>,
    /// Those whose change heap may be left to link, in order.
    pub cheap_columns: Maskable,
    /// The storage of each of the table's columns.
    pub storages: Vec<Storage>,
    /// Those whose external value may be kept when it is supplied again, and whether that has been
    /// worth looking into. A unique key is not among them: heap locks the row harder if it is written.
    pub keepable: Vec<(Column, Backoff)>,
    /// pg_repack builds its copies in its own schema, and then puts their files
    /// under the original table whatever its access method.
    is_repack_copy: bool,
    pub restriction: Option<Restriction>,
    /// False once no suspension was found: a new one invalidates these facts.
    may_be_suspended: Cell<bool>,
    pub counters: Counters,
    pub signals: Option<Signals>,
    readers: Pool<RowReader>,
    /// Our hooks are in all its indexes. Should one lose them, these facts are dropped.
    pub is_hooked: Cell<bool>,
    /// Above zero while recent updates suggest that the next is a WARM one.
    pub link_score: Cell<i8>,
    /// The page that this backend is filling, and the room that it leaves there.
    pub filling: Cell<Option<(Block, usize)>>,
    batch: Cell<Batch>,
}

/// What one transaction has done to make room in a table.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    transaction: u32,
    /// The rows that have left their page.
    pub moves: u64,
    /// The pages that it has searched since it last found one that rows have left.
    pub searched_in_vain: Block,
    /// The table's size when it first found no room.
    pub blocks_at_start: Option<Block>,
}

impl TableFacts {
    pub fn new(table: Rel<'_>, indexes: Vec<IndexFacts>) -> Self {
        let mut indexed_columns = Vec::from_iter(indexes.iter().flat_map(|it| it.columns.clone()));
        indexed_columns.sort_unstable();
        indexed_columns.dedup();
        let is_cheap = |column: &Column| {
            let mut users = indexes.iter().filter(|it| it.columns.contains(column));
            users.all(IndexFacts::lets_heap_link)
        };
        let count_ready = |is_partial| {
            let counts = |index: &&IndexFacts| index.is_ready && index.is_partial == is_partial;
            indexes.iter().filter(counts).count()
        };
        let is_keepable = |column: &Column| {
            table.storage(*column).is_varlena()
                && !(indexes.iter()).any(|it| it.is_unique && it.sources.contains(&Some(*column)))
        };
        let keepable = (1..=table.column_count()).filter(is_keepable);
        Self {
            keepable: keepable
                .map(|column| (column, Backoff::default()))
                .collect(),
            oid: table.oid(),
            writes: indexes.iter().map(|index| index.kind.writes()).sum(),
            ready: (count_ready(false), count_ready(true)),
            cheap_columns: Maskable::new(
                indexed_columns.iter().copied().filter(is_cheap).collect(),
            ),
            indexes,
            indexed_columns,
            storages: table.storages(),
            is_repack_copy: table.schema() == "repack" && table.to_string().starts_with("table_"),
            restriction: restriction(table),
            may_be_suspended: Cell::new(true),
            counters: Counters::of(table.oid()),
            signals: signals::of(table.oid()),
            readers: Pool::new(),
            is_hooked: Cell::new(false),
            link_score: Cell::new(0),
            filling: Cell::new(None),
            batch: Cell::default(),
        }
    }

    /// That of this transaction, after a `change`.
    #[inline]
    pub fn batch(&self, change: impl FnOnce(&mut Batch)) -> Batch {
        let fresh = Batch {
            transaction: own_local_xid(),
            ..Batch::default()
        };
        let own = Some(self.batch.get()).filter(|batch| batch.transaction == fresh.transaction);
        let mut batch = own.unwrap_or(fresh);
        change(&mut batch);
        self.batch.set(batch);
        batch
    }

    /// `None` unless `rel` is among the indexes of `table`, whose facts these are.
    #[inline]
    pub fn open<'a>(&'a self, table: Rel<'a>, rel: Rel<'a>) -> Option<OpenIndex<'a>> {
        Some(self.join(table, rel, self.index(rel.oid())?))
    }

    /// The same for an index whose `facts` are at hand.
    pub fn join<'a>(
        &'a self,
        table: Rel<'a>,
        rel: Rel<'a>,
        facts: &'a IndexFacts,
    ) -> OpenIndex<'a> {
        OpenIndex {
            table,
            table_facts: self,
            rel,
            facts,
        }
    }

    pub fn reader(&self, table: Rel<'_>) -> Lent<'_, RowReader> {
        self.readers.lend(|| RowReader::new(table))
    }

    #[inline]
    pub fn index(&self, oid: Oid) -> Option<&IndexFacts> {
        let found = (self.indexes).binary_search_by_key(&oid.to_u32(), |it| it.oid.to_u32());
        found.ok().map(|at| &self.indexes[at])
    }

    /// Whether a conversion, an upgrade or pg_repack needs every update to be an ordinary one.
    #[inline]
    pub fn is_suspended(&self) -> bool {
        if self.may_be_suspended.get() {
            self.may_be_suspended
                .set(suspension::is_suspended(self.oid));
        }
        self.may_be_suspended.get() || self.is_repack_copy
    }

    /// Whether any index can hold stale entries.
    pub fn may_hold_stale(&self) -> bool {
        self.indexes.iter().any(IndexFacts::may_hold_stale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::risk::Code;

    const ENTRIES: (bool, bool) = (true, true);
    const SUMMARIES: (bool, bool) = (true, false);
    const UNKNOWN: (bool, bool) = (false, false);

    fn index(code: Code, is_unique: bool) -> Definition {
        Definition {
            code,
            has_admitted_code: code.is_built_in,
            is_unique,
            is_partial: !code.is_absent,
            columns: vec![2],
            ..Definition::default()
        }
    }

    #[test]
    fn each_shape_has_its_refusal_and_may_hold_stale_entries_all_the_same() {
        use Refusal::*;
        let [none, simple, steady, unlisted, user] = Code::examples();
        for (upkeep, code, is_unique, refusal, may_hold) in [
            (ENTRIES, steady, false, None, true),
            (ENTRIES, simple, false, None, true),
            (SUMMARIES, none, false, None, false),
            (ENTRIES, simple, true, None, true),
            (ENTRIES, none, true, None, true),
            (ENTRIES, steady, true, Some(UniqueNotSimple), true),
            (ENTRIES, unlisted, false, Some(UnsteadyCode), true),
            (ENTRIES, user, false, Some(UnsteadyCode), false),
            (UNKNOWN, none, false, Some(Kind), false),
        ] {
            let (found, _, mask) = eligibility(&index(code, is_unique), upkeep);
            assert_eq!(
                (found, mask == Mask::of([2])),
                (refusal, may_hold),
                "{upkeep:?} {code:?}"
            );
        }
    }

    #[test]
    fn staleness_depends_on_neither_validity_nor_deferral() {
        for (is_valid, is_deferrable) in [(false, false), (true, false), (true, true)] {
            let index = Definition {
                is_valid,
                is_deferrable,
                ..index(Code::default(), true)
            };
            assert_eq!(eligibility(&index, ENTRIES).2, Mask::of([2]));
        }
    }
}
