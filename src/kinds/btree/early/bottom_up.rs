//! Bottom-up deletion: removing the stale entries of a leaf that would split.

use super::purge::Purge;
use super::suspects::Suspects;
use crate::index::{Deleter, Examiner, HeldLocks};
use crate::pg::Pinned;
use crate::testing;
use warm_format::{Block, IndexPage, Key, Tid};

/// Unless one entry in so many can go, the leaf is left to split: every few
/// inserts would pay for this again.
const WORTHWHILE: usize = 32;
/// Entries under no suspicion are all examined if enough of a sample are stale.
const SAMPLE: usize = 24;
const ENOUGH_IN_SAMPLE: usize = 4;
/// A leaf whose rows would have to be read from disk is left to split, too.
const MOST_UNCACHED: usize = 8;
/// A prime above the entries of any leaf: striding by it visits each once.
const STRIDE: usize = 7919;

type Entry<'k> = (Key<'k>, Tid);

struct Search<'a, 'j> {
    examiner: &'a mut Examiner<'j>,
    leaf: Block,
    stale: Purge,
    uncached: usize,
}

impl Search<'_, '_> {
    /// Examines a sample of the `entries`, and the rest if that had so many `stale` ones.
    fn examine_if_sample_has(&mut self, stale: usize, entries: &[Entry<'_>], seed: usize) {
        let (count, found) = (entries.len(), self.stale.len());
        let mut shuffled = (0..count).map(|n| entries[(seed + n * STRIDE) % count]);
        self.examine(shuffled.by_ref().take(SAMPLE));
        if self.stale.len() >= found + stale {
            self.examine(shuffled);
        }
    }

    fn examine<'k>(&mut self, entries: impl Iterator<Item = Entry<'k>>) {
        for (key, root) in entries {
            if self.uncached > MOST_UNCACHED + self.stale.len() {
                return;
            }
            let Some(page) = Pinned::if_cached(self.examiner.maker.table, root.block) else {
                self.uncached += 1;
                continue;
            };
            let entry = self.examiner.maker.stored(key);
            if let Some(proof) = self.examiner.examine(&page, root, &entry, HeldLocks::None) {
                self.stale.push(self.leaf, key, root, Some(proof));
            }
        }
    }
}

fn entries_of(leaf: IndexPage<'_>) -> impl Iterator<Item = Entry<'_>> {
    (leaf.items()).flat_map(|item| item.tids().map(move |root| (item.key, root)))
}

/// Returns how many entries went. It works on a `copy` of the leaf, with no lock,
/// so expressions can be evaluated. `seed` varies the sample.
pub fn make_room(
    examiner: &mut Examiner<'_>,
    leaf: Block,
    copy: IndexPage<'_>,
    seed: usize,
) -> usize {
    if testing::is_disabled("full_leaf_deletion") {
        return 0;
    }
    let (index, suspects) = (examiner.maker.rel.oid(), Suspects::shared());
    let is_suspect = |&(key, root): &Entry<'_>| {
        suspects.is_some_and(|known| known.contains(Suspects::name(index, Some(key), root)))
    };
    let (mut likely, mut count) = (Vec::with_capacity(64), 0usize);
    entries_of(copy).for_each(|entry| {
        count += 1;
        if is_suspect(&entry) {
            likely.push(entry);
        }
    });
    let enough = count.div_ceil(WORTHWHILE);
    let mut search = Search {
        examiner,
        leaf,
        stale: Purge::default(),
        uncached: 0,
    };
    // An old snapshot may need them all, and their chains are then long.
    search.examine_if_sample_has(1, &likely, seed);
    let found = search.stale.len();
    if found < enough {
        let mut examined = likely.iter().peekable();
        let is_next =
            |a: &Entry<'_>, b: &Entry<'_>| a.1 == b.1 && std::ptr::eq(a.0.bytes(), b.0.bytes());
        let mut others = Vec::with_capacity(count);
        entries_of(copy).for_each(|entry| {
            if examined.next_if(|next| is_next(next, &entry)).is_none() {
                others.push(entry);
            }
        });
        search.examine_if_sample_has(ENOUGH_IN_SAMPLE, &others, seed);
    }
    if search.stale.len() < enough {
        return 0;
    }
    search.stale.run(search.examiner.maker.index)
}
