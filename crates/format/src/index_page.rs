//! Reading btree and hash pages, with every access bounds-checked.

use crate::page::{LOWER_AT, POINTER_SIZE, POINTERS_AT, UPPER_AT, pointer_at};
use crate::{Block, Offset, PAGE_SIZE, Tid, read_u16, read_u32};

const HEADER_SIZE: usize = 8;
const INFO_AT: usize = 6;
const SIZE_BITS: u16 = 0x1fff;
/// On a btree leaf: the address field describes a posting list.
const POSTING: u16 = 0x2000;
const HAS_VARYING_WIDTHS: u16 = 0x4000;
const HAS_NULLS: u16 = 0x8000;
const TID_SIZE: usize = 6;

/// Both kinds end their pages with 16 bytes: two links, a number and flags.
pub const SPECIAL_AT: usize = PAGE_SIZE - 16;
const NEXT_AT: usize = SPECIAL_AT + 4;
const KIND_FLAGS_AT: usize = SPECIAL_AT + 12;

/// The largest entry that a btree takes.
pub const MAX_BTREE_ENTRY: usize = 2704;

/// The columns of an index entry, behind a header whose address is ignored.
#[derive(Clone, Copy)]
pub struct Key<'a>(&'a [u8]);

impl<'a> Key<'a> {
    /// The plain entry at the start of `bytes`.
    #[inline]
    pub fn at_start_of(bytes: &'a [u8]) -> Option<Self> {
        let size = usize::from(read_u16(bytes.get(..HEADER_SIZE)?, INFO_AT) & SIZE_BITS);
        bytes.get(..size).filter(|_| size >= HEADER_SIZE).map(Self)
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn has_nulls(self) -> bool {
        read_u16(self.0, INFO_AT) & HAS_NULLS != 0
    }

    pub fn has_varying_widths(self) -> bool {
        read_u16(self.0, INFO_AT) & HAS_VARYING_WIDTHS != 0
    }

    /// The null bitmap, if there is one, and the values.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.0[HEADER_SIZE..]
    }

    /// The two apart; `None` if the entry is too short for its bitmap.
    pub fn nulls_and_values(self) -> Option<(Option<&'a [u8]>, &'a [u8])> {
        const BITMAP_SIZE: usize = 8;
        if !self.has_nulls() {
            return Some((None, self.body()));
        }
        let (present, values) = self.body().split_at_checked(BITMAP_SIZE)?;
        Some((Some(present), values))
    }

    #[inline]
    pub fn same_bytes(self, other: Key<'_>) -> bool {
        self.body() == other.body() && self.has_nulls() == other.has_nulls()
    }

    /// Appends the key as a plain entry.
    pub fn append_to(self, out: &mut Vec<u8>) {
        let info = read_u16(self.0, INFO_AT) & !(SIZE_BITS | POSTING) | self.0.len() as u16;
        out.extend([0; INFO_AT]);
        out.extend(info.to_le_bytes());
        out.extend(self.body());
    }
}

/// What one line pointer of an index page leads to: a key and its addresses.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub offset: Offset,
    pub key: Key<'a>,
    /// A scan has hinted that every chain behind this item is dead.
    pub is_dead: bool,
    tids: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline]
    pub fn tids(self) -> impl Iterator<Item = Tid> + 'a {
        let (tids, _) = self.tids.as_chunks::<TID_SIZE>();
        tids.iter().map(|tid| Tid::read(tid))
    }

    /// Whether the byte at this memory address belongs to one of the addresses.
    #[inline]
    pub fn holds(self, address: usize) -> bool {
        address.wrapping_sub(self.tids.as_ptr().addr()) < self.tids.len()
    }
}

/// Takes a page for one of a certain kind of index.
pub type ReadPage = fn(&[u8; PAGE_SIZE]) -> IndexPage<'_>;

/// A page of a btree or of a hash index.
#[derive(Clone, Copy)]
pub struct IndexPage<'a> {
    bytes: &'a [u8; PAGE_SIZE],
    is_btree: bool,
}

impl<'a> IndexPage<'a> {
    pub fn btree(bytes: &'a [u8; PAGE_SIZE]) -> Self {
        Self {
            bytes,
            is_btree: true,
        }
    }

