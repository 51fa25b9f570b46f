//! Scans of an index that is too new for their snapshot.
//!
//! Only the planner looks whether an index is hidden. A plan that was waiting for a
//! REINDEX, or that runs under an imported snapshot, uses it all the same. A bitmap
//! then gets every page. A scan that owes no order is offered every address, and the recheck
//! picks the rows. Any other scan fails.

use super::Fetch;
use crate::index::entry::EntryMaker;
use crate::index::facts::OpenIndex;
use crate::index::kind::Kind;
use crate::index::stale::{Examiner, HeldLocks};
use crate::pg::buffer::{Pinned, Strategy};
use crate::pg::datum::Values;
use crate::pg::error::raise;
use crate::pg::relation::Rel;
use crate::pg::visibility::unsettled_blocks;
use crate::pg::{ServerTid, catalog, guarded, snapshot};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, IndexScanDesc, ScanDirection};
use warm_format::page::{MAX_POINTERS, Version};
use warm_format::{Block, Offset, Tid};

const PER_PAGE: i64 = MAX_POINTERS as i64;

pub struct Detour {
    kind: &'static dyn Kind,
    addresses: i64,
    /// The number of the address last offered.
    at: Option<i64>,
}

/// Whether the index may lack the entry of a version that `snapshot` sees.
///
/// # Safety
/// `snapshot` must be valid.
#[inline]
pub unsafe fn lacks_rows(index: OpenIndex<'_>, snapshot: pg_sys::Snapshot) -> bool {
    // SAFETY: an MVCC snapshot has an xmin.
    let is_hidden = unsafe {
        snapshot::is_mvcc(snapshot) && catalog::is_hidden_from(index.rel, (*snapshot).xmin)
    };
    // Any change to its row of `pg_index` makes it look new, such as a concurrent drop.
    is_hidden
        && index.facts.is_valid
        && unsettled_blocks(index.table).any(|block| {
            let (pinned, mut examiner) = (
                Pinned::read(index.table, block, Strategy::NORMAL),
                Examiner::new(index),
            );
            // SAFETY: the caller's promise.
            let superseded = unsafe { superseded_but_seen(index.table, &pinned, snapshot) };
            superseded.into_iter().any(|(root, version)| {
                let is_there = |maker: &EntryMaker<'_>, entry: Option<Values<'_>>, scratch: &_| {
                    entry.is_none_or(|entry| maker.is_witnessed(&entry, root, scratch))
                };
                examiner.with_entry_of(block, version, false, HeldLocks::None, is_there)
                    != Some(true)
            })
        })
}

/// The versions on a page that `snapshot` sees and that don't end their chain, with their roots.
///
/// # Safety
/// `snapshot` must be valid.
unsafe fn superseded_but_seen<'p>(
    table: Rel<'_>,
    page: &'p Pinned,
    snapshot: pg_sys::Snapshot,
) -> Vec<(Tid, Version<'p>)> {
    let (block, lock) = (page.block(), page.share());
    // SAFETY: the caller's promise.
    let is_seen =
        |version: &Version<'_>| unsafe { snapshot::sees(snapshot, table, &lock, block, *version) };
    let of_root = |offset| {
        let seen = lock
            .page()
            .chain(offset)
            .filter(Version::is_hot_updated)
            .find(is_seen)?;
        Some((Tid { block, offset }, lock.keep(seen.offset)?))
    };
    (1..=lock.page().last_offset())
        .filter_map(of_root)
        .collect()
}

impl Detour {
    /// For a scan of an index that lacks rows.
    ///
    /// # Safety
    /// `snapshot` must be valid.
    pub unsafe fn begin(index: OpenIndex<'_>, snapshot: pg_sys::Snapshot) -> Self {
        if !index.facts.traits.can_detour || !index.facts.may_hold_stale() {
            raise(
                PgSqlErrorCode::ERRCODE_T_R_SERIALIZATION_FAILURE,
                format!(
                    "index \"{}\" is newer than this transaction's snapshot",
                    index.rel.name()
                ),
                "Retry the transaction, or run DISCARD PLANS before the query.",
            );
        }
        // SAFETY: the caller's promise; the table is open.
        unsafe { pg_sys::PredicateLockRelation(index.table.raw(), snapshot) };
        Self {
            kind: index.facts.kind,
            addresses: i64::from(index.table.blocks()) * PER_PAGE,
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

/// If the scan is on a detour: whether it has another address, which it then stands on.
///
/// # Safety
/// `scan` must be valid, and the caller's frame hold nothing to drop.
#[inline]
pub unsafe fn next(scan: IndexScanDesc, direction: ScanDirection::Type) -> Option<bool> {
    // SAFETY: the caller's promise. The detour has the kind of the scan's index.
    unsafe {
        let detour = (*Fetch::of(scan)?).detour.as_mut()?;
        Some(guarded(|| {
            crate::pg::check_for_interrupts();
            let can_match = detour.at.is_some() || detour.kind.aim(scan);
            let Some(tid) = can_match.then(|| detour.step(direction)).flatten() else {
                return false;
            };
            ((*scan).xs_heaptid, (*scan).xs_recheck) = (tid.raw(), true);
            true
        }))
    }
}
