//! VACUUM. The index work is ours, because the server would free the notes. The server
//! freezes and truncates, and reads whatever we leave outside the visibility map.

mod collect;
mod free;
mod needed;
mod prints;
mod report;
mod round;
mod sweep;
mod work;

use crate::catalog::format::Format;
use crate::index::facts::{IndexFacts, TableFacts};
use crate::ops::{cache, dead_count};
use crate::pg::compat::vacuum::{Ages, has_bitmap_scan_fix};
use crate::pg::error::with_context;
use crate::pg::vacuum::{IndexCleanup, Survey, Unfrozen, Vacuum};
use crate::pg::visibility::next_xid;
use crate::signals::Signals;
use crate::stats::Counter;
use crate::testing;
use report::Report;
use warm_format::Block;

/// How one VACUUM goes about its work.
#[derive(Clone, Copy)]
struct Plan {
    /// Present if every updater and scan of the table is sure to heed them.
    signals: Option<Signals>,
    /// The server's pass comes before our part too, and does the pruning.
    server_goes_first: bool,
    /// Present if we put pages into the visibility map, so that the server's last pass skips them.
    map_ages: Option<Ages>,
    /// Only frozen ones: the server must read the others to advance `relfrozenxid`.
    maps_only_frozen: bool,
}

impl Plan {
    fn of(vacuum: &Vacuum<'_>, facts: &TableFacts) -> Self {
        // Under format 1, a session may still be running a library that has no signals.
        let are_heeded = Format::of(vacuum.table) >= Some(Format::Two)
            && has_bitmap_scan_fix()
            && !testing::is_mode("no_signals");
        let signals = facts.signals.filter(|_| are_heeded);
        let is_large = vacuum.outgrows_cache() || testing::is_mode("large");
        Self {
            signals,
            // Freezing must neither wait for our part nor fail with it.
            server_goes_first: signals.is_none() || vacuum.is_aggressive(),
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
    let mut ages = vacuum.ages();
    if testing::is_disabled("map_horizon") {
        ages.oldest_xmin = next_xid();
    }
    if testing::is_disabled("map_freezing") {
        ages.freeze_limit = ages.oldest_xmin.wrapping_sub(1 << 30);
    }
    ages
}

/// `arm` gives an open index a routine of our own.
pub fn run(vacuum: &Vacuum<'_>, arm: fn(&IndexFacts)) {
    let (table, facts) = (vacuum.table, cache::facts(vacuum.table));
    if !facts.may_hold_stale() {
        return vacuum.leave_to_server();
    }
    if vacuum.index_cleanup() == IndexCleanup::Off || vacuum.failsafe_is_due() {
        return vacuum.only_pass();
    }
    let (mut report, unswept) = (Report::begin(table), dead_count::unswept(table));
    run_passes(vacuum, &facts, arm, &mut report);
    (facts.counters).add(Counter::RemovedByVacuum, report.stale_removed);
    if report.is_complete {
        dead_count::after_vacuum(table, &facts, unswept, report.census.linked as u64);
    }
    report.send(vacuum);
}

fn run_passes(vacuum: &Vacuum<'_>, facts: &TableFacts, arm: fn(&IndexFacts), report: &mut Report) {
    let (table, mut plan) = (vacuum.table, Plan::of(vacuum, facts));
    let first_count = plan.server_goes_first.then(|| {
        vacuum.first_pass();
        vacuum.recorded_rows()
    });
    let context = format!(
        "while vacuuming warm table \"{}.{}\"",
        table.schema(),
        table.name()
    );
    // The last pass will take the few pages that we have left for a sample of the table.
    let is_estimated = plan.map_ages.is_some() && !plan.server_goes_first;
    let survey = with_context(context, || {
        let survey = is_estimated.then(|| vacuum.survey());
        if let Some(survey) = survey.as_ref().filter(|_| vacuum.are_oldest_ids_overdue()) {
            plan.let_oldest_ids_advance(survey);
        }
        work::run(vacuum, facts, plan, arm, report);
        survey
    });
    let estimate = survey.map(|survey| estimate_rows(vacuum, report, &survey));

    testing::reach("vacuum_before_last_pass");
    let has_freed = report.pointers_freed + report.notes_removed > 0;
    if !plan.server_goes_first || report.is_complete && (has_freed || vacuum.may_truncate()) {
        let before = table.blocks();
        vacuum.last_pass(plan.server_goes_first);
        report.truncated = Some((before, table.blocks())).filter(|(before, after)| after < before);
    }
    match first_count.or(estimate) {
        Some(rows) => vacuum.record(report.pages, rows, report.census.dead),
        None => vacuum.record(Block::MAX, vacuum.recorded_rows(), report.census.dead),
    }
}

/// The table's rows, from the pages that we have read.
fn estimate_rows(vacuum: &Vacuum<'_>, report: &Report, survey: &Survey) -> f64 {
    let live = report.census.live + survey.live;
    // A page that changed after the survey has been counted twice.
    let (seen, pages) = (report.pages_scanned + survey.pages, report.pages);
    let counted = live as f64 * (f64::from(pages) / f64::from(seen.max(1))).min(1.0);
    vacuum.table.estimate_rows(pages, seen, counted)
}
