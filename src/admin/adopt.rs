//! `warm_adopt`: every heap table is a sound warm table, so only catalogs change.

use super::announce;
use super::family::Family;
use super::server::{
    Need, PARENTS_HAVE_METHOD, is_partitioned, method_of, require_writable, required, set_method,
    warm_method,
};
use crate::catalog::is_warm;
use crate::catalog::suspension::suspend_in_transaction;
use crate::pg::Open;
use pgrx::pg_sys::{AccessExclusiveLock, AccessShareLock, HEAP_TABLE_AM_OID, Oid};
use pgrx::prelude::*;

/// Returns how many tables with storage became warm ones.
#[pg_extern]
fn warm_adopt(relation: Option<Oid>) -> i32 {
    let family = Family {
        root: required(relation, "relation"),
        method: HEAP_TABLE_AM_OID,
        method_name: "heap",
    };
    require_writable(c"warm_adopt()");
    let (warm, mut adopted) = (warm_method(), 0);
    if method_of(family.root) == warm && !is_partitioned(family.root) {
        let table = Open::named(family.root, Need::Ownership, AccessShareLock);
        if is_warm(table.rel()) {
            pgrx::notice!("table \"{}\" is already warm, skipping", table.rel());
            return 0;
        }
    }
    let members = family.lock(AccessExclusiveLock);
    family.verify(&members, "warm");
    for table in &members {
        let rel = table.rel();
        if !table.is_partitioned() {
            // A rollback brings heap back, but takes no index entry away. So none
            // may go stale until the adoption is committed.
            suspend_in_transaction(rel);
            set_method(rel, warm);
            announce::log("adopted", table);
            adopted += 1;
        } else if PARENTS_HAVE_METHOD
            && [Oid::INVALID, HEAP_TABLE_AM_OID].contains(&method_of(rel.oid()))
        {
            set_method(rel, warm);
            announce::log("adopted", table);
        }
    }
    if adopted > 0 {
        announce::mention_restriction(&members);
        announce::remind_of_standbys();
    } else {
        pgrx::notice!(
            "table \"{}\" has no heap partition, skipping",
            members[0].rel()
        );
    }
    adopted
}
