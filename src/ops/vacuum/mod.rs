//! VACUUM. The index work is ours, because the server would free the notes. The server
//! freezes and truncates, and reads whatever we leave outside the visibility map.

#![deny(unsafe_code)]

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
use crate::ops::cache;
use crate::pg::compat::vacuum::{Ages, has_bitmap_scan_fix};
use crate::pg::error::with_context;
use crate::pg::vacuum::{IndexCleanup, Vacuum};
use crate::pg::visibility::next_xid;
use crate::signals::Signals;
use crate::stats::Counter;
use crate::testing;
use report::Report;

/// How one VACUUM goes about its work.
#[derive(Clone, Copy)]
struct Plan {
    /// Present if every updater and scan of the table is sure to heed them.
    signals: Option<Signals>,
    /// The server's pass comes before our part too, and does the pruning.
    server_goes_first: bool,
    /// Present if we put pages into the visibility map, so that the server's last pass skips them.
    map_ages: Option<Ages>,
}

impl Plan {
    fn of(vacuum: &Vacuum<'_>, facts: &TableFacts) -> Self {
        // Under format 1, a session may still be running a library that has no signals.
        let are_heeded = Format::of(vacuum.table) >= Some(Format::Two)
            && has_bitmap_scan_fix()
            && !testing::is_mode("no_signals");
        let signals = facts.signals.filter(|_| are_heeded);
        Self {
            signals,
            // Freezing must neither wait for our part nor fail with it.
            server_goes_first: signals.is_none() || vacuum.is_aggressive(),
            map_ages: (vacuum.outgrows_cache() || testing::is_mode("large")).then(|| ages(vacuum)),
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
    let has_vacuumed_indexes =
        if vacuum.index_cleanup() == IndexCleanup::Off || vacuum.failsafe_is_due() {
            vacuum.only_pass();
            false
        } else {
            let mut report = Report::begin(table);
            run_passes(vacuum, &facts, arm, &mut report);
            facts
                .counters
                .add(Counter::RemovedByVacuum, report.stale_removed);
            report.send(vacuum);
            report.is_complete
        };
    if let Some(signals) = facts.signals {
        signals.set_skipped_indexes(!has_vacuumed_indexes);
    }
}

fn run_passes(vacuum: &Vacuum<'_>, facts: &TableFacts, arm: fn(&IndexFacts), report: &mut Report) {
    let (table, plan) = (vacuum.table, Plan::of(vacuum, facts));
    let first_count = plan.server_goes_first.then(|| {
        vacuum.first_pass();
        vacuum.recorded_rows()
    });
    let context = format!(
        "while vacuuming warm table \"{}.{}\"",
        table.schema(),
        table.name()
    );
    with_context(context, || work::run(vacuum, facts, plan, arm, report));
    // The last pass will take the few pages that we have left for a sample of the table.
    let estimate = (plan.map_ages)
        .map(|_| vacuum.estimate_rows(report.pages, report.pages_scanned, report.census.live));

    testing::reach("vacuum_before_last_pass");
    let has_freed = report.pointers_freed + report.notes_removed > 0;
    if !plan.server_goes_first || report.is_complete && (has_freed || vacuum.may_truncate()) {
        let before = table.blocks();
        vacuum.last_pass(plan.server_goes_first);
        report.truncated = Some((before, table.blocks())).filter(|(before, after)| after < before);
    }
    let rows = first_count
        .or(estimate.map(|rows| less_truncated(rows, report)))
        .unwrap_or_else(|| vacuum.recorded_rows());
    vacuum.record(rows, report.census.dead);
}

/// An estimate puts rows on every page that was not scanned, but those that were cut off had none.
fn less_truncated(rows: f64, report: &Report) -> f64 {
    let (live, unscanned) = (
        report.census.live as f64,
        report.pages - report.pages_scanned,
    );
    match report.truncated {
        Some((_, left)) if left < unscanned => {
            live + (rows - live) * f64::from(left) / f64::from(unscanned)
        }
        _ => rows,
    }
}
