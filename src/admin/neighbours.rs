//! Tables whose rows lie elsewhere, so that work on the table itself does not reach them.

use super::server::{ask, children, has_catalog, method_of};
use crate::pg::{Open, raise};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::Oid;

const COMMAND_FOR_CITUS: &str = "
    SELECT format('SELECT alter_table_set_access_method(%L, %L);', logicalrelid, $2)
    FROM pg_dist_partition WHERE logicalrelid = $1::regclass";

/// Raises an error if Citus keeps the table's rows in shards. `target` is the method wanted.
pub fn refuse_if_sharded(table: &Open, target: &str) {
    let (rel, arguments) = (table.rel(), [table.rel().oid().into(), target.into()]);
    if has_catalog(c"pg_dist_partition")
        && let Some(command) = ask(COMMAND_FOR_CITUS, &arguments).first()
    {
        raise(
            PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
            format!("cannot convert the shards of Citus table \"{rel}\""),
            &format!("This rewrites them, when run on the coordinator: {command}"),
        );
    }
}

/// Children by plain inheritance, such as TimescaleDB's chunks, are tables of their own.
pub fn mention_children(table: &Open, method: Oid, method_name: &str) {
    let has_method = |&child: &Oid| method_of(child) == method;
    if !table.is_partitioned() && children(table).iter().any(has_method) {
        pgrx::notice!(
            "the tables that inherit from {} stay {method_name} until each is converted",
            table.qualified_name()
        );
    }
}

/// The same for a function that only reads.
pub fn mention_unread_children(table: &Open) {
    if !table.is_partitioned() && !children(table).is_empty() {
        pgrx::notice!(
            "the tables that inherit from {} are left out, and each needs a call of its own",
            table.qualified_name()
        );
    }
}
