//! The table that is to change its access method, and its partitions.

use super::neighbours;
use super::server::{Need, is_partitioned, method_of, partitions};
use crate::pg::{Open, raise};
use pgrx::PgSqlErrorCode::ERRCODE_WRONG_OBJECT_TYPE;
use pgrx::pg_sys::Oid;

/// The tables of one access method under `root`, and the partitioned ones between.
/// Foreign partitions, and those of other methods, are no part of it.
pub struct Family {
    pub root: Oid,
    pub method: Oid,
    pub method_name: &'static str,
}

impl Family {
    /// Locks every member, parents first. The caller must own each.
    pub fn lock(&self, mode: u32) -> Vec<Open> {
        let root = Open::named(self.root, Need::Ownership, mode);
        if !self.includes(self.root) {
            let (table, method) = (root.rel(), self.method_name);
            raise(
                ERRCODE_WRONG_OBJECT_TYPE,
                format!("\"{table}\" is not a {method} table"),
                &format!("Name a table that uses the access method \"{method}\"."),
            );
        }
        let (mut members, mut searched) = (vec![root], 0);
        while let Some(parent) = members.get(searched) {
            let partitions = partitions(parent).into_iter();
            members.extend(partitions.filter_map(|oid| self.lock_member(oid, mode)));
            searched += 1;
        }
        members
    }

    /// Refuses `members` that can't be given the `target` method, and says what will not be.
    pub fn verify(&self, members: &[Open], target: &str) {
        (members.iter()).for_each(|table| neighbours::refuse_if_sharded(table, target));
        neighbours::mention_children(&members[0], self.method, self.method_name);
    }

    /// Locks one table, unless it is gone or has another access method.
    pub fn lock_member(&self, oid: Oid, mode: u32) -> Option<Open> {
        let open = || Open::named(oid, Need::Ownership, mode);
        self.includes(oid).then(open).filter(|_| self.includes(oid))
    }

    fn includes(&self, oid: Oid) -> bool {
        is_partitioned(oid) || method_of(oid) == self.method
    }
}
