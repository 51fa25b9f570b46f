//! State that belongs to one backend.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};

/// A static of a server process.
///
/// Unlike a thread-local it is never dropped: at exit the server's memory
/// contexts, which destructors would touch, may be gone.
pub struct Local<T>(T);

// SAFETY: a server process has one thread, and this library starts none.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Local<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// A type with one lifetime, named without it.
pub trait Borrowing {
    type For<'a>;
}

/// A value on the stack, for the callbacks to which the server gives no argument for it.
pub struct OnLoan<T: Borrowing>(Cell<*mut T>);

impl<T: Borrowing> OnLoan<T> {
    pub const fn new() -> Self {
        Self(Cell::new(std::ptr::null_mut()))
    }

    pub fn lend<R>(&self, value: &mut T::For<'_>, work: impl FnOnce() -> R) -> R {
        self.holding((&raw mut *value).cast(), work)
    }

    /// `None` unless a value is on loan, and not in use already.
    #[inline]
    pub fn with<R>(&self, work: impl for<'a> FnOnce(&mut T::For<'a>) -> R) -> Option<R> {
        // SAFETY: `lend` is still running and has the value borrowed, and nobody else gets it
        // meanwhile. `work` suits any lifetime, so it can put nothing shorter-lived in.
        let value = unsafe { self.0.get().cast::<T::For<'_>>().as_mut() }?;
        Some(self.holding(std::ptr::null_mut(), || work(value)))
    }

    #[inline]
    fn holding<R>(&self, value: *mut T, work: impl FnOnce() -> R) -> R {
        let outer = self.0.replace(value);
        let _restore = super::Finally(|| self.0.set(outer));
        work()
    }
}

/// Working objects that are costly to make, lent to one user at a time.
///
/// A nested user, such as a query inside an index expression, gets another.
/// One that was lent when an error struck is not taken back.
pub struct Pool<T>(RefCell<Vec<T>>);

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    #[inline]
    pub fn lend(&self, make: impl FnOnce() -> T) -> Lent<'_, T> {
        Lent {
            pool: self,
            item: Some(self.take().unwrap_or_else(make)),
        }
    }

    #[inline]
    pub fn take(&self) -> Option<T> {
        self.0.borrow_mut().pop()
    }

    #[inline]
    pub fn give_back(&self, item: T) {
        super::unless_aborting(|| self.0.borrow_mut().push(item));
    }
}

pub struct Lent<'a, T> {
    pool: &'a Pool<T>,
    item: Option<T>,
}

impl<T> Deref for Lent<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.item.as_ref().expect("lent until dropped")
    }
}

impl<T> DerefMut for Lent<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.item.as_mut().expect("lent until dropped")
    }
}

impl<T> Drop for Lent<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(item) = self.item.take() {
            self.pool.give_back(item);
        }
    }
}
