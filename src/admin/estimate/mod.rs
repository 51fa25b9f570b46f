//! `warm_estimate`: what the updates that a table is getting would cost on heap, and on warm.
//!
//! A snapshot keeps their old versions, so after a while of waiting, with no lock
//! held, both versions of each can be compared.

mod costs;
mod effect;
mod fit;
mod sample;

use super::announce::mention_restriction;
use super::neighbours::mention_unread_children;
use super::tables;
use crate::admin::server::{
    Patience, RegClass, Results, cell, duration_of, lock_index, releasing_locks, required,
    updates_so_far, wal_position,
};
use crate::index::TableFacts;
use crate::kinds;
use crate::pg::{Open, as_owner, next_xid, raise, with_latest};
use costs::{Costs, Observed};
use effect::Judge;
use fit::Fit;
use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use std::collections::HashMap;
use std::ops::Range;
use warm_format::Xid;

#[pg_extern]
fn warm_estimate(relation: Option<Oid>, watch: Option<Interval>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those added below.
    let results = unsafe { Results::of(call) };
    let (root, watch) = (required(relation, "relation"), duration_of(watch, "watch"));
    let history_of = |table: Open| (table.rel().oid(), updates_so_far(table.rel()));
    let history = releasing_locks(|| tables::heap_or_warm(root).map(history_of).collect());
    let since = wal_position().unwrap_or_else(|| {
        raise(
            PgSqlErrorCode::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "cannot watch updates during recovery".to_owned(),
            "Call the function on the primary.",
        )
    });
    let costs = with_latest(|| {
        let first = next_xid();
        Patience::new(watch).wait_until(|| false);
        let watched = first..next_xid();
        releasing_locks(|| look(root, since, &watched, &history))
    });
    let each = |sum: f64| cell(costs.per_update(sum));
    let named = |index: Oid| RegClass::from(index.to_u32());
    let blockers = Vec::from_iter(costs.blockers().into_iter().map(named));
    results.add(|| {
        [
            cell(costs.updates as i64),
            each(costs.cheap),
            each(costs.heap_writes),
            each(costs.warm_writes),
            cell(blockers),
            cell(costs.verdict()),
        ]
    });
}

fn look(root: Oid, since: u64, watched: &Range<Xid>, history: &HashMap<Oid, [u64; 2]>) -> Costs {
    let tables = Vec::from_iter(tables::heap_or_warm(root));
    tables.iter().for_each(mention_unread_children);
    mention_restriction(&tables);
    let rels = Vec::from_iter(tables.iter().map(Open::rel));
    let mut costs = Costs::default();
    let (blocks, share) = sample::draw(&rels, since);
    for (&table, blocks) in rels.iter().zip(blocks).filter(|(_, it)| !it.is_empty()) {
        let indexes = Vec::from_iter(table.index_oids().into_iter().filter_map(lock_index));
        let described = indexes.iter().map(|it| kinds::describe(table, it.rel()));
        let facts = TableFacts::new(table, described.collect());
        let earlier = history.get(&table.oid()).copied().unwrap_or_default();
        let mut observed = Observed::new(Fit::new(table, earlier, share, watched));
        as_owner(table, || {
            let mut judge = Judge::new(table, &facts, &indexes);
            for block in blocks {
                observed.add(&sample::read(table, block, &mut judge));
            }
        });
        observed.add_to(&mut costs);
    }
    costs
}
