//! Deleting stale btree entries outside VACUUM's bulk deletion.
//!
//! They are deleted with WAL, never hinted dead: a hint stays on one node, and
//! an updater on another may bring the entry back to life.

use crate::index::{Deleter, Examiner, HeldLocks, OpenIndex, Proof, Scanned, Tails};
use crate::kinds::btree::server::{Leaf, with_leaf_at};
use crate::pg::{Conflict, Growing, Scratch, Server};
use crate::testing;
use warm_format::{Block, Key, Offset, Tid, VersionId};
use warm_protocol::early;

/// Entries of one btree that are to be deleted.
#[derive(Default)]
pub struct Purge {
    entries: Growing<Doomed>,
    keys: Growing<u8>,
}

struct Doomed {
    leaf: Block,
    root: Tid,
    key_at: usize,
    /// `None` if it is yet to be examined.
    proof: Option<Proof>,
}

impl Purge {
    pub fn push(&mut self, leaf: Block, key: Key<'_>, root: Tid, proof: Option<Proof>) {
        let key_at = self.keys.len();
        key.append_to(self.keys.with_room(key.bytes().len()));
        self.entries.push(Doomed {
            leaf,
            root,
            key_at,
            proof,
        });
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn last_leaf(&self) -> Option<Block> {
        self.entries.last().map(|doomed| doomed.leaf)
    }
}

impl Deleter for Purge {
    fn add(&mut self, _: OpenIndex<'_>, entry: Scanned<'_>, root: Tid, proof: Option<Proof>) {
        if let Scanned::Key(key, leaf) = entry {
            self.push(leaf, key, root, proof);
        }
    }

    fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn bytes(&self) -> usize {
        self.entries.bytes() + self.keys.bytes()
    }

    /// Deletes those that are still on their leaf and still stale, and forgets all.
    fn run(&mut self, index: OpenIndex<'_>) -> usize {
        if self.entries.is_empty() {
            return 0;
        }
        let examiner = &mut Examiner::new(index);
        let mut deleted = 0;
        self.entries
            .sort_unstable_by_key(|doomed| (doomed.leaf, doomed.root));
        for batch in self.entries.chunk_by_mut(|a, b| a.leaf == b.leaf) {
            crate::pg::check_for_interrupts();
            for doomed in batch.iter_mut().filter(|doomed| doomed.proof.is_none()) {
                let key = doomed.key(&self.keys);
                doomed.proof = examiner.examine_at(doomed.root, key, HeldLocks::None);
            }
            if batch.iter().any(|doomed| doomed.proof.is_some()) {
                testing::reach("purge_before_lock");
                let _scratch = Scratch::enter();
                let delete = |leaf: &mut Leaf<'_>| delete_from(leaf, examiner, batch, &self.keys);
                deleted += with_leaf_at(index.rel, batch[0].leaf, delete).unwrap_or(0);
            }
        }
        self.entries.clear();
        self.keys.clear();
        deleted
    }
}

impl Doomed {
    fn key<'k>(&self, keys: &'k [u8]) -> Key<'k> {
        Key::at_start_of(&keys[self.key_at..]).expect("its key was appended")
    }
}

/// Deletes from a locked leaf those of `batch`, sorted by root, that are stale now.
fn delete_from(
    leaf: &mut Leaf<'_>,
    examiner: &mut Examiner<'_>,
    batch: &[Doomed],
    keys: &[u8],
) -> usize {
    const SIEVE: usize = 1024;
    let (mut proved, mut entries) = (Vec::with_capacity(batch.len()), 0);
    // Rules out most of the leaf's entries at a glance.
    let slot = |root: Tid| (root.block as usize * 37 + usize::from(root.offset)) % SIEVE;
    let mut may_be_doomed = [testing::is_disabled("leaf_sieve"); SIEVE];
    (batch.iter()).for_each(|doomed| may_be_doomed[slot(doomed.root)] = true);
    let (page, mut candidates) = (leaf.page(), Vec::with_capacity(2 * batch.len()));
    page.for_each_address(|offset, root| {
        entries += 1;
        if may_be_doomed[slot(root)] {
            candidates.push((offset, root));
        }
    });
    for (offset, root) in candidates {
        let has_key = |it: &Doomed| {
            page.item(offset)
                .is_some_and(|item| it.key(keys).same_bytes(item.key))
        };
        let from = batch.partition_point(|doomed| doomed.root < root);
        let proof = batch[from..]
            .iter()
            .take_while(|doomed| doomed.root == root)
            .find_map(|it| it.proof.filter(|_| has_key(it)));
        proved.extend(proof.map(|proof| ((offset, root), proof)));
    }
    let tails = Tails::default();
    early::delete::<Server>(
        &mut Purged {
            leaf,
            examiner,
            tails,
        },
        &proved,
        entries,
    )
}

struct Purged<'p, 'l, 'e> {
    leaf: &'p mut Leaf<'l>,
    examiner: &'p mut Examiner<'e>,
    tails: Tails,
}

impl early::Leaf for Purged<'_, '_, '_> {
    fn tail(&mut self, root: Tid, proof: Proof) -> Option<VersionId> {
        self.tails.of(self.examiner.maker.table, root, proof)
    }

    fn prove(&mut self, (offset, root): (Offset, Tid)) -> Option<Proof> {
        let key = self.leaf.page().item(offset)?.key;
        self.examiner.examine_at(root, key, HeldLocks::IndexPage)
    }

    fn may_be_emptied(&self) -> bool {
        self.leaf.may_be_emptied()
    }

    fn delete(&mut self, entries: &[(Offset, Tid)], conflict: Conflict) {
        (self.leaf).delete(self.examiner.maker.table, entries, conflict);
    }
}
