//! The one place that decides whether an update is a WARM one.

use super::terms::TermWrite;
use crate::index::{
    self, EntryMaker, EntrySet, HoldsTerms, IndexFacts, Matching, Refusal, Reservation, RowEntries,
    TableFacts,
};
use crate::pg::compat::executor_reports_conflicts;
use crate::pg::{
    Open, Readable, Rel, Row, Scratch, Values, identical, index_list, serializable, utc_is_true,
};
use crate::{settings, testing};
use pgrx::pg_sys::Oid;
use std::cell::{Cell, OnceCell};
use warm_format::{Column, ColumnSet, Mask, Tid};

/// A compressed or external value above this size is not read just to learn
/// whether it changed: it counts as changed. Any `tsvector` is below it.
pub const COMPARE_LIMIT: usize = 2 << 20;

/// A WARM update that writes all indexes still spares the table a dead pointer, and keeps the
/// indexes small. From so many on, removing their stale entries costs more than that is worth.
const TOO_MANY_FOR_NOTHING: usize = 4;
/// Skipping a plain index pays for removing fewer stale entries than this.
const TOO_MANY_FOR_ONE: usize = 5;

/// Whether a change to any of its columns means a new entry, and a stale one.
#[inline]
pub fn is_plain_index(index: &IndexFacts) -> bool {
    index.code.is_absent && index.may_hold_stale_entries()
}

/// Whether an update is better made the ordinary way if it changes so many plain indexes of `all`.
/// Any other is taken for skipped, and only a btree or hash index is known to be cheap to write.
#[inline]
pub fn gains_nothing(all: &[IndexFacts], rewritten: usize) -> bool {
    let too_many = TOO_MANY_FOR_NOTHING.max(TOO_MANY_FOR_ONE * (all.len() - rewritten));
    rewritten >= too_many
        && all.iter().all(IndexFacts::may_hold_stale_entries)
        && !testing::is_disabled("no_gain")
}

/// What would stop every update that changes an index's entry. Its pages are read if it is
/// given as `readable`.
pub fn refusal_of(index: &IndexFacts, readable: Option<Rel<'_>>) -> Option<Refusal> {
    (index.refusal)
        .or((!index.is_valid).then_some(Refusal::Invalid))
        .or_else(|| index.kind.writer()?.refusal(readable?, &index.matching))
}

/// What rules a WARM update out before the row is looked at.
#[inline]
pub fn check_table(facts: &TableFacts) -> Result<(), Refusal> {
    if !settings::ENABLED.get() {
        Err(Refusal::SwitchedOff)
    } else if let Some(restriction) = facts.restriction {
        Err(Refusal::Restricted(restriction))
    } else if facts.is_suspended() {
        Err(Refusal::Suspended)
    } else {
        Ok(())
    }
}

pub fn changed_columns(facts: &TableFacts, old: Row<'_>, new: Row<'_>) -> ColumnSet {
    let differs = |&column: &Column| !identical(old.get(column), new.get(column), COMPARE_LIMIT);
    (old.may_differ(new, &facts.indexed_columns))
        .filter(differs)
        .collect()
}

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
    /// The index that has stopped the latest attempt, if one has.
    pub blocker: &'a Cell<Option<Oid>>,
    pub toast: OnceCell<Readable>,
}

impl<'a> Change<'a> {
    fn blame(&self, index: &IndexFacts, refusal: Refusal) -> Refusal {
        self.blocker.set(Some(index.oid));
        refusal
    }

    fn columns_of(&self, index: &'a IndexFacts) -> impl Iterator<Item = Column> {
        (index.columns.iter().copied()).filter(|&column| self.columns.contains(column))
    }

