//! UPDATE: heap updates, and the new version is linked into the old one's chain.
//!
//! Until the note is written no index has been touched, so we can give up and leave them all to
//! the executor. An error at any point rolls the transaction back, and leaves at worst a chain
//! with a dead last version.

mod count;
pub mod keep;
mod link;
mod path;
mod terms;

use super::room::{self, Event};
use super::{explain, scan};
use crate::index::{Refusal, TableFacts, Written};
use crate::pg::compat::{uncount_hot_update, update_indexes};
use crate::pg::{Maskable, Open, Pinned, Rel, Row, Scratch, Server, in_no_chain, stored_alike};
use crate::stats::Counter;
use crate::testing;
use link::LinkPredictor;
pub use path::{COMPARE_LIMIT, changed_columns, gains_nothing, is_plain_index, refusal_of};
use path::{Change, Plan, Write};
use pgrx::pg_sys::{CommandId, Oid};
use std::cell::{Cell, OnceCell};
use warm_format::{Column, Mask, Tid};
use warm_protocol::signals::EntryName;
use warm_protocol::update;

/// The columns whose change heap may overlook in the next update, and so link it.
#[inline]
pub fn columns_to_mask(facts: &TableFacts) -> Option<&Maskable> {
    let pays = LinkPredictor::of(facts).is_good() && !testing::is_disabled("masked_columns");
    (pays && path::check_table(facts).is_ok()).then_some(&facts.cheap_columns)
}

/// Whether heap can go ahead with nothing prepared. This calls no server code.
#[inline]
pub fn is_plain(facts: &TableFacts) -> bool {
    !LinkPredictor::of(facts).is_good() && room::is_idle(facts)
}

/// The executor would pass over an index that it has not opened, and say nothing.
pub fn assert_open(facts: &TableFacts) {
    let is_open = |oid| Open::unlocked(oid).is_none_or(|open| open.rel().is_open_elsewhere());
    let mut valid = facts.indexes.iter().filter(|index| index.is_valid);
    assert!(
        valid.all(|index| is_open(index.oid)),
        "an index is not open"
    );
}

/// An update that heap has made.
pub struct Update<'a> {
    pub table: Rel<'a>,
    pub facts: &'a TableFacts,
    pub old: Tid,
    pub new: Tid,
    pub new_row: Row<'a>,
    /// The columns that heap was not shown.
    pub masked: &'a [Column],
    /// The indexes that heap wants written: all, unless it has linked the versions.
    pub asked: update_indexes::Type,
    /// Has the executor open the table's indexes, if it has put that off.
    pub open_all: fn(Rel<'_>),
    pub command: CommandId,
    /// The index that has stopped the latest attempt, if one has.
    pub blocker: Cell<Option<Oid>>,
}

