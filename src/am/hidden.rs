//! Scans of an index that is too new for their snapshot.
//!
//! Only the planner looks whether an index is hidden. A plan that was waiting for a
//! REINDEX, or that runs under an imported snapshot, uses it all the same. A bitmap
//! then gets every page. A hash scan is offered every address, and the recheck
//! picks the rows. Any other scan owes an order that we can't give, and fails.

use super::arming::original;
use super::fetch::Fetch;
use super::{guarded, is_warm};
use crate::index::cache::{IndexFacts, TableFacts};
use crate::index::definition::Kind;
use crate::index::stale::{Judge, Setting};
use crate::pg::ServerTid;
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::error::raise;
use crate::pg::relation::Rel;
use crate::pg::visibility::unsettled_blocks;
use crate::pg::{catalog, hash, snapshot};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, IndexScanDesc, ScanDirection};
use warm_format::page::MAX_POINTERS;
use warm_format::page::Version;
use warm_format::{Block, Offset, Tid};

const PER_PAGE: i64 = MAX_POINTERS as i64;

pub struct Detour {
    addresses: i64,
    /// The number of the address last offered.
    at: Option<i64>,
}

/// Whether `rel` may lack the entry of a version that `snapshot` sees.
///
/// # Safety
/// `snapshot` must be valid.
#[inline]
pub unsafe fn lacks_rows(
    table: Rel<'_>,
    facts: &TableFacts,
    index: &IndexFacts,
    rel: Rel<'_>,
    snapshot: pg_sys::Snapshot,
) -> bool {
    // SAFETY: an MVCC snapshot has an xmin.
    let is_hidden =
        unsafe { snapshot::is_mvcc(snapshot) && catalog::is_hidden_from(rel, (*snapshot).xmin) };
    // Any change to its row of `pg_index` makes it look new, such as a concurrent drop.
    is_hidden
        && index.is_valid
        && unsettled_blocks(table).any(|block| {
            let pinned = Pinned::read(table, block, Strategy::NORMAL);
            let mut superseded = Vec::new();
            {
                let lock = pinned.share();
                for offset in 1..=lock.page().last_offset() {
                    // SAFETY: the caller's promise.
                    let is_seen = |version: &Version<'_>| unsafe {
                        snapshot::sees(snapshot, table, &lock, block, *version)
                    };
                    let seen = lock
                        .page()
                        .chain(offset)
                        .filter(Version::is_hot_updated)
                        .find(is_seen);
                    superseded.extend(seen.and_then(|version| {
                        Some((Tid { block, offset }, lock.keep(version.offset)?))
                    }));
                }
            }
            let mut judge = Judge::new(table, facts, index, rel);
            superseded.into_iter().any(|(root, version)| {
                judge.with_entry_of(
                    block,
                    version,
                    false,
                    Setting::Unlocked,
                    |former, entry, scratch| {
                        entry.is_none_or(|entry| former.is_witnessed(table, &entry, root, scratch))
                    },
                ) != Some(true)
            })
        })
}

impl Detour {
    /// For a scan of an index that lacks rows.
    ///
    /// # Safety
    /// `snapshot` must be valid.
    pub unsafe fn begin(
        table: Rel<'_>,
        index: &IndexFacts,
        rel: Rel<'_>,
        snapshot: pg_sys::Snapshot,
    ) -> Self {
        if index.kind != Kind::Hash || index.mask.is_empty() {
            raise(
                PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE,
                format!(
                    "index \"{}\" is newer than this transaction's snapshot",
                    rel.name()
                ),
                "Retry the transaction, or run DISCARD PLANS before the query.",
            );
        }
        // SAFETY: the caller's promise; the table is open.
        unsafe { pg_sys::PredicateLockRelation(table.raw(), snapshot) };
        Self {
            addresses: i64::from(table.blocks()) * PER_PAGE,
            at: None,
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
