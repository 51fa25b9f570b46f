//! What one round of VACUUM remembers of the table: dead pointers, notes, and
//! the chains under each note.

use super::Links;
use super::needed::Needed;
use crate::{Growing, Memory};
use warm_format::{Block, Mask, Offset};

/// The most memory that a round uses, which lets it count in 32 bits.
pub const MOST_BYTES: usize = 8 << 30;

/// A page with dead pointers or a note.
pub struct Remembered {
    pub block: Block,
    pub note: Mask,
    /// So far, nothing speaks against removing the note.
    pub(super) is_settled: bool,
    /// A root was a version still being written. A link may put it into another chain, after which
    /// pruning frees its pointer for a new row. Only VACUUM frees that of any other root.
    pub(super) may_lose_root: bool,
    pub(super) lsn: u64,
    /// Where its sets of offsets begin among the round's bits, and their lengths in words: the dead
    /// pointers, the roots of the unsealed chains under the note, and as many words for those of
    /// them that are settled.
    first_word: u32,
    dead_words: u8,
    root_words: u8,
}

impl Remembered {
    pub fn has_dead(&self) -> bool {
        self.dead_words > 0
    }

    fn settled_at(&self) -> usize {
        self.first_word as usize + usize::from(self.dead_words) + usize::from(self.root_words)
    }
}

pub struct Round<H> {
    pub pages: Growing<Remembered, H>,
    /// For each index, in the order of the table's ready indexes.
    pub(super) needed: Vec<Needed<H>>,
    pub(super) links: Option<Links<H>>,
    /// The columns of every note whose chains are remembered.
    pub notes: Mask,
    /// The masks of the indexes among them whose rechecks are costly.
    pub(super) costly: Mask,
    /// The masks of the table's indexes of terms, whose rechecks are costly too.
    pub(super) termed: Mask,
    pub dead_pages: usize,
    pub dead_pointers: usize,
    bits: Growing<u32, H>,
    /// For each 64 blocks from the first page's: which of them are remembered,
    /// and how many pages come before.
    directory: Growing<(u64, u32), H>,
}

/// An offset's word in a set, and its bit there.
#[inline]
fn place_of(offset: Offset) -> (usize, u32) {
    let bit = offset.wrapping_sub(1);
    (usize::from(bit / 32), 1 << (bit % 32))
}

fn offsets_in(set: &[u32]) -> impl Iterator<Item = Offset> {
    (0..).zip(set).flat_map(|(at, &word): (Offset, _)| {
        let without_lowest = |bits: &u32| Some(bits & bits.wrapping_sub(1));
        let bits = std::iter::successors(Some(word), without_lowest).take_while(|&bits| bits != 0);
        bits.map(move |bits| 32 * at + bits.trailing_zeros() as Offset + 1)
    })
}

#[inline]
fn contains(set: &[u32], offset: Offset) -> bool {
    let (word, bit) = place_of(offset);
    set.get(word).is_some_and(|word| word & bit != 0)
}

impl<H: Memory> Round<H> {
    pub fn new(indexes: usize, termed: Mask, links: Option<Links<H>>) -> Self {
        Self {
            pages: Growing::new(),
            needed: (0..indexes).map(|_| Needed::new()).collect(),
            links,
            notes: Mask::EMPTY,
            costly: termed,
            termed,
            dead_pages: 0,
            dead_pointers: 0,
            bits: Growing::new(),
            directory: Growing::new(),
        }
    }

    /// Adds a page beyond all earlier ones, and returns its place in `pages`. Offsets must ascend.
    pub(super) fn add(
        &mut self,
        block: Block,
        lsn: u64,
        note: Mask,
        dead: impl ExactSizeIterator<Item = Offset>,
        roots: impl Iterator<Item = Offset>,
    ) -> usize {
        let distance = block - self.pages.first().map_or(block, |first| first.block);
        let group = distance as usize / 64;
        self.directory.pad(group + 1, (0, self.pages.len() as u32));
        self.directory[group].0 |= 1 << (distance % 64);
        self.dead_pages += usize::from(dead.len() > 0);
        self.dead_pointers += dead.len();
        let page = Remembered {
            block,
            note,
            is_settled: true,
            may_lose_root: false,
            lsn,
            first_word: self.bits.len() as u32,
            dead_words: self.add_set(dead),
            root_words: self.add_set(roots),
        };
        for at in self.bits.len() - usize::from(page.root_words)..self.bits.len() {
            self.bits.push(self.bits[at]);
        }
        self.pages.push(page);
        self.pages.len() - 1
    }

