//! The scan that feeds an index build, or the summary of a BRIN range.
//!
//! Heap's own refuses any table but a heap, and passes over versions whose keys
//! a warm table may need.

use super::arming::original;
use super::superseded::{self, Superseded};
use super::{guarded, is_warm};
use crate::pg::ServerTid;
use crate::pg::build::{BuildScan, begin_scan};
use crate::pg::relation::Rel;
use crate::pg::visibility::{Fate, Horizon, is_own};
use crate::testing;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum};
use std::ffi::c_void;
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

/// Every `ambuild`. A parallel build may not pass on that older versions were left
/// out, as those of GIN and BRIN don't, and the server would then not hide the index.
pub unsafe extern "C-unwind" fn index(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    info: *mut pg_sys::IndexInfo,
) -> *mut pg_sys::IndexBuildResult {
    // SAFETY: the server's own arguments, in a frame with nothing to drop.
    unsafe {
        let leaves_out = (*info).ii_ParallelWorkers > 0
            && !(*info).ii_Concurrent
            && is_warm(Rel::from_raw(table))
            && guarded(|| superseded::exist_in(Rel::from_raw(table)));
        let result = original(Rel::from_raw(index))
            .ambuild
            .expect("every index can be built")(table, index, info);
        (*info).ii_BrokenHotChain |= leaves_out;
        if leaves_out {
            guarded(|| superseded::hide_if_left_out(Rel::from_raw(table), Rel::from_raw(index)));
        }
        result
    }
}

#[pg_guard]
#[allow(clippy::too_many_arguments, reason = "the server's signature")]
pub unsafe extern "C-unwind" fn range_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    info: *mut pg_sys::IndexInfo,
    allow_sync: bool,
    beside_writers: bool,
    progress: bool,
    first_block: Block,
    blocks: Block,
    callback: pg_sys::IndexBuildCallback,
    callback_state: *mut c_void,
    given_scan: pg_sys::TableScanDesc,
) -> f64 {
    // SAFETY: both are open for the length of the call.
    let (table, index) = unsafe { (Rel::from_raw(table), Rel::from_raw(index)) };
    // SAFETY: the server's own arguments. Our snapshot outlives the scan.
    let (mut scan, sees_all, own_snapshot) = unsafe {
        let own_snapshot = (given_scan.is_null() && (*info).ii_Concurrent)
            .then(|| pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()));
        let scan = if given_scan.is_null() {
            begin_scan(
                table,
                own_snapshot.unwrap_or(&raw mut pg_sys::SnapshotAnyData),
                allow_sync,
            )
        } else {
            given_scan
        };
        if !allow_sync {
            pg_sys::heap_setscanlimits(scan, first_block, blocks);
        }
        let sees_all = (*(*scan).rs_snapshot).snapshot_type == pg_sys::SnapshotType::SNAPSHOT_ANY;
        if sees_all {
            // Brings the horizon by which we judge versions up to date.
            pg_sys::GetOldestNonRemovableTransactionId(table.raw());
        }
        (
            BuildScan::new(table, scan, info, progress),
            sees_all,
            own_snapshot,
        )
    };
    let callback = callback.expect("a build has a callback");
    let emit = |root: Tid, datums: *mut Datum, nulls: *mut bool, is_alive: bool| {
        let mut root = root.raw();
        // SAFETY: the columns are this index's; the closure holds nothing to drop.
        unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                callback(
                    index.raw(),
                    &mut root,
                    datums,
                    nulls,
                    is_alive,
                    callback_state,
                )
            })
        }
    };

    let mut superseded = Superseded::new(table, index, beside_writers);
    let mut rows = 0.0;
    while let Some(found) = scan.next() {
        if found.is_first_of_page {
            testing::reach("build_page");
        }
        let treatment = if sees_all {
            treatment(table, &scan, found.tid, beside_writers)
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
    superseded.finish();
    if let Some(snapshot) = own_snapshot {
        // SAFETY: we registered it, and its scan has ended.
        unsafe { pg_sys::UnregisterSnapshot(snapshot) };
    }
    rows
}

/// Unless it runs beside writers, a build holds a lock that keeps them out, so
/// any change in progress is this transaction's own.
fn treatment(table: Rel<'_>, scan: &BuildScan<'_>, tid: Tid, beside_writers: bool) -> Treatment {
    let page = scan.page();
    let lock = page.share();
    let Some(version) = lock.page().version(tid.offset) else {
        return Treatment::Skip;
    };
    match Horizon::of(table).fate(&lock, tid.block, version) {
        Fate::Dead => Treatment::Skip,
        Fate::Live | Fate::Inserting => Treatment::Live,
        Fate::Deleting if beside_writers || !is_own(lock.page().updater(version)) => {
            Treatment::Leaving
        }
        _ if version.is_hot_updated() => Treatment::Superseded,
        _ => Treatment::Gone,
    }
}
