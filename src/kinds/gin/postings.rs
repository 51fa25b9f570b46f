//! GIN's pages, its entries and their lists of addresses, as bytes.
//!
//! The `read_` functions take any bytes. The others expect those of a sound index.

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
const TID_SIZE: usize = 6;
/// A segment's first address, and the length of its steps.
const HEADER: usize = TID_SIZE + 2;
/// An address is packed into one number, with so many bits for its offset.
const OFFSET_BITS: u32 = 11;

/// Reads `count` plain addresses, as servers before 9.4 wrote them.
pub fn read_plain(bytes: &[u8], count: usize, out: &mut Vec<Tid>) -> Option<()> {
    let (tids, _) = bytes.get(..count * TID_SIZE)?.as_chunks::<TID_SIZE>();
    out.extend(tids.iter().map(|tid| Tid::read(tid)));
    Some(())
}

/// Reads one segment: an address, a length, and the steps to the next addresses in seven-bit
/// groups. Returns what follows it.
pub fn read_segment<'b>(bytes: &'b [u8], out: &mut Vec<Tid>) -> Option<&'b [u8]> {
    let (first, steps, rest) = split(bytes)?;
    out.reserve(1 + steps.len());
    out.push(first);
    let (mut number, mut shift) = (number_of(first), 0);
    for &byte in steps {
        number += u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            out.push(Tid {
                block: (number >> OFFSET_BITS).try_into().ok()?,
                offset: (number % (1 << OFFSET_BITS)) as u16,
            });
            shift = 0;
        } else {
            shift = Some(shift + 7).filter(|&shift| shift < 49)?;
        }
    }
    (shift == 0).then_some(rest)
}

/// The first segment's first address and its steps, and what follows it.
fn split(bytes: &[u8]) -> Option<(Tid, &[u8], &[u8])> {
    let (header, rest) = bytes.split_at_checked(HEADER)?;
    let len = usize::from(read_u16(header, TID_SIZE));
    Some((
        Tid::read(header),
        rest.get(..len)?,
        rest.get(len.next_multiple_of(2)..)?,
    ))
}

fn number_of(tid: Tid) -> u64 {
    u64::from(tid.block) << OFFSET_BITS | u64::from(tid.offset)
}

fn bytes_of(Tid { block, offset }: Tid) -> [u8; TID_SIZE] {
    let [a, b, c, d] = block.to_le_bytes();
    let [e, f] = offset.to_le_bytes();
    [c, d, a, b, e, f]
}

fn push_step(steps: &mut Vec<u8>, mut step: u64) {
    while step > 0x7f {
        steps.push(step as u8 | 0x80);
        step >>= 7;
    }
    steps.push(step as u8);
}

fn segment(first: Tid, steps: &[&[u8]]) -> Vec<u8> {
    let len: usize = steps.iter().map(|part| part.len()).sum();
    let mut bytes = Vec::with_capacity(HEADER + len + 1);
    bytes.extend(bytes_of(first));
    bytes.extend((len as u16).to_le_bytes());
    steps.iter().for_each(|part| bytes.extend(*part));
    bytes.resize(bytes.len().next_multiple_of(2), 0);
    bytes
}

/// One segment, or none for no address.
pub fn pack(tids: &[Tid]) -> Vec<u8> {
    let mut steps = Vec::with_capacity(3 * tids.len());
    (tids.windows(2)).for_each(|two| push_step(&mut steps, number_of(two[1]) - number_of(two[0])));
    (tids.first()).map_or_else(Vec::new, |&first| segment(first, &[&steps]))
}

pub fn unpack_into(mut segments: &[u8], tids: &mut Vec<Tid>) {
    tids.clear();
    while !segments.is_empty() {
        segments = read_segment(segments, tids).expect("a list of addresses is malformed");
    }
}

pub fn unpack(segments: &[u8]) -> Vec<Tid> {
    let mut tids = Vec::new();
    unpack_into(segments, &mut tids);
    tids
}

/// The addresses that are not before `from`, of the first segment that has any.
pub fn next_from(mut segments: &[u8], from: Tid) -> Vec<Tid> {
    while let Some((_, _, rest)) = split(segments) {
        if split(rest).is_none_or(|(next, ..)| next > from) {
            let mut tids = unpack(&segments[..segments.len() - rest.len()]);
            tids.retain(|&tid| tid >= from);
            if !tids.is_empty() {
                return tids;
            }
        }
        segments = rest;
    }
    Vec::new()
}

