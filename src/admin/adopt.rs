//! `warm_adopt`: every heap table is a sound warm table, so only catalogs change.

use super::announce;
use super::family::Family;
use super::server::{
    Need, PARENTS_HAVE_METHOD, is_partitioned, method_of, releasing_locks, require_writable,
    required, set_method, warm_method,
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
    if releasing_locks(|| is_done_already(&family)) {
        return 0;
    }
    let members = family.lock(AccessExclusiveLock);
    family.verify(&members, "warm");
    let (warm, mut adopted) = (warm_method(), 0);
    for table in members.iter().filter(|table| is_to_change(table)) {
        if !table.is_partitioned() {
            // A rollback brings heap back, but takes no index entry away. So none
            // may go stale until the adoption is committed.
            suspend_in_transaction(table.rel());
            adopted += 1;
        }
        set_method(table.rel(), warm);
        announce::log("adopted", table);
    }
    if adopted > 0 {
        announce::mention_restriction(&members);
        announce::remind_of_standbys();
    } else {
        mention_no_partition(&members[0]);
    }
    adopted
}

/// Says so if it is. This takes no lock that would stop a query.
fn is_done_already(family: &Family) -> bool {
    if is_partitioned(family.root) {
        let members = family.lock(AccessShareLock);
        if !members.iter().any(is_to_change) {
            mention_no_partition(&members[0]);
            return true;
        }
    } else if method_of(family.root) == warm_method() {
        let table = Open::named(family.root, Need::Ownership, AccessShareLock);
        if is_warm(table.rel()) {
            pgrx::notice!("table \"{}\" is already warm, skipping", table.rel());
            return true;
        }
    }
    false
}

/// Whether a member of the family is to get our access method.
fn is_to_change(table: &Open) -> bool {
    let method = method_of(table.rel().oid());
    !table.is_partitioned()
        || PARENTS_HAVE_METHOD && [Oid::INVALID, HEAP_TABLE_AM_OID].contains(&method)
}

fn mention_no_partition(table: &Open) {
    pgrx::notice!("table \"{}\" has no heap partition, skipping", table.rel());
}
