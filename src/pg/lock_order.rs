//! Assertions of the lock order in `docs/design/source.md`. Only test builds make them.

use super::Local;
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

#[track_caller]
fn refuse(is_broken: impl FnOnce() -> bool, what: &str) {
    assert!(!(IS_CHECKED && is_broken()), "lock order: {what}");
}

/// Before another page is locked.
#[track_caller]
pub fn no_table_page_is_locked() {
    refuse(|| TABLE_PAGES.get() > 0, "a table page is locked");
}

/// Before an index is searched, or an error caught.
#[track_caller]
pub fn no_page_is_locked() {
    no_table_page_is_locked();
    refuse(super::buffer::lock_may_be_held, "a page is locked");
}

/// Before an expression is run. VACUUM waits for a bucket's pin, unseen by the deadlock check.
#[track_caller]
pub fn may_run_code() {
    no_table_page_is_locked();
    refuse(|| BUCKETS.get() > 0, "a hash bucket is pinned");
}

/// Before anything that may wait for a heavyweight lock. A wait under a page's
/// lock is seen by no deadlock check, and can't be cancelled.
#[track_caller]
pub fn may_wait() {
    no_page_is_locked();
    may_run_code();
}

/// Before an external value is read.
#[track_caller]
pub fn may_read_toast() {
    no_table_page_is_locked();
    if IS_CHECKED && TOAST_IS_LOCKED.get() == 0 {
        may_wait();
    }
}
