//! Reading tables and indexes that may be damaged.
//!
//! The server's code trusts a page. So none of it sees a version or an entry
//! before that has been verified here, and indexes are walked and searched by code
//! of our own, whose every loop has a bound.

mod columns;
mod contents;
mod index_file;
pub mod structure;
mod table;

pub use columns::*;
pub use contents::*;
pub use index_file::*;
pub use table::*;

use warm_format::{Block, Offset};

/// What is wrong, in words that hold no value of any column.
pub type Flaw = &'static str;

pub const UNREADABLE: Flaw =
    "the server cannot read the page, or finds its checksum or header invalid";

/// A place that cannot be read.
#[derive(Clone, Copy, Debug)]
pub struct Damage {
    pub block: Block,
    /// `None` for the page as a whole.
    pub offset: Option<Offset>,
    pub flaw: Flaw,
}

impl Damage {
    pub fn of_page(block: Block, flaw: Flaw) -> Self {
        Self {
            block,
            offset: None,
            flaw,
        }
    }

    pub fn at(block: Block, offset: Offset, flaw: Flaw) -> Self {
        Self {
            block,
            offset: Some(offset),
            flaw,
        }
    }

    /// Passes if `holds` of the page.
    pub fn unless(holds: bool, block: Block, flaw: Flaw) -> Result<(), Self> {
        holds.then_some(()).ok_or(Self::of_page(block, flaw))
    }

    pub fn raise(self, relation: crate::pg::Rel<'_>) -> ! {
        let Self { block, flaw, .. } = self;
        let message = format!("block {block} of \"{relation}\" is damaged: {flaw}");
        crate::pg::corrupted(message)
    }
}

/// Passes if `holds`.
pub fn require(holds: bool, otherwise: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(otherwise) }
}
