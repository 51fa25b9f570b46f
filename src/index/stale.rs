//! Deciding whether any version of a chain still needs an index entry.

use super::cache::{IndexFacts, TableFacts};
use super::definition::Code;
use super::entry::Former;
use crate::chain::page::{Version, VersionId};
use crate::chain::{Block, Tid};
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::Values;
use crate::pg::error::{attempt, is_bad_value};
use crate::pg::local::Lent;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::{Row, RowReader};
use crate::pg::visibility::{Conflict, Fate, Horizon};

/// That no version needs an entry, for as long as its chain ends as it did.
///
/// An updater extends the chain first, and only then looks for an entry to
/// reuse, under the leaf's lock. So whoever holds that lock and finds the chain's
/// end unchanged may delete the entry.
#[derive(Clone, Copy)]
pub struct Proof {
    pub tail: Option<VersionId>,
    pub conflict: Conflict,
}

/// What the caller's locks allow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    /// Anything.
    Unlocked,
    /// An index page is locked: no TOAST, and no code that can fail.
    IndexLocked,
    /// The same, and dead versions count until they are pruned: VACUUM's
    /// deletions rely on pruning to have warned the standbys.
    BulkDelete,
}

/// Forms one index's entries for versions that need not be visible to us.
pub struct Judge<'a> {
    pub table: Rel<'a>,
    pub facts: &'a TableFacts,
    pub index: Former<'a>,
    reader: Lent<'a, RowReader>,
}

impl<'a> Judge<'a> {
    /// Call this before locking any buffer.
    pub fn new(table: Rel<'a>, facts: &'a TableFacts, index: &'a IndexFacts, rel: Rel<'a>) -> Self {
        Self {
            table,
            facts,
            index: Former::new(index, rel),
            reader: facts.readers.lend(|| RowReader::new(table)),
        }
    }

    /// The row in a version on a pinned page.
    #[inline]
    pub fn row<'r>(&'r mut self, block: Block, version: Version<'r>) -> Row<'r> {
        self.reader
            .read(self.table, block, version, &self.facts.forms)
    }

    /// Shows `look` the entry of a version on a pinned, unlocked page, if it has
    /// one. `None` if that cannot be told here, or at all.
    ///
    /// A version that is not known to be live may be older than the index, or
    /// about to be rejected by it, so an expression may fail on it.
    pub fn with_entry_of<R>(
        &mut self,
        block: Block,
        version: Version<'_>,
        is_live: bool,
        setting: Setting,
        look: impl FnOnce(&Former<'a>, Option<Values<'_>>, &Scratch) -> R,
    ) -> Option<R> {
        let (index, scratch) = (&self.index, Scratch::enter());
        let row = self
            .reader
            .read(self.table, block, version, &self.facts.forms);
        let (code, columns) = (index.facts.code, &index.facts.columns);
        let can_tell = match setting {
            Setting::Unlocked => code < Code::User && row.fetch_external(columns, &scratch),
            _ => code <= Code::Simple && !row.has_external(columns),
        };
        let entry = match code {
            _ if !can_tell => return None,
            Code::BuiltIn if !(is_live && index.facts.is_valid) => {
                attempt(is_bad_value, || index.entry(row, &scratch))?
            }
            _ => index.entry(row, &scratch),
        };
        Some(look(index, entry, &scratch))
    }

    /// Whether `version` has the key of `entry`, or may have.
    pub fn may_need(
        &mut self,
        block: Block,
        version: Version<'_>,
        is_live: bool,
        entry: &Values<'_>,
        setting: Setting,
    ) -> bool {
        let compare = |index: &Former<'_>, own: Option<Values<'_>>, scratch: &Scratch| {
            own.is_some_and(|own| index.same_key(&own, entry, scratch))
        };
        self.with_entry_of(block, version, is_live, setting, compare)
            .unwrap_or(true)
    }

    /// Proves that the chain at `root` of the pinned `page` does not need `entry`.
    pub fn examine(
        &mut self,
        page: &Pinned,
        root: Tid,
        entry: &Values<'_>,
        setting: Setting,
    ) -> Option<Proof> {
        let mut proof = Proof {
            tail: None,
            conflict: Conflict::default(),
        };
        let mut versions = Vec::new();
        {
            let lock = page.share();
            for version in lock.page().chain(root.offset) {
                proof.tail = Some(version.id());
                match Horizon::of(self.table).fate(&lock, root.block, version) {
                    Fate::Dead if setting != Setting::BulkDelete => {
                        proof.conflict.add_dead(version)
                    }
                    fate => versions.push((lock.keep(version.offset)?, fate.is_live())),
                }
            }
            if !versions.is_empty() && !lock.page().note().meets(self.index.facts.mask) {
                return None;
            }
        }
        let is_needed = versions
            .into_iter()
            .any(|(version, is_live)| self.may_need(root.block, version, is_live, entry, setting));
        (!is_needed).then_some(proof)
    }

    /// Reads the page, and examines.
    pub fn examine_at(&mut self, root: Tid, entry: &Values<'_>) -> Option<Proof> {
        let page = Pinned::read(self.table, root.block, Strategy::NORMAL);
        self.examine(&page, root, entry, Setting::Unlocked)
    }
}
