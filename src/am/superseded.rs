//! What an index build owes to the older versions of a chain.
//!
//! A new index is hidden from the snapshots that see them. A rebuilt one is not,
//! nor is a BRIN summary: on heap all versions of a chain have one key. Here they
//! may not, so those builds get the older keys as well.

#![deny(unsafe_code)]

use crate::chain::Tid;
use crate::chain::page::Version;
use crate::index::cache::{self, TableFacts};
use crate::index::definition::Kind;
use crate::index::page::MAX_BTREE_ENTRY;
use crate::index::stale::{Judge, Setting};
use crate::pg::buffer::Pinned;
use crate::pg::catalog;
use crate::pg::datum::Values;
use crate::pg::error::{attempt, is_bad_value};
use crate::pg::relation::Rel;
use crate::pg::visibility::{Fate, Horizon};
use std::rc::Rc;

pub struct Superseded<'a> {
    table: Rel<'a>,
    index: Rel<'a>,
    /// `None` if the server hides the index from older snapshots.
    facts: Option<Rc<TableFacts>>,
    must_hide: bool,
}

impl<'a> Superseded<'a> {
    pub fn new(table: Rel<'a>, index: Rel<'a>, is_summary: bool) -> Self {
        let facts = (is_summary || catalog::is_being_rebuilt(index)).then(|| cache::facts(table));
        Self {
            table,
            index,
            facts,
            must_hide: false,
        }
    }

    /// Calls `emit` if the superseded version at `tid` needs an entry of its own.
    /// One for which no entry can be formed never had one: it is older than the index.
    pub fn offer(&mut self, page: &Pinned, tid: Tid, emit: impl FnOnce(&Values<'_>)) {
        let Some(facts) = self.facts.clone() else {
            return;
        };
        let Some(index) = facts
            .index(self.index.oid())
            .filter(|index| index.blocker.is_none())
        else {
            return;
        };
        if index.kind != Kind::Brin && !page.peek_note().meets(index.mask) {
            return;
        }
        let versions = self.versions_from(page, tid);
        let Some((&version, later)) = versions.split_first() else {
            return;
        };
        let judge = || Judge::new(self.table, &facts, index, self.index);
        let must_hide = judge().with_entry_of(
            tid.block,
            version,
            false,
            Setting::Unlocked,
            |former, entry, scratch| {
                let Some(entry) = entry else {
                    return false;
                };
                if index.kind != Kind::Brin {
                    let mut judge = judge();
                    let mut has_same_key = |later: &Version<'_>| {
                        let compare = |_: &_, own: Option<Values<'_>>, scratch: &_| {
                            own.is_some_and(|own| former.same_key(&own, &entry, scratch))
                        };
                        judge.with_entry_of(tid.block, *later, false, Setting::Unlocked, compare)
                            == Some(true)
                    };
                    if later.iter().any(&mut has_same_key) {
                        return false;
                    }
                }
                let size = || former.rel.form_key(&entry, tid, scratch).bytes().len();
                match index.kind {
                    // Two codes of one root might share a bucket, which is not allowed.
                    Kind::Hash => return true,
                    Kind::Btree
                        if attempt(is_bad_value, size)
                            .is_none_or(|size| size > MAX_BTREE_ENTRY) => {}
                    _ => scratch.outside(|| emit(&entry)),
                }
                false
            },
        );
        self.must_hide |= must_hide == Some(true);
    }

    /// The version at `tid` and those after it, without the dead.
    fn versions_from<'p>(&self, page: &'p Pinned, tid: Tid) -> Vec<Version<'p>> {
        let lock = page.share();
        let is_needed = |version: &Version<'_>| {
            version.offset == tid.offset
                || Horizon::of(self.table).fate(&lock, tid.block, *version) != Fate::Dead
        };
        let versions = lock.page().chain_from(lock.page().version(tid.offset));
        versions
            .filter(is_needed)
            .filter_map(|version| lock.keep(version.offset))
            .collect()
    }

    pub fn finish(self) {
        if self.must_hide {
            catalog::hide_from_older_snapshots(self.index);
        }
    }
}
