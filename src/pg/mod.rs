//! Safe wrappers around the server, and the home of version differences.
//!
//! A server error unwinds through Rust as a panic. A `Drop` that calls the server does so
//! through [`unless_aborting`].

#![allow(unsafe_code, reason = "it calls the server")]

mod access;
mod allocation;
mod buffer;
mod build;
pub mod catalog;
pub mod compat;
mod datum;
pub mod dropping;
mod error;
mod expr;
pub mod fetch;
pub mod heap;
pub mod index_list;
pub mod index_row;
pub mod inspect;
mod local;
pub mod lock_order;
mod lockers;
mod masked_columns;
mod memory;
pub mod notices;
pub mod object_lock;
mod peek;
mod placement;
mod relation;
mod row;
mod scan;
mod scoped;
pub mod serializable;
pub mod shmem;
mod snapshot;
mod substitute;
mod toast;
mod tree;
mod types;
pub mod unguarded;
pub mod vacuum;
mod visibility;
mod wal;
mod zone;

pub use access::*;
pub use allocation::*;
pub use buffer::*;
pub use build::*;
pub use datum::*;
pub use error::*;
pub use expr::*;
pub use local::*;
pub use lockers::*;
pub use masked_columns::*;
pub use memory::*;
pub use peek::*;
pub use placement::*;
pub use relation::*;
pub use row::*;
pub use scan::*;
pub use scoped::*;
pub use snapshot::*;
pub use substitute::*;
pub use toast::*;
pub use tree::*;
pub use types::*;
pub use visibility::*;
pub use wal::*;
pub use zone::*;

use pgrx::pg_sys;
use warm_format::{PAGE_SIZE, Tid};

/// The host of the protocol's steps.
#[derive(Clone, Copy)]
pub struct Server;

const _: () = assert!(
    pg_sys::BLCKSZ as usize == PAGE_SIZE && cfg!(target_endian = "little") && usize::BITS == 64,
    "warm_am needs a 64-bit little-endian server with 8 kB pages"
);

/// Runs Rust code for the server, and turns its panics back into errors. It stays out of line, so
/// that a caller's quick path does not pay for its frame.
///
/// # Safety
/// The caller's frames, up to the server's, must hold nothing to drop.
#[inline(never)]
pub unsafe fn guarded<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::panic::pgrx_extern_c_guard(work) }
}

/// Runs `release` unless an error is unwinding. Aborting the transaction then releases the
/// server's resources, and a second error would end the process.
#[inline]
pub fn unless_aborting<R>(release: impl FnOnce() -> R) -> Option<R> {
    (!std::thread::panicking()).then(release)
}

/// Runs its closure when it is dropped, also by an error. That must raise none.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    #[inline]
    fn drop(&mut self) {
        self.0();
    }
}

/// An address as the server writes it, and back.
pub trait ServerTid {
    fn of(tid: pg_sys::ItemPointerData) -> Self;
    fn raw(self) -> pg_sys::ItemPointerData;
}

impl ServerTid for Tid {
    #[inline]
    fn of(tid: pg_sys::ItemPointerData) -> Self {
        Self {
            block: u32::from(tid.ip_blkid.bi_hi) << 16 | u32::from(tid.ip_blkid.bi_lo),
            offset: tid.ip_posid,
        }
    }

    #[inline]
    fn raw(self) -> pg_sys::ItemPointerData {
        pg_sys::ItemPointerData {
            ip_blkid: pg_sys::BlockIdData {
                bi_hi: (self.block >> 16) as u16,
                bi_lo: self.block as u16,
            },
            ip_posid: self.offset,
        }
    }
}

/// Raises a pending cancel, unless a buffer lock is held.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

#[inline]
pub fn is_in_parallel_mode() -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::IsInParallelMode() }
}

/// Runs `work` just before this transaction commits, or is prepared. It may still fail then.
pub fn before_commit(
    work: impl Fn() + Copy + std::panic::UnwindSafe + std::panic::RefUnwindSafe + 'static,
) {
    use pgrx::PgXactCallbackEvent::{PreCommit, PrePrepare};
    for end in [PreCommit, PrePrepare] {
        pgrx::register_xact_callback(end, work);
    }
}

/// False once the transaction or subtransaction has failed.
pub fn is_in_transaction() -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::IsTransactionState() }
}

/// # Safety
/// `start` must be that of a C string.
pub unsafe fn text_at(start: *const std::ffi::c_char) -> String {
    // SAFETY: the caller's promise.
    let text = unsafe { std::ffi::CStr::from_ptr(start) };
    text.to_string_lossy().into_owned()
}

/// The cells of a server list, which may be null.
///
/// # Safety
/// The list must stay unchanged and allocated for `'a`.
pub unsafe fn list_cells<'a>(list: *const pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: a list that is not null has `length` cells.
    unsafe {
        list.as_ref().map_or(&[], |list| {
            std::slice::from_raw_parts(list.elements, list.length as usize)
        })
    }
}

/// # Safety
/// `list` must be null or a list of oids.
pub unsafe fn oids_in(list: *const pg_sys::List) -> Vec<pg_sys::Oid> {
    // SAFETY: the caller's promise.
    unsafe { list_cells(list).iter().map(|cell| cell.oid_value).collect() }
}
