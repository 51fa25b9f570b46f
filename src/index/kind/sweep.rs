//! Deleting stale entries.

#![allow(unsafe_code, reason = "it takes raw pointers")]

use super::Scanned;
use crate::index::{OpenIndex, Proof};
use pgrx::pg_sys;
use warm_format::{ReadPage, Tid};

/// Entries of one index that may be stale, and are to be deleted if they are.
pub trait Deleter {
    /// Without a `proof` the entry is yet to be examined.
    fn add(&mut self, index: OpenIndex<'_>, entry: Scanned<'_>, root: Tid, proof: Option<Proof>);

    fn is_empty(&self) -> bool;

    /// The memory that its entries take.
    fn bytes(&self) -> usize;

    /// Returns how many went. No buffer may be locked.
    fn run(&mut self, index: OpenIndex<'_>) -> usize;

    /// The same at a rescan, when more may follow.
    fn between_scans(&mut self, index: OpenIndex<'_>) -> usize {
        self.run(index)
    }
}

/// A bulk deletion of such a kind may be given the result of the one before. Any other may take that
/// to mean that nothing has been written since, as GIN does of its pending list.
pub trait Sweep {
    /// How to read the page of an entry that a bulk deletion asks about.
    fn page_reader(&self) -> ReadPage;

    /// Takes the entries that VACUUM can't judge under their page's lock, and deletes all that it can.
    fn purge(&self) -> Option<Box<dyn Deleter>> {
        None
    }

    /// The table's say in a deletion pass of the index's own.
    ///
    /// # Safety
    /// `operation` must be the running one, and `ask_heap` hand it to heap.
    unsafe fn choose_deletions(
        &self,
        _operation: *mut pg_sys::TM_IndexDeleteOp,
        ask_heap: &dyn Fn() -> pg_sys::TransactionId,
    ) -> pg_sys::TransactionId {
        ask_heap()
    }
}
