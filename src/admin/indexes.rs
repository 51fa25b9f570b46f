//! `warm_indexes`: whether a change to each index would take the cheap path.

use super::server::{Results, cell, releasing_locks, required};
use crate::catalog::is_warm;
use crate::index::{IndexFacts, Refusal};
use crate::kinds;
use crate::ops::update::refusal_of;
use crate::pg::{Open, Rel, as_owner};
use pgrx::pg_sys::{AccessShareLock, Oid};
use pgrx::prelude::*;

#[pg_extern]
fn warm_indexes(relation: Option<Oid>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those added below.
    let results = unsafe { Results::of(call) };
    let root = required(relation, "relation");
    // The adviser asks about more tables than the lock table may have room for.
    releasing_locks(|| {
        for table in super::tables::heap_or_warm(root) {
            let relid = table.rel().oid();
            for oid in table.rel().index_oids() {
                let reason = why_not_cheap(&table, Open::index(oid, AccessShareLock).rel());
                results.add(|| [cell(relid), cell(oid), cell(reason.is_none()), cell(reason)]);
            }
        }
    });
}

fn why_not_cheap(table: &Open, index: Rel<'_>) -> Option<String> {
    let facts = kinds::describe(table.rel(), index);
    let refusal = refusal_of(&facts, table.is_readable().then_some(index))?;
    let mut reason = refusal.reason().to_owned();
    if matches!(refusal, Refusal::UnsteadyCode | Refusal::LostAttribute)
        && holds_stale(table, &facts)
    {
        reason += ", and it holds stale entries: it needs a REINDEX";
    } else if refusal == Refusal::UnsteadyCode
        && facts.kind.terms().is_some()
        && !facts.key_code.is_steady
    {
        reason += ": store the expression in a generated column, and index that";
    }
    Some(reason)
}

/// They come from an older release, or from before some DDL.
fn holds_stale(table: &Open, index: &IndexFacts) -> bool {
    index.may_hold_stale()
        && is_warm(table.rel())
        && table.is_readable()
        && as_owner(table.rel(), || {
            super::stale::exist_in(table.rel(), index.oid)
        })
}
