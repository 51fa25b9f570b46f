//! What one round of VACUUM remembers of the table: dead pointers, notes, and
//! the keys that each chain under a note still needs.

use std::ops::Range;
use warm_format::columns::{Mask, OffsetSet};
use warm_format::index_page::Key;
use warm_format::{Block, Offset};

/// A page with dead pointers or a note.
pub struct Remembered {
    pub block: Block,
    pub dead: OffsetSet,
    pub note: Mask,
    /// The chains under the note. Nobody but VACUUM frees a root's pointer.
    pub roots: OffsetSet,
    /// Every link moves a page's LSN.
    pub lsn: u64,
    /// So far, nothing speaks against removing the note.
    pub is_settled: bool,
}

/// The keys that chains need in one index.
#[derive(Default)]
pub struct Needed {
    /// For each remembered page, where its roots begin in `ends`.
    first_root: Vec<u32>,
    /// For each root, where its keys end, in words; or that they are unknown.
    ends: Vec<u32>,
    keys: Vec<u8>,
}

const UNKNOWN: u32 = 1 << 31;
/// The most memory that a round uses, which keeps positions below `UNKNOWN`.
pub const MOST_BYTES: usize = 8 << 30;

/// A key has no use for the address in its header, so we keep two counts there.
const AWAITED_AT: usize = 0;
const STRANGERS_AT: usize = 1;

