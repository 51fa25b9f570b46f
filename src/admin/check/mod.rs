//! `warm_check`: finds what breaks the invariants of a warm table.
//!
//! It holds a reader's locks, so the table changes under it. What a pass over the
//! table or an index finds is therefore only a suspicion, and is reported once
//! a second look has shown a state that no sound table passes through.

mod entries;
mod pages;
mod report;
mod round;
mod summaries;
mod terms;
mod toast;

use super::keys::Keys;
use super::tables;
use crate::index::facts::OpenIndex;
use crate::ops::cache;
use crate::pg::access::Need;
use crate::pg::relation::Rel;
use crate::pg::results::Results;
use crate::pg::{catalog, inspect};
use crate::vetting::contents::Contents;
use crate::vetting::table::Table;
use pgrx::{pg_extern, pg_sys};
use report::Report;

const BEYOND_THE_END: &str = "an entry points beyond the table's end";
const TWO_ENTRIES: &str = "the row has two entries with equal keys";
const NEVER_STALE: &str =
    "an entry does not match its row, in an index that can hold no stale entry";

/// What a round may remember. The rest is for copies of pages and for the row at hand.
fn round_memory() -> usize {
    inspect::maintenance_memory() - 48 * 1024
}

#[pg_extern]
fn warm_check(table: Option<pg_sys::Oid>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those that `Report` adds.
    let results = unsafe { Results::of(call) };
    let named = tables::open(table, Need::Reading);
    tables::for_each_warm(&named, |table| {
        let partition = named.is_partitioned().then(|| table.qualified_name());
        check(table.rel(), Report::new(&results, partition.as_deref()));
    });
}

fn check(rel: Rel<'_>, report: Report<'_>) {
    let (table, facts) = (Table::new(rel), cache::facts(rel));
    pages::check(&table, report);
    for definition in &facts.indexes {
        if !definition.is_valid {
            continue;
        }
        let Some(open) = inspect::lock_index(definition.oid) else {
            continue;
        };
        if !inspect::is_valid_now(open.rel()) || catalog::is_being_rebuilt(open.rel()) {
            continue;
        }
        let index = OpenIndex {
            table: rel,
            table_facts: &facts,
            rel: open.rel(),
            facts: definition,
        };
        let (keys, report) = (Keys::new(index), report.about(open.rel()));
        match definition.kind.contents(index) {
            Some(Contents::Entries(entries)) => entries::check(&table, &*entries, &keys, report),
            Some(Contents::Summaries(summaries)) => {
                summaries::check(&table, &*summaries, &keys, report)
            }
            Some(Contents::Terms(terms)) => terms::check(&table, &*terms, &keys, report),
            None => {}
        }
    }
}
