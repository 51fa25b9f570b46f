//! Reading a table page's note, seals and free space without the page's lock.
//!
//! A note is written before the index entries that need it, its pointer never moves, and scans are
//! warned before it is removed. So a scan that holds an entry finds the note that the entry needs,
//! or else the warning.

use super::{Pinned, Rel};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};
use warm_format::{
    ALL_VISIBLE, Block, DEAD, FLAGS_AT, INFO_AT, LOWER_AT, MAX_POINTERS, Mask, Offset, PAGE_FULL,
    PAGE_SIZE, POINTERS_AT, Pointer, UPPER_AT, is_seal, note_among, pointer_at, pointer_count,
};

impl Pinned {
    #[inline]
    fn peek_field(&self, at: usize) -> u16 {
        // SAFETY: the field is aligned and inside the page, which is pinned.
        unsafe { AtomicU16::from_ptr(self.start().add(at & (PAGE_SIZE - 2)).cast()).load(Relaxed) }
    }

    #[inline]
    fn peek_pointer(&self, offset: Offset) -> u32 {
        let at = pointer_at(offset.max(1)) & (PAGE_SIZE - 4);
        // SAFETY: as above.
        unsafe { AtomicU32::from_ptr(self.start().add(at).cast()).load(Relaxed) }
    }

    /// Whether the version at `offset` is sealed. The pin must have kept it since it was found.
    #[inline]
    pub fn peek_seal(&self, offset: Offset) -> bool {
        is_seal(self.peek_field(self.peek_pointer(offset) as usize + INFO_AT))
    }

    /// The page's free bytes; none if it is hinted full, or has few line pointers left.
    #[inline]
    pub fn peek_free_space(&self) -> usize {
        let [flags, lower, upper] = [FLAGS_AT, LOWER_AT, UPPER_AT].map(|at| self.peek_field(at));
        let is_full = flags & PAGE_FULL != 0 || pointer_count(lower) + 2 >= MAX_POINTERS;
        usize::from(if is_full {
            0
        } else {
            upper.saturating_sub(lower)
        })
    }

    /// The size of the first version in the chain of `root`, if it has any.
    #[inline]
    pub fn peek_size(&self, root: Offset) -> Option<usize> {
        let first = match Pointer::decode(self.peek_pointer(root)) {
            Pointer::Redirect(target) => Pointer::decode(self.peek_pointer(target)),
            own => own,
        };
        match first {
            Pointer::Normal { len, .. } => Some(len),
            _ => None,
        }
    }

    /// Such a page has no note.
    #[inline]
    pub fn peek_all_visible(&self) -> bool {
        self.peek_field(FLAGS_AT) & ALL_VISIBLE != 0
    }

    #[inline]
    pub fn peek_note(&self) -> Mask {
        match self.peek_all_visible() {
            true => Mask::EMPTY,
            false => self.search_for_note(),
        }
    }

    #[inline(never)]
    fn search_for_note(&self) -> Mask {
        let count = usize::from(pointer_count(self.peek_field(LOWER_AT)));
        // SAFETY: the pointers are aligned and inside the pinned page.
        let pointers: &[AtomicU32] =
            unsafe { std::slice::from_raw_parts(self.start().add(POINTERS_AT).cast(), count) };
        let one_by_one =
            |some: &[AtomicU32]| note_among(some.iter().map(|pointer| pointer.load(Relaxed)));
        if crate::testing::is_disabled("wide_note_search") {
            return one_by_one(pointers);
        }
        cfg_select! {
            target_arch = "x86_64" => {{
                use std::arch::x86_64::*;
                #[repr(transparent)]
                struct Four(std::cell::UnsafeCell<__m128i>);
                // SAFETY: every such processor has these instructions. An aligned load reads each
                // of its four pointers whole, as the atomic loads do.
                unsafe {
                    let (head, fours, tail) = pointers.align_to::<Four>();
                    let dead = _mm_set1_epi32(DEAD as i32);
                    let found = fours.iter().fold(_mm_setzero_si128(), |found, four| {
                        let four = four.0.get().read_volatile();
                        let is_dead = _mm_cmpeq_epi32(_mm_and_si128(four, dead), dead);
                        _mm_or_si128(found, _mm_and_si128(four, is_dead))
                    });
                    let [a, b, c, d]: [u32; 4] = std::mem::transmute(found);
                    (Mask::from_bits(a | b | c | d).union(one_by_one(head))).union(one_by_one(tail))
                }
            }}
            _ => one_by_one(pointers),
        }
    }
}

/// Spares a scan the search while it stays on one page, and that page's LSN stays the same.
pub struct NoteReader {
    /// The block, its LSN, and its note as of then or later.
    last: (Block, u64, Mask),
    /// False for files that are new under `wal_level = minimal`: a link moves no LSN there.
    trusts_lsn: bool,
}

impl NoteReader {
    #[inline]
    pub fn of(table: Rel<'_>) -> Self {
        Self {
            last: (Block::MAX, 0, Mask::EMPTY),
            trusts_lsn: table.needs_wal() || !table.is_permanent(),
        }
    }

    #[inline]
    pub fn peek(&mut self, page: &Pinned, block: Block) -> Mask {
        // SAFETY: the pinned page starts with its LSN, which a link sets after the note.
        let lsn = unsafe { AtomicU64::from_ptr(page.start().cast()).load(Acquire) };
        if (self.last.0, self.last.1) != (block, lsn) || !self.trusts_lsn {
            self.last = (block, lsn, page.peek_note());
        }
        self.last.2
    }
}
