//! Which indexes an update changes, and whether each can take the cheap path.

#![deny(unsafe_code)]

use crate::index::btree::RowEntries;
use crate::index::cache::{IndexFacts, TableFacts};
use crate::index::code::Code;
use crate::index::definition::Kind;
use crate::index::entry::Former;
use crate::index::hash::Reservation;
use crate::index::suspects::Suspects;
use crate::pg::btree::orders_by_address;
use crate::pg::compat::{executor_reports_conflicts, update_indexes};
use crate::pg::datum::Values;
use crate::pg::memory::Scratch;
use crate::pg::relation::{OpenIndex, Rel};
use crate::pg::row::Row;
use crate::pg::toast;
use crate::pg::zone::utc_is_true;
use crate::stats::Counter;
use crate::testing;
use pgrx::pg_sys::RowExclusiveLock;
use warm_format::Tid;
use warm_format::columns::{Column, ColumnSet, Mask};

/// A compressed or external value above this size is not read just to learn
/// whether it changed: it counts as changed. Any `tsvector` is below it.
pub const COMPARE_LIMIT: usize = 2 << 20;

/// An update whose new version stands on the page of the old.
pub struct Change<'a> {
    pub table: Rel<'a>,
    pub facts: &'a TableFacts,
    pub root: Tid,
    /// The page's note before this update.
    pub note: Mask,
    pub old: Row<'a>,
    pub new: Row<'a>,
    /// The indexed columns that differ.
    pub columns: ColumnSet,
    pub scratch: &'a Scratch,
}

impl<'a> Change<'a> {
    fn columns_of(&self, index: &'a IndexFacts) -> impl Iterator<Item = Column> {
        index
            .columns
            .iter()
            .copied()
            .filter(|&column| self.columns.contains(column))
    }

    /// Opens the indexes that have a changed column. What rules the cheap path
    /// out at a glance does so here, before any expression is evaluated.
    pub fn open_indexes(&self) -> Result<Vec<(&'a IndexFacts, OpenIndex)>, Counter> {
        let touched = || {
            self.facts
                .indexes
                .iter()
                .filter(|index| self.columns_of(index).next().is_some())
        };
        for index in touched() {
            // A concurrent build relies on each chain having one key from now on.
            if !index.is_valid {
                return Err(Counter::IndexBusy);
            }
            if index.blocker.is_some() && index.code == Code::None && index.kind != Kind::Hash {
                return Err(Counter::Ineligible);
            }
        }
        Ok(touched()
            .map(|index| (index, OpenIndex::locked(index.oid, RowExclusiveLock)))
            .collect())
    }

    /// Whether the index has for the old row what unsteady code says that it has:
    /// `old`, or no entry. Another session may have computed something else.
    fn confirms(&self, index: &Former<'a>, old: Option<&Values<'_>>) -> bool {
        let facts = index.facts;
        let is_held =
            |entry: &Values<'_>| index.is_witnessed(self.table, entry, self.root, self.scratch);
        let has_same_inputs = || {
            !facts
                .key_columns
                .iter()
                .any(|&column| self.columns.contains(column))
        };
        match old {
            None if facts.predicate_code <= Code::Steady && facts.kind != Kind::Hash => true,
            None => {
                facts.kind == Kind::Btree
                    && facts.key_code <= Code::Simple
                    && orders_by_address(index.rel)
                    && index
                        .columns_of(self.old, self.scratch)
                        .is_some_and(|entry| !is_held(&entry))
            }
            // Whatever entry it has was computed from the very same values.
            Some(_)
                if facts.blocker.is_some()
                    && facts.predicate_code <= Code::Steady
                    && has_same_inputs() =>
            {
                true
            }
            Some(entry) => !facts.is_exclusion && is_held(entry),
        }
    }

    fn entries_in<'s>(&'s self, index: &'s Former<'s>) -> RowEntries<'s> {
        RowEntries {
            table: self.table,
            facts: self.facts,
            index,
            root: self.root,
            scratch: self.scratch,
        }
    }
}

/// What a WARM update has to do to the indexes.
pub struct Plan<'a> {
    /// The columns for which stale entries will be left.
    pub note: Mask,
    writes: Vec<Write<'a>>,
}

struct Write<'a> {
    index: Former<'a>,
    entry: Values<'a>,
    bucket: Option<Reservation>,
}

