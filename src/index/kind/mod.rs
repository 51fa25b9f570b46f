//! What we ask of a kind of index.
//!
//! Whatever a kind leaves out has the answer that is safe for one that we know nothing about: a
//! change to its entries makes the update ordinary, so it never holds a stale one.

mod equality;
mod scan;
mod sweep;
mod terms;
mod write;

use super::entry::EntrySet;
use super::facts::OpenIndex;
pub use crate::pg::Scanned;
use crate::pg::{Scratch, Values};
use crate::untrusted::Contents;
pub use equality::{Equality, Likeness, Matching};
pub use scan::Scan;
pub use sweep::{Deleter, Sweep};
pub use terms::{HoldsTerms, Postings, Thin};
use warm_format::Tid;
pub use write::{Reservation, Unique, Write, Written};

#[derive(Clone, Copy)]
pub struct Kind {
    pub upkeep: Upkeep,
    /// An entry holds the values that the index is given.
    pub stores_given: bool,
    /// Otherwise the entries for those values, if we can tell them.
    pub encode: Option<for<'a> fn(OpenIndex<'a>, Values<'a>) -> EntrySet<'a>>,
    /// Without it, keys are equal if their bytes are.
    pub equality: Option<&'static dyn Equality>,
    pub unique: Option<&'static dyn Unique>,
    /// A rebuild can give a chain's older keys entries of their own.
    pub rebuilds_older_keys: bool,
    /// Its operators raise an error on some values that it takes, and for which it has an answer.
    pub has_failing_operators: bool,
    /// Reads the index for the checker, without trusting its pages.
    pub check: Option<for<'a> fn(OpenIndex<'a>) -> Contents<'a>>,
}

/// What a WARM update that changes a row's entries does to the index.
#[derive(Clone, Copy)]
pub enum Upkeep {
    /// There is no such update.
    Unknown,
    /// It widens a summary, which is then lossy but not wrong.
    Summaries(&'static dyn Write),
    /// It adds entries and leaves stale ones.
    Entries(&'static dyn HoldsStale),
    /// It adds the terms that are new, and leaves stale ones. A version's entry is what the index is given.
    Terms(&'static dyn HoldsTerms),
}

/// All that it takes to live with stale entries.
pub trait HoldsStale: Write + Scan + Sweep {
    /// Whether the index holds `entry` under `root`; `None` if that can't be told.
    /// No buffer may be locked.
    fn holds(
        &self,
        index: OpenIndex<'_>,
        entry: &Values<'_>,
        root: Tid,
        _: &Scratch,
    ) -> Option<bool>;
}

impl Kind {
    /// SP-GiST and every extension's index. It is skipped while what it is given stays the same.
    pub const OPAQUE: Self = Self {
        upkeep: Upkeep::Unknown,
        stores_given: false,
        encode: None,
        equality: None,
        unique: None,
        rebuilds_older_keys: false,
        has_failing_operators: false,
        check: None,
    };

    #[inline]
    pub fn writer(&self) -> Option<&'static dyn Write> {
        match self.upkeep {
            Upkeep::Unknown | Upkeep::Terms(_) => None,
            Upkeep::Summaries(kind) => Some(kind),
            Upkeep::Entries(kind) => Some(kind),
        }
    }

    #[inline]
    pub fn stale(&self) -> Option<&'static dyn HoldsStale> {
        match self.upkeep {
            Upkeep::Entries(kind) => Some(kind),
            _ => None,
        }
    }

    #[inline]
    pub fn terms(&self) -> Option<&'static dyn HoldsTerms> {
        match self.upkeep {
            Upkeep::Terms(kind) => Some(kind),
            _ => None,
        }
    }

    /// Whether a WARM update can change its entries.
    #[inline]
    pub fn is_known(&self) -> bool {
        !matches!(self.upkeep, Upkeep::Unknown)
    }

    /// What a new row costs it, in writes to a btree. Several terms or a search cost several.
    pub fn writes(&self) -> usize {
        match self.upkeep {
            Upkeep::Summaries(_) => 0,
            Upkeep::Entries(_) => 1,
            Upkeep::Terms(_) | Upkeep::Unknown => 8,
        }
    }

    pub fn summarises(&self) -> bool {
        matches!(self.upkeep, Upkeep::Summaries(_))
    }
}
