//! State that belongs to one backend.

use std::cell::RefCell;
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
        if !std::thread::panicking() {
            self.0.borrow_mut().push(item);
        }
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
