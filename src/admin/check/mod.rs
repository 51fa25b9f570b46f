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

use super::read::index::Index;
use super::read::keys::Keys;
use super::read::table::Table;
use super::tables;
use crate::index::cache;
use crate::index::definition::Kind;
use crate::pg::access::Need;
use crate::pg::relation::Rel;
use crate::pg::results::Results;
use crate::pg::{catalog, inspect};
use pgrx::{pg_extern, pg_sys};
use report::Report;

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
        if !definition.is_valid || definition.kind == Kind::Other {
            continue;
        }
        let Some(open) = inspect::lock_index(definition.oid) else {
            continue;
        };
        if !inspect::is_valid_now(open.rel()) || catalog::is_being_rebuilt(open.rel()) {
            continue;
        }
        let keys = Keys::new(rel, &facts, definition, open.rel());
        let report = report.about(open.rel());
        match Index::new(definition, open.rel()) {
            Some(index) => entries::check(&table, &index, &keys, report),
            None => summaries::check(&table, &keys, report),
        }
    }
}
