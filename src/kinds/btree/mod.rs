//! Btrees. They order equal keys by address, so one descent finds a row's entry.

#![allow(unsafe_code, reason = "it takes raw pointers")]

mod check;
mod early;
mod keys;
mod server;
mod shape;
mod write;

use crate::catalog::definition::Definition;
use crate::index::entry::{EntryMaker, RowEntries};
use crate::index::facts::OpenIndex;
use crate::index::kind::{
    Collector, Deleter, Kind, Likeness, Matching, Scanned, Traits, Upkeep, Written,
};
use crate::index::refusal::Refusal;
use crate::pg::datum::{Value, Values};
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::Row;
use crate::vetting::contents::Contents;
use early::{Cleanup, Purge, Suspects};
use pgrx::pg_sys::{self, IndexScanDesc};
use warm_format::Tid;
use warm_format::index_page::IndexPage;

pub struct Btree;

impl Kind for Btree {
    fn traits(&self) -> Traits {
        Traits {
            upkeep: Upkeep::Entries,
            stores_given: true,
            rebuilds_older_keys: true,
            can_detour: false,
            resumes_bulk_delete: true,
            read_page: Some(|bytes| IndexPage::btree(bytes)),
        }
    }

    fn matching(&self, definition: &Definition, rel: Rel<'_>) -> Vec<Matching> {
        (0..definition.key_count())
            .map(|at| keys::matching(definition, rel, at))
            .collect()
    }

    fn likeness(&self, rel: Rel<'_>, at: usize, matching: Matching) -> Likeness {
        keys::likeness(rel, at, matching)
    }

    fn refusal(&self, rel: Rel<'_>, matching: &[Matching]) -> Option<Refusal> {
        if !server::orders_by_address(rel) {
            return Some(Refusal::OldBtree);
        }
        (matching.contains(&Matching::BytesDespiteEquality) && server::may_deduplicate(rel))
            .then_some(Refusal::Deduplicated)
    }

    fn equal(&self, rel: Rel<'_>, at: usize, a: Value<'_>, b: Value<'_>) -> bool {
        server::equal(rel, at, a, b)
    }

    fn holds(
        &self,
        index: OpenIndex<'_>,
        entry: &Values<'_>,
        root: Tid,
        scratch: &Scratch,
    ) -> Option<bool> {
        let key = index.rel.try_form_key(entry, root, scratch);
        let is_held = key.is_some_and(|key| server::holds(index.table, index.rel, key, scratch));
        (is_held || server::orders_by_address(index.rel)).then_some(is_held)
    }

    fn prepare(
        &self,
        row: RowEntries<'_>,
        old: Option<&Values<'_>>,
        new: Option<&Values<'_>>,
        is_noted: bool,
    ) -> Result<(), Refusal> {
        let (maker, facts) = (row.maker, row.maker.facts);
        if let (Some(old), Some(suspects)) = (old, Suspects::shared()) {
            suspects.accuse(row, old);
        }
        let clashes = new
            .filter(|_| facts.is_unique || !facts.key_fixes_entry())
            .is_some_and(|new| {
                old.is_some_and(|old| maker.equal_keys(old, new, row.scratch))
                    || (is_noted || facts.is_unique) && !write::make_way(row, new)
            });
        if clashes {
            Err(Refusal::EntryClash)
        } else {
            Ok(())
        }
    }

    fn write(&self, row: RowEntries<'_>, entry: &Values<'_>, _: Row<'_>) -> Written {
        write::add(row, entry);
        Written::Done
    }

    fn make_way(&self, row: RowEntries<'_>, entry: &Values<'_>) -> bool {
        write::make_way(row, entry)
    }

    fn rivals(&self, row: RowEntries<'_>, entry: &Values<'_>) -> Vec<Tid> {
        write::rivals(row, entry)
    }

    fn insert_tidily(&self, index: OpenIndex<'_>, entry: &Values<'_>, root: Tid) -> bool {
        let (maker, scratch) = (&EntryMaker::new(index), &Scratch::enter());
        server::orders_by_address(index.rel)
            && write::add_or_make_room(
                RowEntries {
                    maker,
                    root,
                    scratch,
                },
                entry,
            )
    }

    unsafe fn begin_scan(&self, scan: IndexScanDesc) {
        // SAFETY: the caller's promise.
        unsafe { server::keep_entries(scan) }
    }

    unsafe fn end_scan(&self, scan: IndexScanDesc) {
        // SAFETY: the caller's promise.
        unsafe { server::drop_entries(scan) }
    }

    unsafe fn scanned<'a>(&self, scan: IndexScanDesc) -> Option<Scanned<'a>> {
        // SAFETY: the caller's promise.
        let (key, leaf) = unsafe { server::current_entry(scan) };
        Some(Scanned::Key(key, leaf))
    }

    fn deleter(&self, collector: Collector) -> Option<Box<dyn Deleter>> {
        Some(match collector {
            Collector::Scan => Box::new(Cleanup::default()),
            Collector::Sweep => Box::new(Purge::default()),
        })
    }

    unsafe fn choose_deletions(
        &self,
        operation: *mut pg_sys::TM_IndexDeleteOp,
        ask_heap: &dyn Fn() -> pg_sys::TransactionId,
    ) -> pg_sys::TransactionId {
        // SAFETY: the caller's promise.
        unsafe { early::choose_deletions(operation, ask_heap) }
    }

    fn contents<'a>(&self, index: OpenIndex<'a>) -> Option<Contents<'a>> {
        Some(Contents::Entries(Box::new(check::Reader::new(index))))
    }
}
