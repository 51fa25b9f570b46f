//! VACUUM. The index work is ours, because the server would free the notes. The server
//! freezes and truncates, and reads whatever we leave outside the visibility map.

mod census;
mod collect;
mod fingerprints;
mod free;
mod map;
mod report;
mod survey;
mod sweep;
mod terms;
mod work;

use crate::catalog::{restriction, suspension};
use crate::index::{IndexFacts, TableFacts};
use crate::ops::{cache, dead_count};
use crate::pg::compat::vacuum::Ages;
use crate::pg::vacuum::{IndexCleanup, Vacuum, cache_size};
use crate::pg::{Pinned, Server, follows, next_xid, with_context};
use crate::signals::Signals;
use crate::stats::Counter;
use crate::testing;
use report::Report;
use survey::{Survey, Unfrozen, survey};
use warm_format::{Block, Pointer, Xid};
use warm_protocol::vacuum::Others;

type Round = warm_protocol::vacuum::Round<Server>;

/// How one VACUUM goes about its work.
#[derive(Clone, Copy)]
struct Plan {
    others: Others,
    signals: Option<Signals>,
    /// Another pass over the table may have to read it again.
    is_large: bool,
    /// The server's pass comes before our part too, and does the pruning.
    server_goes_first: bool,
    /// Present if we put pages into the visibility map, so that the server's last pass skips them.
    map_ages: Option<Ages>,
    /// Only frozen ones: the server must read the others to advance `relfrozenxid`.
    maps_only_frozen: bool,
}

impl Plan {
    fn of(vacuum: &Vacuum<'_>, facts: &TableFacts) -> Self {
        let table = vacuum.table;
        let is_restricted = restriction(table).is_some();
        let is_large = table.blocks() > (cache_size() / 4).min(1024) || testing::is_mode("large");
        Self {
            others: match is_restricted {
                _ if vacuum.has_exclusive_lock() => Others::Nothing,
                true => Others::IgnoreSignals,
                false if suspension::is_in_force(table.oid()) => Others::Scan,
                false => Others::Link,
            },
            signals: facts.signals,
            is_large,
            // Freezing must neither wait for our part nor fail with it. And a server that is too
            // old may prune with other arguments.
            server_goes_first: vacuum.is_aggressive() || is_restricted,
            map_ages: (is_large && !testing::is_disabled("mapping")).then(|| ages(vacuum)),
            maps_only_frozen: false,
        }
    }

    /// Leaves it to the server's last pass to read each unfrozen page, if on heap it would.
    fn let_oldest_ids_advance(&mut self, survey: &Survey) {
        match survey.unfrozen {
            Unfrozen::Nowhere => self.maps_only_frozen = true,
            // Any page that we mapped could join two of them into a long one.
            Unfrozen::InShortRuns => self.map_ages = None,
            Unfrozen::InLongRun => {}
        }
    }
}

fn ages(vacuum: &Vacuum<'_>) -> Ages {
    let mut ages = vacuum.cutoffs().ages;
    if testing::is_disabled("map_horizon") {
        ages.oldest_xmin = next_xid();
    }
    if testing::is_disabled("map_freezing") {
        ages.freeze_limit = ages.oldest_xmin.wrapping_sub(1 << 30);
    }
    ages
}

/// `hook` gives an open index a routine of our own.
pub fn run(vacuum: &Vacuum<'_>, hook: fn(&IndexFacts)) {
    let (table, facts) = (vacuum.table, cache::facts(vacuum.table));
    if !facts.may_hold_stale() {
        return vacuum.leave_to_server();
    }
    if vacuum.index_cleanup() == IndexCleanup::Off || vacuum.failsafe_is_due() {
        return vacuum.only_pass();
    }
    let (mut report, unswept) = (Report::begin(table), dead_count::unswept(table));
    run_passes(vacuum, &facts, hook, &mut report);
    (facts.counters).add(Counter::RemovedByVacuum, report.stale_removed);
    if report.is_complete {
        dead_count::after_vacuum(table, &facts, unswept, report.census.linked as u64);
    }
    report.send(vacuum);
}

fn run_passes(vacuum: &Vacuum<'_>, facts: &TableFacts, hook: fn(&IndexFacts), report: &mut Report) {
    let (table, mut plan) = (vacuum.table, Plan::of(vacuum, facts));
    let first_count = plan.server_goes_first.then(|| {
        vacuum.first_pass();
        vacuum.recorded_rows()
    });
    let context = format!("while vacuuming warm table \"{}.{table}\"", table.schema());
    // The last pass will take the few pages that we have left for a sample of the table.
    let is_estimated = plan.map_ages.is_some() && !plan.server_goes_first;
    let survey = with_context(context, || {
        let survey = is_estimated.then(|| survey(vacuum));
        if let Some(survey) = survey.as_ref().filter(|_| are_oldest_ids_overdue(vacuum)) {
            plan.let_oldest_ids_advance(survey);
        }
        work::run(vacuum, facts, plan, hook, report);
        survey
    });
    let estimate = survey.map(|survey| estimate_rows(vacuum, report, &survey));

    testing::reach("vacuum_before_last_pass");
    let has_freed = report.pointers_freed + report.notes_removed > 0;
    let truncates = vacuum.may_truncate() && has_empty_end(vacuum);
    if !plan.server_goes_first || report.is_complete && (has_freed || truncates) {
        let before = table.blocks();
        vacuum.last_pass(plan.server_goes_first, truncates);
        report.truncated = Some((before, table.blocks())).filter(|(before, after)| after < before);
    }
    match first_count.or(estimate) {
        Some(rows) => vacuum.record(report.pages, rows, report.census.dead),
        None => vacuum.record(Block::MAX, vacuum.recorded_rows(), report.census.dead),
    }
}

/// Whether the table's oldest ids are half as old again as those that are due to be frozen.
fn are_oldest_ids_overdue(vacuum: &Vacuum<'_>) -> bool {
    let (cutoffs, (xid, multi)) = (vacuum.cutoffs(), vacuum.oldest_ids);
    let ages = cutoffs.ages;
    let is_overdue = |id: Xid, newest: Xid, limit: Xid| {
        follows(limit.wrapping_sub(newest.wrapping_sub(limit) / 2), id)
    };
    is_overdue(xid.into(), ages.oldest_xmin, ages.freeze_limit)
        || is_overdue(multi.into(), cutoffs.oldest_multi, cutoffs.multi_limit)
}

/// Whether truncating may gain what the server thinks worth an exclusive lock. Its own pass can't
/// tell, as it takes the pages that it skips for empty.
fn has_empty_end(vacuum: &Vacuum<'_>) -> bool {
    let is_empty = |block| {
        let pinned = Pinned::read(vacuum.table, block, vacuum.strategy);
        let lock = pinned.share();
        (lock.page().pointers()).all(|(_, pointer)| pointer == Pointer::Unused)
    };
    let blocks = vacuum.table.blocks();
    let ends = [1, (blocks / 16).clamp(1, 1000)];
    (ends.into_iter()).all(|back| blocks.checked_sub(back).is_some_and(is_empty))
}

/// The table's rows, from the pages that we have read.
fn estimate_rows(vacuum: &Vacuum<'_>, report: &Report, survey: &Survey) -> f64 {
    let live = report.census.live + survey.live;
    // A page that changed after the survey has been counted twice.
    let (seen, pages) = (report.pages_scanned + survey.pages, report.pages);
    let counted = live as f64 * (f64::from(pages) / f64::from(seen.max(1))).min(1.0);
    vacuum.table.estimate_rows(pages, seen, counted)
}
