//! The pages and entries of a sound GIN index, as bytes.

use super::lists::{self, HEADER, Spliced, TID_SIZE};
use pgrx::pg_sys::{GIN_DATA, GIN_LEAF};
use warm_format::{
    Block, Edit, Key, LOWER_AT, Offset, PAGE_SIZE, POINTERS_AT, Tid, pointer_at, read_u16, read_u32,
};

type Page = [u8; PAGE_SIZE];

/// A page ends with its right link, a count and its flags.
pub const SPECIAL: usize = 8;
/// On a page of a posting tree, the contents follow its highest address.
pub const DATA_AT: usize = POINTERS_AT + 8;
/// In a leaf entry's address: the offset that says that the block is a posting tree's root, and
/// otherwise the bit that says that the list in the entry is packed.
pub const HAS_TREE: u16 = 0xffff;
pub const IS_PACKED: u32 = 1 << 31;
/// Three must fit on a page.
const LONGEST_ENTRY: usize = 2712;
/// It leaves room for an entry's header, the column's number and one address.
pub const LONGEST_KEY: usize = LONGEST_ENTRY - 32;

pub fn has_flag(page: &Page, flag: u32) -> bool {
    u32::from(read_u16(page, PAGE_SIZE - 2)) & flag != 0
}

pub fn is_leaf(page: &Page) -> bool {
    has_flag(page, GIN_LEAF)
}

pub fn right_of(page: &Page) -> Option<Block> {
    Some(read_u32(page, PAGE_SIZE - SPECIAL)).filter(|&block| block != Block::MAX)
}

pub fn first_child(page: &Page) -> Block {
    match has_flag(page, GIN_DATA) {
        true => Tid::read(&page[DATA_AT..]).block,
        false => Tid::read(Entry::on(page, 1).0.bytes()).block,
    }
}

/// The segments on a leaf of a posting tree.
pub fn on_leaf(page: &Page) -> &[u8] {
    page.get(DATA_AT..read_u16(page, LOWER_AT).into())
        .unwrap_or_default()
}

pub enum Postings<'e> {
    Inline(&'e [u8]),
    Tree(Block),
}

/// An entry of the tree of keys.
#[derive(Clone, Copy)]
pub struct Entry<'e>(pub Key<'e>);

impl<'e> Entry<'e> {
    pub fn on(page: &'e Page, offset: Offset) -> Self {
        let start = read_u32(page, pointer_at(offset)) as usize & 0x7fff;
        Self(Key::at_start_of(&page[start..]).expect("an entry is malformed"))
    }

    /// How many addresses its own list has, and where that begins.
    pub fn count(self) -> usize {
        Tid::read(self.0.bytes()).offset.into()
    }

    fn list_at(self) -> usize {
        (Tid::read(self.0.bytes()).block & !IS_PACKED) as usize
    }

    pub fn postings(self) -> Postings<'e> {
        let Tid { block, offset } = Tid::read(self.0.bytes());
        match offset {
            HAS_TREE => Postings::Tree(block),
            0 => Postings::Inline(&[]),
            _ => Postings::Inline(lists::first_segment(&self.0.bytes()[self.list_at()..])),
        }
    }

    /// Its key with another `address` and `list`, in `size` bytes.
    fn rewritten(self, address: Tid, list: &[u8], size: usize) -> Vec<u8> {
        let mut bytes = [&self.0.bytes()[..self.list_at()], list].concat();
        bytes.resize(size, 0);
        let info = read_u16(&bytes, TID_SIZE) & !0x1fff | size as u16;
        bytes[..TID_SIZE].copy_from_slice(&address.bytes());
        bytes[TID_SIZE..HEADER].copy_from_slice(&info.to_le_bytes());
        bytes
    }

    /// With these `roots`, unless they are too many. One that `may_grow` gets some room to do so in
    /// place, within its list and after it.
    pub fn with_roots(self, roots: &[Tid], may_grow: bool) -> Option<Vec<u8>> {
        let list = lists::pack(roots, may_grow);
        let needed = self.list_at() + list.len();
        let size = needed + usize::from(may_grow) * list.len() / 32;
        let address = Tid {
            block: self.list_at() as u32 | IS_PACKED,
            offset: roots.len() as u16,
        };
        let size = size.next_multiple_of(8).min(LONGEST_ENTRY);
        (needed <= size).then(|| self.rewritten(address, &list, size))
    }

    pub fn with_tree(self, block: Block) -> Vec<u8> {
        let offset = HAS_TREE;
        self.rewritten(
            Tid { block, offset },
            &[],
            self.list_at().next_multiple_of(8),
        )
    }

    /// Adds to the `edit` of its `page` what leaves it only the `kept` roots, and its size.
    pub fn thin_in_place(self, page: &Page, kept: &[Tid], edit: &mut Edit) {
        let bytes = self.0.bytes();
        let start = (page.element_offset(&bytes[0])).expect("it is on the page");
        let count = (kept.len() as u16).to_le_bytes();
        edit.amend(start + TID_SIZE - 2, &bytes[TID_SIZE - 2..], &count);
        if !kept.is_empty() {
            let old = &bytes[self.list_at()..];
            edit.amend(start + self.list_at(), old, &lists::with_only(old, kept));
        }
    }

    /// The edit of its `page`, if it has room for its list with one address more.
    pub fn grown_in_place(self, page: &Page, Spliced { list, changed }: &Spliced) -> Option<Edit> {
        let bytes = self.0.bytes();
        let start = page.element_offset(&bytes[0])?;
        (self.list_at() + list.len() <= bytes.len()).then(|| {
            Edit::of(&[
                (
                    start + TID_SIZE - 2,
                    &(self.count() as u16 + 1).to_le_bytes(),
                ),
                (start + self.list_at(), &list[..HEADER]),
                (
                    start + self.list_at() + changed.start,
                    &list[changed.clone()],
                ),
            ])
        })
    }
}
