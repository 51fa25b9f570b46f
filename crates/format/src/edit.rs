//! The changes that we make to a page.
//!
//! An edit is the payload of a generic WAL record: fragments of offset, length
//! and bytes. The page is changed by applying that same payload, so what is
//! logged cannot differ from what was done.

use super::{
    CHAIN_FLAGS_AT, FLAGS_AT, HAS_FREE_POINTERS, HEAP_ONLY, HOT_UPDATED, LOWER_AT, MAX_POINTERS,
    Mask, Offset, OffsetSet, PAGE_SIZE, POINTER_SIZE, Page, Pointer, Version, pointer_at, read_u16,
};

#[derive(Default)]
pub struct Edit(Vec<u8>);

impl Edit {
    /// Overwrites some places of any page.
    pub fn of(parts: &[(usize, &[u8])]) -> Self {
        let mut edit = Self(Vec::new());
        parts.iter().for_each(|&(at, bytes)| edit.put(at, bytes));
        edit
    }

    /// Adds what turns the `old` bytes `at` some place into the `new` ones, which are no more.
    pub fn amend(&mut self, at: usize, old: &[u8], new: &[u8]) {
        let mut changed = (0..new.len()).filter(|&n| old[n] != new[n]).peekable();
        while let Some(first) = changed.next() {
            let mut last = first;
            // A fragment's header costs as much as four bytes that stay.
            while let Some(next) = changed.next_if(|&next| next <= last + 5) {
                last = next;
            }
            self.put(at + first, &new[first..=last]);
        }
    }

    /// Links `new` into the chain of `old` unless it is, and adds `changed` to the note.
    /// `None` if a note is needed and there is no room for one.
    pub fn link(page: Page<'_>, old: Version<'_>, new: Version<'_>, changed: Mask) -> Option<Self> {
        let mut edit = Self::chaining(old, new, true);
        let note = page.note();
        let widened = note.union(changed);
        if widened != note {
            let offset = place_for_note(page)?;
            edit.put(
                pointer_at(offset),
                &Pointer::encode_note(widened).to_le_bytes(),
            );
            if offset > page.last_offset() {
                edit.set_last_offset(offset);
            }
        }
        Some(edit)
    }

    /// Makes `new` the root of a chain of its own.
    pub fn unlink(old: Version<'_>, new: Version<'_>) -> Self {
        Self::chaining(old, new, false)
    }

    fn chaining(old: Version<'_>, new: Version<'_>, is_linked: bool) -> Self {
        let mut edit = Self(Vec::new());
        for (version, flag) in [(old, HOT_UPDATED), (new, HEAP_ONLY)] {
            let flags = version.bytes[CHAIN_FLAGS_AT];
            if (flags & flag != 0) != is_linked {
                edit.put(version.start + CHAIN_FLAGS_AT, &[flags ^ flag]);
            }
        }
        edit
    }

    /// Adds seals for these versions.
    pub fn seal<'a>(&mut self, versions: impl Iterator<Item = Version<'a>>) {
        for (at, byte) in versions.map(|version| version.seal_byte()) {
            self.put(at, &[byte]);
        }
    }

    /// Frees the dead pointers in `dead`, and the note if `note` is set.
    pub fn free(page: Page<'_>, dead: &OffsetSet, note: bool) -> Self {
        let goes = |offset: Offset| match page.pointer(offset) {
            Pointer::Dead => dead.contains(offset),
            Pointer::Note(_) => note,
            _ => false,
        };
        let freed: Vec<Offset> = (1..=page.last_offset()).filter(|&n| goes(n)).collect();
        let mut edit = Self(Vec::new());
        if freed.is_empty() {
            return edit;
        }
        for run in freed.chunk_by(|a, b| a + 1 == *b) {
            edit.put(pointer_at(run[0]), &vec![0; run.len() * POINTER_SIZE]);
        }
        // Like the server, leave one pointer: to it, a page with none is one
        // that may be initialised anew.
        let stays = |offset: Offset| page.pointer(offset) != Pointer::Unused && !goes(offset);
        let last = (1..=page.last_offset()).rfind(|&n| stays(n)).unwrap_or(1);
        if last < page.last_offset() {
            edit.set_last_offset(last);
        }
        if page.flags() & HAS_FREE_POINTERS == 0 && !(1..=last).all(stays) {
            edit.put(FLAGS_AT, &(page.flags() | HAS_FREE_POINTERS).to_le_bytes());
        }
        edit
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0.extend((at as u16).to_le_bytes());
        self.0.extend((bytes.len() as u16).to_le_bytes());
        self.0.extend(bytes);
    }

    fn set_last_offset(&mut self, last: Offset) {
        self.put(LOWER_AT, &(pointer_at(last + 1) as u16).to_le_bytes());
    }

    pub fn payload(&self) -> &[u8] {
        &self.0
    }

    /// The page's bytes to overwrite: where, and with what.
    pub fn fragments(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = self.payload();
        std::iter::from_fn(move || {
            let (head, tail) = rest.split_at_checked(4)?;
            let (bytes, tail) = tail.split_at(read_u16(head, 2).into());
            rest = tail;
            let at = usize::from(read_u16(head, 0));
            assert!(at + bytes.len() <= PAGE_SIZE);
            Some((at, bytes))
        })
    }
}

