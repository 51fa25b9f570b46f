//! When a scan deletes the stale entries that it has met.

use super::Purge;
use crate::index::{Deleter, OpenIndex, Proof, Scanned};
use crate::stats::Counter;
use crate::testing;
use warm_format::Tid;

/// The stale entries that one scan has met and not yet deleted.
#[derive(Default)]
pub struct Cleanup {
    purge: Purge,
    has_run: bool,
    /// How many of the entries come from before the latest rescan.
    earlier: usize,
}

impl Cleanup {
    /// Fewer than this are cheaper to step over than to delete.
    const WORTHWHILE: usize = 8;
    /// More than a leaf holds: the scan is going back and forth.
    const MOST: usize = 2048;

    /// A poll meets the same few entries again and again, so those of earlier
    /// scans count too, while they are on one leaf.
    fn delete_if_due(&mut self, index: OpenIndex<'_>, steps: usize) -> usize {
        let enough = if self.has_run { 0 } else { Self::WORTHWHILE };
        let is_due = |leaf| index.facts.count_steps(leaf, steps, enough);
        if !self.purge.last_leaf().is_some_and(is_due) {
            return 0;
        }
        (self.has_run, self.earlier) = (true, 0);
        let removed = index.rel.if_writable(|| self.purge.run(index));
        if removed.is_none() {
            self.purge = Purge::default();
        }
        index.count_removed(Counter::RemovedByScan, removed.unwrap_or(0));
        removed.unwrap_or(0)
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
        if self.purge.len() >= Self::MOST {
            self.run(index);
        } else if self.purge.last_leaf() != Some(leaf) && self.purge.len() > self.earlier {
            self.delete_if_due(index, self.purge.len() - self.earlier);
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
        self.delete_if_due(index, self.purge.len())
    }

    /// A join meets a leaf's entries one at a time. They are kept, to go in one record.
    fn between_scans(&mut self, index: OpenIndex<'_>) -> usize {
        let steps = self.purge.len() - self.earlier;
        let removed = (steps > 0).then(|| self.delete_if_due(index, steps));
        (self.has_run, self.earlier) = (false, self.purge.len());
        removed.unwrap_or(0)
    }
}