/// Where the first key that `matches` starts, among some laid end to end.
#[inline]
fn position(keys: &[u8], mut matches: impl FnMut(Key<'_>) -> bool) -> Option<usize> {
    let key = Key::each_in(keys).find(|&key| matches(key))?;
    Some(key.bytes().as_ptr().addr() - keys.as_ptr().addr())
}

impl Needed {
    /// Begins page number `page` of the round. Each of its offsets must follow.
    pub fn begin_page(&mut self, page: usize) {
        self.first_root.resize(page + 1, self.ends.len() as u32);
    }

    fn end_of(&self, root: Option<usize>) -> usize {
        root.map_or(0, |root| (self.ends[root] & !UNKNOWN) as usize * 8)
    }

    /// Adds a key to the current root, unless it has it already; says whether it did.
    /// If it `is_awaited`, the sweep must meet it before it trusts the root's keys.
    pub fn add(&mut self, key: Key<'_>, is_awaited: bool) -> bool {
        let start = self.end_of(self.ends.len().checked_sub(1));
        let known = position(&self.keys[start..], |own| own.same_bytes(key));
        let at = known.map_or(self.keys.len(), |at| start + at);
        if known.is_none() {
            key.append_to(&mut self.keys);
        }
        self.keys[at + AWAITED_AT] |= u8::from(is_awaited);
        known.is_none()
    }

    /// Ticks off the first of a root's keys that `matches`; false if there is none.
    #[inline]
    pub fn meet(
        &mut self,
        page: usize,
        root: Offset,
        matches: impl FnMut(Key<'_>) -> bool,
    ) -> bool {
        let keys = self.range_of(page, root).map(|range| &mut self.keys[range]);
        let met = keys.and_then(|keys| {
            let at = position(keys, matches)?;
            // Most keys are never awaited, and stay clean in the processor's cache.
            if keys[at + AWAITED_AT] != 0 {
                keys[at + AWAITED_AT] = 0;
            }
            Some(())
        });
        met.is_some()
    }

    /// Whether each awaited key of a root has been met.
    pub fn is_witnessed(&self, page: usize, root: Offset) -> bool {
        self.of(page, root)
            .is_some_and(|mut keys| keys.all(|key| key.bytes()[AWAITED_AT] == 0))
    }

    /// Counts an entry that matched none of the keys of a root that has some.
    pub fn add_stranger(&mut self, page: usize, root: Offset) {
        if let Some(range) = self.range_of(page, root) {
            let count = &mut self.keys[range][STRANGERS_AT];
            *count = count.saturating_add(1);
        }
    }

    /// Whether a root that needs one entry has shown just one, under another key.
    pub fn has_lone_stranger(&self, page: usize, root: Offset) -> bool {
        self.of(page, root).is_some_and(|mut keys| {
            keys.next().is_some_and(|key| key.bytes()[..2] == [1, 1]) && keys.next().is_none()
        })
    }

    pub fn end_root(&mut self, is_known: bool) {
        self.ends
            .push((self.keys.len() / 8) as u32 | if is_known { 0 } else { UNKNOWN });
    }

    /// A root's keys; `None` if some could not be formed, or the root is not here.
    #[inline]
    pub fn of(&self, page: usize, root: Offset) -> Option<impl Iterator<Item = Key<'_>>> {
        self.keys_of(page, root).map(Key::each_in)
    }

    /// The same, end to end.
    #[inline]
    pub fn keys_of(&self, page: usize, root: Offset) -> Option<&[u8]> {
        self.range_of(page, root).map(|range| &self.keys[range])
    }

    #[inline]
    fn range_of(&self, page: usize, root: Offset) -> Option<Range<usize>> {
        let at = *self.first_root.get(page)? as usize + usize::from(root).checked_sub(1)?;
        let next_page = self.first_root.get(page + 1);
        (at < next_page.map_or(self.ends.len(), |&first| first as usize)
            && self.ends[at] & UNKNOWN == 0)
            .then(|| self.end_of(at.checked_sub(1))..self.end_of(Some(at)))
    }

    fn bytes(&self) -> usize {
        4 * (self.first_root.len() + self.ends.len()) + self.keys.len()
    }
}

pub struct Round {
    pub pages: Vec<Remembered>,
    /// For each index, in the order of the table's ready indexes.
    pub needed: Vec<Needed>,
    /// Every note's columns.
    pub notes: Mask,
    pub dead_pointers: usize,
    /// For each 64 blocks from the first page's: which of them are remembered,
    /// and how many pages come before.
    directory: Vec<(u64, u32)>,
}

impl Round {
    pub fn new(indexes: usize) -> Self {
        Self {
            pages: Vec::new(),
            needed: (0..indexes).map(|_| Needed::default()).collect(),
            notes: Mask::EMPTY,
            dead_pointers: 0,
            directory: Vec::new(),
        }
    }

    /// Adds a page, beyond all earlier ones.
    pub fn add(&mut self, page: Remembered) {
        let distance = page.block - self.pages.first().map_or(page.block, |first| first.block);
        let group = distance as usize / 64;
        self.directory
            .resize(group + 1, (0, self.pages.len() as u32));
        self.directory[group].0 |= 1 << (distance % 64);
        self.notes = self.notes.union(page.note);
        self.dead_pointers += page.dead.len();
        self.pages.push(page);
    }

    /// A block's place in `pages`.
    #[inline]
    pub fn find(&self, block: Block) -> Option<usize> {
        let distance = block.checked_sub(self.pages.first()?.block)?;
        let (present, before) = *self.directory.get(distance as usize / 64)?;
        let bit = 1 << (distance % 64);
        (present & bit != 0).then(|| (before + (present & (bit - 1)).count_ones()) as usize)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.pages[..])
            + size_of_val(&self.directory[..])
            + self.needed.iter().map(Needed::bytes).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_found_across_gaps() {
        let blocks = [70, 71, 133, 134, 5000];
        let mut round = Round::new(0);
        for block in blocks {
            round.add(Remembered {
                block,
                dead: OffsetSet::EMPTY,
                note: Mask::EMPTY,
                lsn: 0,
                roots: OffsetSet::EMPTY,
                is_settled: true,
            });
        }
        for block in 0..6000 {
            assert_eq!(
                round.find(block),
                blocks.iter().position(|&known| known == block)
            );
        }
    }

    #[test]
    fn each_root_has_its_own_distinct_keys_or_is_unknown() {
        let entry = |value: u8| [0, 0, 0, 0, 0, 0, 16, 0, value, 0, 0, 0, 0, 0, 0, 0];
        let mut needed = Needed::default();
        needed.begin_page(2);
        for (values, is_known) in [
            (&[1, 2, 1][..], true),
            (&[], true),
            (&[3], false),
            (&[1], true),
        ] {
            for &value in values {
                needed.add(Key::at_start_of(&entry(value)).unwrap(), false);
            }
            needed.end_root(is_known);
        }
        let values = |root| {
            needed
                .of(2, root)
                .map(|keys| keys.map(|key| key.body()[0]).collect::<Vec<_>>())
        };
        assert_eq!(
            [1, 2, 3, 4].map(values),
            [Some(vec![1, 2]), Some(vec![]), None, Some(vec![1])]
        );
        for (page, root) in [(1, 1), (2, 0), (2, 5), (3, 1)] {
            assert!(needed.of(page, root).is_none());
        }
    }
}