/// A list of one segment or none with `tid` in it, and the first of its steps' bytes that has
/// changed. `None` if it is there already.
pub fn with_added(list: &[u8], tid: Tid) -> Option<(Vec<u8>, usize)> {
    let Some((first, steps, _)) = split(list) else {
        return Some((segment(tid, &[]), HEADER));
    };
    let (wanted, mut before, mut new) = (number_of(tid), number_of(first), Vec::new());
    if wanted <= before {
        push_step(&mut new, before - wanted);
        return (wanted < before).then(|| (segment(tid, &[&new, steps]), HEADER));
    }
    // The step that passes it begins at `start`, and ends before `end`.
    let (mut start, mut end, mut after, mut shift) = (0, 0, before, 0);
    while end < steps.len() && (shift > 0 || after < wanted) {
        after += u64::from(steps[end] & 0x7f) << shift;
        shift = if steps[end] & 0x80 == 0 { 0 } else { shift + 7 };
        end += 1;
        if shift == 0 && after < wanted {
            (start, before) = (end, after);
        }
    }
    push_step(&mut new, wanted - before);
    if after > wanted {
        push_step(&mut new, after - wanted);
    }
    (after != wanted).then(|| {
        (
            segment(first, &[&steps[..start], &new, &steps[end..]]),
            HEADER + start,
        )
    })
}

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
            _ => {
                let list = &self.0.bytes()[self.list_at()..];
                let (.., rest) = split(list).expect("a list of addresses is malformed");
                Postings::Inline(&list[..list.len() - rest.len()])
            }
        }
    }

    /// Its key with another `address` and `list`, in `size` bytes.
    fn rewritten(self, address: Tid, list: &[u8], size: usize) -> Vec<u8> {
        let mut bytes = [&self.0.bytes()[..self.list_at()], list].concat();
        bytes.resize(size, 0);
        let info = read_u16(&bytes, TID_SIZE) & !0x1fff | size as u16;
        bytes[..TID_SIZE].copy_from_slice(&bytes_of(address));
        bytes[TID_SIZE..HEADER].copy_from_slice(&info.to_le_bytes());
        bytes
    }

    /// With a `list` of `count` addresses, unless that is too long. One that `may_grow` gets some
    /// room to do so in place.
    pub fn with_list(self, list: &[u8], count: usize, may_grow: bool) -> Option<Vec<u8>> {
        let needed = self.list_at() + list.len();
        let size = needed + usize::from(may_grow) * list.len() / 16;
        let address = Tid {
            block: self.list_at() as u32 | IS_PACKED,
            offset: count as u16,
        };
        let size = size.next_multiple_of(8).min(LONGEST_ENTRY);
        (needed <= size).then(|| self.rewritten(address, list, size))
    }

    pub fn with_tree(self, block: Block) -> Vec<u8> {
        let offset = HAS_TREE;
        self.rewritten(
            Tid { block, offset },
            &[],
            self.list_at().next_multiple_of(8),
        )
    }

    /// The edit of its `page`, if it has room for a `list` with one address more, whose steps have
    /// `changed` from there on.
    pub fn grown_in_place(self, page: &Page, list: &[u8], changed: usize) -> Option<Edit> {
        let bytes = self.0.bytes();
        let start = page.element_offset(&bytes[0])?;
        (self.list_at() + list.len() <= bytes.len()).then(|| {
            Edit::of(&[
                (
                    start + TID_SIZE - 2,
                    &(self.count() as u16 + 1).to_le_bytes(),
                ),
                (start + self.list_at(), &list[..HEADER]),
                (start + self.list_at() + changed, &list[changed..]),
            ])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Option<(Vec<(u32, u16)>, usize)> {
        let mut tids = Vec::new();
        let rest = read_segment(bytes, &mut tids)?.len();
        Some((tids.iter().map(|it| (it.block, it.offset)).collect(), rest))
    }

    #[test]
    fn an_address_is_spliced_in_at_any_place_and_only_once() {
        let places = [
            (0, 1),
            (0, 2),
            (0, 291),
            (1, 1),
            (9, 7),
            (70_000, 3),
            (u32::MAX - 1, 5),
        ];
        let all = places.map(|(block, offset)| Tid { block, offset });
        for chosen in 0..1 << all.len() {
            let some =
                |set: u32| Vec::from_iter((0..7).filter(|n| set >> n & 1 == 1).map(|n| all[n]));
            let list = pack(&some(chosen));
            assert_eq!(unpack(&list), some(chosen));
            for (n, &tid) in all.iter().enumerate() {
                assert_eq!(next_from(&list, tid), some(chosen >> n << n));
                let added = with_added(&list, tid);
                assert_eq!(added.is_none(), chosen >> n & 1 == 1);
                if let Some((longer, changed)) = added {
                    assert_eq!(longer, pack(&some(chosen | 1 << n)));
                    assert!(list.is_empty() || longer[HEADER..changed] == list[HEADER..changed]);
                }
            }
        }
    }

    #[test]
    fn steps_cross_blocks_and_must_be_whole() {
        let sound = [0, 0, 5, 0, 1, 0, 3, 0, 2, 0x80, 0x10, 0, 9];
        assert_eq!(read(&sound), Some((vec![(5, 1), (5, 3), (6, 3)], 1)));
        assert_eq!(read(&sound[..10]), None);
        assert_eq!(read(&[0, 0, 5, 0, 1, 0, 2, 0, 2, 0x80]), None);
        assert_eq!(read(&[255, 255, 255, 255, 1, 0, 2, 0, 0x80, 0x10]), None);
    }
}
