//! Giving a row new entries under its root.

use super::Matching;
use crate::index::{OpenIndex, Refusal, RowEntries};
use crate::pg::lock_order::Held;
use crate::pg::{Pinned, Rel, Row, Values};
use warm_format::Tid;

/// An index page that stays pinned from an update's look at it until its link.
pub struct Reservation {
    pub page: Pinned,
    /// The row has the new entry already.
    pub has_entry: bool,
    pub _held: Held,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Written {
    Done,
    /// The executor is to write the summarising indexes.
    LeftToExecutor,
}

/// The steps of an update, in their order.
pub trait Write {
    /// What in the index's own pages keeps it from being given stale entries.
    fn refusal(&self, _rel: Rel<'_>, _matching: &[Matching]) -> Option<Refusal> {
        None
    }

    /// Whether the row can lose some entries and gain others.
    /// Unless its page `is_noted` for this index, it has no stale one yet.
    fn prepare(
        &self,
        _row: RowEntries<'_>,
        _lost: &[Values<'_>],
        _gained: &[Values<'_>],
        _is_noted: bool,
    ) -> Result<(), Refusal> {
        Ok(())
    }

    /// Just before the link, when nothing is left that could wait for a lock.
    fn reserve(
        &self,
        _row: RowEntries<'_>,
        _gained: &[Values<'_>],
    ) -> Result<Option<Reservation>, Refusal> {
        Ok(None)
    }

    /// After the link: makes sure that the row has `entry`, which is one of `new`'s, once.
    fn write(&self, row: RowEntries<'_>, entry: &Values<'_>, new: Row<'_>) -> Written;

    /// The executor is about to insert `entry` into a partial index that is not unique. Rows
    /// that leave such an index add nothing to it, so this is the chance to delete their entries
    /// before it grows. True if the entry is in, as well.
    fn insert_tidily(&self, _index: OpenIndex<'_>, _entry: &Values<'_>, _root: Tid) -> bool {
        false
    }
}

/// What a uniqueness check needs. No buffer may be locked.
pub trait Unique {
    /// The roots that a check of `entry` is likely to meet, and whether they are sure to be all.
    fn rivals(&self, row: RowEntries<'_>, entry: &Values<'_>) -> (Vec<Tid>, bool);

    /// Deletes the row's entry with a key equal to that of `entry`, if it is in the way
    /// and stale. False if it stays in the way.
    fn make_way(&self, row: RowEntries<'_>, entry: &Values<'_>) -> bool;
}
