//! Reading a table page: line pointers, row versions, chains and the note.
//!
//! Every access is bounds-checked and every walk is bounded, so a damaged page
//! gives short chains, never a wild read or an endless loop.

use super::{Column, Mask, Offset, PAGE_SIZE, Tid, Xid, read_lsn, read_u16, read_u32};

/// The most line pointers that the server allows on a table page.
pub const MAX_POINTERS: Offset = 291;

/// Where the page header keeps its flags and the bounds of the free space.
pub const FLAGS_AT: usize = 10;
pub const LOWER_AT: usize = 12;
pub const UPPER_AT: usize = 14;
/// Where it says that the special space begins.
pub const SPECIAL_FIELD_AT: usize = 16;
/// Where the line pointers start, and the size of each.
pub const POINTERS_AT: usize = 24;
pub const POINTER_SIZE: usize = 4;

pub const HAS_FREE_POINTERS: u16 = 0x1;
pub const PAGE_FULL: u16 = 0x2;
pub const ALL_VISIBLE: u16 = 0x4;

/// The byte of a version's header that holds the two chain flags.
pub(super) const CHAIN_FLAGS_AT: usize = 19;
pub(super) const HOT_UPDATED: u8 = 0x40;
pub(super) const HEAP_ONLY: u8 = 0x80;

const HEADER_SIZE: usize = 23;
const COLUMN_COUNT: u16 = 0x07ff;
const HAS_NULLS: u16 = 0x0001;
const HAS_EXTERNAL: u16 = 0x0004;
const XMAX_LOCK_ONLY: u16 = 0x0080;
const XMIN_COMMITTED: u16 = 0x0100;
const XMIN_INVALID: u16 = 0x0200;
const XMIN_FROZEN: u16 = XMIN_COMMITTED | XMIN_INVALID;
const XMAX_COMMITTED: u16 = 0x0400;
const XMAX_INVALID: u16 = 0x0800;
/// Every flag that describes `xmax`. Heap sets them anew whenever it locks, updates or deletes.
const XMAX_FLAGS: u16 = 0x1cd0;
const XMAX_IS_MULTI: u16 = 0x1000;
const UPDATED: u16 = 0x2000;
/// Left by the VACUUM FULL of servers before 9.0.
const MOVED: u16 = 0xc000;
const FROZEN_XID: Xid = 2;

/// Where a version's header has its transaction flags.
pub const INFO_AT: usize = 20;
const XMAX_KEY_SHARE: u16 = 0x0010;

/// Whether those flags are a seal's: a kind of lock with no locker, which heap never writes.
#[inline]
pub fn is_seal(info: u16) -> bool {
    info & XMAX_FLAGS == XMAX_INVALID | XMAX_KEY_SHARE
}

/// The state bits of a dead line pointer, and of a note.
pub const DEAD: u32 = 3 << 15;

/// A decoded line pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    Unused,
    Normal {
        start: usize,
        len: usize,
    },
    Redirect(Offset),
    Dead,
    /// A dead pointer whose offset field, zero in the server's own, is a mask.
    Note(Mask),
}

impl Pointer {
    #[inline]
    pub fn decode(raw: u32) -> Self {
        let low = raw & 0x7fff;
        match raw >> 15 & 3 {
            0 => Self::Unused,
            1 => Self::Normal {
                start: low as usize,
                len: (raw >> 17) as usize,
            },
            2 => Self::Redirect(low as Offset),
            _ if low == 0 => Self::Dead,
            _ => Self::Note(Mask::from_bits(low)),
        }
    }

    pub(super) fn encode_note(mask: Mask) -> u32 {
        DEAD | u32::from(mask.bits())
    }
}

/// The mask of the note among raw line pointers, or the empty one.
#[inline]
pub fn note_among(pointers: impl Iterator<Item = u32>) -> Mask {
    let if_dead = |pointer: u32| if pointer & DEAD == DEAD { pointer } else { 0 };
    Mask::from_bits(pointers.fold(0, |bits, pointer| bits | if_dead(pointer)))
}

