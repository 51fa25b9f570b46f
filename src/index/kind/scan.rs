//! Telling which entry has led a scan to a row.

#![allow(unsafe_code, reason = "it takes raw pointers")]

use super::Deleter;
use pgrx::pg_sys::IndexScanDesc;
use warm_format::Block;
use warm_format::index_page::Key;

/// The entry that a scan stands on.
#[derive(Clone, Copy)]
pub enum Scanned<'a> {
    /// A copy, and the page that it came from.
    Key(Key<'a>, Block),
    /// Its one column, passed by value.
    Word(u64),
}

pub trait Scan {
    /// Makes the scan able to tell its entries.
    ///
    /// # Safety
    /// `scan` must be of this kind, and have returned nothing since its rescan. The caller's frames
    /// must hold nothing to drop.
    unsafe fn begin_scan(&self, _scan: IndexScanDesc) {}

    /// # Safety
    /// `scan` must have been [begun](Self::begin_scan), and stand on one entry for `'a`.
    unsafe fn scanned<'a>(&self, scan: IndexScanDesc) -> Scanned<'a>;

    /// Takes the stale entries that a scan meets. It holds no lock, and deletes only when that pays.
    fn cleanup(&self) -> Box<dyn Deleter>;

    /// Its scans owe no order, and can be [aimed](Self::aim).
    fn can_detour(&self) -> bool {
        false
    }

    /// Makes [`Self::scanned`] give the one entry that the scan's keys ask for, without
    /// reading the index. False if no row can match.
    ///
    /// # Safety
    /// `scan` must be of this kind, and have been given its keys.
    unsafe fn aim(&self, _scan: IndexScanDesc) -> bool {
        false
    }

    /// Lets go of the pages that would keep the scan's [cleanup](Self::cleanup) out.
    ///
    /// # Safety
    /// `scan` must be of this kind, and be asked for no more entries.
    unsafe fn unpin(&self, _scan: IndexScanDesc) {}

    /// Comes before the index's own end of a scan that was [begun](Self::begin_scan), and raises
    /// no error.
    ///
    /// # Safety
    /// As for [`Self::unpin`].
    unsafe fn end_scan(&self, _scan: IndexScanDesc) {}
}
