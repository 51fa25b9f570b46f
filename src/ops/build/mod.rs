//! The scan that feeds an index build, or the summary of a BRIN range.
//!
//! Heap's own refuses any table but a heap, and passes over versions whose keys
//! a warm table may need.

#![allow(unsafe_code, reason = "it takes raw pointers")]

pub mod cluster;
pub mod hiding;
pub mod reuse;
mod superseded;
pub mod validate;

use crate::pg::build::{BuildScan, begin_scan};
use crate::pg::catalog::is_being_rebuilt;
use crate::pg::relation::Rel;
use crate::pg::visibility::{Fate, Horizon, is_own};
use crate::stats::{self, Counter, Counters};
use crate::testing;
use pgrx::pg_sys::{self, Datum};
use superseded::Superseded;
use warm_format::{Block, Tid};

/// What a build does with one version.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Treatment {
    Skip,
    /// Index it and count it as a row.
    Live,
    /// The same, but it is no duplicate of anything: it is being deleted.
    Leaving,
    /// Index it for the snapshots that still see it.
    Gone,
    /// Its chain goes on, and the last version stands for the chain.
    Superseded,
}

/// What the server asks of one scan.
pub struct Request {
    pub info: *mut pg_sys::IndexInfo,
    /// This process's part of a parallel scan, or null.
    pub given_scan: pg_sys::TableScanDesc,
    /// The first block and their number. Without, the scan may start anywhere.
    pub blocks: Option<(Block, Block)>,
    pub beside_writers: bool,
    pub reports_progress: bool,
}

/// Gives `emit` the root and the columns of each entry, and whether its row is alive.
/// Returns the number of rows.
///
/// # Safety
/// The request must be the server's, for this table and index.
pub unsafe fn scan(
    table: Rel<'_>,
    index: Rel<'_>,
    request: Request,
    emit: impl Fn(Tid, *mut Datum, *mut bool, bool),
) -> f64 {
    let Request {
        info,
        given_scan,
        blocks,
        beside_writers,
        reports_progress,
    } = request;
    // SAFETY: the caller's promise. Our snapshot outlives the scan.
    let (mut scan, sees_all, own_snapshot) = unsafe {
        let own_snapshot = (given_scan.is_null() && (*info).ii_Concurrent)
            .then(|| pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()));
        let scan = if given_scan.is_null() {
            begin_scan(
                table,
                own_snapshot.unwrap_or(&raw mut pg_sys::SnapshotAnyData),
                blocks.is_none(),
            )
        } else {
            given_scan
        };
        if let Some((first, count)) = blocks {
            pg_sys::heap_setscanlimits(scan, first, count);
        }
        let sees_all = (*(*scan).rs_snapshot).snapshot_type == pg_sys::SnapshotType::SNAPSHOT_ANY;
        (
            BuildScan::new(table, scan, info, reports_progress),
            sees_all,
            own_snapshot,
        )
    };
    // A rebuilt index starts with no stale entry.
    if is_being_rebuilt(index) {
        Counters::of(index.oid()).subtract(Counter::Stale, stats::stale_in(index.oid()));
    }
    // A version that is superseded while we read its page may stand for a successor that we miss.
    let horizon = Horizon::fixed(table);
    let mut superseded = Superseded::new(table, index, horizon, beside_writers);
    let mut rows = 0.0;
    while let Some(found) = scan.next() {
        if found.is_first_of_page {
            testing::reach("build_page");
        }
        let treatment = if sees_all {
            treatment(horizon, &scan, found.tid, beside_writers)
        } else {
            Treatment::Live
        };
        rows += f64::from(matches!(treatment, Treatment::Live | Treatment::Leaving));
        // A summary needs only the block, and a chain may be growing under it.
        let mut root = || {
            if beside_writers {
                found.tid
            } else {
                scan.root_of(found.tid)
            }
        };
        match treatment {
            Treatment::Skip => {}
            Treatment::Superseded => {
                // SAFETY: the build's own `IndexInfo`. With this set, the server
                // hides a new index from older snapshots.
                unsafe { (*info).ii_BrokenHotChain = true };
                let root = root();
                superseded.offer(&scan.page(), found.tid, |values| {
                    let (datums, nulls) = values.raw();
                    emit(root, datums, nulls, false);
                });
            }
            _ => {
                let root = root();
                scan.with_columns(|datums, nulls| {
                    emit(root, datums, nulls, treatment == Treatment::Live)
                });
            }
        }
    }
    scan.finish();
    // A parallel build's leader has looked for itself.
    if superseded.has_any && given_scan.is_null() && !beside_writers {
        hiding::after_build(table, index, superseded.has_left_out);
    }
    if let Some(snapshot) = own_snapshot {
        // SAFETY: we registered it, and its scan has ended.
        unsafe { pg_sys::UnregisterSnapshot(snapshot) };
    }
    rows
}

/// Unless it runs beside writers, a build holds a lock that keeps them out, so
/// any change in progress is this transaction's own.
fn treatment(
    horizon: Horizon<'_>,
    scan: &BuildScan<'_>,
    tid: Tid,
    beside_writers: bool,
) -> Treatment {
    let page = scan.page();
    let lock = page.share();
    let Some(version) = lock.page().version(tid.offset) else {
        return Treatment::Skip;
    };
    match horizon.fate(&lock, tid.block, version) {
        Fate::Dead => Treatment::Skip,
        Fate::Live | Fate::Inserting => Treatment::Live,
        Fate::Deleting if beside_writers || !is_own(lock.page().updater(version)) => {
            Treatment::Leaving
        }
        _ if version.is_hot_updated() => Treatment::Superseded,
        _ => Treatment::Gone,
    }
}
