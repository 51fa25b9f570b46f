//! A scan of a hash index that is too new for its snapshot.
//!
//! REINDEX hides such an index from older snapshots, but only the planner looks. A
//! plan that was waiting for the index's lock goes on to use it. Its scan is then
//! offered every address of the table, and the recheck picks the rows.

use super::arming::original;
use super::fetch::Fetch;
use super::{guarded, is_warm};
use crate::pg::ServerTid;
use crate::pg::relation::Rel;
use crate::pg::{catalog, hash, snapshot};
use pgrx::pg_sys::{self, IndexScanDesc, ScanDirection};
use warm_format::page::MAX_POINTERS;
use warm_format::{Block, Offset, Tid};

const PER_PAGE: i64 = MAX_POINTERS as i64;

pub struct Detour {
    addresses: i64,
    /// The number of the address last offered.
    at: Option<i64>,
}

impl Detour {
    /// # Safety
    /// `snapshot` must be valid.
    pub unsafe fn is_needed(index: Rel<'_>, snapshot: pg_sys::Snapshot) -> bool {
        // SAFETY: an MVCC snapshot has an xmin.
        unsafe { snapshot::is_mvcc(snapshot) && catalog::is_hidden_from(index, (*snapshot).xmin) }
    }

    /// # Safety
    /// `snapshot` must be valid.
    pub unsafe fn if_needed(
        table: Rel<'_>,
        index: Rel<'_>,
        snapshot: pg_sys::Snapshot,
    ) -> Option<Self> {
        // SAFETY: the caller's promise; the table is open.
        unsafe {
            Self::is_needed(index, snapshot).then(|| {
                pg_sys::PredicateLockRelation(table.raw(), snapshot);
                Self {
                    addresses: i64::from(table.blocks()) * PER_PAGE,
                    at: None,
                }
            })
        }
    }

    pub fn restart(&mut self) {
        self.at = None;
    }

    fn step(&mut self, direction: ScanDirection::Type) -> Option<Tid> {
        let next = match direction {
            ScanDirection::BackwardScanDirection => self.at.unwrap_or(self.addresses) - 1,
            _ => self.at.map_or(0, |at| at + 1),
        };
        self.at = Some(next).filter(|next| (0..self.addresses).contains(next));
        self.at.map(|at| Tid {
            block: (at / PER_PAGE) as Block,
            offset: (at % PER_PAGE) as Offset + 1,
        })
    }
}

/// The `amgettuple` of a hash index that may hold stale entries.
pub unsafe extern "C-unwind" fn next(scan: IndexScanDesc, direction: ScanDirection::Type) -> bool {
    // SAFETY: the server's own arguments, in a frame with nothing to drop. A scan of
    // a warm table has our state.
    unsafe {
        let state = (*scan).xs_heapfetch.cast::<Fetch>();
        let is_ours = !state.is_null() && is_warm(Rel::from_raw((*scan).heapRelation));
        let Some(detour) = is_ours.then(|| (*state).detour.as_mut()).flatten() else {
            let next = original(Rel::from_raw((*scan).indexRelation)).amgettuple;
            return next.expect("a hash index returns tuples")(scan, direction);
        };
        guarded(|| {
            crate::pg::check_for_interrupts();
            let can_match = detour.at.is_some() || hash::prepare_code(scan);
            let Some(tid) = can_match.then(|| detour.step(direction)).flatten() else {
                return false;
            };
            ((*scan).xs_heaptid, (*scan).xs_recheck) = (tid.raw(), true);
            true
        })
    }
}
