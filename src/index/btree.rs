//! Giving a chain's root a new key in a btree.

use super::bottom_up::make_room;
use super::cache::TableFacts;
use super::entry::Former;
use super::purge::Purge;
use super::stale::Judge;
use crate::pg::btree::{Leaf, Place, with_leaf_for};
use crate::pg::datum::Values;
use crate::pg::error::corrupted;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::stats::Counter;
use crate::testing;
use warm_format::index_page::{IndexPage, Item, Key};
use warm_format::{Block, PAGE_SIZE, Tid};

/// One row's entries in one btree.
pub struct RowEntries<'a> {
    pub table: Rel<'a>,
    pub facts: &'a TableFacts,
    pub index: &'a Former<'a>,
    pub root: Tid,
    pub scratch: &'a Scratch,
}

#[repr(align(8))]
struct LeafCopy([u8; PAGE_SIZE]);

enum Attempt {
    Done,
    Full(Block, Box<LeafCopy>),
    LeftToServer,
}

impl RowEntries<'_> {
    /// Before promotion: whether the root can be given `entry`.
    ///
    /// An older entry with an equal key is in the way unless it is identical and
    /// can be reused; a unique index reuses none, since that would skip its
    /// check. Such an entry is deleted if no snapshot needs it. Only the row's
    /// updater adds entries for its root, so the answer lasts.
    pub fn make_way_for(&self, entry: &Values<'_>) -> bool {
        let (index, mut purge, mut copy) = (self.index, Purge::default(), Vec::new());
        let key = index.rel.form_key(entry, self.root, self.scratch);
        let leaf = with_leaf_for(self.table, index.rel, key, self.scratch, |leaf, place| {
            self.existing(leaf, place)?.key.append_to(&mut copy);
            Some(leaf.block())
        });
        // Only now, with the leaf unlocked: comparing may read external values.
        if let Some((leaf, old)) = leaf.zip(Key::at_start_of(&copy))
            && (index.facts.is_unique || !index.stored(old).identical(entry, usize::MAX))
        {
            purge.add(leaf, old, self.root, None);
        }
        purge.len() == 0 || self.count_removed(purge.run(&mut self.judge())) > 0
    }

    /// After promotion: makes sure that the root has `entry`, once.
    pub fn add(&self, entry: &Values<'_>) {
        let rel = self.index.rel;
        let key = rel.form_key(entry, self.root, self.scratch);
        let attempt = with_leaf_for(self.table, rel, key, self.scratch, |leaf, place| {
            self.reuse_or_add(leaf, place, key)
        });
        testing::reach("update_after_probe");
        match attempt {
            Attempt::Done => return,
            Attempt::Full(block, copy) => {
                let (copy, seed) = (IndexPage::btree(&copy.0), self.root.offset.into());
                self.count_removed(make_room(&mut self.judge(), block, copy, seed));
            }
            Attempt::LeftToServer => {}
        }
        rel.insert(
            self.table,
            entry,
            self.root,
            self.index.facts.is_unique,
            self.scratch,
        );
    }

    fn reuse_or_add(&self, leaf: &mut Leaf<'_>, place: Place, key: Key<'_>) -> Attempt {
        let index = self.index;
        if let Some(old) = self.existing(leaf, place) {
            // Only a chain that is dead for good has its entries hinted.
            if old.is_dead || index.facts.is_unique {
                corrupted(format!(
                    "index \"{}\" has an unusable entry for a live row",
                    index.rel.name()
                ));
            }
            index.rel.check_serializable_readers(leaf.block());
            Attempt::Done
        } else if !leaf.page().has_room_for(key.bytes().len()) {
            Attempt::Full(leaf.block(), Box::new(LeafCopy(*leaf.bytes())))
        } else if testing::is_disabled("probe")
            || index.facts.is_unique
            || !leaf.try_add(place, key)
        {
            Attempt::LeftToServer
        } else {
            Attempt::Done
        }
    }

    /// The item that has the key looked for, and our root.
    fn existing<'l>(&self, leaf: &'l Leaf<'_>, place: Place) -> Option<Item<'l>> {
        let item = (place.overlaps && !testing::is_disabled("probe"))
            .then(|| leaf.page().item(place.offset))??;
        item.tids().any(|tid| tid == self.root).then_some(item)
    }

    fn judge(&self) -> Judge<'_> {
        Judge::new(self.table, self.facts, self.index.facts, self.index.rel)
    }

    fn count_removed(&self, removed: usize) -> usize {
        self.facts.counters.add(Counter::RemovedByInsert, removed);
        removed
    }
}
