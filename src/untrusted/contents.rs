//! What a kind of index can show the checker.

use super::{Damage, Entry, Flaw, Visitor};
use crate::pg::{Growing, Rel, Scratch, Value, Values};
use warm_format::{Block, IndexPage, PAGE_SIZE, Tid};

pub enum Contents<'a> {
    Entries(Box<dyn Entries + 'a>),
    Summaries(Box<dyn Summaries + 'a>),
    Terms(Box<dyn Terms + 'a>),
}

/// Two entries have one key and one root.
pub const REPEATED: Flaw = "an entry is there twice";

/// An index with an entry for each row.
pub trait Entries {
    /// Finds the first place where the index, taken alone, is wrong in a way that a walk passes over.
    fn verify_shape(&self) -> Result<(), Damage> {
        Ok(())
    }

    /// Shows `visit` the entries, with no buffer locked. Beside writers, one may
    /// have gone by then, be missed or be shown twice.
    fn walk(&self, visit: Visitor<'_>) -> Result<(), Damage>;

    /// Shows `visit` the entries for `root` whose key equals that of `entry`. One
    /// that exists all the while is not missed.
    fn find(&self, entry: &Values<'_>, root: Tid, visit: Visitor<'_>) -> Result<(), Damage>;

    /// `None` unless the page still holds entries.
    fn page<'p>(&self, bytes: &'p [u8; PAGE_SIZE]) -> Option<IndexPage<'p>>;
}

/// Whether a scan for these values would read a block.
pub type Covers<'c> = &'c dyn Fn(&Values<'_>, &Scratch) -> bool;

/// An index that summarises ranges of blocks.
pub trait Summaries {
    /// Shows `look` the summary of `block`, unless scans read that block in any case.
    fn with_summary(&self, block: Block, look: &mut dyn FnMut(Covers<'_>)) -> Result<(), Damage>;
}

/// One of the things under which an index lists a row.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    /// The index's column.
    pub at: usize,
    /// Tells apart the kinds of term that have no value.
    pub category: u8,
    pub value: Option<Value<'a>>,
}

impl<'a> Term<'a> {
    /// Whether it is the `other`, which has no value.
    #[inline]
    pub fn is(self, other: Term<'_>) -> bool {
        (self.at, self.category) == (other.at, other.category)
    }

    /// Its column and category, and its value as a word or as bytes.
    #[inline]
    pub fn content(self, scratch: &'a Scratch) -> (u16, u64, &'a [u8]) {
        let kind = (self.at as u16) << 8 | u16::from(self.category);
        match self.value.map(|value| value.word().ok_or(value)) {
            None => (kind, 0, &[]),
            Some(Ok(word)) => (kind, word, &[]),
            Some(Err(value)) => (kind, 0, value.content(scratch)),
        }
    }
}

/// Takes a term, and some of the roots that are listed under it. Returns whether the term is known to
/// be sound, because one of those rows has the same bytes.
pub type TermVisitor<'v> = &'v mut dyn FnMut(Term<'_>, &[Tid]) -> bool;

/// An index that lists a row under terms which its operator classes derive.
pub trait Terms {
    fn of_row<'s>(&'s self, given: &Values<'s>, scratch: &'s Scratch) -> Growing<Term<'s>>;

    /// Whether two values of column `at` are one term, though their bytes differ.
    fn equal(&self, at: usize, a: Value<'_>, b: Value<'_>, scratch: &Scratch) -> bool;

    /// Whether a sound index shows each entry once, even beside writers.
    fn lists_once(&self) -> bool {
        false
    }

    /// Shows `visit` the entries, with no buffer locked. One that exists all the while is not
    /// missed.
    fn walk(&self, visit: TermVisitor<'_>) -> Result<(), Damage>;
}

impl dyn Entries + '_ {
    /// Runs `work` under the lock of the entry's page, if the entry is still there.
    pub fn while_holding<R>(
        &self,
        rel: Rel<'_>,
        entry: Entry<'_>,
        work: impl FnOnce() -> R,
    ) -> Option<R> {
        let pinned = rel.pin(entry.block);
        let lock = pinned.share();
        self.page(lock.bytes())?
            .items()
            .any(|item| {
                item.key.same_bytes(entry.item.key) && item.tids().any(|tid| tid == entry.root)
            })
            .then(work)
    }
}