    /// Opens the indexes that have a changed column. What rules the cheap path
    /// out at a glance does so here, before any expression is evaluated.
    pub fn open_indexes(
        &self,
        open_all: fn(Rel<'_>),
    ) -> Result<Vec<(&'a IndexFacts, Open)>, Refusal> {
        let all = &self.facts.indexes;
        let folded = self.columns.folded();
        let is_touched = |index: &&'a IndexFacts| {
            index.folded_columns & folded != 0 && self.columns_of(index).next().is_some()
        };
        let touched = || all.iter().filter(is_touched);
        let (mut count, mut rewritten) = (0, 0);
        for index in touched() {
            if !index.is_valid {
                return Err(self.blame(index, Refusal::Invalid));
            }
            // Code may give the same entry for another value, and so may an encoding.
            let is_encoded = index.kind.encode.is_some();
            if let Some(refusal) = (index.refusal).filter(|_| index.code.is_absent && !is_encoded) {
                return Err(self.blame(index, refusal));
            }
            count += 1;
            rewritten += usize::from(is_plain_index(index));
        }
        if gains_nothing(all, rewritten) {
            return Err(Refusal::NoGain);
        }
        let open = |index: &'a IndexFacts| {
            // A uniqueness check needs its hook, and a user's code must find every index in use.
            let needs_all = index.is_unique || !index.code.is_built_in;
            if index_list::has_locked_more_than(if needs_all { 0 } else { all.len() }) {
                open_all(self.table);
            }
            (index, Open::for_update(index.oid))
        };
        let mut opened = Vec::with_capacity(count);
        opened.extend(touched().take(count).map(open));
        Ok(opened)
    }

    /// Whether the index has for the old row what unsteady code says that it has:
    /// `old`, which may be nothing. Another session may have computed something else.
    fn confirms(&self, maker: &EntryMaker<'a>, old: &[Values<'_>]) -> bool {
        let (facts, scratch) = (maker.facts, self.scratch);
        let holds = |entry: &Values<'_>| maker.holds(entry, self.root, scratch);
        let has_same_inputs = || !(facts.key_columns.iter()).any(|&it| self.columns.contains(it));
        let has_steady_predicate = facts.predicate_code.is_steady;
        match old {
            [] if has_steady_predicate && !maker.admits(self.old, scratch) => true,
            // Heap never compares this key, so no comparison may run that could fail on it.
            [] => {
                facts.kind.stores_given
                    && facts.matching.iter().all(|&how| how == Matching::Bytes)
                    && facts.key_code.cannot_fail
                    && (maker.columns_of(self.old, scratch))
                        .is_some_and(|entry| holds(&entry) == Some(false))
            }
            // Whatever entry it has was computed from the very same values.
            _ if facts.refusal.is_some() && has_steady_predicate && has_same_inputs() => true,
            _ => !facts.is_exclusion && old.iter().all(|entry| holds(entry) == Some(true)),
        }
    }

    /// The entries of the old and the new version. If the index `follows_a_write`, its code may
    /// raise no error yet: heap would report that write's first.
    #[inline]
    fn entries(
        &self,
        maker: &EntryMaker<'a>,
        follows_a_write: bool,
    ) -> Result<[EntrySet<'a>; 2], Refusal> {
        let (facts, scratch) = (maker.facts, self.scratch);
        if facts.code.names_utc() && !utc_is_true(scratch) {
            return Err(Refusal::UnsteadyCode);
        }
        // We may read such a value several times, and should wait only once, as heap does.
        if self.new.has_external(&facts.columns) {
            self.toast.get_or_init(|| Readable::wait_for(self.table));
        }
        // An exclusion constraint must see every new value, even one with the old hash code.
        let form = |row| match facts.is_exclusion {
            true => maker.given(row, scratch).into(),
            false => maker.entries(row, scratch),
        };
        let entry = |row, may_raise: bool| match may_raise {
            true => Ok(form(row)),
            false => maker
                .attempt(true, || form(row))
                .ok_or(Refusal::UnsteadyCode),
        };
        let new = entry(self.new, facts.code.cannot_fail || !follows_a_write)?;
        // Heap does not look at the old row, on which code that has changed may fail.
        let old = entry(self.old, facts.code.is_repeatable)?;
        if !facts.code.is_steady && !self.confirms(maker, &old) {
            return Err(Refusal::UnsteadyCode);
        }
        Ok([old, new])
    }

    pub fn entries_in<'s>(&'s self, maker: &'s EntryMaker<'s>) -> RowEntries<'s> {
        maker.row(self.root, self.scratch)
    }
}

