//! What we ask of a kind of index.
//!
//! Every default is the safe answer for a kind that we know nothing about: a change
//! to its entry makes the update ordinary, so it never holds a stale one.

#![allow(unsafe_code, reason = "it takes raw pointers")]

use super::entry::RowEntries;
use super::facts::OpenIndex;
use super::refusal::Refusal;
use super::stale::Proof;
use crate::catalog::definition::Definition;
use crate::pg::buffer::Pinned;
use crate::pg::datum::{Value, Values};
use crate::pg::lock_order::Held;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::Row;
use crate::vetting::contents::Contents;
use pgrx::pg_sys::{self, IndexScanDesc};
use warm_format::index_page::{Key, ReadPage};
use warm_format::{Block, Tid};

/// What a WARM update that changes a row's entry does to the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Upkeep {
    /// There is no such update.
    Unknown,
    /// It widens a summary, which is then lossy but not wrong.
    Summaries,
    /// It adds an entry and leaves a stale one, which scans and VACUUM must handle.
    Entries,
}

/// A kind's fixed properties.
#[derive(Clone, Copy)]
pub struct Traits {
    pub upkeep: Upkeep,
    /// An entry holds the values that the index is given.
    pub stores_given: bool,
    /// A rebuild can give a chain's older keys entries of their own.
    pub rebuilds_older_keys: bool,
    /// Its scans owe no order, and can be [aimed](Kind::aim).
    pub can_detour: bool,
    /// A bulk deletion may be given the result of the one before. Otherwise it may take
    /// that to mean that nothing has been written since, as GIN does of its pending list.
    pub resumes_bulk_delete: bool,
    /// How to read the page of an entry that a bulk deletion asks about.
    pub read_page: Option<ReadPage>,
}

impl Traits {
    pub const UNKNOWN: Self = Self {
        upkeep: Upkeep::Unknown,
        stores_given: false,
        rebuilds_older_keys: false,
        can_detour: false,
        resumes_bulk_delete: false,
        read_page: None,
    };
}

/// How two values of a key column are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// Equal values always have the same bytes.
    Bytes,
    /// By the operator class.
    Equality,
    /// DDL could make two keys of one root equal, so their bytes tell them apart.
    BytesDespiteEquality,
}

/// How the value in an entry resembles the one that the index was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Exact,
    /// It may be another row's, with more or fewer trailing blanks.
    ButForBlanks,
    /// It may be another row's, which is only equal.
    Unknown,
}

/// The entry that a scan stands on.
#[derive(Clone, Copy)]
pub enum Scanned<'a> {
    /// A copy, and the page that it came from.
    Key(Key<'a>, Block),
    /// Its one column, passed by value.
    Word(u64),
}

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

/// Who collects entries for deletion outside a bulk deletion.
#[derive(Clone, Copy)]
pub enum Collector {
    /// It holds no lock, and deletes only when that pays.
    Scan,
    /// VACUUM: it adds under the page's lock, and deletes all that it can.
    Sweep,
}

/// Entries of one index that may be stale, and are to be deleted if they are.
pub trait Deleter {
    /// Without a `proof` the entry is yet to be examined.
    fn add(&mut self, index: OpenIndex<'_>, entry: Scanned<'_>, root: Tid, proof: Option<Proof>);

    fn is_empty(&self) -> bool;

    /// The memory that its entries take.
    fn bytes(&self) -> usize;

    /// Returns how many went. No buffer may be locked.
    fn run(&mut self, index: OpenIndex<'_>) -> usize;
}

pub trait Kind: Sync {
    fn traits(&self) -> Traits {
        Traits::UNKNOWN
    }

    /// For each key column.
    fn matching(&self, definition: &Definition, _rel: Rel<'_>) -> Vec<Matching> {
        vec![Matching::Bytes; definition.key_count()]
    }

    /// For key column `at`, which is compared by `matching`.
    fn likeness(&self, _rel: Rel<'_>, _at: usize, matching: Matching) -> Likeness {
        match matching {
            Matching::Bytes => Likeness::Exact,
            _ => Likeness::Unknown,
        }
    }

    /// What in the index's own pages keeps it from being given stale entries.
    fn refusal(&self, _rel: Rel<'_>, _matching: &[Matching]) -> Option<Refusal> {
        None
    }

    // Entries

    /// The entry for what the index is given, if it gets one. Not asked of a kind that
    /// stores what it is given.
    fn encode<'a>(&self, _index: OpenIndex<'a>, given: Values<'a>) -> Option<Values<'a>> {
        Some(given)
    }

