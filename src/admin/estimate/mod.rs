//! `warm_estimate` and `warm_estimate_database`: what the updates that tables are getting would cost
//! on heap, and on warm.

mod bytes;
mod costs;
mod effect;
mod fit;
mod sample;
mod watch;

use super::announce::mention_restriction;
use super::neighbours::mention_unread_children;
use super::tables;
use crate::admin::server::{
    Cell, RegClass, Results, WalShares, cell, duration_of, may_monitor, releasing_locks, required,
    updates_so_far,
};
use costs::Costs;
use pgrx::pg_sys::Oid;
use pgrx::prelude::*;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long the WAL of one burst may be read for.
const WAL_READING: Duration = Duration::from_millis(100);

fn named(relation: Oid) -> RegClass {
    RegClass::from(relation.to_u32())
}

fn columns(costs: &Costs) -> [Cell; 6] {
    [
        cell(costs.updates as i64),
        cell(costs.per_update(costs.cheap)),
        cell(costs.per_update(costs.heap.writes)),
        cell(costs.per_update(costs.warm.writes)),
        cell(Vec::from_iter(costs.blockers().into_iter().map(named))),
        cell(costs.verdict()),
    ]
}

#[pg_extern]
fn warm_estimate(relation: Option<Oid>, watch: Option<Interval>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those added below.
    let results = unsafe { Results::of(call) };
    let (root, length) = (required(relation, "relation"), duration_of(watch, "watch"));
    let history: HashMap<_, _> = releasing_locks(|| {
        let all = Vec::from_iter(tables::heap_or_warm(root));
        all.iter().for_each(mention_unread_children);
        mention_restriction(&all);
        all.iter()
            .map(|table| (table.rel().oid(), updates_so_far(table.rel())))
            .collect()
    });
    let (members, mut costs) = (history.clone(), Costs::default());
    watch::watch(length, history, |burst| {
        let changed = burst.drawn.tables(|table| members.contains_key(&table));
        for (done, &table) in changed.iter().enumerate() {
            releasing_locks(|| burst.add(table, changed.len() - done, &mut costs));
        }
    });
    tables::require_existing(root);
    results.add(|| columns(&costs));
}

#[pg_extern]
fn warm_estimate_database(watch: Option<Interval>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those added below.
    let results = unsafe { Results::of(call) };
    let (mut by_table, mut wal) = (HashMap::<Oid, Costs>::new(), WalShares::from_now());
    watch::watch(duration_of(watch, "watch"), HashMap::new(), |burst| {
        let changed = burst.drawn.tables(may_monitor);
        for (done, &table) in changed.iter().enumerate() {
            let costs = by_table.entry(table).or_default();
            releasing_locks(|| burst.add(table, changed.len() - done, costs));
        }
        wal.read_on(Instant::now() + WAL_READING);
    });
    // A table may have been dropped since it was seen.
    let updated = (by_table.iter()).filter(|&(&table, it)| it.updates > 0 && may_monitor(table));
    let mut rows =
        Vec::from_iter(updated.map(|(&table, it)| (wal.of(&it.files) * it.saving(), table, it)));
    rows.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.to_u32().cmp(&b.1.to_u32())));
    let rounded = |figure: f64, scale: f64| cell((figure * scale).round() / scale);
    for (share, table, costs) in rows {
        results.add(|| {
            let [a, b, c, d, e, f] = columns(costs);
            let (ratio, share) = (rounded(costs.wal_ratio(), 100.0), rounded(share, 1000.0));
            [cell(named(table)), a, b, c, d, e, f, ratio, share]
        });
    }
}
