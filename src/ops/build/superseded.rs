//! What an index build owes to the older versions of a chain.
//!
//! A new index is hidden from the snapshots that see them. A rebuilt one is not,
//! nor is a BRIN summary: on heap all versions of a chain have one key. Here they
//! may not, so those builds get the older keys as well.

use crate::index::{EntryMaker, Examiner, HeldLocks, IndexFacts, OpenIndex, Refusal, TableFacts};
use crate::ops::cache;
use crate::pg::index_row::checks_xmin;
use crate::pg::{
    BuildScan, Fate, Horizon, NoteReader, Pinned, Rel, Scratch, Values, catalog,
    is_in_parallel_mode, utc_is_true,
};
use std::rc::Rc;
use warm_format::{OffsetSet, Tid, Version};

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
    notes: NoteReader,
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
            notes: NoteReader::of(table),
            is_beside_writers,
            has_any: false,
            has_left_out: false,
        }
    }

    /// Gives the index an entry for each of the `older` versions in the chain of `root` that needs one
    /// of its own. One for which no entry can be formed never had one: it is older than the index.
    pub fn offer(&mut self, scan: &mut BuildScan<'_>, root: Tid, older: &OffsetSet) {
        self.has_any = true;
        scan.report_broken_chain();
        let Some(facts) = &self.facts else {
            return;
        };
        let may_vary = |open: &OpenIndex<'_>| open.facts.chains_may_vary || self.is_beside_writers;
        let Some(open) = facts.open(self.table, self.index).filter(may_vary) else {
            return;
        };
        let (index, page) = (open.facts, scan.page());
        let is_summary = self.is_beside_writers || index.kind.summarises();
        if !is_summary && !self.notes.peek(&page, root.block).meets(index.mask) {
            return;
        }
        if leaves_out_older(index, self.index) {
            self.has_left_out = true;
            return;
        }
        let (mut examiner, chain) = (Examiner::new(open), Scratch::enter());
        // The keys of the later versions.
        let mut keys = Vec::<Values<'_>>::new();
        for version in self.versions_of(&page, root, older).into_iter().rev() {
            let is_older = older.contains(version.offset);
            let add_all = |maker: &EntryMaker<'_>, own: &[Values<'_>], scratch: &Scratch| {
                let emit = |entry: &Values<'_>| chain.outside(|| scan.add_older(root, entry));
                for entry in own {
                    if is_summary {
                        emit(entry);
                    } else if !keys.iter().any(|key| maker.equal_keys(key, entry, scratch))
                        && let Some(key) = maker.rel.try_form_key(entry, root, &chain)
                    {
                        let stored = self.index.deform_key(key, &index.stored_storages);
                        is_older.then(|| emit(&stored));
                        keys.push(stored);
                    }
                }
            };
            if is_older || !is_summary {
                examiner.with_entries_of(root.block, version, None, HeldLocks::None, add_all);
            }
        }
    }

    /// The `older` versions of a chain, and the others that are not dead.
    fn versions_of<'p>(&self, page: &'p Pinned, root: Tid, older: &OffsetSet) -> Vec<Version<'p>> {
        let lock = page.share();
        let is_needed = |version: &Version<'_>| {
            older.contains(version.offset)
                || self.horizon.fate(&lock, root.block, *version) != Fate::Dead
        };
        (lock.page().chain(root.offset).filter(is_needed))
            .filter_map(|version| lock.keep(version.offset))
            .collect()
    }
}