    pub fn hash(bytes: &'a [u8; PAGE_SIZE]) -> Self {
        Self {
            bytes,
            is_btree: false,
        }
    }

    /// The flags that the index kind keeps for this page.
    pub fn flags(self) -> u32 {
        read_u16(self.bytes, KIND_FLAGS_AT).into()
    }

    /// The right sibling in a btree, the next overflow page in a hash bucket.
    pub fn next(self) -> Option<Block> {
        let none = if self.is_btree { 0 } else { Block::MAX };
        Some(read_u32(self.bytes, NEXT_AT)).filter(|&next| next != none)
    }

    /// Whether this is a btree leaf that is neither deleted nor half dead.
    pub fn is_live_leaf(self) -> bool {
        const LEAF: u32 = 0x01;
        const DELETED_OR_HALF_DEAD: u32 = 0x04 | 0x10;
        self.flags() & (LEAF | DELETED_OR_HALF_DEAD) == LEAF
    }

    /// Whether an entry of `size` bytes and its line pointer fit.
    pub fn has_room_for(self, size: usize) -> bool {
        let free = read_u16(self.bytes, UPPER_AT).saturating_sub(read_u16(self.bytes, LOWER_AT));
        usize::from(free) >= size + POINTER_SIZE
    }

    /// The offsets of the items; a btree page's high key is not among them.
    pub fn offsets(self) -> std::ops::RangeInclusive<Offset> {
        let lower = usize::from(read_u16(self.bytes, LOWER_AT)).min(SPECIAL_AT);
        let last = lower.saturating_sub(POINTERS_AT) / POINTER_SIZE;
        1 + Offset::from(self.is_btree && self.next().is_some())..=last as Offset
    }

