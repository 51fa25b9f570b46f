//! Hash codes, and the entries of one bucket.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::index::RowEntries;
use crate::pg::{
    Conflict, Exclusive, Locked, Pinned, Record, Rel, ScanState, Scanned, Share, Value, Values,
    compat,
};
use pgrx::pg_sys;
use std::ptr::null_mut;
use warm_format::{IndexPage, Item, Offset, POINTERS_AT, Tid};

const IN_SPLIT: u32 = pg_sys::LH_BUCKET_BEING_SPLIT | pg_sys::LH_BUCKET_BEING_POPULATED;

/// The code that a hash index stores for `value`.
pub fn code(index: Rel<'_>, value: Value<'_>) -> u32 {
    // SAFETY: the index is an open hash index and the value is of its column.
    unsafe { pg_sys::_hash_datum2hashkey(index.raw(), value.datum()) }
}

impl ScanState for super::Hash {
    /// The code that the scan is looking for.
    unsafe fn scanned<'a>(&self, scan: pg_sys::IndexScanDesc) -> Scanned<'a> {
        // SAFETY: a hash scan's state has this type.
        let state = unsafe { &*(*scan).opaque.cast::<pg_sys::HashScanOpaqueData>() };
        Scanned::Word(state.hashso_sk_hash.into())
    }

    /// Works that code out, as the scan does before it reads the index.
    unsafe fn aim(&self, scan: pg_sys::IndexScanDesc) -> bool {
        // SAFETY: a hash scan has a key, and its state has this type.
        unsafe {
            let (index, key) = ((*scan).indexRelation, &*(*scan).keyData);
            if key.sk_flags & pg_sys::SK_ISNULL as i32 != 0 {
                return false;
            }
            let state = (*scan).opaque.cast::<pg_sys::HashScanOpaqueData>();
            (*state).hashso_sk_hash = match key.sk_subtype {
                pg_sys::InvalidOid => pg_sys::_hash_datum2hashkey(index, key.sk_argument),
                given => pg_sys::_hash_datum2hashkey_type(index, key.sk_argument, given),
            };
        }
        true
    }

    unsafe fn unpin(&self, scan: pg_sys::IndexScanDesc) {
        // SAFETY: with no keys given, the scan keeps those that it has.
        unsafe { pg_sys::hashrescan(scan, null_mut(), 0, null_mut(), 0) }
    }
}

/// Shows `visit` the items for `root` in the bucket of `code`, and returns the bucket's
/// first page; `None`, with no visit, if the bucket is part of a running or
/// interrupted split.
///
/// While that page stays pinned the bucket is neither split nor vacuumed: both
/// need its cleanup lock. A VACUUM already inside stays ahead of us, because it
/// locks each page before it lets go of the one before.
pub fn visit_bucket(
    index: Rel<'_>,
    (code, root): (u32, Tid),
    mut visit: impl FnMut(Item<'_>),
) -> Option<Pinned> {
    crate::pg::lock_order::no_page_is_locked();
    let first = first_page(index, code, pg_sys::BUFFER_LOCK_SHARE);
    let mut visit_page = |lock: Locked<'_, Share>| {
        let page = IndexPage::hash(lock.bytes());
        page.plain_items_for(root).for_each(&mut visit);
        page.next()
    };
    // SAFETY: the page has come locked.
    let lock: Locked<'_, Share> = unsafe { first.already_locked() };
    if IndexPage::hash(lock.bytes()).flags() & IN_SPLIT != 0 {
        return None;
    }
    let mut next = visit_page(lock);
    while let Some(block) = next {
        crate::pg::check_for_interrupts();
        next = visit_page(index.pin(block).share());
    }
    Some(first)
}

/// Whether the bucket of `code` has more than so many `pages`. It reads none of their entries.
pub fn is_longer_than(index: Rel<'_>, code: u32, pages: usize) -> bool {
    crate::pg::lock_order::no_page_is_locked();
    let next_of = |lock: Locked<'_, Share>| IndexPage::hash(lock.bytes()).next();
    let first = first_page(index, code, pg_sys::BUFFER_LOCK_SHARE);
    // SAFETY: the page has come locked.
    let second = next_of(unsafe { first.already_locked() });
    let mut overflow = std::iter::successors(second, |&block| next_of(index.pin(block).share()));
    overflow.nth(pages - 1).is_some()
}