/// What a WARM update has to do to the indexes.
pub struct Plan<'a> {
    /// The columns for which stale entries will be left.
    pub note: Mask,
    pub writes: Vec<Write<'a>>,
    pub term_writes: Vec<TermWrite<'a>>,
    /// The indexes that the row leaves, and that keep its entry.
    pub departures: Vec<&'a IndexFacts>,
    /// In a serializable transaction, the indexes of terms in which the row may come to match.
    pub read_by_others: Vec<(&'static dyn HoldsTerms, Rel<'a>)>,
}

pub struct Write<'a> {
    pub maker: EntryMaker<'a>,
    pub writer: &'static dyn index::Write,
    /// Those that the old version lacks.
    pub entries: EntrySet<'a>,
    pub reservation: Option<Reservation>,
    /// The reservation has shown that the row has the entry already.
    pub is_reused: bool,
    /// The row's old entry stays behind.
    pub leaves_stale: bool,
}

impl<'a> Plan<'a> {
    pub fn make(
        change: &Change<'a>,
        indexes: &'a [(&'a IndexFacts, Open)],
    ) -> Result<Self, Refusal> {
        let mut plan = Self {
            note: Mask::EMPTY,
            writes: Vec::new(),
            term_writes: Vec::new(),
            departures: Vec::new(),
            read_by_others: Vec::new(),
        };
        for (facts, open) in indexes {
            let index = change.facts.join(change.table, open.rel(), facts);
            (plan.consider(change, EntryMaker::new(index)))
                .map_err(|refusal| change.blame(facts, refusal))?;
        }
        for write in &mut plan.writes {
            let (facts, row) = (write.maker.facts, change.entries_in(&write.maker));
            write.reservation = (write.writer.reserve(row, &write.entries))
                .map_err(|refusal| change.blame(facts, refusal))?;
        }
        Ok(plan)
    }

    /// The indexes that get new entries or terms.
    #[inline]
    pub fn written(&self) -> impl Iterator<Item = &IndexFacts> {
        let termed = self.term_writes.iter().map(|write| write.facts);
        self.writes
            .iter()
            .map(|write| write.maker.facts)
            .chain(termed)
    }

    /// Takes in an index whose entries change, if they may.
    #[inline]
    fn admit(&mut self, change: &Change<'a>, maker: &EntryMaker<'a>) -> Result<(), Refusal> {
        if let Some(refusal) = refusal_of(maker.facts, Some(maker.rel)) {
            return Err(refusal);
        } else if !change.table.rolls_back_with(maker.rel) {
            return Err(Refusal::MovedTable);
        }
        // Even entering an index needs the note: older versions lack the new key.
        if maker.facts.may_hold_stale() {
            self.note = self.note.union(Mask::of(change.columns_of(maker.facts)));
        }
        Ok(())
    }

    fn consider(&mut self, change: &Change<'a>, maker: EntryMaker<'a>) -> Result<(), Refusal> {
        let facts = maker.facts;
        let [mut lost, mut gained] = change.entries(&maker, self.written().next().is_some())?;
        if let Some(kind) = facts.kind.terms().filter(|_| facts.refusal.is_none()) {
            let write = TermWrite::plan(change, &maker, kind, [lost.first(), gained.first()])?;
            if let Some(write) = write {
                self.admit(change, &maker)?;
                self.term_writes.push(write);
            }
            if serializable::is_running() && !gained.is_empty() {
                self.read_by_others.push((kind, maker.rel));
            }
            return Ok(());
        }
        lost.drop_common(&mut gained, COMPARE_LIMIT);
        if lost.is_empty() && gained.is_empty() {
            return Ok(());
        }
        self.admit(change, &maker)?;
        if facts.is_unique && !gained.is_empty() && executor_reports_conflicts() {
            return Err(Refusal::Replication);
        }
        let (row, is_noted) = (change.entries_in(&maker), change.note.meets(facts.mask));
        let writer = facts.kind.writer().ok_or(Refusal::Kind)?;
        writer.prepare(row, &lost, &gained, is_noted)?;
        let leaves_stale = !lost.is_empty() && facts.may_hold_stale();
        if gained.is_empty() {
            self.departures.extend(leaves_stale.then_some(facts));
        } else {
            self.writes.push(Write {
                maker,
                writer,
                entries: gained,
                reservation: None,
                is_reused: false,
                leaves_stale,
            });
        }
        Ok(())
    }
}
