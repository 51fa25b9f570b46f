//! Btrees. They order equal keys by address, so one descent finds a row's entry.

#![allow(unsafe_code, reason = "it takes raw pointers")]

mod check;
mod early;
mod keys;
mod server;
mod shape;
mod write;

use crate::index::{Deleter, HoldsStale, Kind, OpenIndex, Scan, Sweep, Upkeep};
use crate::pg::{Scratch, Values};
use crate::untrusted::Contents;
use early::{Cleanup, Purge};
use pgrx::pg_sys;
use warm_format::{IndexPage, ReadPage, Tid};

pub const KIND: Kind = Kind {
    upkeep: Upkeep::Entries(&Btree),
    stores_given: true,
    encode: None,
    equality: Some(&Btree),
    unique: Some(&Btree),
    rebuilds_older_keys: true,
    has_failing_operators: false,
    check: Some(|index| Contents::Entries(Box::new(check::Reader::new(index)))),
};

struct Btree;

impl HoldsStale for Btree {
    fn holds(
        &self,
        index: OpenIndex<'_>,
        entry: &Values<'_>,
        root: Tid,
        scratch: &Scratch,
    ) -> Option<bool> {
        let key = index.rel.try_form_key(entry, root, scratch);
        let is_held = key.is_some_and(|key| server::holds(index, key, scratch));
        (is_held || server::orders_by_address(index.rel)).then_some(is_held)
    }
}

impl Scan for Btree {
    fn cleanup(&self) -> Box<dyn Deleter> {
        Box::new(Cleanup::default())
    }
}

impl Sweep for Btree {
    fn page_reader(&self) -> ReadPage {
        |bytes| IndexPage::btree(bytes)
    }

    fn purge(&self) -> Option<Box<dyn Deleter>> {
        Some(Box::new(Purge::default()))
    }

    unsafe fn choose_deletions(
        &self,
        operation: *mut pg_sys::TM_IndexDeleteOp,
        ask_heap: &dyn Fn() -> pg_sys::TransactionId,
    ) -> pg_sys::TransactionId {
        // SAFETY: the caller's promise.
        unsafe { early::choose_deletions(operation, ask_heap) }
    }
}
