//! Deciding whether any version of a chain still needs an index entry.

use super::cache::{IndexFacts, TableFacts};
use super::code::Code;
use super::entry::Former;
use crate::pg::access::as_owner;
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::Values;
use crate::pg::local::Lent;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::{Row, RowReader};
use crate::pg::visibility::{Conflict, Fate, Horizon};
use warm_format::page::{Version, VersionId};
use warm_format::{Block, Tid};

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
    /// A uniqueness check has locked a leaf, and before that the TOAST table. The
    /// index has taken each version that it sees, so steady code does not fail on any.
    UniqueCheck,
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
        self.index.recover();
        let (index, scratch) = (&self.index, Scratch::enter());
        let row = self
            .reader
            .read(self.table, block, version, &self.facts.forms);
        let (code, columns) = (index.facts.code, &index.facts.columns);
        let can_tell = match setting {
            Setting::Unlocked => row.fetch_external(columns, &scratch),
            Setting::UniqueCheck => code <= Code::Steady && row.fetch_external(columns, &scratch),
            _ => code <= Code::Simple && !row.has_external(columns),
        };
        let form = || index.entry(row, &scratch);
        let entry = match code {
            _ if !can_tell => return None,
            _ if setting != Setting::Unlocked => form(),
            Code::User => as_owner(self.table, || index.attempt(form))?,
            _ if code <= Code::Zoned && is_live && index.facts.is_valid => form(),
            _ => index.attempt(form)?,
        };
        Some(look(index, entry, &scratch))
    }

    /// Whether a scan that came through `entry` to the chain at `root` gets `version`.
    ///
    /// Code that is not steady may compute another key than was written. Unless the
    /// index has that one too, this entry is the row's only one, as it would be on heap.
    pub fn serves(&mut self, root: Tid, version: Version<'_>, entry: &Values<'_>) -> bool {
        let table = self.table;
        let compare = |index: &Former<'_>, own: Option<Values<'_>>, scratch: &Scratch| {
            own.is_some_and(|own| {
                index.same_key(&own, entry, scratch)
                    || index.facts.code > Code::Steady
                        && index.facts.has_expressions()
                        && !index.is_witnessed(table, &own, root, scratch)
            })
        };
        self.with_entry_of(root.block, version, false, Setting::Unlocked, compare)
            .unwrap_or(true)
    }

    /// Whether `version` stands in the way of `entry` in a unique index, or may.
    pub fn conflicts(&mut self, block: Block, version: Version<'_>, entry: &Values<'_>) -> bool {
        let compare = |index: &Former<'_>, own: Option<Values<'_>>, scratch: &Scratch| {
            own.is_some_and(|own| index.equal_keys(&own, entry, scratch))
        };
        self.with_entry_of(block, version, false, Setting::UniqueCheck, compare)
            .unwrap_or(true)
    }

    /// Whether `version` is sure not to need `entry`.
    ///
    /// An expression's word is not enough: the index must hold what it computes.
    /// Even that convinces only of steady code: any other may compute a stale key.
    fn can_spare(
        &mut self,
        root: Tid,
        (version, is_live): (Version<'_>, bool),
        entry: &Values<'_>,
        setting: Setting,
    ) -> bool {
        let table = self.table;
        let compare = |index: &Former<'_>, own: Option<Values<'_>>, scratch: &Scratch| match own {
            None => true,
            Some(own) if index.same_key(&own, entry, scratch) => false,
            Some(_) if !index.facts.has_expressions() => true,
            Some(own) => {
                setting == Setting::Unlocked && index.is_witnessed(table, &own, root, scratch)
            }
        };
        self.index.facts.code <= Code::Zoned
            && self.with_entry_of(root.block, version, is_live, setting, compare) == Some(true)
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
        let mut versions = versions.into_iter();
        versions
            .all(|version| self.can_spare(root, version, entry, setting))
            .then_some(proof)
    }

    /// Reads the page, and examines.
    pub fn examine_at(&mut self, root: Tid, entry: &Values<'_>) -> Option<Proof> {
        let page = Pinned::read(self.table, root.block, Strategy::NORMAL);
        self.examine(&page, root, entry, Setting::Unlocked)
    }
}
