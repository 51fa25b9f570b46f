//! Rust's own allocations. One that fails would abort the process, and so restart the server.
//!
//! Whatever grows with a table, a value or a statement is [`Growing`], which raises an error
//! instead. All else is small, and falls back on a reserve until the transaction has failed.

use super::{Local, Server, raise};
use pgrx::PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};

pub type Growing<T> = warm_protocol::Growing<T, Server>;

impl warm_protocol::Memory for Server {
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

const RESERVE_BYTES: usize = 256 * 1024;

/// Handed out from its start, and whole again once all of it has come back.
struct Reserve {
    bytes: UnsafeCell<[u8; RESERVE_BYTES]>,
    used: Cell<usize>,
    lent: Cell<usize>,
}

static RESERVE: Local<Reserve> = Local::new(Reserve {
    bytes: UnsafeCell::new([0; _]),
    used: Cell::new(0),
    lent: Cell::new(0),
});

impl Reserve {
    /// Null if it has no room.
    #[cold]
    fn lend(&self, layout: Layout) -> *mut u8 {
        let free = self.bytes.get().cast::<u8>().wrapping_add(self.used.get());
        let padding = free.addr().wrapping_neg() % layout.align();
        let used = self.used.get() + padding + layout.size();
        if used > RESERVE_BYTES || layout.size() > RESERVE_BYTES / 8 {
            return std::ptr::null_mut();
        }
        self.used.set(used);
        self.lent.update(|lent| lent + 1);
        free.wrapping_add(padding)
    }

    #[inline]
    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.bytes.get().addr()) < RESERVE_BYTES
    }

    #[cold]
    fn take_back(&self) {
        self.lent.update(|lent| lent - 1);
        if self.lent.get() == 0 {
            self.used.set(0);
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
        match RESERVE.holds(block) {
            true => RESERVE.take_back(),
            // SAFETY: the block is the system's.
            false => unsafe { System.dealloc(block, layout) },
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
    fn the_reserve_lends_aligned_blocks_until_it_is_spent_and_is_then_whole_again() {
        let layout = Layout::from_size_align(1000, 64).unwrap();
        let lend = || Some(RESERVE.lend(layout)).filter(|block| !block.is_null());
        let blocks = Vec::from_iter(std::iter::from_fn(lend));
        assert!(blocks.len() >= RESERVE_BYTES / 1024 - 1);
        assert!(
            blocks
                .windows(2)
                .all(|two| two[1].addr() - two[0].addr() == 1024)
        );
        assert!(blocks[0].addr().is_multiple_of(64));
        assert!(RESERVE.holds(blocks.last().unwrap().wrapping_add(999)));
        blocks[1..].iter().for_each(|_| RESERVE.take_back());
        assert_eq!(lend(), None);
        RESERVE.take_back();
        assert_eq!(lend(), Some(blocks[0]));
    }
}
