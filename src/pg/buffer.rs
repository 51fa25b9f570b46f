//! Pinned and locked buffers.
//!
//! Lock order: an index page may be held while a table page is locked, as in
//! the server's own deletion passes; never the other way round.

use super::lock_order::{self, Held};
use super::{Rel, compat, unguarded};
use pgrx::pg_sys::ForkNumber::MAIN_FORKNUM;
use pgrx::pg_sys::{self, Buffer};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use warm_format::{Block, Offset, PAGE_SIZE, Page, Version, Xid};

/// How reads share the buffer cache; the default is the ordinary way.
#[derive(Clone, Copy)]
pub struct Strategy(pub(super) pg_sys::BufferAccessStrategy);

impl Strategy {
    pub const NORMAL: Self = Self(std::ptr::null_mut());

    /// # Safety
    /// `raw` must be null or outlive every use of the result.
    pub unsafe fn from_raw(raw: pg_sys::BufferAccessStrategy) -> Self {
        Self(raw)
    }
}

/// A pinned buffer. While it is pinned, no pruning moves or removes a version.
pub struct Pinned {
    buffer: Buffer,
    page: *mut u8,
}

impl Pinned {
    pub fn read(rel: Rel<'_>, block: Block, strategy: Strategy) -> Self {
        // The highest number would ask the server to extend the relation.
        assert_ne!(block, Block::MAX, "invalid block number");
        let mode = pg_sys::ReadBufferMode::RBM_NORMAL;
        let (rel, ring) = (rel.raw(), strategy.0);
        // SAFETY: the relation is open, and the read gives us a pin.
        let buffer = unsafe { pg_sys::ReadBufferExtended(rel, MAIN_FORKNUM, block, mode, ring) };
        // SAFETY: that pin.
        unsafe { Self::adopt(buffer) }
    }

    /// Pins a page only if that needs no wait for the disk.
    pub fn if_cached(rel: Rel<'_>, block: Block) -> Option<Self> {
        // SAFETY: the relation is open.
        let found = unsafe { pg_sys::PrefetchBuffer(rel.raw(), MAIN_FORKNUM, block) };
        (found.recent_buffer != 0).then(|| Self::read_again(rel, block, found.recent_buffer))
    }

    /// Reads a page that was lately seen in `buffer`.
    pub fn read_again(rel: Rel<'_>, block: Block, buffer: Buffer) -> Self {
        match compat::pin_if_still_there(rel, block, buffer) {
            // SAFETY: the pin is ours.
            true => unsafe { Self::adopt(buffer) },
            false => rel.pin(block),
        }
    }

    /// Takes over a pin.
    ///
    /// # Safety
    /// The caller must hold a pin on `buffer`, and leave its release to us.
    #[inline]
    pub unsafe fn adopt(buffer: Buffer) -> Self {
        // SAFETY: the buffer is valid.
        let page = unsafe { page_of(buffer) };
        Self { buffer, page }
    }

    /// Uses a pin that stays the caller's.
    ///
    /// # Safety
    /// `buffer` must stay pinned for `'a`.
    #[inline]
    pub unsafe fn borrow<'a>(buffer: Buffer) -> Borrowed<'a> {
        // SAFETY: the result never releases the pin.
        let pinned = unsafe { Self::adopt(buffer) };
        Borrowed(ManuallyDrop::new(pinned), PhantomData)
    }

    pub fn raw(&self) -> Buffer {
        self.buffer
    }

    pub fn block(&self) -> Block {
        // SAFETY: the buffer is pinned.
        unsafe { unguarded::BufferGetBlockNumber(self.buffer) }
    }

    #[inline]
    pub fn share(&self) -> Locked<'_, Share> {
        self.lock(pg_sys::BUFFER_LOCK_SHARE)
    }

    #[inline]
    pub fn exclusive(&self) -> Locked<'_, Exclusive> {
        self.lock(pg_sys::BUFFER_LOCK_EXCLUSIVE)
    }

    /// The exclusive lock, if it is free and nobody else has a pin. Only then may a page be pruned.
    pub fn if_alone(&self) -> Option<Locked<'_, Exclusive>> {
        lock_order::no_table_page_is_locked();
        // SAFETY: the buffer is pinned, and the guard takes the lock over.
        unsafe { pg_sys::ConditionalLockBufferForCleanup(self.buffer).then(|| self.just_locked()) }
    }

    #[inline]
    fn lock<Mode>(&self, mode: u32) -> Locked<'_, Mode> {
        lock_order::no_table_page_is_locked();
        // SAFETY: the buffer is pinned, and the guard takes the lock over.
        unsafe {
            unguarded::LockBuffer(self.buffer, mode as i32);
            self.just_locked()
        }
    }

    /// # Safety
    /// As for [`Self::already_locked`].
    #[inline]
    unsafe fn just_locked<Mode>(&self) -> Locked<'_, Mode> {
        // SAFETY: the caller's promise.
        let mut lock = unsafe { self.already_locked() };
        if cfg!(feature = "testing") && !lock.page().has_special_space() {
            lock.2 = Some(Held::table_page());
        }
        lock
    }

    /// # Safety
    /// The caller must hold the lock in that mode, and leave its release to us.
    #[inline]
    pub unsafe fn already_locked<Mode>(&self) -> Locked<'_, Mode> {
        Locked(self, PhantomData, None)
    }

    #[inline]
    pub(super) fn start(&self) -> *mut u8 {
        self.page
    }
}

