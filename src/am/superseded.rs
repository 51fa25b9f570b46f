//! What an index build owes to the older versions of a chain.
//!
//! A new index is hidden from the snapshots that see them. A rebuilt one is not,
//! nor is a BRIN summary: on heap all versions of a chain have one key. Here they
//! may not, so those builds get the older keys as well.

#![deny(unsafe_code)]

use crate::index::cache::{self, TableFacts};
use crate::index::definition::Kind;
use crate::index::stale::{Judge, Setting};
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::catalog;
use crate::pg::datum::Values;
use crate::pg::relation::Rel;
use crate::pg::visibility::{Fate, Horizon, unsettled_blocks};
use std::rc::Rc;
use warm_format::Tid;
use warm_format::page::Version;

/// Whether some snapshot may see a version that does not end its chain. The table
/// must be locked against writers.
pub fn exist_in(table: Rel<'_>) -> bool {
    unsettled_blocks(table).any(|block| {
        let pinned = Pinned::read(table, block, Strategy::NORMAL);
        let lock = pinned.share();
        let mut versions =
            (1..=lock.page().last_offset()).filter_map(|offset| lock.page().version(offset));
        versions.any(|version| {
            version.is_hot_updated()
                && matches!(
                    Horizon::of(table).fate(&lock, block, version),
                    Fate::Deleting | Fate::RecentlyDead
                )
        })
    })
}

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
            .filter(|index| index.chains_may_vary())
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
                let mut judge = judge();
                for later in later.iter().filter(|_| index.kind != Kind::Brin) {
                    let compare = |_: &_, own: Option<Values<'_>>, scratch: &_| {
                        let own = own.filter(|own| former.equal_keys(own, &entry, scratch))?;
                        Some(former.same_key(&own, &entry, scratch))
                    };
                    // A root has one entry for equal keys, which may not serve both.
                    if let Some(Some(is_served)) =
                        judge.with_entry_of(tid.block, *later, false, Setting::Unlocked, compare)
                    {
                        return !is_served;
                    }
                }
                match index.kind {
                    // Two codes of one root might share a bucket, which is not allowed.
                    Kind::Hash => return true,
                    _ if index.awaits_upgrade => return true,
                    Kind::Btree => {
                        if let Some(key) = former.rel.try_form_key(&entry, tid, scratch) {
                            let compressed = former.stored(key);
                            scratch.outside(|| emit(&compressed));
                        }
                    }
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
