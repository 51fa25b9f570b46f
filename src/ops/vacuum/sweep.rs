//! The bulk deletions of one index, whose entries the round judges.

use super::Round;
use super::fingerprints::Fingerprinter;
use super::work::Target;
use crate::index::{Deleter, OpenIndex, Scanned};
use crate::pg::Server;
use crate::pg::vacuum::{Candidate, IndexStats, Judge, Vacuum};
use crate::testing;
use warm_format::Tid;
use warm_protocol::vacuum::{Sweep, Verdict};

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
        // Our later rounds have dead pointers that are newer than the first.
        if kind.is_none() {
            *stats = IndexStats::NONE;
        }
        let pass = Pass {
            sweep,
            index,
            deferred: kind.and_then(|kind| kind.purge()),
            spare_bytes,
        };
        let read_page = kind.map(|kind| kind.page_reader());
        let Pass { deferred, .. } = vacuum.bulk_delete(index.rel, stats, read_page, pass);
        removed_later += deferred.map_or(0, |mut deferred| deferred.run(index));
    });
    removed + removed_later
}

struct Pass<'p, 's, 'a> {
    sweep: &'p mut Sweep<'s, Server, Fingerprinter<'a>>,
    index: OpenIndex<'a>,
    /// An expression can't be evaluated under the leaf's lock. Entries of rows that keep changing
    /// get their turn afterwards, or they would never go.
    deferred: Option<Box<dyn Deleter>>,
    spare_bytes: usize,
}

impl Judge for Pass<'_, '_, '_> {
    #[inline(always)]
    fn glance(&self, root: Tid) -> Option<bool> {
        self.sweep.glance(root).ok()
    }

    #[inline]
    fn goes(&mut self, mut candidate: Candidate<'_>) -> bool {
        let root = candidate.tid;
        self.sweep.goes(root, |entry| {
            candidate.with_key(|key, leaf| {
                let verdict = entry.judge(key);
                if verdict == Verdict::Doubt
                    && let Some(deferred) = &mut self.deferred
                    && deferred.bytes() < self.spare_bytes
                {
                    deferred.add(self.index, Scanned::Key(key, leaf.block()), root, None);
                }
                verdict
            })
        })
    }
}