impl Drop for Pinned {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: gives back our one pin.
        super::unless_aborting(|| unsafe { unguarded::ReleaseBuffer(self.buffer) });
    }
}

/// A pin that another holds for `'a`.
pub struct Borrowed<'a>(ManuallyDrop<Pinned>, PhantomData<&'a ()>);

impl Deref for Borrowed<'_> {
    type Target = Pinned;

    #[inline]
    fn deref(&self) -> &Pinned {
        &self.0
    }
}

pub enum Share {}
pub enum Exclusive {}

/// A buffer's content lock.
pub struct Locked<'p, Mode>(&'p Pinned, PhantomData<Mode>, Option<Held>);

impl<'p, Mode> Locked<'p, Mode> {
    pub fn pinned(&self) -> &'p Pinned {
        self.0
    }

    #[inline]
    pub fn bytes(&self) -> &[u8; PAGE_SIZE] {
        // SAFETY: under the lock only hint bits change, and an old hint is
        // as good as a new one.
        unsafe { &*self.0.page.cast() }
    }

    /// The buffer as a table page.
    #[inline]
    pub fn page(&self) -> Page<'_> {
        Page::new(self.bytes(), multi_updater)
    }

    /// A version whose columns may still be read after the lock is released.
    #[inline]
    pub fn keep(&self, offset: Offset) -> Option<Version<'p>> {
        // SAFETY: the pin keeps the version in place and its columns unchanged.
        Page::new(unsafe { &*self.0.page.cast() }, multi_updater).version(offset)
    }

    pub(super) fn raw_page(&self) -> *mut u8 {
        self.0.page
    }
}

impl<Mode> Drop for Locked<'_, Mode> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: gives back our lock.
        super::unless_aborting(|| unsafe {
            unguarded::LockBuffer(self.0.buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32)
        });
    }
}

fn multi_updater(version: Version<'_>) -> Xid {
    // SAFETY: the version has a whole, aligned header, which is only read.
    unsafe { pg_sys::HeapTupleGetUpdateXid(version.bytes.as_ptr().cast_mut().cast()).into() }
}

/// # Safety
/// `buffer` must be valid.
#[inline]
unsafe fn page_of(buffer: Buffer) -> *mut u8 {
    // SAFETY: shared buffers count up from 1, local ones down from -1.
    unsafe {
        if buffer > 0 {
            pg_sys::BufferBlocks
                .add((buffer as usize - 1) * PAGE_SIZE)
                .cast()
        } else {
            (*pg_sys::LocalBufferBlockPointers.add((-buffer - 1) as usize)).cast()
        }
    }
}

/// The buffer whose page holds `address`. `guess` is tried first.
#[inline]
pub fn buffer_holding(address: usize, guess: Buffer) -> Option<Buffer> {
    // SAFETY: reads the buffer pools' bounds, and only for valid numbers.
    unsafe {
        let shared = address.wrapping_sub(pg_sys::BufferBlocks.addr()) / PAGE_SIZE;
        if shared < pg_sys::NBuffers as usize {
            return Some(shared as Buffer + 1);
        }
        let local = -pg_sys::NLocBuffer..0;
        std::iter::once(guess)
            .filter(|guess| local.contains(guess))
            .chain(local.clone())
            .find(|&buffer| address.wrapping_sub(page_of(buffer).addr()) < PAGE_SIZE)
    }
}

/// Whether this backend holds a buffer lock or another lightweight lock.
#[inline]
pub fn lock_may_be_held() -> bool {
    // SAFETY: reads a counter, which every lightweight lock raises.
    unsafe { pg_sys::InterruptHoldoffCount > 0 }
}