/// How many line pointers a table page has whose free space starts at `lower`.
#[inline]
pub fn pointer_count(lower: u16) -> Offset {
    let count = usize::from(lower).saturating_sub(POINTERS_AT) / POINTER_SIZE;
    (count as Offset).min(MAX_POINTERS)
}

/// Where line pointer `offset` stands in its page.
#[inline]
pub fn pointer_at(offset: Offset) -> usize {
    POINTERS_AT + (usize::from(offset) - 1) * POINTER_SIZE
}

/// One row version, header included.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub offset: Offset,
    /// Where the bytes start in the page.
    pub start: usize,
    pub bytes: &'a [u8],
}

/// Where a column stands among a row's values if it and all before it have a fixed length.
#[derive(Clone, Copy)]
pub struct FixedPlace {
    pub column: Column,
    pub start: u16,
    pub len: u16,
}

/// Names a version for as long as it exists, and no later one in its place:
/// a transaction's versions outlive it, so it never fills one offset twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VersionId {
    pub offset: Offset,
    pub xmin: Xid,
}

impl Version<'_> {
    #[inline]
    fn info(&self) -> u16 {
        read_u16(self.bytes, INFO_AT)
    }

    /// Whether it is alone in its chain, and known to have the key of each entry that leads to it.
    #[inline]
    pub fn is_sealed(&self) -> bool {
        is_seal(self.info())
    }

    /// Whether it shows no seal, and no trace of a lock, update or deletion. Freezing removes the
    /// traces of those that were rolled back.
    #[inline]
    pub fn is_untouched(&self) -> bool {
        self.info() & XMAX_FLAGS == XMAX_INVALID && read_u32(self.bytes, 4) == 0
    }

    /// The byte of the page that seals it: where, and its new value.
    #[inline]
    pub fn seal_byte(&self) -> (usize, u8) {
        (self.start + INFO_AT, (self.info() | XMAX_KEY_SHARE) as u8)
    }

    /// False if the header alone shows that nobody has locked it.
    #[inline]
    pub fn may_be_locked(&self) -> bool {
        self.info() & XMAX_INVALID == 0
    }

    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.info() & XMIN_FROZEN == XMIN_FROZEN
    }

    pub fn id(&self) -> VersionId {
        VersionId {
            offset: self.offset,
            xmin: read_u32(self.bytes, 0),
        }
    }

    /// The inserting transaction, or the frozen id.
    #[inline]
    pub fn xmin(&self) -> Xid {
        if self.info() & XMIN_FROZEN == XMIN_FROZEN {
            FROZEN_XID
        } else {
            read_u32(self.bytes, 0)
        }
    }

    /// Whether the inserter is marked as committed.
    #[inline]
    pub fn is_hinted_committed(&self) -> bool {
        self.info() & XMIN_COMMITTED != 0
    }

    /// Whether the header alone shows that it is committed and was never deleted.
    #[inline]
    pub fn is_hinted_live(&self) -> bool {
        self.is_hinted_committed() && self.info() & XMAX_INVALID != 0
    }

    /// The transaction that updated or deleted it, if the header alone shows that both committed.
    #[inline]
    pub fn hinted_deleter(&self) -> Option<Xid> {
        let flags = XMIN_COMMITTED | XMAX_COMMITTED | XMAX_INVALID | XMAX_IS_MULTI | XMAX_LOCK_ONLY;
        let is_plain = self.info() & flags == XMIN_COMMITTED | XMAX_COMMITTED;
        is_plain.then(|| read_u32(self.bytes, 4))
    }

    /// The ids that freezing would look at. `None` if some are of another sort.
    #[inline]
    pub fn plain_xids(&self) -> Option<[Xid; 2]> {
        (self.info() & (XMAX_IS_MULTI | MOVED) == 0).then(|| [self.xmin(), read_u32(self.bytes, 4)])
    }

    #[inline]
    pub fn comes_from_update(&self) -> bool {
        self.info() & UPDATED != 0
    }

    pub fn has_external(&self) -> bool {
        self.info() & HAS_EXTERNAL != 0
    }

    /// Whether this version, which is in `block`, has an updater and points to another.
    #[inline]
    pub fn may_be_updated(&self, block: u32) -> bool {
        let offset = self.offset;
        self.info() & (XMAX_INVALID | XMAX_LOCK_ONLY) == 0
            && self.successor() != Tid { block, offset }
    }

    /// No index entry points here: only the chain leads to this version.
    #[inline]
    pub fn is_heap_only(&self) -> bool {
        self.bytes[CHAIN_FLAGS_AT] & HEAP_ONLY != 0
    }

    /// The chain goes on, unless the update is known to have been rolled back.
    /// Freezing then leaves only the lockers, and the flag.
    #[inline]
    pub fn is_hot_updated(&self) -> bool {
        self.bytes[CHAIN_FLAGS_AT] & HOT_UPDATED != 0
            && self.info() & (XMAX_INVALID | XMAX_LOCK_ONLY) == 0
            && self.info() & XMIN_FROZEN != XMIN_INVALID
    }

    /// The bytes of a column that stands at a fixed `place`, unless it or an earlier one is null or
    /// missing.
    #[inline]
    pub fn fixed_column(&self, place: FixedPlace) -> Option<&[u8]> {
        let (header, rest) = self.bytes.split_first_chunk::<HEADER_SIZE>()?;
        let has_all = read_u16(header, 18) & COLUMN_COUNT >= place.column;
        let present = || match rest.first_chunk() {
            Some(bitmap) => u64::from_le_bytes(*bitmap).trailing_ones(),
            None => 0,
        };
        let has_null = read_u16(header, 20) & HAS_NULLS != 0 && present() < place.column.into();
        let start = usize::from(header[22]) + usize::from(place.start);
        (self.bytes.get(start..start + usize::from(place.len))).filter(|_| has_all && !has_null)
    }

    /// The version that replaced this one, or this one's own address.
    #[inline]
    pub fn successor(&self) -> Tid {
        Tid::read(&self.bytes[12..18])
    }
}