impl<'a> Plan<'a> {
    pub fn make(
        change: &Change<'a>,
        indexes: &'a [(&'a IndexFacts, OpenIndex)],
    ) -> Result<Self, Counter> {
        let mut plan = Self {
            note: Mask::EMPTY,
            writes: Vec::new(),
        };
        for (facts, open) in indexes {
            plan.consider(change, Former::new(facts, open.rel()))?;
        }
        Ok(plan)
    }

    fn consider(&mut self, change: &Change<'a>, index: Former<'a>) -> Result<(), Counter> {
        let (facts, scratch) = (index.facts, change.scratch);
        if facts.code == Code::Zoned && !utc_is_true(scratch) {
            return Err(Counter::Ineligible);
        }
        // We may read such a value several times, and should wait only once, as heap does.
        if change.new.has_external(&facts.columns) {
            toast::lock_for_reading(change.table);
        }
        // An exclusion constraint must see every new value, even one with the old hash code.
        let form = |row| match facts.is_exclusion {
            true => index.given(row, scratch),
            false => index.entry(row, scratch),
        };
        let new = form(change.new);
        // Heap does not look at the old row, on which code that has changed may fail.
        let old = match facts.code > Code::Zoned {
            true => index
                .attempt(|| form(change.old))
                .ok_or(Counter::Ineligible)?,
            false => form(change.old),
        };
        if facts.code > Code::Steady && !change.confirms(&index, old.as_ref()) {
            return Err(Counter::Ineligible);
        }
        match (&old, &new) {
            (None, None) => return Ok(()),
            (Some(old), Some(new)) if old.identical(new, COMPARE_LIMIT) => return Ok(()),
            // A row may only enter or leave a unique index.
            (Some(_), Some(_)) if facts.is_unique => return Err(Counter::Ineligible),
            (_, Some(_)) if facts.is_unique && executor_reports_conflicts() => {
                return Err(Counter::Ineligible);
            }
            _ if facts.blocker.is_some() => return Err(Counter::Ineligible),
            _ if facts.kind == Kind::Btree && !orders_by_address(index.rel) => {
                return Err(Counter::Ineligible);
            }
            _ => {}
        }
        // A rollback would take the note away, and leave the entry.
        if !change.table.rolls_back_with(index.rel) {
            return Err(Counter::Disabled);
        }
        // Even entering an index needs the note: older versions lack the new key.
        if !facts.mask.is_empty() {
            self.note = self.note.union(Mask::of(change.columns_of(facts)));
        }
        if let (Kind::Btree, Some(old), Some(suspects)) = (facts.kind, &old, Suspects::shared()) {
            suspects.add(Suspects::name(&index, old, change.root));
        }
        let Some(entry) = new else {
            return Ok(());
        };
        let mut bucket = None;
        if facts.kind == Kind::Hash {
            bucket =
                Some(Reservation::make(&index, &entry, change.root).ok_or(Counter::EntryClash)?);
        } else if facts.kind == Kind::Btree && (facts.is_unique || !facts.key_fixes_entry()) {
            // Without a note, the old entry is the only one that the root has.
            let clashes = old.is_some_and(|old| index.equal_keys(&old, &entry, scratch))
                || change.note.meets(facts.mask) && !change.entries_in(&index).make_way_for(&entry);
            if clashes {
                return Err(Counter::EntryClash);
            }
        }
        self.writes.push(Write {
            index,
            entry,
            bucket,
        });
        Ok(())
    }

    /// After promotion: writes the indexes, and returns those left to the executor.
    pub fn write(mut self, change: &Change<'a>) -> update_indexes::Type {
        let (written, mut left) = (self.writes.len(), update_indexes::NONE);
        // No bucket stays pinned while a uniqueness check waits for somebody.
        self.writes.retain_mut(|write| {
            write
                .bucket
                .take()
                .is_none_or(|bucket| bucket.needs_insert(&write.index))
        });
        for Write { index, entry, .. } in &self.writes {
            match (index.facts.kind, update_indexes::SUMMARIZING) {
                (Kind::Btree, _) => change.entries_in(index).add(entry),
                (Kind::Brin, Some(summarizing)) => left = summarizing,
                _ => {
                    testing::reach("update_after_probe");
                    let given = index
                        .given(change.new, change.scratch)
                        .expect("the row has an entry");
                    index
                        .rel
                        .insert(change.table, &given, change.root, false, change.scratch);
                }
            }
        }
        let counters = &change.facts.counters;
        let ready = change
            .facts
            .indexes
            .iter()
            .filter(|index| index.is_ready)
            .count();
        counters.add(Counter::WarmUpdates, 1);
        counters.add(Counter::IndexWrites, written);
        counters.add(Counter::IndexWritesSaved, ready - written);
        left
    }
}
