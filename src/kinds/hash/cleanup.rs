//! A scan's deletion of the stale entries that it has met in one bucket.

use super::{code_of, server};
use crate::index::{Deleter, OpenIndex, Proof, Scanned, Tails};
use crate::pg::{Growing, Server};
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
    stale: Growing<(Tid, Proof)>,
}

impl Cleanup {
    /// A cleanup reads the whole bucket, so it waits until this backend's scans have paid as much
    /// in steps as the last one cost.
    fn is_due(&self, index: OpenIndex<'_>) -> bool {
        let enough = WORTHWHILE.max(index.facts.bucket_size.get() / STEP);
        index.facts.count_steps(self.code, self.stale.len(), enough)
    }

    fn delete(&mut self, index: OpenIndex<'_>) -> usize {
        self.stale.sort_unstable_by_key(|&(root, _)| root);
        testing::reach("purge_before_lock");
        let cleaned = server::clean_bucket((index.table, index.rel), self.code, |item| {
            let root = (item.tids().next()).filter(|_| code_of(item.key) == self.code)?;
            let at = self.stale.binary_search_by_key(&root, |&(root, _)| root);
            let (_, proof) = self.stale[at.ok()?];
            // An updater has the bucket pinned from its look at an entry until its link.
            proof.confirm::<Server>(Tails::default().of(index.table, root, proof))
        });
        cleaned.map_or(0, |(removed, left)| {
            index.facts.bucket_size.set(left);
            removed
        })
    }
}

impl Deleter for Cleanup {
    fn add(&mut self, _: OpenIndex<'_>, entry: Scanned<'_>, root: Tid, proof: Option<Proof>) {
        if let (Scanned::Word(code), Some(proof)) = (entry, proof)
            && !testing::is_disabled("scan_deletion")
        {
            if self.stale.is_empty() {
                self.code = code as u32;
            }
            if self.code == code as u32 && self.stale.len() < MOST {
                self.stale.push((root, proof));
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.stale.is_empty()
    }

    fn bytes(&self) -> usize {
        self.stale.bytes()
    }

    fn run(&mut self, index: OpenIndex<'_>) -> usize {
        let removed = (self.is_due(index))
            .then(|| index.rel.if_writable(|| self.delete(index)))
            .flatten()
            .unwrap_or(0);
        self.stale.clear();
        index.count_removed(Counter::RemovedByScan, removed);
        removed
    }
}
