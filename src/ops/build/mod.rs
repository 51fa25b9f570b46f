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
use crate::pg::{BuildScan, Fate, Horizon, Locked, Rel, Share, Verdict, is_own};
use crate::stats::{self, Counter, Counters};
use crate::testing;
use superseded::Superseded;
use warm_format::{Block, OffsetSet, Tid, Version};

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
    let judge = |lock: &Locked<'_, Share>, block, version: Version<'_>| match sees_all {
        true => verdict(horizon, lock, block, version, beside_writers),
        false => Some(Verdict::Live),
    };
    let (mut rows, mut next) = (0, scan.next());
    while let Some(found) = next {
        let block = found.tid.block;
        if found.is_first_of_page {
            testing::reach("build_page");
            let (mut roots, mut older) = (Vec::new(), OffsetSet::EMPTY);
            scan.judge_page(|lock, root, version| {
                judge(lock, block, version).unwrap_or_else(|| {
                    older.insert(version.offset);
                    roots.extend((roots.last() != Some(&root)).then_some(root));
                    Verdict::Nothing
                })
            });
            for offset in roots {
                superseded.offer(&mut scan, Tid { block, offset }, &older);
            }
        }
        next = scan.add_judged(found, &mut rows);
        // What is left was in no chain: it is dead, or a writer has added it since.
        let Some(tid) = next.filter(|it| !it.is_first_of_page).map(|it| it.tid) else {
            continue;
        };
        let page = scan.page();
        let lock = page.share();
        let verdict = (lock.page().version(tid.offset)).map_or(Verdict::Nothing, |it| {
            judge(&lock, block, it).unwrap_or(Verdict::Gone)
        });
        drop(lock);
        if verdict != Verdict::Nothing {
            // A summary needs only the block, and a chain may be growing under it.
            let root = if beside_writers {
                tid
            } else {
                scan.root_of(tid)
            };
            scan.add(root, verdict == Verdict::Live);
        }
        rows += usize::from(verdict.is_row());
        next = scan.next();
    }
    scan.finish();
    // A parallel build's leader has looked for itself.
    if superseded.has_any && !is_parallel && !beside_writers {
        hiding::after_build(table, index, superseded.has_left_out);
    }
    rows as f64
}

/// `None` if the version is superseded: its chain goes on, and the last version stands for it.
///
/// Unless it runs beside writers, a build holds a lock that keeps them out, so any change in progress
/// is this transaction's own.
#[inline]
fn verdict(
    horizon: Horizon<'_>,
    lock: &Locked<'_, Share>,
    block: Block,
    version: Version<'_>,
    beside_writers: bool,
) -> Option<Verdict> {
    match horizon.fate(lock, block, version) {
        Fate::Dead => Some(Verdict::Nothing),
        Fate::Live | Fate::Inserting => Some(Verdict::Live),
        Fate::Deleting if beside_writers || !is_own(lock.page().updater(version)) => {
            Some(Verdict::Leaving)
        }
        _ => (!version.is_hot_updated()).then_some(Verdict::Gone),
    }
}
