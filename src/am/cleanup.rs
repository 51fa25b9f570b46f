//! When a scan deletes the stale entries that it has met.

#![deny(unsafe_code)]

use crate::index::cache::{self, IndexFacts, TableFacts};
use crate::index::purge::Purge;
use crate::index::stale::{Judge, Proof};
use crate::pg::relation::Rel;
use crate::stats::Counter;
use warm_format::index_page::Key;
use warm_format::{Block, Tid};

/// A scan's table and index, each with its facts.
type Scanned<'a> = (Rel<'a>, &'a TableFacts, &'a IndexFacts, Rel<'a>);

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

    /// Takes an entry of `leaf`. Those of the leaf before go first, if it is worth it.
    pub fn add(
        &mut self,
        scanned: Scanned<'_>,
        leaf: Block,
        key: Key<'_>,
        root: Tid,
        proof: Option<Proof>,
    ) {
        if self.purge.last_leaf() != Some(leaf) || self.purge.len() >= Self::MOST {
            self.run_if_due(scanned);
        }
        self.purge.add(leaf, key, root, proof);
    }

    /// A poll meets the same few entries again and again, so those of earlier
    /// scans count too, while they are on one leaf.
    fn is_due(&self, index: &IndexFacts) -> bool {
        let Some(leaf) = self.purge.last_leaf() else {
            return false;
        };
        let (last_leaf, earlier) = index.stepped_over.get();
        let met = self.purge.len() + if last_leaf == leaf { earlier } else { 0 };
        let is_due = self.has_run || met >= Self::WORTHWHILE;
        index.stepped_over.set((leaf, if is_due { 0 } else { met }));
        is_due
    }

    fn run_if_due(&mut self, (table, facts, index, rel): Scanned<'_>) {
        if self.is_due(index) {
            self.has_run = true;
            match rel.if_writable(|| self.purge.run(&mut Judge::new(table, facts, index, rel))) {
                Some(removed) => facts.counters.add(Counter::RemovedByScan, removed),
                None => self.purge = Purge::default(),
            }
        }
    }

    pub fn finish(&mut self, table: Rel<'_>, rel: Rel<'_>) {
        if self.purge.len() > 0 {
            let facts = cache::facts(table);
            if let Some(index) = facts.index(rel.oid()) {
                self.run_if_due((table, &facts, index, rel));
            }
        }
    }
}
