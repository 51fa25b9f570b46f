//! Giving a chain's root a new key.

use super::Btree;
use super::early::{Purge, Suspects, make_room};
use super::server::{self, Leaf, Place, with_leaf_for};
use crate::index::{
    Deleter, EntryMaker, Examiner, Matching, OpenIndex, Refusal, RowEntries, Unique, Write, Written,
};
use crate::pg::{Rel, Row, Scratch, Server, Values, corrupted};
use crate::stats::Counter;
use crate::testing;
use warm_format::{Block, IndexPage, Item, Key, PAGE_SIZE, Tid};
use warm_protocol::update::reusable;

#[repr(align(8))]
struct LeafCopy([u8; PAGE_SIZE]);

/// A leaf that has no room for an entry.
struct Full(Block, Box<LeafCopy>);

impl Full {
    #[inline]
    fn of(leaf: &Leaf<'_>, key: Key<'_>) -> Option<Self> {
        (!leaf.page().has_room_for(key.bytes().len()))
            .then(|| Self(leaf.block(), Box::new(LeafCopy(*leaf.bytes()))))
    }

    /// No buffer may be locked.
    #[cold]
    fn make_room(&self, row: RowEntries<'_>) {
        let (copy, seed) = (IndexPage::btree(&self.1.0), row.root.offset.into());
        let examiner = &mut Examiner::new(row.maker.index);
        count_removed(row, make_room(examiner, self.0, copy, seed));
    }
}

enum Attempt {
    Added,
    Reused,
    Full(Full),
    LeftToServer,
}

impl Write for Btree {
    fn refusal(&self, rel: Rel<'_>, matching: &[Matching]) -> Option<Refusal> {
        if !server::orders_by_address(rel) {
            return Some(Refusal::OldBtree);
        }
        (matching.contains(&Matching::BytesDespiteEquality) && server::may_deduplicate(rel))
            .then_some(Refusal::Deduplicated)
    }

