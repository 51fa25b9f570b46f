//! A vector that raises an error when memory runs out, where another would abort the process.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

pub trait Memory {
    fn exhausted() -> !;

    /// Runs an allocation that may fail, and so must leave any reserve to those that may not.
    fn sparing_reserve<R>(allocate: impl FnOnce() -> R) -> R {
        allocate()
    }
}

#[cfg(test)]
impl Memory for () {
    fn exhausted() -> ! {
        panic!("out of memory")
    }
}

/// It has little spare capacity.
pub struct Growing<T, M>(Vec<T>, PhantomData<M>);

impl<T, M: Memory> Growing<T, M> {
    pub const fn new() -> Self {
        Self(Vec::new(), PhantomData)
    }

    /// The vector, to be given no more than `count` items.
    #[inline]
    pub fn with_room(&mut self, count: usize) -> &mut Vec<T> {
        if self.0.capacity() - self.0.len() < count {
            self.grow(count);
        }
        &mut self.0
    }

    /// By how many items it grows next. It doubles only while it is small.
    fn step(&self) -> usize {
        let capacity = self.0.capacity();
        (capacity / 32).max(capacity.min(1024 / size_of::<T>()))
    }

    #[cold]
    fn grow(&mut self, count: usize) {
        let count = count.max(self.step()).max(8);
        if M::sparing_reserve(|| self.0.try_reserve_exact(count)).is_err() {
            M::exhausted();
        }
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        self.with_room(1).push(item);
    }

    /// Lengthens it to `len` with copies of `item`.
    #[inline]
    pub fn pad(&mut self, len: usize, item: T)
    where
        T: Clone,
    {
        self.with_room(len - self.0.len()).resize(len, item);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The memory that it may take once it has grown again.
    pub fn bytes(&self) -> usize {
        (self.0.capacity() + self.step()) * size_of::<T>()
    }
}

impl<T, M: Memory> Default for Growing<T, M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, M: Memory> Deref for Growing<T, M> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, M: Memory> DerefMut for Growing<T, M> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T, M: Memory> Extend<T> for Growing<T, M> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}
