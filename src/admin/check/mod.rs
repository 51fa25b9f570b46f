//! `warm_check`: finds what breaks the invariants of a warm table.
//!
//! It holds a reader's locks, so the table changes under it. What a pass over the
//! table or an index finds is therefore only a suspicion, and is reported once
//! a second look has shown a state that no sound table passes through.

mod by_page;
mod entries;
mod pages;
mod report;
mod round;
mod summaries;
mod terms;
mod toast;

use super::tables;
use crate::admin::server;
use crate::admin::server::{Need, Results};
use crate::index::{EntryMaker, TableFacts};
use crate::kinds;
use crate::ops::cache;
use crate::pg::{Open, Rel, catalog, notices};
use crate::untrusted::{Contents, Damage, Table, UNREADABLE};
use pgrx::{pg_extern, pg_sys};
use report::{Invariant, Report};
use std::cell::Cell;

const BEYOND_THE_END: &str = "an entry points beyond the table's end";
const TWO_ENTRIES: &str = "the row has two entries with equal keys";
const UNNOTED: &str = "an entry does not match its row, and no note on the page covers the index";
const NEVER_STALE: &str =
    "an entry does not match its row, in an index that can hold no stale entry";

/// What a round may remember. The rest is for copies of pages and for the row at hand.
fn round_memory() -> usize {
    server::maintenance_memory() - 48 * 1024
}

/// One index against its table. It stops at the first page of the index that cannot be read.
struct Audit<'a> {
    table: &'a Table<'a>,
    keys: &'a EntryMaker<'a>,
    report: Report<'a>,
    serves_snapshot: bool,
}

impl Audit<'_> {
    /// At a row of this `block`. No buffer may be locked.
    fn tell(&self, block: warm_format::Block) {
        let (index, table) = (self.keys.rel, self.table.rel);
        notices::tell(|| format!("comparing index \"{index}\" with page {block} of \"{table}\""));
    }
}

#[pg_extern]
fn warm_check(table: Option<pg_sys::Oid>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those that `Report` adds.
    let results = unsafe { Results::of(call) };
    let _notices = notices::begin("warm_check");
    let named = tables::open(table, Need::Reading);
    tables::for_each_warm(&named, |table| {
        let partition = named.is_partitioned().then(|| table.qualified_name());
        let report = Report::new(&results, partition.as_deref());
        let mut table = Table::new(table.rel());
        table.may_read_toast = check_toast_table(table.rel, report);
        check(&table, &cache::facts(table.rel), report);
    });
}

/// A TOAST table is a heap: a warm table without notes. False if its values must not be fetched.
fn check_toast_table(of: Rel<'_>, report: Report<'_>) -> bool {
    let (oid, is_safe) = (of.class(|class| class.reltoastrelid), Cell::new(true));
    let open = || Open::locked(oid, pg_sys::AccessShareLock);
    let Some(toast) = (oid != pg_sys::Oid::INVALID).then(open).flatten() else {
        return true;
    };
    let rel = toast.rel();
    let describe = |index: Open| kinds::describe(rel, index.rel());
    let indexes = rel.index_oids().into_iter().filter_map(Open::unlocked);
    let facts = TableFacts::new(rel, indexes.map(describe).collect());
    let locked = check(&Table::new(rel), &facts, report.about_toast_table(&is_safe));
    // The check of many partitions must not run out of locks for these.
    drop(toast);
    locked.into_iter().chain([oid]).for_each(server::unlock);
    is_safe.get()
}

/// Returns the indexes that it has locked.
fn check(table: &Table<'_>, facts: &TableFacts, report: Report<'_>) -> Vec<pg_sys::Oid> {
    let mut locked = Vec::new();
    pages::check(table, report);
    for definition in facts.indexes.iter().filter(|index| index.is_valid) {
        let Some(open) = server::lock_index(definition.oid) else {
            continue;
        };
        locked.push(definition.oid);
        if !server::is_valid_now(open.rel()) || catalog::is_being_rebuilt(open.rel()) {
            continue;
        }
        let index = facts.join(table.rel, open.rel(), definition);
        let (keys, report) = (&EntryMaker::new(index), report.about(open.rel()));
        let Some(contents) = definition.kind.check.map(|read| read(index)) else {
            continue;
        };
        let audit = Audit {
            table,
            keys,
            report,
            serves_snapshot: server::serves_snapshot(index.rel),
        };
        let unreadable = (table.ring).first_unreadable(index.rel, 0..index.rel.blocks());
        let outcome = match (unreadable, contents) {
            (Some(block), _) => Err(Damage::of_page(block, UNREADABLE)),
            (_, Contents::Entries(entries)) => audit.entries(&*entries),
            (_, Contents::Summaries(summaries)) => audit.summaries(&*summaries),
            (_, Contents::Terms(terms)) => audit.terms(&*terms),
        };
        outcome.unwrap_or_else(|damage| report.damage(Invariant::IndexPage, damage));
    }
    locked
}
