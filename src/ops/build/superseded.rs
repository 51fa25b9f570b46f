//! What an index build owes to the older versions of a chain.
//!
//! A new index is hidden from the snapshots that see them. A rebuilt one is not,
//! nor is a BRIN summary: on heap all versions of a chain have one key. Here they
//! may not, so those builds get the older keys as well.

use crate::index::{EntryMaker, Examiner, HeldLocks, IndexFacts, OpenIndex, Refusal, TableFacts};
use crate::ops::cache;
use crate::pg::index_row::checks_xmin;
use crate::pg::{
    Fate, Horizon, Pinned, Rel, Scratch, Values, catalog, is_in_parallel_mode, utc_is_true,
};
use std::rc::Rc;
use warm_format::{Tid, Version};

/// Whether a rebuild of this index leaves the older versions out, and hides it instead.
/// It gets no stale entry that an update might not give it.
pub fn leaves_out_older(index: &IndexFacts, rel: Rel<'_>) -> bool {
    // Its code may fail on one that is older than itself, which only a subtransaction can survive.
    if is_in_parallel_mode() && checks_xmin(rel) && !index.code.cannot_fail {
        return index.chains_may_vary;
    }
    // No update has given it a second key, so the older versions will be seen to need nothing.
    let has_one_key = !index.is_partial
        && index.code.is_steady
        && index.refusal == Some(Refusal::UniqueNotSimple);
    index.may_hold_stale()
        && (index.refusal.is_some() && !has_one_key
            || !index.kind.rebuilds_older_keys
            || index.code.names_utc() && !utc_is_true(&Scratch::enter()))
}

pub struct Superseded<'a> {
    table: Rel<'a>,
    index: Rel<'a>,
    horizon: Horizon<'a>,
    /// `None` if the index is hidden from older snapshots.
    facts: Option<Rc<TableFacts>>,
    is_beside_writers: bool,
    pub has_any: bool,
    /// Some version needs an entry that the rebuild can't give it.
    pub has_left_out: bool,
}

impl<'a> Superseded<'a> {
    pub fn new(
        table: Rel<'a>,
        index: Rel<'a>,
        horizon: Horizon<'a>,
        is_beside_writers: bool,
    ) -> Self {
        let is_unhidden = is_beside_writers || catalog::is_being_rebuilt(index);
        Self {
            table,
            index,
            horizon,
            facts: is_unhidden.then(|| cache::facts(table)),
            is_beside_writers,
            has_any: false,
            has_left_out: false,
        }
    }

    /// Calls `emit` if the superseded version at `tid` needs an entry of its own.
    /// One for which no entry can be formed never had one: it is older than the index.
    pub fn offer(&mut self, page: &Pinned, tid: Tid, mut emit: impl FnMut(&Values<'_>)) {
        self.has_any = true;
        let Some(facts) = self.facts.clone() else {
            return;
        };
        let may_vary = |open: &OpenIndex<'_>| open.facts.chains_may_vary || self.is_beside_writers;
        let Some(open) = facts.open(self.table, self.index).filter(may_vary) else {
            return;
        };
        let index = open.facts;
        let is_summary = self.is_beside_writers || index.kind.summarises();
        if !is_summary && !page.peek_note().meets(index.mask) {
            return;
        }
        if leaves_out_older(index, self.index) {
            self.has_left_out = true;
            return;
        }
        let versions = self.versions_from(page, tid);
        let Some((&version, later)) = versions.split_first() else {
            return;
        };
        let examiner = || Examiner::new(open);
        let mut add = |maker: &EntryMaker<'_>, entry: &Values<'_>, scratch: &Scratch| {
            if is_summary {
                return scratch.outside(|| emit(entry));
            }
            let mut examiner = examiner();
            let has_equal_key = |later: &Version<'_>| {
                let compare = |_: &_, own: &[Values<'_>], scratch: &_| {
                    own.iter().any(|own| maker.equal_keys(own, entry, scratch))
                };
                examiner.with_entries_of(tid.block, *later, None, HeldLocks::None, compare)
                    == Some(true)
            };
            if !later.iter().any(has_equal_key)
                && let Some(key) = maker.rel.try_form_key(entry, tid, scratch)
            {
                scratch.outside(|| emit(&maker.stored(key)));
            }
        };
        let add_all = |maker: &EntryMaker<'_>, own: &[Values<'_>], scratch: &Scratch| {
            own.iter().for_each(|entry| add(maker, entry, scratch))
        };
        examiner().with_entries_of(tid.block, version, None, HeldLocks::None, add_all);
    }

    /// The version at `tid` and those after it, without the dead.
    fn versions_from<'p>(&self, page: &'p Pinned, tid: Tid) -> Vec<Version<'p>> {
        let lock = page.share();
        let is_needed = |version: &Version<'_>| {
            version.offset == tid.offset
                || self.horizon.fate(&lock, tid.block, *version) != Fate::Dead
        };
        let versions = lock.page().chain_from(lock.page().version(tid.offset));
        versions
            .filter(is_needed)
            .filter_map(|version| lock.keep(version.offset))
            .collect()
    }
}
