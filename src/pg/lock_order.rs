//! Assertions of the lock order in `docs/design.md`. Only test builds make them.

use super::local::Local;
use std::cell::Cell;

const IS_CHECKED: bool = cfg!(feature = "testing");

/// How many table pages we have locked ourselves.
static TABLE_PAGES: Local<Cell<u32>> = Local::new(Cell::new(0));
/// How many hash buckets an update keeps pinned.
static BUCKETS: Local<Cell<u32>> = Local::new(Cell::new(0));
/// How often we have locked a TOAST table beforehand.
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

    #[inline]
    pub fn bucket() -> Self {
        Self::counted_in(&BUCKETS)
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

/// Before another page is locked.
#[inline]
#[track_caller]
pub fn no_table_page_is_locked() {
    assert!(
        !IS_CHECKED || TABLE_PAGES.get() == 0,
        "lock order: a table page is locked"
    );
}

/// Before an index is searched, or an error caught.
#[inline]
#[track_caller]
pub fn no_page_is_locked() {
    no_table_page_is_locked();
    assert!(
        !IS_CHECKED || !super::buffer::lock_may_be_held(),
        "lock order: a page is locked"
    );
}

/// Before an expression is run. VACUUM waits for a bucket's pin, unseen by the deadlock check.
#[inline]
#[track_caller]
pub fn may_run_code() {
    no_table_page_is_locked();
    assert!(
        !IS_CHECKED || BUCKETS.get() == 0,
        "lock order: a hash bucket is pinned"
    );
}

/// Before anything that may wait for a heavyweight lock. A wait under a page's
/// lock is seen by no deadlock check, and can't be cancelled.
#[inline]
#[track_caller]
pub fn may_wait() {
    no_page_is_locked();
    may_run_code();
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
