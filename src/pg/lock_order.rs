//! Assertions of the lock order in `docs/design.md`. Only test builds make them.

use super::local::Local;
use std::cell::Cell;

const IS_CHECKED: bool = cfg!(feature = "testing");

/// How many table pages we have locked ourselves.
static TABLE_PAGES: Local<Cell<u32>> = Local::new(Cell::new(0));
/// The uniqueness check is running, which has locked the TOAST table beforehand.
static TOAST_IS_LOCKED: Local<Cell<u32>> = Local::new(Cell::new(0));

/// Counts itself in one of the statics above while it lives.
pub struct Held(#[cfg(feature = "testing")] &'static Cell<u32>);

impl Held {
    #[inline]
    fn counted_in(count: &'static Cell<u32>) -> Self {
        if IS_CHECKED {
            count.set(count.get() + 1);
        }
        Self(
            #[cfg(feature = "testing")]
            count,
        )
    }

    #[inline]
    pub fn table_page() -> Self {
        Self::counted_in(&TABLE_PAGES)
    }

    pub fn toast_table() -> Self {
        Self::counted_in(&TOAST_IS_LOCKED)
    }
}

#[cfg(feature = "testing")]
impl Drop for Held {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

/// Before an expression is run, or another page locked.
#[inline]
#[track_caller]
pub fn no_table_page_is_locked() {
    assert!(
        !IS_CHECKED || TABLE_PAGES.get() == 0,
        "lock order: a table page is locked"
    );
}

/// Before anything that may wait for a heavyweight lock, search an index, or catch
/// an error. A wait under a page's lock is seen by no deadlock check, and can't be cancelled.
#[inline]
#[track_caller]
pub fn may_wait() {
    no_table_page_is_locked();
    assert!(
        !IS_CHECKED || !super::buffer::lock_may_be_held(),
        "lock order: a page is locked"
    );
}

/// Before an external value is read.
#[inline]
#[track_caller]
pub fn may_read_toast() {
    no_table_page_is_locked();
    if IS_CHECKED && TOAST_IS_LOCKED.get() == 0 {
        may_wait();
    }
}