impl Update<'_> {
    /// Returns the indexes that are left to the executor.
    #[inline]
    pub fn finish(&self) -> update_indexes::Type {
        let is_hot = self.asked != update_indexes::ALL && self.masked.is_empty();
        let outcome = if is_hot {
            Ok(self.asked)
        } else if self.old.block != self.new.block {
            path::check_table(self.facts).and(Err(Refusal::PageFull))
        } else {
            self.on_one_page()
        };
        let event = match outcome {
            _ if self.old.block != self.new.block => Event::Moved,
            Ok(_) if is_hot => room::after_hot_update(self.table, self.facts, self.new),
            Ok(_) => Event::Stayed,
            Err(_) => Event::StayedInVain,
        };
        room::after_update(self.table, self.facts, self.old, event);
        outcome.unwrap_or_else(|refusal| {
            self.facts.counters.add(refusal.counter(), 1);
            self.explain(Some((refusal, self.blocker.get())));
            update_indexes::ALL
        })
    }

    #[inline]
    fn explain(&self, reason: Option<explain::Reason>) {
        if explain::is_on() {
            explain::count_update(self.command, self.table.oid(), reason);
        }
    }

    fn on_one_page(&self) -> Result<update_indexes::Type, Refusal> {
        let (table, facts, old) = (self.table, self.facts, self.old);
        let is_linked = self.asked != update_indexes::ALL;
        let allowed = path::check_table(facts);
        if !is_linked {
            allowed?;
        }
        let page = scan::pin_again(table, old.block);
        let (old_version, root, note) = {
            let lock = page.share();
            (
                lock.keep(old.offset),
                lock.page().root_of(old.offset, scan::last_root()),
                lock.page().note(),
            )
        };
        let (Some(old_version), Some(offset)) = (old_version, root) else {
            in_no_chain(table, old)
        };
        let mut reader = facts.reader(table);
        let old_row = reader.read(old.block, old_version);

        let (predictor, scratch) = (LinkPredictor::of(facts), Scratch::enter());
        let columns = changed_columns(facts, old_row, self.new_row);
        if is_linked {
            let is_alike =
                |&column: &Column| stored_alike(old_row.get(column), self.new_row.get(column));
            if !self.masked.iter().any(|&column| columns.contains(column))
                && self.masked.iter().all(is_alike)
            {
                predictor.saw_hot();
                return Ok(self.asked);
            }
            uncount_hot_update(table);
        }

        let change = Change {
            table,
            facts,
            root: Tid { offset, ..old },
            note,
            old: old_row,
            new: self.new_row,
            columns,
            scratch: &scratch,
            blocker: &self.blocker,
            toast: OnceCell::new(),
        };
        let mut outcome = allowed.and_then(|()| self.make_warm(&change, &page));
        if is_linked && let Err(refusal) = outcome {
            link::unlink(table, &page, (old, self.new));
            predictor.saw_unlink();
            // An earlier entry with the new key can go only while no version has that key.
            if refusal == Refusal::EntryClash {
                change.blocker.set(None);
                outcome = self.make_warm(&change, &page);
            }
        }
        if let Some(index) = change.blocker.get().and_then(|oid| facts.index(oid)) {
            index.counters.add(Counter::Blocked, 1);
        }
        outcome.inspect(|_| {
            predictor.saw_warm();
            self.explain(None);
        })
    }

    fn make_warm(
        &self,
        change: &Change<'_>,
        page: &Pinned,
    ) -> Result<update_indexes::Type, Refusal> {
        let indexes = change.open_indexes(self.open_all)?;
        let plan = &mut Plan::make(change, &indexes)?;
        let (note, versions) = (plan.note, (self.old, self.new));
        testing::reach("update_before_link");
        let warm = Warm {
            change,
            page,
            versions,
            plan,
        };
        update::run(warm, self.facts.signals, self.old.block, note)
    }
}

/// An update that is ready for its link.
struct Warm<'w, 'c, 'p> {
    change: &'w Change<'c>,
    page: &'w Pinned,
    versions: (Tid, Tid),
    plan: &'w mut Plan<'p>,
}

impl update::Update for Warm<'_, '_, '_> {
    type Refusal = Refusal;
    /// The indexes that are left to the executor.
    type Written = update_indexes::Type;

    #[inline]
    fn link(&mut self, note: Mask, stamp: impl FnOnce()) -> Result<(), Refusal> {
        link::link(self.change, self.page, self.versions, note, stamp)?;
        testing::reach("update_before_insert");
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = EntryName> {
        let Change { root, scratch, .. } = *self.change;
        let terms = (self.plan.term_writes.iter()).flat_map(|write| write.names(self.change));
        (self.plan.writes.iter())
            .filter(|write| write.maker.facts.may_hold_stale())
            .flat_map(move |Write { maker, entries, .. }| {
                entries
                    .iter()
                    .map(move |entry| maker.name_of(entry, root, scratch))
            })
            .chain(terms)
    }

    #[inline]
    fn write(self) -> Self::Written {
        let (change, plan, mut left) = (self.change, self.plan, update_indexes::NONE);
        // No page stays reserved while a uniqueness check waits for somebody.
        for write in &mut plan.writes {
            let reserved = write.reservation.take();
            if let Some(reserved) =
                update::reusable::<Server, _>(|| reserved.filter(|it| it.has_entry))
            {
                (write.maker.rel).check_serializable_readers(reserved.page.block());
                write.is_reused = true;
            }
        }
        for write in plan.writes.iter().filter(|write| !write.is_reused) {
            let row = change.entries_in(&write.maker);
            for entry in write.entries.iter() {
                if write.writer.write(row, entry, change.new) == Written::LeftToExecutor {
                    left = update_indexes::SUMMARIZING.expect("the kind has asked whether it can");
                }
            }
        }
        plan.term_writes
            .iter()
            .for_each(|write| write.write(change));
        // A reader that comes any later finds the new version, through its terms and its link.
        (plan.read_by_others.iter()).for_each(|&(kind, index)| kind.meet_readers(index));
        count::warm_update(change, plan);
        left
    }
}
