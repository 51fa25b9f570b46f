//! When a scan deletes the stale entries that it has met.

use super::Purge;
use crate::index::{Deleter, IndexFacts, OpenIndex, Proof, Scanned};
use crate::stats::Counter;
use crate::testing;
use warm_format::Tid;

/// The stale entries that one scan has met and not yet deleted.
#[derive(Default)]
pub struct Cleanup {
    purge: Purge,
    has_run: bool,
}

impl Cleanup {
    /// Fewer than this are cheaper to step over than to delete.
    const WORTHWHILE: usize = 8;
    /// More than a leaf holds: the scan is going back and forth.
    const MOST: usize = 2048;

    /// A poll meets the same few entries again and again, so those of earlier
    /// scans count too, while they are on one leaf.
    fn is_due(&self, index: &IndexFacts) -> bool {
        let Some(leaf) = self.purge.last_leaf() else {
            return false;
        };
        let enough = if self.has_run { 0 } else { Self::WORTHWHILE };
        index.count_steps(leaf, self.purge.len(), enough)
    }
}

impl Deleter for Cleanup {
    /// The entries of the leaf before go first, if it is worth it.
    fn add(&mut self, index: OpenIndex<'_>, entry: Scanned<'_>, root: Tid, proof: Option<Proof>) {
        let Scanned::Key(key, leaf) = entry else {
            return;
        };
        if testing::is_disabled("scan_deletion") {
            return;
        }
        if self.purge.last_leaf() != Some(leaf) || self.purge.len() >= Self::MOST {
            self.run(index);
        }
        self.purge.push(leaf, key, root, proof);
    }

    fn is_empty(&self) -> bool {
        self.purge.is_empty()
    }

    fn bytes(&self) -> usize {
        self.purge.bytes()
    }

    fn run(&mut self, index: OpenIndex<'_>) -> usize {
        if !self.is_due(index.facts) {
            return 0;
        }
        self.has_run = true;
        let removed = index.rel.if_writable(|| self.purge.run(index));
        if removed.is_none() {
            self.purge = Purge::default();
        }
        index.count_removed(Counter::RemovedByScan, removed.unwrap_or(0));
        removed.unwrap_or(0)
    }
}
