//! The bulk deletions of one index, whose entries the round judges.

use super::Round;
use super::work::Target;
use crate::index::Scanned;
use crate::pg::vacuum::{IndexStats, Vacuum};
use crate::testing;
use warm_protocol::vacuum::Verdict;

/// Vacuums target number `at`, and returns how many stale entries went.
pub fn sweep(
    vacuum: &Vacuum<'_>,
    target: &mut Target<'_>,
    at: usize,
    round: &mut Round,
    spare_bytes: usize,
) -> usize {
    let (index, stats) = (target.index, &mut target.stats);
    let (kind, mut removed_later) = (index.facts.kind.stale(), 0);
    let removed = round.sweep(at, target.fingerprinter.as_mut(), |sweep| {
        if !sweep.is_first_pass {
            testing::reach("vacuum_between_passes");
        }
        // An expression can't be evaluated under the leaf's lock. Entries of rows that
        // keep changing get their turn afterwards, or they would never go.
        let mut deferred = kind.and_then(|kind| kind.purge());
        // Our later rounds have dead pointers that are newer than the first.
        if kind.is_none() {
            *stats = IndexStats::NONE;
        }
        let read_page = kind.map(|kind| kind.page_reader());
        vacuum.bulk_delete(index.rel, stats, read_page, |mut candidate| {
            let root = candidate.tid;
            sweep.goes(root, |entry| {
                candidate.with_key(|key, leaf| {
                    let verdict = entry.judge(key);
                    if verdict == Verdict::Doubt
                        && let Some(deferred) = &mut deferred
                        && deferred.bytes() < spare_bytes
                    {
                        deferred.add(index, Scanned::Key(key, leaf.block()), root, None);
                    }
                    verdict
                })
            })
        });
        removed_later += deferred.map_or(0, |mut deferred| deferred.run(index));
    });
    removed + removed_later
}
