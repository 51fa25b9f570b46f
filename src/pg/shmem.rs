//! Memory shared by all backends, set up without preloading.

use super::{Harmless, attempt};
use pgrx::pg_sys;
use std::ffi::CStr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The cluster's one array of `words` counters called `name`, which starts as zeroes and
/// lasts until the server stops. The size is part of the name, so that two builds never
/// disagree about it.
///
/// It takes some of the little fixed memory that the server has to spare. That is never
/// given back, so either every process gets the array or none does.
pub fn fixed_words(name: &CStr, words: usize) -> Option<&'static [AtomicU64]> {
    // SAFETY: new shared memory is zero and aligned, and stays mapped in every process.
    attempt(Harmless::NoRoom, || unsafe {
        let size = words * size_of::<u64>();
        let start = pg_sys::ShmemInitStruct(name.as_ptr(), size, &mut false);
        std::slice::from_raw_parts(start.cast(), words)
    })
}

/// The same for a larger array, in a segment of its own. One process may fail to map it
/// while others succeed.
///
/// `at_exit` runs when this process ends, while the array is still mapped, and must not panic.
pub fn shared_words(
    name: &CStr,
    words: usize,
    at_exit: Option<fn()>,
) -> Option<&'static [AtomicU64]> {
    unsafe extern "C-unwind" fn call(_: *mut pg_sys::dsm_segment, work: pg_sys::Datum) {
        // SAFETY: it was registered with a function of this type.
        unsafe { std::mem::transmute::<*mut (), fn()>(work.cast_mut_ptr())() }
    }
    if !has_postmaster() {
        // A single-user server may not attach a segment, and has nobody to share with.
        return Some(Vec::from_iter((0..words).map(|_| AtomicU64::new(0))).leak());
    }
    // SAFETY: new shared memory is zero, so the handle starts as "none". A
    // segment is pinned before its handle is published, and our mapping is
    // pinned too, so the memory is valid for the rest of this process.
    attempt(Harmless::NoRoom, || unsafe {
        let mut found = false;
        let handle = AtomicU32::from_ptr(
            pg_sys::ShmemInitStruct(name.as_ptr(), size_of::<u32>(), &mut found).cast(),
        );
        if handle.load(SeqCst) == 0 {
            let size = words * size_of::<u64>();
            let segment = pg_sys::dsm_create(size, 0);
            pg_sys::dsm_segment_address(segment)
                .cast::<u8>()
                .write_bytes(0, size);
            pg_sys::dsm_pin_segment(segment);
            let ours = pg_sys::dsm_segment_handle(segment);
            if handle.compare_exchange(0, ours, SeqCst, SeqCst).is_err() {
                pg_sys::dsm_unpin_segment(ours);
            }
            pg_sys::dsm_detach(segment);
        }
        let segment = pg_sys::dsm_attach(handle.load(SeqCst));
        (!segment.is_null()).then(|| {
            pg_sys::dsm_pin_mapping(segment);
            if let Some(work) = at_exit {
                pg_sys::on_dsm_detach(segment, Some(call), (work as *const ()).into());
            }
            std::slice::from_raw_parts(pg_sys::dsm_segment_address(segment).cast(), words)
        })
    })
    .flatten()
}

pub fn has_postmaster() -> bool {
    // SAFETY: set once, when the process starts.
    unsafe { pg_sys::IsUnderPostmaster }
}

pub fn now() -> pg_sys::TimestampTz {
    // SAFETY: reads the clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

pub fn database() -> pg_sys::Oid {
    // SAFETY: set once, when the backend starts.
    unsafe { pg_sys::MyDatabaseId }
}

/// Names a relation of this database throughout the cluster.
#[inline]
pub fn table_id(table: pg_sys::Oid) -> u64 {
    u64::from(database().to_u32()) << 32 | u64::from(table.to_u32())
}

/// Where to start looking for a table in a shared array, before division by its length.
#[inline]
pub fn scatter(table_id: u64) -> usize {
    (table_id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
}