    /// Whether the operator class of key column `at` calls two values equal.
    fn equal(&self, _rel: Rel<'_>, _at: usize, _a: Value<'_>, _b: Value<'_>) -> bool {
        false
    }

    /// Whether the index holds `entry` under `root`; `None` if that can't be told.
    /// No buffer may be locked.
    fn holds(
        &self,
        _index: OpenIndex<'_>,
        _entry: &Values<'_>,
        _root: Tid,
        _: &Scratch,
    ) -> Option<bool> {
        None
    }

    // Updates

    /// Before the link: whether the row can go from `old` to `new`, which differ.
    /// Unless its page `is_noted` for this index, it has no entry but `old`.
    fn prepare(
        &self,
        _row: RowEntries<'_>,
        _old: Option<&Values<'_>>,
        _new: Option<&Values<'_>>,
        _is_noted: bool,
    ) -> Result<(), Refusal> {
        Err(Refusal::Kind)
    }

    /// Just before the link, when nothing is left that could wait for a lock.
    fn reserve(
        &self,
        _row: RowEntries<'_>,
        _new: &Values<'_>,
    ) -> Result<Option<Reservation>, Refusal> {
        Ok(None)
    }

    /// After the link: makes sure that the row has `entry`, which is that of `new`, once.
    fn write(&self, row: RowEntries<'_>, _entry: &Values<'_>, new: Row<'_>) -> Written {
        row.maker
            .rel
            .insert(row.maker.table, &row.given(new), row.root, row.scratch);
        Written::Done
    }

    /// Deletes the row's entry with a key equal to that of `entry`, if it is in the way
    /// and stale. False if it stays in the way.
    fn make_way(&self, _row: RowEntries<'_>, _entry: &Values<'_>) -> bool {
        false
    }

    /// The roots that a uniqueness check of `entry` is likely to meet. No buffer may be locked.
    fn rivals(&self, _row: RowEntries<'_>, _entry: &Values<'_>) -> Vec<Tid> {
        Vec::new()
    }

    /// The executor is about to insert `entry` into a partial index that is not unique. Rows
    /// that leave such an index add nothing to it, so this is the chance to delete their entries
    /// before it grows. True if the entry is in, as well.
    fn insert_tidily(&self, _index: OpenIndex<'_>, _entry: &Values<'_>, _root: Tid) -> bool {
        false
    }

    // Scans of an index that may hold stale entries

    /// Makes the scan able to tell its entries.
    ///
    /// # Safety
    /// `scan` must be of this kind, and have returned nothing since its rescan. The caller's frames
    /// must hold nothing to drop.
    unsafe fn begin_scan(&self, _scan: IndexScanDesc) {}

    /// # Safety
    /// `scan` must have been [begun](Self::begin_scan), and stand on one entry for `'a`.
    unsafe fn scanned<'a>(&self, _scan: IndexScanDesc) -> Option<Scanned<'a>> {
        None
    }

    /// Makes [`Self::scanned`] give the one entry that the scan's keys ask for, without
    /// reading the index. False if no row can match.
    ///
    /// # Safety
    /// `scan` must be of this kind, and have been given its keys.
    unsafe fn aim(&self, _scan: IndexScanDesc) -> bool {
        false
    }

    /// Lets go of the pages that would keep the scan's [deleter](Self::deleter) out.
    ///
    /// # Safety
    /// `scan` must be of this kind, and be asked for no more entries.
    unsafe fn unpin(&self, _scan: IndexScanDesc) {}

    /// Comes before the index's own end of a scan that was [begun](Self::begin_scan), and raises
    /// no error.
    ///
    /// # Safety
    /// As for [`Self::unpin`].
    unsafe fn end_scan(&self, _scan: IndexScanDesc) {}

    // Deletion

    fn deleter(&self, _for: Collector) -> Option<Box<dyn Deleter>> {
        None
    }

    /// The table's say in a deletion pass of the index's own.
    ///
    /// # Safety
    /// `operation` must be the running one, and `ask_heap` hand it to heap.
    unsafe fn choose_deletions(
        &self,
        _operation: *mut pg_sys::TM_IndexDeleteOp,
        ask_heap: &dyn Fn() -> pg_sys::TransactionId,
    ) -> pg_sys::TransactionId {
        ask_heap()
    }

    // Checks

    /// Reads the index without trusting its pages.
    fn contents<'a>(&self, _index: OpenIndex<'a>) -> Option<Contents<'a>> {
        None
    }
}
