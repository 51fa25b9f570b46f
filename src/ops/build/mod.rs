//! The scan that feeds an index build, or the summary of a BRIN range.
//!
//! Heap's own refuses any table but a heap, and passes over versions whose keys
//! a warm table may need.

pub mod cluster;
pub mod hiding;
pub mod reuse;
mod superseded;
pub mod validate;

use crate::pg::catalog::is_being_rebuilt;
use crate::pg::{BuildScan, Fate, Horizon, Locked, Rel, is_own};
use crate::stats::{self, Counter, Counters};
use crate::testing;
use superseded::Superseded;
use warm_format::{Tid, Version};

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

/// Gives the index its entries, and returns the number of rows.
pub fn scan(mut scan: BuildScan<'_>, index: Rel<'_>, beside_writers: bool) -> f64 {
    let (table, sees_all, is_parallel) = (scan.table, scan.sees_all(), scan.is_parallel);
    // A rebuilt index starts with no stale entry.
    if is_being_rebuilt(index) {
        Counters::of(index.oid()).subtract(Counter::Stale, stats::stale_in(index.oid()));
    }
    // A version that is superseded while we read its page may stand for a successor that we miss.
    let horizon = Horizon::fixed(table);
    let mut superseded = Superseded::new(table, index, horizon, beside_writers);
    let (mut rows, mut next) = (0.0, scan.next());
    while let Some(found) = next {
        if found.is_first_of_page {
            testing::reach("build_page");
            let fate =
                |lock: &Locked<'_, _>, it: Version<'_>| horizon.fate(lock, found.tid.block, it);
            scan.find_live(|lock, version| {
                !sees_all || matches!(fate(lock, version), Fate::Live | Fate::Inserting)
            });
        }
        let added;
        (added, next) = scan.add_live(found);
        rows += added as f64;
        let Some(found) = next.filter(|next| !next.is_first_of_page) else {
            continue;
        };
        let treatment = match sees_all {
            true => treatment(horizon, &scan, found.tid, beside_writers),
            false => Treatment::Live,
        };
        rows += f64::from(matches!(treatment, Treatment::Live | Treatment::Leaving));
        if treatment != Treatment::Skip {
            // A summary needs only the block, and a chain may be growing under it.
            let root = match beside_writers {
                true => found.tid,
                false => scan.root_of(found.tid),
            };
            if treatment == Treatment::Superseded {
                scan.report_broken_chain();
                superseded.offer(&scan.page(), found.tid, |values| {
                    scan.add_older(root, values)
                });
            } else {
                scan.add(root, treatment == Treatment::Live);
            }
        }
        next = scan.next();
    }
    scan.finish();
    // A parallel build's leader has looked for itself.
    if superseded.has_any && !is_parallel && !beside_writers {
        hiding::after_build(table, index, superseded.has_left_out);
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