    /// Returns its length in words.
    fn add_set(&mut self, offsets: impl Iterator<Item = Offset>) -> u8 {
        let start = self.bits.len();
        for (word, bit) in offsets.map(place_of) {
            self.bits.pad(start + word + 1, 0);
            self.bits[start + word] |= bit;
        }
        (self.bits.len() - start) as u8
    }

    /// A page's dead pointers and its roots.
    #[inline]
    fn sets(&self, page: &Remembered) -> (&[u32], &[u32]) {
        let (dead, rest) = self.bits[page.first_word as usize..].split_at(page.dead_words.into());
        (dead, &rest[..page.root_words.into()])
    }

    /// The roots whose chains the sweep leaves with one key each, as far as is known.
    pub(super) fn settled(&self, page: &Remembered) -> &[u32] {
        &self.bits[page.settled_at()..][..page.root_words.into()]
    }

    pub(super) fn is_settled(&self, page: &Remembered, root: Offset) -> bool {
        contains(self.settled(page), root)
    }

    /// One of the chains of page `number` keeps a stale entry, or may.
    pub(super) fn unsettle(&mut self, number: usize, root: Offset) {
        let (page, (word, bit)) = (&mut self.pages[number], place_of(root));
        page.is_settled = false;
        self.bits[page.settled_at() + word] &= !bit;
    }

    pub fn noted_pages(&self) -> impl Iterator<Item = &Remembered> {
        self.pages.iter().filter(|page| !page.note.is_empty())
    }

    pub fn dead(&self, page: &Remembered) -> impl Iterator<Item = Offset> {
        offsets_in(self.sets(page).0)
    }

    #[inline]
    pub(super) fn is_dead(&self, page: &Remembered, offset: Offset) -> bool {
        contains(self.sets(page).0, offset)
    }

    /// How many of a page's chains come before that of `root`, if it is one of them.
    #[inline]
    pub(super) fn rank(&self, page: &Remembered, root: Offset) -> Option<usize> {
        let (roots, (word, bit)) = (self.sets(page).1, place_of(root));
        let own = roots.get(word).filter(|&own| own & bit != 0)?;
        let before: u32 = roots[..word].iter().map(|word| word.count_ones()).sum();
        Some((before + (own & (bit - 1)).count_ones()) as usize)
    }

    /// A block's place in `pages`.
    #[inline]
    pub fn find(&self, block: Block) -> Option<usize> {
        let distance = block.checked_sub(self.pages.first()?.block)?;
        let (present, before) = *self.directory.get(distance as usize / 64)?;
        let bit = 1 << (distance % 64);
        // Mostly no page is missing, and counting bits is slow without an instruction for it.
        let earlier = || match !present & (bit - 1) {
            0 => distance % 64,
            missing => distance % 64 - missing.count_ones(),
        };
        (present & bit != 0).then(|| (before + earlier()) as usize)
    }

    pub fn bytes(&self) -> usize {
        self.pages.bytes()
            + self.bits.bytes()
            + self.directory.bytes()
            + self.needed.iter().map(Needed::bytes).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_found_across_gaps() {
        let blocks = [70, 71, 133, 134, 5000];
        let mut round = Round::<()>::new(0, Mask::EMPTY, None);
        for block in blocks {
            round.add(block, 0, Mask::EMPTY, [].into_iter(), [].into_iter());
        }
        for block in 0..6000 {
            assert_eq!(
                round.find(block),
                blocks.iter().position(|&known| known == block)
            );
        }
    }

    #[test]
    fn each_page_has_its_own_dead_pointers_and_roots() {
        let sets: [(&[Offset], &[Offset]); 3] =
            [(&[1, 32, 291], &[2, 33, 64, 65]), (&[], &[7]), (&[33], &[])];
        let mut round = Round::<()>::new(0, Mask::EMPTY, None);
        for (block, (dead, roots)) in (0..).zip(sets) {
            round.add(
                block,
                0,
                Mask::ALL,
                dead.iter().copied(),
                roots.iter().copied(),
            );
        }
        assert_eq!((round.dead_pages, round.dead_pointers), (2, 4));
        for (page, (dead, roots)) in round.pages.iter().zip(sets) {
            assert_eq!(Vec::from_iter(round.dead(page)), dead);
            for offset in 0..2048 {
                assert_eq!(round.is_dead(page, offset), dead.contains(&offset));
                assert_eq!(
                    round.rank(page, offset),
                    roots.iter().position(|&root| root == offset)
                );
            }
        }
    }
}