    /// The item at `offset` of a btree leaf or a hash page, if it is whole.
    #[inline]
    pub fn item(self, offset: Offset) -> Option<Item<'a>> {
        let pointer = || read_u32(self.bytes, pointer_at(offset));
        self.item_at(offset, self.offsets().contains(&offset).then(pointer)?)
    }

    #[inline(always)]
    fn item_at(self, offset: Offset, pointer: u32) -> Option<Item<'a>> {
        let start = (pointer & 0x7fff) as usize;
        let Key(whole) =
            Key::at_start_of(self.bytes.get(start..)?).filter(|_| start.is_multiple_of(8))?;
        let (key, tids) = if self.is_btree && read_u16(whole, INFO_AT) & POSTING != 0 {
            let list = Tid::read(whole);
            let (key, rest) = whole.split_at_checked(list.block as usize)?;
            (
                key,
                rest.get(..usize::from(list.offset & 0x0fff) * TID_SIZE)?,
            )
        } else {
            (whole, &whole[..TID_SIZE])
        };
        (key.len() >= HEADER_SIZE).then_some(Item {
            offset,
            key: Key(key),
            is_dead: pointer >> 15 & 3 == 3,
            tids,
        })
    }

    /// The line pointers at its [offsets](Self::offsets).
    #[inline]
    fn pointers(self) -> &'a [[u8; POINTER_SIZE]] {
        let (first, last) = self.offsets().into_inner();
        let array = self.bytes.get(pointer_at(first)..pointer_at(last + 1));
        array.unwrap_or_default().as_chunks().0
    }

    #[inline]
    pub fn items(self) -> impl Iterator<Item = Item<'a>> {
        (self.pointers().iter().zip(*self.offsets().start()..)).filter_map(
            #[inline(always)]
            move |(pointer, offset)| self.item_at(offset, u32::from_le_bytes(*pointer)),
        )
    }

    /// The items of a page without posting lists that lead to `root`.
    #[inline]
    pub fn plain_items_for(self, root: Tid) -> impl Iterator<Item = Item<'a>> {
        let (last, wanted) = (*self.offsets().end(), root.bytes());
        let leads_there = move |pointer: &[u8; POINTER_SIZE]| {
            let start = u32::from_le_bytes(*pointer) as usize & (PAGE_SIZE - HEADER_SIZE);
            self.bytes[start..][..TID_SIZE] == wanted
        };
        let mut rest = self.pointers().iter();
        std::iter::from_fn(move || Some((rest.find(|it| leads_there(it))?, rest.len()))).filter_map(
            move |(it, later)| self.item_at(last - later as Offset, u32::from_le_bytes(*it)),
        )
    }

    /// The item among whose addresses is the one that lies at this `address` in memory. It is
    /// looked for from `offset` on, and then before.
    #[inline]
    pub fn item_holding(self, address: usize, offset: Offset) -> Option<Item<'a>> {
        let (first, last) = self.offsets().into_inner();
        let at = address.wrapping_sub(self.bytes.as_ptr().addr());
        let find = |offset| {
            let pointer = read_u32(self.bytes, pointer_at(offset));
            let is_inside = at.wrapping_sub(pointer as usize & 0x7fff) < pointer as usize >> 17;
            is_inside.then(|| self.item_at(offset, pointer))?
        };
        let found = (offset.max(first)..last + 1).find_map(find);
        (found.or_else(|| (first..last + 1).find_map(find))).filter(|item| item.holds(address))
    }

    /// Shows `visit` each address with its item's offset, for less than [`Self::items`] would cost.
    #[inline]
    pub fn for_each_address(self, mut visit: impl FnMut(Offset, Tid)) {
        let (first, last) = self.offsets().into_inner();
        for offset in first..last + 1 {
            let pointer = read_u32(self.bytes, pointer_at(offset));
            let header = &self.bytes[pointer as usize & (PAGE_SIZE - HEADER_SIZE)..][..HEADER_SIZE];
            if !self.is_btree || read_u16(header, INFO_AT) & POSTING == 0 {
                visit(offset, Tid::read(header));
            } else if let Some(item) = self.item_at(offset, pointer) {
                item.tids().for_each(|tid| visit(offset, tid));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rightmost leaf with one item of 32 bytes, whose key is the byte 7.
    fn page_with(header: [u8; 8]) -> [u8; PAGE_SIZE] {
        let mut bytes = [0; PAGE_SIZE];
        bytes[LOWER_AT] = 28;
        bytes[24..28].copy_from_slice(&(32 << 17 | 1 << 15 | 8000u32).to_le_bytes());
        bytes[8000..8008].copy_from_slice(&header);
        bytes[8008] = 7;
        bytes[8016..8028].copy_from_slice(&[0, 0, 5, 0, 1, 0, 1, 0, 0, 0, 2, 0]);
        bytes
    }

    #[test]
    fn a_posting_list_gives_its_key_and_each_address() {
        let bytes = page_with([0, 0, 16, 0, 2, 0x20, 32, 0x20]);
        let item = IndexPage::btree(&bytes).item(1).unwrap();
        let tids: Vec<_> = item.tids().map(|tid| (tid.block, tid.offset)).collect();
        assert_eq!(tids, [(5, 1), (65536, 2)]);

        let mut visited = Vec::new();
        IndexPage::btree(&bytes).for_each_address(|offset, tid| visited.push((offset, tid)));
        assert!(visited.into_iter().eq(item.tids().map(|tid| (1, tid))));

        let mut kept = Vec::new();
        item.key.append_to(&mut kept);
        item.key.append_to(&mut kept);
        let first = Key::at_start_of(&kept).unwrap();
        let second = Key::at_start_of(&kept[first.bytes().len()..]).unwrap();
        assert!(first.same_bytes(item.key) && second.same_bytes(item.key));
        assert_eq!(item.key.body(), [7, 0, 0, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn the_same_flag_on_a_hash_page_is_no_posting_list() {
        let bytes = page_with([0, 0, 16, 0, 2, 0, 16, 0x20]);
        let tids: Vec<_> = IndexPage::hash(&bytes).item(1).unwrap().tids().collect();
        assert_eq!(
            tids,
            [Tid {
                block: 16,
                offset: 2
            }]
        );
    }

    #[test]
    fn an_item_that_overruns_its_bounds_is_refused() {
        for header in [
            [0, 0, 16, 0, 9, 0x20, 32, 0x20],
            [0, 0, 0, 0, 1, 0, 0, 0x10],
            [0; 8],
        ] {
            assert!(IndexPage::btree(&page_with(header)).item(1).is_none());
        }
    }
}
