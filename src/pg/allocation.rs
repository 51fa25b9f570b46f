//! Rust's own allocations. One that fails would abort the process, and so restart the server.
//!
//! Whatever grows with a table, a value or a statement is [`Growing`], which raises an error
//! instead. All else is small, and falls back on a reserve.

use super::{Local, Server, raise};
use pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::ptr::null_mut;

pub type Growing<T> = warm_protocol::Growing<T, Server>;

impl warm_protocol::Memory for Server {
    #[cfg(not(test))]
    fn sparing_reserve<R>(allocate: impl FnOnce() -> R) -> R {
        RESERVE.is_closed.set(true);
        let _reopen = super::Finally(|| RESERVE.is_closed.set(false));
        allocate()
    }

    fn exhausted() -> ! {
        if cfg!(test) {
            panic!("unit tests are linked without the server");
        }
        raise(
            ERRCODE_OUT_OF_MEMORY,
            "out of memory".to_owned(),
            "Give the server more memory, or lower maintenance_work_mem.",
        )
    }
}

const RESERVE_BYTES: usize = 1 << 20;
const LARGEST: usize = 32 * 1024;
/// The size of the smallest block, and the alignment of all.
const UNIT: usize = 32;

#[repr(align(32))]
struct Bytes(#[allow(dead_code, reason = "it is only pointed into")] [u8; RESERVE_BYTES]);

/// Blocks whose sizes are powers of two. A statement may go on for long after memory has run out,
/// so those that come back are lent again.
struct Reserve {
    bytes: UnsafeCell<Bytes>,
    used: Cell<usize>,
    is_closed: Cell<bool>,
    /// For each size a list of blocks, each of which begins with the address of the next.
    free: [Cell<*mut u8>; LARGEST.ilog2() as usize + 1],
}

static RESERVE: Local<Reserve> = Local::new(Reserve {
    bytes: UnsafeCell::new(Bytes([0; _])),
    used: Cell::new(0),
    is_closed: Cell::new(false),
    free: [const { Cell::new(null_mut()) }; _],
});

impl Reserve {
    fn list_for(&self, layout: Layout) -> Option<(usize, &Cell<*mut u8>)> {
        let size = layout.size().max(UNIT).next_power_of_two();
        let list = self.free.get(size.ilog2() as usize)?;
        (layout.align() <= UNIT).then_some((size, list))
    }

    /// Null if it has no room.
    #[cold]
    fn lend(&self, layout: Layout) -> *mut u8 {
        match self.list_for(layout).filter(|_| !self.is_closed.get()) {
            // SAFETY: a block on a list is ours, and has a link.
            Some((_, list)) if !list.get().is_null() => list.replace(unsafe { *list.get().cast() }),
            Some((size, _)) if self.used.get() + size <= RESERVE_BYTES => {
                let start = self.used.replace(self.used.get() + size);
                self.bytes.get().cast::<u8>().wrapping_add(start)
            }
            _ => null_mut(),
        }
    }

    #[inline]
    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.bytes.get().addr()) < RESERVE_BYTES
    }

    /// # Safety
    /// `block` must have been lent for `layout`, and not be used again.
    #[cold]
    unsafe fn take_back(&self, block: *mut u8, layout: Layout) {
        if let Some((_, list)) = self.list_for(layout) {
            // SAFETY: every block has room for a link, and is aligned for one.
            unsafe { block.cast::<*mut u8>().write(list.replace(block)) }
        }
    }
}

struct WithReserve;

/// Unit tests have threads.
#[cfg_attr(not(test), global_allocator)]
#[cfg_attr(test, allow(dead_code))]
static ALLOCATOR: WithReserve = WithReserve;

// SAFETY: a block is the system's, or an aligned part of the reserve that no other block shares.
// Its address tells which.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        match unsafe { System.alloc(layout) } {
            block if block.is_null() => RESERVE.lend(layout),
            block => block,
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from whichever holds it, with that layout.
        unsafe {
            match RESERVE.holds(block) {
                true => RESERVE.take_back(block, layout),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise. A block that the system could not resize is still whole.
        unsafe {
            if !RESERVE.holds(block)
                && let moved = System.realloc(block, layout, size)
                && !moved.is_null()
            {
                return moved;
            }
            let copy = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !copy.is_null() {
                block.copy_to_nonoverlapping(copy, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            copy
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_lends_aligned_blocks_until_it_is_spent_and_then_those_that_come_back() {
        let layout = Layout::from_size_align(1000, 16).unwrap();
        let lend = || Some(RESERVE.lend(layout)).filter(|block| !block.is_null());
        assert!(RESERVE.lend(Layout::new::<[u8; LARGEST + 1]>()).is_null());
        let blocks = Vec::from_iter(std::iter::from_fn(lend));
        assert_eq!(blocks.len(), RESERVE_BYTES / 1024);
        assert!((blocks.windows(2)).all(|two| two[1].addr() - two[0].addr() == 1024));
        assert!(blocks[0].addr().is_multiple_of(UNIT));
        assert!(RESERVE.holds(blocks.last().unwrap().wrapping_add(999)));
        for at in [3, 7] {
            // SAFETY: it was lent for that layout.
            unsafe { RESERVE.take_back(blocks[at], layout) };
        }
        assert_eq!(
            [lend(), lend(), lend()],
            [Some(blocks[7]), Some(blocks[3]), None]
        );
    }
}