/// Finds the updating member of the multixact in a version's header.
pub type MultiUpdater = fn(Version<'_>) -> Xid;

/// A table page.
#[derive(Clone, Copy)]
pub struct Page<'a> {
    bytes: &'a [u8; PAGE_SIZE],
    multi_updater: MultiUpdater,
}

impl<'a> Page<'a> {
    pub fn new(bytes: &'a [u8; PAGE_SIZE], multi_updater: MultiUpdater) -> Self {
        Self {
            bytes,
            multi_updater,
        }
    }

    pub fn lsn(self) -> u64 {
        read_lsn(self.bytes, 0)
    }

    pub fn flags(self) -> u16 {
        read_u16(self.bytes, FLAGS_AT)
    }

    /// Whether the table has been extended by it, and nothing more.
    pub fn is_new(self) -> bool {
        read_u16(self.bytes, UPPER_AT) == 0
    }

    /// Index pages have one, and table pages none.
    pub fn has_special_space(self) -> bool {
        usize::from(read_u16(self.bytes, SPECIAL_FIELD_AT)) != PAGE_SIZE
    }

    pub fn free_space(self) -> usize {
        let (lower, upper) = (
            read_u16(self.bytes, LOWER_AT),
            read_u16(self.bytes, UPPER_AT),
        );
        usize::from(upper.saturating_sub(lower))
    }

    #[inline]
    pub fn last_offset(self) -> Offset {
        pointer_count(read_u16(self.bytes, LOWER_AT))
    }

    /// Pointers beyond the array read as unused.
    #[inline]
    pub fn pointer(self, offset: Offset) -> Pointer {
        if offset == 0 || offset > self.last_offset() {
            return Pointer::Unused;
        }
        Pointer::decode(read_u32(self.bytes, pointer_at(offset)))
    }

