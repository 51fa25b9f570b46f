//! `warm_indexes`: whether a change to each index would take the cheap path.

use crate::am::is_warm;
use crate::index::definition::{Blocker, Definition, Kind};
use crate::pg::access::{Need, OpenTable, as_owner, required};
use crate::pg::btree::orders_by_address;
use crate::pg::catalog;
use crate::pg::conversion::{method_of, warm_method};
use crate::pg::error::raise;
use crate::pg::relation::{OpenIndex, Rel};
use crate::pg::scoped::releasing_locks;
use pgrx::pg_sys::{AccessShareLock, HEAP_TABLE_AM_OID, Oid};
use pgrx::prelude::*;

#[pg_extern]
fn warm_indexes(
    relation: Option<Oid>,
) -> TableIterator<
    'static,
    (
        name!(relid, Oid),
        name!(index, Oid),
        name!(is_cheap, bool),
        name!(reason, Option<&'static str>),
    ),
> {
    let root = required(relation, "relation");
    // The adviser asks about more tables than the lock table may have room for.
    TableIterator::new(releasing_locks(|| verdicts(root)))
}

fn verdicts(root: Oid) -> Vec<(Oid, Oid, bool, Option<&'static str>)> {
    let methods = [HEAP_TABLE_AM_OID, warm_method()];
    let has_method = |table: &OpenTable| methods.contains(&method_of(table.rel().oid()));
    let root = OpenTable::open(root, Need::Monitoring, AccessShareLock);
    if !root.is_partitioned() && !has_method(&root) {
        raise(
            PgSqlErrorCode::ERRCODE_WRONG_OBJECT_TYPE,
            format!("\"{}\" is not a heap or warm table", root.rel().name()),
            "Name a table that uses one of those access methods.",
        );
    }
    let mut rows = Vec::new();
    for table in root.leaves(AccessShareLock).filter(has_method) {
        for oid in table.rel().index_oids() {
            let (is_cheap, reason) = judge(&table, OpenIndex::locked(oid, AccessShareLock).rel());
            rows.push((table.rel().oid(), oid, is_cheap, reason));
        }
    }
    rows
}

/// Whether some change to the index is cheap, and why any other is not.
fn judge(table: &OpenTable, index: Rel<'_>) -> (bool, Option<&'static str>) {
    let definition = catalog::definition(table.rel(), index);
    let is_old_btree =
        || definition.kind == Kind::Btree && table.is_readable() && !orders_by_address(index);
    let reason = match definition.blocker() {
        Some(Blocker::Kind) => "it is not a btree, hash or BRIN index",
        Some(Blocker::Exclusion) => "it enforces an exclusion constraint",
        Some(Blocker::Unique) => "it is unique",
        Some(Blocker::UniqueNotSimple) => {
            "it is unique, and computes more than null tests, booleans and comparisons"
        }
        Some(Blocker::UnsteadyCode) if needs_reindex(table, index, &definition) => {
            "it uses code that is not known to be steady, and holds stale entries: it needs a REINDEX"
        }
        Some(Blocker::UnsteadyCode) => {
            "it uses code that is not built in, or that follows a setting"
        }
        Some(Blocker::LostAttribute) if needs_reindex(table, index, &definition) => {
            "an attribute has been dropped from its key under stale entries: it needs a REINDEX"
        }
        Some(Blocker::LostAttribute) => {
            "an attribute has been dropped from a composite type in its key"
        }
        Some(Blocker::OldFormat) => "it needs ALTER EXTENSION warm_am UPDATE",
        None if !definition.is_valid => {
            "it is invalid: a concurrent build or drop is running, or has failed"
        }
        None if is_old_btree() => "it was built before PostgreSQL 12, and needs a REINDEX",
        None if definition.is_unique => {
            return (
                true,
                Some("it is unique, so only entering or leaving it is cheap"),
            );
        }
        None => return (true, None),
    };
    (false, Some(reason))
}

/// Whether it holds stale entries, from an older release or from before some DDL.
fn needs_reindex(table: &OpenTable, index: Rel<'_>, definition: &Definition) -> bool {
    !definition.stale_mask().is_empty()
        && is_warm(table.rel())
        && table.is_readable()
        && as_owner(table.rel(), || {
            super::stale::exist_in(table.rel(), index.oid())
        })
}
