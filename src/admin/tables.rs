//! The tables that a function is to read.

use super::neighbours::mention_unread_children;
use super::server::{Need, method_of, missing, required, warm_method};
use crate::catalog::is_warm;
use crate::pg::catalog::class_of;
use crate::pg::{Open, as_owner, raise};
use pgrx::PgSqlErrorCode::{ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_WRONG_OBJECT_TYPE};
use pgrx::pg_sys::{AccessShareLock, HEAP_TABLE_AM_OID, Oid};

const NAME_WARM: &str = "Name a table that uses the access method \"warm\".";

fn wrong_type(table: &Open, flaw: &str, hint: &str) -> ! {
    let message = format!("\"{}\" {flaw}", table.rel());
    raise(ERRCODE_WRONG_OBJECT_TYPE, message, hint)
}

pub fn open(table: Option<Oid>, need: Need) -> Open {
    Open::named(required(table, "relation"), need, AccessShareLock)
}

/// Locks a heap or warm table for a monitor, or all such partitions of a partitioned one.
pub fn heap_or_warm(root: Oid) -> impl Iterator<Item = Open> {
    let methods = [HEAP_TABLE_AM_OID, warm_method()];
    let has_method = move |table: &Open| methods.contains(&method_of(table.rel().oid()));
    let root = Open::named(root, Need::Monitoring, AccessShareLock);
    if !root.is_partitioned() && !has_method(&root) {
        wrong_type(
            &root,
            "is not a heap or warm table",
            "Name a table that uses one of those access methods.",
        );
    }
    root.leaves(AccessShareLock).filter(has_method)
}

/// Raises an error if it has been dropped.
pub fn require_existing(table: Oid) {
    class_of(table).unwrap_or_else(|| missing(table));
}

/// Raises an error unless `table` has warm pages on this server.
pub fn require_warm(table: &Open) {
    let name = table.rel();
    if table.is_partitioned() {
        wrong_type(
            table,
            "is a partitioned table",
            "Name one of its partitions.",
        );
    }
    if !is_warm(table.rel()) {
        wrong_type(table, "is not a warm table", NAME_WARM);
    }
    if !table.is_readable() {
        raise(
            ERRCODE_FEATURE_NOT_SUPPORTED,
            format!("cannot read unlogged table \"{name}\" during recovery"),
            "Call the function on the primary.",
        );
    }
}

/// Runs `work` on a warm table, or on each warm partition of a partitioned one,
/// as its owner. No partition is passed over in silence.
pub fn for_each_warm(table: &Open, mut work: impl FnMut(&Open)) {
    if !table.is_partitioned() {
        require_warm(table);
        mention_unread_children(table);
        return as_owner(table.rel(), || work(table));
    }
    let leaves = || table.leaves(AccessShareLock);
    if leaves().next().is_some() && !leaves().any(|leaf| is_warm(leaf.rel())) {
        wrong_type(table, "has no warm partition", NAME_WARM);
    }
    for leaf in leaves() {
        let reason = if !is_warm(leaf.rel()) {
            "it is not a warm table"
        } else if !leaf.is_readable() {
            "it is unlogged, and this is a standby"
        } else {
            as_owner(leaf.rel(), || work(&leaf));
            continue;
        };
        pgrx::notice!("skipping partition {}: {reason}", leaf.qualified_name());
    }
}