    #[inline]
    fn raw_pointers(self) -> impl Iterator<Item = u32> + 'a {
        let array = &self.bytes[POINTERS_AT..pointer_at(self.last_offset() + 1)];
        let (pointers, _) = array.as_chunks::<POINTER_SIZE>();
        pointers.iter().map(|raw| u32::from_le_bytes(*raw))
    }

    #[inline]
    pub fn pointers(self) -> impl Iterator<Item = (Offset, Pointer)> + 'a {
        (self.raw_pointers().enumerate()).map(|(at, raw)| (at as Offset + 1, Pointer::decode(raw)))
    }

    /// The columns that this page's note names; empty if it has none.
    pub fn note(self) -> Mask {
        note_among(self.raw_pointers())
    }

    /// The version at `offset`, if one stands there within the page's bounds.
    #[inline]
    pub fn version(self, offset: Offset) -> Option<Version<'a>> {
        self.version_at(offset, self.pointer(offset))
    }

    /// The same, given that offset's `pointer`.
    #[inline]
    pub fn version_at(self, offset: Offset, pointer: Pointer) -> Option<Version<'a>> {
        let Pointer::Normal { start, len } = pointer else {
            return None;
        };
        let bytes = self.bytes.get(start..start + len)?;
        (len >= HEADER_SIZE && start % 8 == 0).then_some(Version {
            offset,
            start,
            bytes,
        })
    }

    #[inline]
    pub fn versions(self) -> impl Iterator<Item = Version<'a>> {
        (self.pointers()).filter_map(move |(offset, pointer)| self.version_at(offset, pointer))
    }

    /// The transaction that updated or deleted `version`.
    pub fn updater(self, version: Version<'_>) -> Xid {
        if version.info() & XMAX_IS_MULTI != 0 {
            (self.multi_updater)(version)
        } else {
            read_u32(version.bytes, 4)
        }
    }

    /// The next version in the chain of `version`.
    #[inline]
    pub fn next(self, version: Version<'_>) -> Option<Version<'a>> {
        version.is_hot_updated().then(|| self.after(version))?
    }

    fn after(self, version: Version<'_>) -> Option<Version<'a>> {
        // After a rollback and pruning, the offset may hold a stranger.
        self.version(version.successor().offset)
            .filter(|next| next.xmin() == self.updater(version))
    }

    /// The versions of the chain that starts at `root`, oldest first. There
    /// are none if `root` is dead, or is no root.
    pub fn chain(self, root: Offset) -> impl Iterator<Item = Version<'a>> {
        self.chain_from(self.head(root))
    }

    /// The first of them.
    #[inline]
    pub fn head(self, root: Offset) -> Option<Version<'a>> {
        self.head_at(root, self.pointer(root))
    }

    #[inline]
    fn head_at(self, root: Offset, pointer: Pointer) -> Option<Version<'a>> {
        match pointer {
            Pointer::Redirect(target) => self.version(target),
            _ => (self.version_at(root, pointer)).filter(|first| !first.is_heap_only()),
        }
    }

    /// Each root, with its chain's first version.
    #[inline]
    pub fn heads(self) -> impl Iterator<Item = (Offset, Version<'a>)> {
        (self.pointers()).filter_map(move |(root, it)| Some((root, self.head_at(root, it)?)))
    }

    /// `first`, and the versions that follow it in its chain.
    #[inline]
    pub fn chain_from(self, first: Option<Version<'a>>) -> impl Iterator<Item = Version<'a>> {
        std::iter::successors(first, move |version| self.next(*version))
            .take(usize::from(MAX_POINTERS))
    }

    /// The last version of a chain. Every link changes it.
    pub fn tail(self, root: Offset) -> Option<VersionId> {
        self.chain(root).last().map(|version| version.id())
    }

    /// The root of the chain that holds `offset`; `hint` is tried first.
    pub fn root_of(self, offset: Offset, hint: Offset) -> Option<Offset> {
        [offset, hint]
            .into_iter()
            .chain(1..=self.last_offset())
            .find(|&root| self.chain(root).any(|version| version.offset == offset))
    }

    /// For each offset the root of its chain, or zero.
    pub fn roots(self) -> [Offset; MAX_POINTERS as usize + 1] {
        let mut roots = [0; MAX_POINTERS as usize + 1];
        for root in 1..=self.last_offset() {
            for version in self.chain(root) {
                roots[usize::from(version.offset)] = root;
            }
        }
        roots
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Fixture;
    use super::*;

    fn offsets(page: Page<'_>, root: Offset) -> Vec<Offset> {
        page.chain(root).map(|version| version.offset).collect()
    }

    #[test]
    fn a_chain_runs_from_its_redirect_to_its_last_version() {
        let mut fixture = Fixture::new();
        fixture.pointer(2 << 15 | 3);
        fixture.version(100, 0, 0, 0);
        fixture.version(101, 102, 4, HEAP_ONLY | HOT_UPDATED);
        fixture.version(102, 0, 0, HEAP_ONLY);
        let page = fixture.page();
        assert_eq!(offsets(page, 1), [3, 4]);
        assert_eq!(offsets(page, 2), [2]);
        assert!(offsets(page, 3).is_empty());
        assert_eq!(page.root_of(4, 2), Some(1));
        assert_eq!(page.roots()[..5], [0, 0, 2, 1, 1]);
    }

    #[test]
    fn a_chain_stops_before_a_stranger() {
        let mut fixture = Fixture::new();
        fixture.version(100, 101, 2, HOT_UPDATED);
        fixture.version(555, 0, 0, HEAP_ONLY);
        assert_eq!(offsets(fixture.page(), 1), [1]);
        assert_eq!(fixture.page().root_of(2, 1), None);
    }

    #[test]
    fn damage_ends_a_walk() {
        let mut fixture = Fixture::new();
        fixture.version(100, 100, 1, HOT_UPDATED);
        fixture.pointer(500 << 17 | 1 << 15 | 8184);
        fixture.pointer(2 << 15 | 999);
        let page = fixture.page();
        assert_eq!(page.chain(1).count(), usize::from(MAX_POINTERS));
        assert!(offsets(page, 2).is_empty());
        assert!(offsets(page, 3).is_empty());
    }

    #[test]
    fn only_a_dead_pointer_with_a_mask_is_a_note() {
        let mut fixture = Fixture::new();
        fixture.version(100, 0, 0, 0);
        fixture.pointer(DEAD);
        fixture.pointer(2 << 15 | 1);
        assert_eq!(fixture.page().note(), Mask::EMPTY);
        fixture.pointer(0x0001_8014);
        assert_eq!(fixture.page().note(), Mask::of([2, 4]));
        let (note, live) = (0x0001_8014, 0xfffe_ffff);
        for pair in [[note, live], [live, note]] {
            assert_eq!(note_among(pair.into_iter()), Mask::of([2, 4]));
        }
    }

    #[test]
    fn a_seal_is_one_bit_in_a_version_without_an_xmax() {
        let mut fixture = Fixture::new();
        for (xmax, info) in [(0, 0x0900u16), (101, 0x0900), (0, 0x0100), (0, 0x0990)] {
            fixture.version(100, xmax, 0, 0);
            let start = fixture.page().versions().last().unwrap().start;
            fixture.put(start + INFO_AT, &info.to_le_bytes());
        }
        let untouched = fixture.page().versions().map(|it| it.is_untouched());
        assert!(untouched.eq([true, false, false, false]));
        let first = fixture.page().version(1).unwrap();
        assert_eq!(first.seal_byte(), (8168 + 20, 0x10));
        fixture.put(8168 + 20, &[0x10]);
        let first = fixture.page().version(1).unwrap();
        assert!(first.is_sealed() && first.is_hinted_live() && !first.is_untouched());
        let sealed = fixture.page().versions().map(|it| it.is_sealed());
        assert!(sealed.eq([true, false, false, false]));
    }

    #[test]
    fn a_fixed_column_is_read_only_if_none_up_to_it_is_null_or_missing() {
        let place = FixedPlace {
            column: 2,
            start: 4,
            len: 4,
        };
        let read = |columns: u8, bitmap: Option<u8>| {
            let mut bytes = [0; 32];
            (bytes[18], bytes[20], bytes[22]) = (columns, bitmap.is_some().into(), 24);
            (bytes[23], bytes[28]) = (bitmap.unwrap_or(0), 7);
            let version = Version {
                offset: 1,
                start: 0,
                bytes: &bytes,
            };
            version.fixed_column(place).map(|value| read_u32(value, 0))
        };
        assert_eq!([read(2, None), read(3, Some(0b011))], [Some(7); 2]);
        assert_eq!(
            [read(1, None), read(3, Some(0b110)), read(3, Some(0b101))],
            [None; 3]
        );
    }
}
