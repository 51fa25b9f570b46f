//! Private copies of an index's pages, and the entries on them.

use super::{Damage, Flaw, require};
use crate::pg::{Pinned, Rel};
use std::cell::Cell;
use warm_format::{
    Block, DEAD, Item, Key, LOWER_AT, Offset, PAGE_SIZE, POINTER_SIZE, POINTERS_AT, SPECIAL_AT,
    SPECIAL_FIELD_AT, Tid, UPPER_AT, pointer_at, read_u16, read_u32,
};

/// Where a metapage's own fields begin.
pub const META_AT: usize = POINTERS_AT;

/// One key and one address, on a page of an index.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub block: Block,
    pub item: Item<'a>,
    pub root: Tid,
}

pub const CIRCLE: Flaw = "the links between pages run in a circle";

/// Takes each entry of a walk, and may end it.
pub type Visitor<'v> = &'v mut dyn FnMut(Entry<'_>) -> Result<(), Damage>;

#[derive(Clone)]
#[repr(align(8))]
pub struct PageCopy {
    pub bytes: [u8; PAGE_SIZE],
}

impl PageCopy {
    /// Copies a page whose header is sound and leaves `special` bytes at its end.
    pub fn of(page: &Pinned, special: usize) -> Result<Box<Self>, Damage> {
        let copy = Self::unverified(page);
        copy.verify_header(page.block(), special).map(|()| copy)
    }

    pub fn unverified(page: &Pinned) -> Box<Self> {
        Box::new(Self {
            bytes: *page.share().bytes(),
        })
    }

    pub fn verify_header(&self, block: Block, special: usize) -> Result<(), Damage> {
        let [lower, upper, end] =
            [LOWER_AT, UPPER_AT, SPECIAL_FIELD_AT].map(|at| usize::from(read_u16(&self.bytes, at)));
        let stated_size = usize::from(read_u16(&self.bytes, SPECIAL_FIELD_AT + 2) & 0xff00);
        let is_sound = (stated_size, end) == (PAGE_SIZE, PAGE_SIZE - special)
            && (POINTERS_AT..=upper).contains(&lower)
            && upper <= end
            && lower % POINTER_SIZE == 0;
        Damage::unless(is_sound, block, "the page header is invalid")
    }

    /// The line pointers of a page whose header is sound.
    pub fn offsets(&self) -> impl Iterator<Item = Offset> + use<> {
        let array = usize::from(read_u16(&self.bytes, LOWER_AT)) - POINTERS_AT;
        1..=(array / POINTER_SIZE) as Offset
    }

    pub fn is_hinted_dead(&self, offset: Offset) -> bool {
        read_u32(&self.bytes, pointer_at(offset)) & DEAD == DEAD
    }

    /// The bytes behind a line pointer that is in the page's array.
    pub fn storage(&self, offset: Offset) -> Result<&[u8], Flaw> {
        let pointer = read_u32(&self.bytes, pointer_at(offset));
        let (start, len) = ((pointer & 0x7fff) as usize, (pointer >> 17) as usize);
        let has_storage = pointer >> 15 & 1 == 1;
        let [upper, end] =
            [UPPER_AT, SPECIAL_FIELD_AT].map(|at| usize::from(read_u16(&self.bytes, at)));
        require(
            has_storage && start % 8 == 0 && start >= upper && start + len <= end,
            "a line pointer leads outside the page's entry space",
        )?;
        Ok(&self.bytes[start..start + len])
    }

    /// The same where an entry also states its own size.
    pub fn item(&self, offset: Offset) -> Result<Key<'_>, Flaw> {
        let bytes = self.storage(offset)?;
        Key::at_start_of(bytes)
            .filter(|whole| whole.bytes().len() == bytes.len())
            .ok_or("an entry's size differs from its line pointer's")
    }
}

pub struct IndexFile<'a> {
    pub rel: Rel<'a>,
    /// The index has at least so many blocks.
    blocks: Cell<Block>,
}

impl<'a> IndexFile<'a> {
    pub fn new(rel: Rel<'a>) -> Self {
        Self {
            rel,
            blocks: Cell::new(0),
        }
    }

    /// Whether the index has more than `count` blocks.
    pub fn exceeds(&self, count: Block) -> bool {
        if count >= self.blocks.get() {
            self.blocks.set(self.rel.blocks());
        }
        count < self.blocks.get()
    }

    /// Pins `block`, to which a link on page `from` leads.
    pub fn pin(&self, block: Block, from: Block) -> Result<Pinned, Damage> {
        crate::pg::check_for_interrupts();
        let exists = self.exceeds(block);
        Damage::unless(exists, from, "a link leads beyond the index's end")?;
        Ok(self.rel.pin(block))
    }

    /// Copies a page of a btree, hash or GiST index.
    pub fn copy(&self, block: Block, from: Block) -> Result<Box<PageCopy>, Damage> {
        PageCopy::of(&self.pin(block, from)?, PAGE_SIZE - SPECIAL_AT)
    }

    /// Counts one more link followed from page `from`. No sound path is as long
    /// as the index.
    pub fn count_step(&self, steps: &mut Block, from: Block) -> Result<(), Damage> {
        *steps += 1;
        Damage::unless(self.exceeds(*steps), from, CIRCLE)
    }
}
