//! What a kind of index can show the checker.

use super::Damage;
use super::index_file::{Entry, Visitor};
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::Values;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use warm_format::index_page::IndexPage;
use warm_format::{Block, PAGE_SIZE, Tid};

pub enum Contents<'a> {
    Entries(Box<dyn Entries + 'a>),
    Summaries(Box<dyn Summaries + 'a>),
}

/// An index with an entry for each row.
pub trait Entries {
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

impl dyn Entries + '_ {
    /// Runs `work` under the lock of the entry's page, if the entry is still there.
    pub fn while_holding<R>(
        &self,
        rel: Rel<'_>,
        entry: Entry<'_>,
        work: impl FnOnce() -> R,
    ) -> Option<R> {
        let pinned = Pinned::read(rel, entry.block, Strategy::NORMAL);
        let lock = pinned.share();
        self.page(lock.bytes())?
            .items()
            .any(|item| item.key.same_bytes(entry.key) && item.tids().any(|tid| tid == entry.root))
            .then(work)
    }
}
