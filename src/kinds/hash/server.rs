//! Hash codes, and the entries of one bucket.

use crate::pg::ServerTid;
use crate::pg::buffer::{Exclusive, Locked, Pinned, Share, Strategy};
use crate::pg::datum::{Value, Values};
use crate::pg::memory::Scratch;
use crate::pg::relation::{Rel, key_at};
use pgrx::{pg_guard, pg_sys};
use std::ffi::c_void;
use std::ptr::null_mut;
use warm_format::index_page::{IndexPage, Item, Key, SPECIAL_AT};
use warm_format::{Tid, read_u32};

const IN_SPLIT: u32 = pg_sys::LH_BUCKET_BEING_SPLIT | pg_sys::LH_BUCKET_BEING_POPULATED;

/// The code that a hash index stores for `value`.
pub fn code(index: Rel<'_>, value: Value<'_>) -> u32 {
    // SAFETY: the index is an open hash index and the value is of its column.
    unsafe { pg_sys::_hash_datum2hashkey(index.raw(), value.datum()) }
}

/// The code that a hash scan is looking for.
///
/// # Safety
/// `scan` must be a hash scan that has returned an entry.
pub unsafe fn scanned_code(scan: pg_sys::IndexScanDesc) -> u32 {
    // SAFETY: a hash scan's state has this type.
    unsafe { (*(*scan).opaque.cast::<pg_sys::HashScanOpaqueData>()).hashso_sk_hash }
}

/// Does what a hash scan does before it reads the index: works out the code to look
/// for. False if no row can match.
///
/// # Safety
/// `scan` must be a hash scan that has been given its keys.
pub unsafe fn prepare_code(scan: pg_sys::IndexScanDesc) -> bool {
    // SAFETY: a hash scan has a key, and its state has this type.
    unsafe {
        let (index, key) = ((*scan).indexRelation, &*(*scan).keyData);
        if key.sk_flags & pg_sys::SK_ISNULL as i32 != 0 {
            return false;
        }
        (*(*scan).opaque.cast::<pg_sys::HashScanOpaqueData>()).hashso_sk_hash = match key.sk_subtype
        {
            pg_sys::InvalidOid => pg_sys::_hash_datum2hashkey(index, key.sk_argument),
            given => pg_sys::_hash_datum2hashkey_type(index, key.sk_argument, given),
        };
    }
    true
}

/// Shows `visit` every item in the bucket of `code`, and returns the bucket's
/// first page; `None`, with no visit, if the bucket is part of a running or
/// interrupted split.
///
/// While that page stays pinned the bucket is neither split nor vacuumed: both
/// need its cleanup lock. A VACUUM already inside stays ahead of us, because it
/// locks each page before it lets go of the one before.
pub fn visit_bucket(index: Rel<'_>, code: u32, mut visit: impl FnMut(Item<'_>)) -> Option<Pinned> {
    crate::pg::lock_order::may_wait();
    let read = pg_sys::BUFFER_LOCK_SHARE as i32;
    // SAFETY: the server returns the page pinned and share-locked.
    let first = unsafe {
        Pinned::adopt(pg_sys::_hash_getbucketbuf_from_hashkey(
            index.raw(),
            code,
            read,
            null_mut(),
        ))
    };
    let mut visit_page = |lock: Locked<'_, Share>| {
        let page = IndexPage::hash(lock.bytes());
        page.items().for_each(&mut visit);
        page.next()
    };
    // SAFETY: as above.
    let lock: Locked<'_, Share> = unsafe { first.already_locked() };
    if IndexPage::hash(lock.bytes()).flags() & IN_SPLIT != 0 {
        return None;
    }
    let mut next = visit_page(lock);
    while let Some(block) = next {
        crate::pg::check_for_interrupts();
        next = visit_page(Pinned::read(index, block, Strategy::NORMAL).share());
    }
    Some(first)
}

/// Gives up the scan's pins, and its position.
///
/// # Safety
/// `scan` must be a hash scan.
pub unsafe fn unpin(scan: pg_sys::IndexScanDesc) {
    // SAFETY: with no keys given, the scan keeps those that it has.
    unsafe { pg_sys::hashrescan(scan, null_mut(), 0, null_mut(), 0) }
}

/// Deletes the entries of the bucket of `code` that are `stale`, which is asked under their page's
/// lock. Returns how many went and how many are left; `None` if the bucket is in use or in a split.
pub fn clean_bucket<F>(index: Rel<'_>, code: u32, mut stale: F) -> Option<(usize, usize)>
where
    F: FnMut(Key<'_>, Tid) -> bool,
{
    #[pg_guard]
    unsafe extern "C-unwind" fn ask<F>(tid: pg_sys::ItemPointer, stale: *mut c_void) -> bool
    where
        F: FnMut(Key<'_>, Tid) -> bool,
    {
        // SAFETY: the address is the start of an entry on the locked page, and the state is ours.
        unsafe { (*stale.cast::<F>())(key_at(tid.cast()), Tid::of(*tid)) }
    }

    crate::pg::lock_order::may_wait();
    let (write, raw) = (pg_sys::BUFFER_LOCK_EXCLUSIVE as i32, index.raw());
    let (mut removed, mut left) = (0.0, 0.0);
    // SAFETY: the server returns the page pinned and locked. The cleanup needs that to be the only
    // pin, and unlocks the page. It looks at the buckets' numbers only in a split.
    unsafe {
        let first = Pinned::adopt(pg_sys::_hash_getbucketbuf_from_hashkey(
            raw,
            code,
            write,
            null_mut(),
        ));
        let lock: Locked<'_, Exclusive> = first.already_locked();
        let unsettled = IN_SPLIT | pg_sys::LH_BUCKET_NEEDS_SPLIT_CLEANUP;
        if IndexPage::hash(lock.bytes()).flags() & unsettled != 0
            || !pg_sys::IsBufferCleanupOK(first.raw())
        {
            return None;
        }
        let bucket = read_u32(lock.bytes(), SPECIAL_AT + 8);
        std::mem::forget(lock);
        pg_sys::hashbucketcleanup(
            raw,
            bucket,
            first.raw(),
            first.block(),
            null_mut(),
            0,
            0,
            0,
            &mut removed,
            &mut left,
            false,
            Some(ask::<F>),
            (&raw mut stale).cast(),
        );
    }
    Some((removed as usize, left as usize))
}

pub fn insert(table: Rel<'_>, index: Rel<'_>, given: &Values<'_>, root: Tid, _: &Scratch) {
    // SAFETY: a hash index never looks at the `IndexInfo`.
    unsafe { index.insert_with(null_mut(), table, given, root, false) }
}

/// The phase of a hash index's growth in which it reaches so many buckets.
pub fn growth_phase(buckets: u32) -> usize {
    // SAFETY: plain arithmetic.
    unsafe { pg_sys::_hash_spareindex(buckets) as usize }
}