    fn prepare(
        &self,
        row: RowEntries<'_>,
        lost: &[Values<'_>],
        gained: &[Values<'_>],
        is_noted: bool,
    ) -> Result<(), Refusal> {
        let (maker, facts) = (row.maker, row.maker.facts);
        if let (Some(old), Some(suspects)) = (lost.first(), Suspects::shared()) {
            suspects.accuse(row, old);
        }
        let clashes = |new| {
            lost.iter()
                .any(|old| maker.equal_keys(old, new, row.scratch))
                || (is_noted || facts.is_unique) && !self.make_way(row, new)
        };
        match (facts.is_unique || !facts.key_fixes_entry()) && gained.iter().any(clashes) {
            true => Err(Refusal::EntryClash),
            false => Ok(()),
        }
    }

    fn write(&self, row: RowEntries<'_>, entry: &Values<'_>, _: Row<'_>) -> Written {
        let is_unique = row.maker.facts.is_unique;
        if is_unique {
            testing::reach("update_after_probe");
        }
        if is_unique || !add_or_make_room(row, entry) {
            server::insert(row, entry, is_unique);
        }
        Written::Done
    }

    fn insert_tidily(&self, index: OpenIndex<'_>, entry: &Values<'_>, root: Tid) -> bool {
        let (maker, scratch) = (EntryMaker::new(index), Scratch::enter());
        let row = maker.row(root, &scratch);
        !testing::is_disabled("tidy_inserts")
            && server::orders_by_address(index.rel)
            && add_or_make_room(row, entry)
    }
}

impl Unique for Btree {
    /// Before the link: whether the root can be given `entry`.
    ///
    /// An older entry with an equal key is in the way unless it is identical and
    /// can be reused; a unique index reuses none, since that would skip its
    /// check. Such an entry is deleted if no snapshot needs it. Only the row's
    /// updater adds entries for its root, so the answer lasts.
    ///
    /// A unique index gets no later descent of ours, so its leaf is given room now.
    fn make_way(&self, row: RowEntries<'_>, entry: &Values<'_>) -> bool {
        let (index, mut copy, mut full) = (row.maker.index, Vec::new(), None);
        let key = index.rel.form_key(entry, row.root, row.scratch);
        let leaf = with_leaf_for(row, key, |leaf, place| {
            let Some(old) = existing(row, leaf, place) else {
                full = index.facts.is_unique.then(|| Full::of(leaf, key)).flatten();
                return None;
            };
            old.key.append_to(&mut copy);
            Some(leaf.block())
        });
        if let Some(full) = full {
            full.make_room(row);
        }
        // Only now, with the leaf unlocked: comparing may read external values.
        let is_reusable =
            |old| !index.facts.is_unique && row.maker.stored(old).identical(entry, usize::MAX);
        let old = Key::at_start_of(&copy).filter(|&old| !is_reusable(old));
        let Some((leaf, old)) = leaf.zip(old) else {
            return true;
        };
        let mut purge = Purge::default();
        purge.push(leaf, old, row.root, None);
        count_removed(row, purge.run(index)) > 0
    }

    /// The roots with a key equal to that of `entry`, on the first leaf that may have any.
    fn rivals(&self, row: RowEntries<'_>, entry: &Values<'_>) -> (Vec<Tid>, bool) {
        let (maker, scratch) = (row.maker, row.scratch);
        let lowest = Tid {
            block: 0,
            offset: 1,
        };
        let key = maker.rel.form_key(entry, lowest, scratch);
        with_leaf_for(row, key, |leaf, place| {
            let (page, mut roots) = (leaf.page(), Vec::new());
            for item in (place.offset..).map_while(|offset| page.item(offset)) {
                if !maker.equal_keys(&maker.stored(item.key), entry, scratch) {
                    return (roots, true);
                }
                roots.extend(item.tids());
            }
            (roots, page.next().is_none())
        })
    }
}

/// For an index that is not unique. False if the server has to insert it.
/// A full leaf has then been rid of its stale entries.
fn add_or_make_room(row: RowEntries<'_>, entry: &Values<'_>) -> bool {
    let index = row.maker.index;
    let key = index.rel.form_key(entry, row.root, row.scratch);
    let attempt = with_leaf_for(row, key, |leaf, place| reuse_or_add(row, leaf, place, key));
    testing::reach("update_after_probe");
    match &attempt {
        Attempt::Full(full) => full.make_room(row),
        Attempt::Reused => index.facts.counters.subtract(Counter::Stale, 1),
        Attempt::Added | Attempt::LeftToServer => {}
    }
    matches!(attempt, Attempt::Added | Attempt::Reused)
}

fn reuse_or_add(row: RowEntries<'_>, leaf: &mut Leaf<'_>, place: Place, key: Key<'_>) -> Attempt {
    let index = row.maker.index;
    if let Some(old) = existing(row, leaf, place) {
        // Only a chain that is dead for good has its entries hinted.
        if old.is_dead {
            let name = index.rel;
            corrupted(format!(
                "index \"{name}\" has an unusable entry for a live row"
            ));
        }
        index.rel.check_serializable_readers(leaf.block());
        Attempt::Reused
    } else if let Some(full) = Full::of(leaf, key) {
        Attempt::Full(full)
    } else if testing::is_disabled("probe")
        || testing::is_disabled("direct_add")
        || !leaf.try_add(place, key)
    {
        Attempt::LeftToServer
    } else {
        Attempt::Added
    }
}

/// The item that has the key looked for, and the row's root.
fn existing<'l>(row: RowEntries<'_>, leaf: &'l Leaf<'_>, place: Place) -> Option<Item<'l>> {
    let item = reusable::<Server, _>(|| place.overlaps.then(|| leaf.page().item(place.offset))?)?;
    item.tids().any(|tid| tid == row.root).then_some(item)
}

fn count_removed(row: RowEntries<'_>, removed: usize) -> usize {
    row.maker.count_removed(Counter::RemovedByInsert, removed);
    removed
}