/// Deletes those entries of the bucket of `code` for which `stale`, asked under their page's lock,
/// gives a conflict. Returns how many went and how many are left; `None` if the bucket is in use or
/// in a split. Like VACUUM, it stays ahead of whoever enters the bucket later.
///
/// The server's own cleanup would also drop hinted entries, and warn no standby.
pub fn clean_bucket(
    (table, index): (Rel<'_>, Rel<'_>),
    code: u32,
    mut stale: impl FnMut(Item<'_>) -> Option<Conflict>,
) -> Option<(usize, usize)> {
    crate::pg::lock_order::may_wait();
    let meta = index.pin(pg_sys::HASH_METAPAGE);
    let first = first_page(index, code, pg_sys::BUFFER_LOCK_EXCLUSIVE);
    // SAFETY: the page has come locked.
    let lock: Locked<'_, Exclusive> = unsafe { first.already_locked() };
    // SAFETY: the page is pinned and locked.
    let is_alone = unsafe { pg_sys::IsBufferCleanupOK(first.raw()) };
    if IndexPage::hash(lock.bytes()).flags() & IN_SPLIT != 0 || !is_alone {
        return None;
    }
    let (mut removed, mut left) = (0, 0);
    // Returns the next page, locked before this one is unlocked.
    let mut clean = |mut lock: Locked<'_, Exclusive>| {
        let (mut doomed, mut conflict) = (Vec::new(), Conflict::default());
        let page = IndexPage::hash(lock.bytes());
        for item in page.items() {
            match stale(item) {
                Some(own) => {
                    doomed.push(item.offset);
                    conflict.add(own);
                }
                None => left += 1,
            }
        }
        let next = page.next();
        if !doomed.is_empty() {
            delete((table, index), &mut lock, &meta, &mut doomed, conflict);
            removed += doomed.len();
        }
        let next = index.pin(next?);
        std::mem::forget(next.exclusive());
        Some(next)
    };
    let mut next = clean(lock);
    while let Some(page) = next {
        // SAFETY: `clean` has left it locked.
        next = clean(unsafe { page.already_locked() });
    }
    Some((removed, left))
}

/// Removes items from a page and from the index's count, in the record that an insert writes when
/// it clears a page of dead ones.
fn delete(
    (table, index): (Rel<'_>, Rel<'_>),
    page: &mut Locked<'_, Exclusive>,
    meta: &Pinned,
    offsets: &mut [Offset],
    conflict: Conflict,
) {
    let mut main_data = compat::hash_deletion_header(table, conflict.0, offsets.len()).to_vec();
    main_data.extend(offsets.iter().flat_map(|offset| offset.to_le_bytes()));
    let record = Record {
        manager: pg_sys::RmgrIds::RM_HASH_ID as u8,
        kind: pg_sys::XLOG_HASH_VACUUM_ONE_PAGE as u8,
        main_data: &main_data,
        page_data: &[],
    };
    page.change_both(&mut meta.exclusive(), index, &record, |page, meta| {
        // SAFETY: both pages are locked, the offsets ascend, and the metadata follows the header.
        unsafe {
            pg_sys::PageIndexMultiDelete(page.cast(), offsets.as_mut_ptr(), offsets.len() as i32);
            let counts = meta.add(POINTERS_AT).cast::<pg_sys::HashMetaPageData>();
            (*counts).hashm_ntuples -= offsets.len() as f64;
        }
    });
}

/// The first page of the bucket of `code`, which the caller must unlock.
fn first_page(index: Rel<'_>, code: u32, mode: u32) -> Pinned {
    // SAFETY: the server returns the page pinned, and locked in that mode.
    unsafe {
        let found =
            pg_sys::_hash_getbucketbuf_from_hashkey(index.raw(), code, mode as i32, null_mut());
        Pinned::adopt(found)
    }
}

pub fn insert(row: RowEntries<'_>, given: &Values<'_>) {
    let index = row.maker.index;
    // SAFETY: a hash index never looks at the `IndexInfo`.
    unsafe { (index.rel).insert_with(null_mut(), index.table, given, row.root, false) }
}

/// The phase of a hash index's growth in which it reaches so many buckets.
pub fn growth_phase(buckets: u32) -> usize {
    // SAFETY: plain arithmetic.
    unsafe { pg_sys::_hash_spareindex(buckets) as usize }
}
