//! Counting what a WARM update writes, and what it saves.

use super::path::{Change, Plan};
use crate::index::{EntryMaker, IndexFacts};
use crate::pg::Open;
use crate::pg::shmem::scatter;
use crate::stats::Counter;

/// No buffer may be locked.
#[inline]
pub fn warm_update(change: &Change<'_>, plan: &Plan<'_>) {
    let (counters, (mut saved, partial)) = (&change.facts.counters, change.facts.ready);
    saved -= plan.written().filter(|index| !index.is_partial).count();
    for write in &plan.writes {
        let index = write.maker.facts;
        index.counters.add(Counter::Written, 1);
        (index.counters).add(Counter::Stale, usize::from(write.leaves_stale));
        (index.counters).subtract(Counter::Stale, usize::from(write.is_reused));
    }
    for index in &plan.departures {
        index.counters.add(Counter::Stale, 1);
    }
    if partial > 0
        && let Some(weight) = weight_of(counters.get(Counter::WarmUpdates))
    {
        saved += weight * skipped_partial_indexes(change, plan);
    }
    counters.add(Counter::WarmUpdates, 1);
    counters.add(Counter::IndexWrites, plan.written().count());
    counters.add(Counter::IndexWritesSaved, saved);
}

/// For how many updates the table's update with this `number` stands, if it is in the sample.
///
/// Testing every predicate would cost much of what the update saves. So the updates are cut into
/// runs that grow with their number, and one of each run is drawn.
#[inline]
fn weight_of(number: usize) -> Option<usize> {
    const RUNS_BEFORE_DOUBLING: usize = 128;
    const LONGEST_RUN: usize = 256;
    let bits = (number / RUNS_BEFORE_DOUBLING)
        .clamp(1, LONGEST_RUN)
        .ilog2();
    let run = 1 << bits;
    ((number ^ scatter((number >> bits) as u64)) & (run - 1) == 0).then_some(run)
}

/// The partial indexes that heap would have written and we did not. Code that is not known to be
/// steady is not run for a counter's sake.
#[cold]
fn skipped_partial_indexes(change: &Change<'_>, plan: &Plan<'_>) -> usize {
    let is_written = |oid| plan.written().any(|index| index.oid == oid);
    let takes_row = |facts: &IndexFacts| {
        let open = Open::unlocked(facts.oid)?;
        let maker = EntryMaker::new(change.facts.join(change.table, open.rel(), facts));
        maker.attempt(true, || maker.admits(change.new, change.scratch))
    };
    (change.facts.indexes.iter())
        .filter(|index| index.is_ready && index.is_partial && index.code.is_repeatable)
        .filter(|index| !is_written(index.oid) && takes_row(index) == Some(true))
        .count()
}

#[cfg(test)]
mod tests {
    use super::weight_of;

    fn estimate(updates: usize, counts: impl Fn(&usize) -> bool) -> usize {
        (0..updates).filter(counts).filter_map(weight_of).sum()
    }

    #[test]
    fn the_first_updates_are_exact_and_later_ones_are_close_in_any_rhythm() {
        assert_eq!(estimate(256, |n| n % 3 == 1), 85);
        assert_eq!(estimate(1 << 20, |_| true), 1 << 20);
        assert!(estimate(1000, |_| true).abs_diff(1000) < 10);
        for period in [2, 3, 4, 8] {
            let (found, truth) = (estimate(100_000, |n| n % period == 0), 100_000 / period);
            assert!(found.abs_diff(truth) < truth / 10, "{period}: {found}");
        }
    }
}