/// The page's note, else an unused pointer, else a new one if it fits.
fn place_for_note(page: Page<'_>) -> Option<Offset> {
    let find =
        |wanted: fn(Pointer) -> bool| page.pointers().find(|(_, p)| wanted(*p)).map(|(n, _)| n);
    let can_grow = page.last_offset() < MAX_POINTERS && page.free_space() >= POINTER_SIZE;
    find(|pointer| matches!(pointer, Pointer::Note(_)))
        .or_else(|| find(|pointer| pointer == Pointer::Unused))
        .or(can_grow.then_some(page.last_offset() + 1))
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Fixture;
    use super::super::page::UPPER_AT;
    use super::*;

    const DEAD: u32 = 3 << 15;

    fn updated() -> Fixture {
        let mut fixture = Fixture::new();
        fixture.version(100, 101, 2, 0);
        fixture.version(101, 0, 0, 0);
        fixture
    }

    fn linking(fixture: &Fixture, changed: Mask) -> Option<Edit> {
        let page = fixture.page();
        Edit::link(page, page.version(1)?, page.version(2)?, changed)
    }

    fn apply(fixture: &mut Fixture, edit: &Edit) {
        for (at, bytes) in edit.fragments() {
            fixture.put(at, bytes);
        }
    }

    #[test]
    fn a_first_link_has_these_bytes_in_format_1() {
        let edit = linking(&updated(), Mask::of([2])).unwrap();
        let expected: [&[u8]; 4] = [
            &[0xfb, 0x1f, 1, 0, 0x40],
            &[0xe3, 0x1f, 1, 0, 0x80],
            &[32, 0, 4, 0, 0x04, 0x80, 0x01, 0x00],
            &[12, 0, 2, 0, 36, 0],
        ];
        assert_eq!(edit.payload(), expected.concat());
    }

    #[test]
    fn a_link_joins_the_chain_and_widens_the_one_note() {
        let mut fixture = updated();
        fixture.pointer(0);
        fixture.pointer(DEAD | 0b10);
        let edit = linking(&fixture, Mask::of([2])).unwrap();
        apply(&mut fixture, &edit);
        let page = fixture.page();
        assert_eq!(page.chain(1).count(), 2);
        assert_eq!(page.pointer(3), Pointer::Unused);
        assert_eq!(page.pointer(4), Pointer::Note(Mask::of([1, 2])));
    }

    #[test]
    fn what_is_in_place_is_not_logged_again_and_an_unlink_makes_a_root() {
        let mut fixture = updated();
        let edit = linking(&fixture, Mask::of([2])).unwrap();
        apply(&mut fixture, &edit);
        assert_eq!(linking(&fixture, Mask::of([2])).unwrap().payload(), []);
        let widening = linking(&fixture, Mask::of([3])).unwrap();
        assert_eq!(widening.payload(), [32, 0, 4, 0, 0x0c, 0x80, 0x01, 0x00]);

        let page = fixture.page();
        let edit = Edit::unlink(page.version(1).unwrap(), page.version(2).unwrap());
        assert_eq!(edit.payload(), [0xfb, 0x1f, 1, 0, 0, 0xe3, 0x1f, 1, 0, 0]);
        apply(&mut fixture, &edit);
        assert_eq!(fixture.page().roots()[1..3], [1, 2]);
    }

    #[test]
    fn a_page_with_no_room_for_a_note_refuses_only_what_needs_one() {
        let mut no_space = updated();
        no_space.put(UPPER_AT, &32u16.to_le_bytes());
        let mut no_pointer = updated();
        (2..MAX_POINTERS).for_each(|_| no_pointer.pointer(DEAD));
        for fixture in [no_space, no_pointer] {
            assert!(linking(&fixture, Mask::of([2])).is_none());
            assert!(linking(&fixture, Mask::EMPTY).is_some());
        }
    }

    #[test]
    fn freeing_spares_what_died_later_and_shortens_the_array() {
        let mut fixture = updated();
        for raw in [DEAD, DEAD, DEAD | 1, DEAD] {
            fixture.pointer(raw);
        }
        let mut dead = OffsetSet::EMPTY;
        [1, 3, 6].into_iter().for_each(|n| dead.insert(n));
        let edit = Edit::free(fixture.page(), &dead, false);
        apply(&mut fixture, &edit);
        assert_eq!(fixture.page().last_offset(), 5);
        assert_eq!(fixture.page().flags(), HAS_FREE_POINTERS);
        assert!(fixture.page().version(1).is_some());
        assert_eq!(Edit::free(fixture.page(), &dead, false).payload(), []);

        let edit = Edit::free(fixture.page(), &dead, true);
        apply(&mut fixture, &edit);
        assert_eq!(fixture.page().note(), Mask::EMPTY);
        assert_eq!(fixture.page().last_offset(), 4);
        assert_eq!(fixture.page().pointer(4), Pointer::Dead);
    }
}
