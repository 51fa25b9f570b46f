//! A scan's deletion of the stale entries that it has met in one bucket.
//!
//! The server's bucket cleanup logs no recovery conflict. So, as in VACUUM, an entry goes only once
//! its versions have been pruned, which does log one.

#![deny(unsafe_code)]

use super::{code_of, server};
use crate::index::facts::OpenIndex;
use crate::index::kind::{Deleter, Scanned};
use crate::index::stale::{Examiner, Proof};
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::Values;
use crate::stats::Counter;
use crate::testing;
use warm_format::Tid;

/// Fewer than this are cheaper to step over than to delete.
const WORTHWHILE: usize = 8;
/// Stepping over one entry costs about as much as a cleanup's look at so many.
const STEP: usize = 16;
/// A scan that meets more leaves the rest to the next.
const MOST: usize = 1 << 16;

#[derive(Default)]
pub struct Cleanup {
    code: u32,
    stale: Vec<(Tid, Proof)>,
}

impl Cleanup {
    /// A cleanup reads the whole bucket, so it waits until this backend's scans have paid as much
    /// in steps as the last one cost.
    fn is_due(&self, index: OpenIndex<'_>) -> bool {
        let (last_code, earlier) = index.facts.stepped_over.get();
        let met = self.stale.len() + if last_code == self.code { earlier } else { 0 };
        let is_due = met >= WORTHWHILE.max(index.facts.bucket_size.get() / STEP);
        (index.facts.stepped_over).set((self.code, if is_due { 0 } else { met }));
        is_due
    }

    /// Keeps those entries whose loss no standby's snapshot can notice.
    fn prune(&mut self, index: OpenIndex<'_>) {
        let entry = Values::word(&index.facts.stored_storages, self.code.into());
        let (mut examiner, mut pruned) = (Examiner::new(index), None);
        self.stale.retain_mut(|(root, proof)| {
            if proof.conflict.is_none() {
                return true;
            }
            if pruned.replace(root.block) != Some(root.block) {
                crate::pg::check_for_interrupts();
                Pinned::read(index.table, root.block, Strategy::NORMAL).prune(index.table);
            }
            let now = examiner.examine_at(*root, &entry);
            now.filter(|now| now.conflict.is_none())
                .map(|now| *proof = now)
                .is_some()
        });
    }

    fn delete(&mut self, index: OpenIndex<'_>) -> usize {
        self.stale.sort_unstable_by_key(|&(root, _)| root);
        self.prune(index);
        if self.stale.is_empty() {
            return 0;
        }
        testing::reach("purge_before_lock");
        let cleaned = server::clean_bucket(index.rel, self.code, |key, root| {
            let found = self.stale.binary_search_by_key(&root, |&(root, _)| root);
            // An updater has the bucket pinned from its look at an entry until its link.
            found.is_ok_and(|at| {
                let page = Pinned::read(index.table, root.block, Strategy::NORMAL);
                code_of(key) == self.code
                    && page.share().page().tail(root.offset) == self.stale[at].1.tail
            })
        });
        cleaned.map_or(0, |(removed, left)| {
            index.facts.bucket_size.set(left);
            removed
        })
    }
}

impl Deleter for Cleanup {
    fn add(&mut self, _: OpenIndex<'_>, entry: Scanned<'_>, root: Tid, proof: Option<Proof>) {
        if let (Scanned::Word(code), Some(proof)) = (entry, proof) {
            if self.stale.is_empty() {
                self.code = code as u32;
            }
            if self.code == code as u32 && self.stale.len() < MOST {
                self.stale.push((root, proof));
            }
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.stale[..])
    }

    fn run(&mut self, index: OpenIndex<'_>) -> usize {
        let removed = (self.is_due(index))
            .then(|| index.rel.if_writable(|| self.delete(index)))
            .flatten()
            .unwrap_or(0);
        self.stale.clear();
        (index.table_facts.counters).add(Counter::RemovedByScan, removed);
        removed
    }
}
