//! Changing a table's access method in the catalogs alone.

use crate::pg::catalog::class_of;
use crate::pg::{Open, Rel, compat, oids_in};
use pgrx::pg_sys::{self, Oid};

/// Whether a partitioned table has an access method, for its new partitions.
pub const PARENTS_HAVE_METHOD: bool = pg_sys::PG_VERSION_NUM >= 170000;

/// The warm access method, locked so that it is not dropped in this transaction.
pub fn warm_method() -> Oid {
    // SAFETY: the lookup raises an error if there is no such method.
    unsafe {
        let find = || pg_sys::get_table_am_oid(c"warm".as_ptr(), false);
        let mode = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        loop {
            let method = find();
            pg_sys::LockDatabaseObject(pg_sys::AccessMethodRelationId, method, 0, mode);
            if find() == method {
                return method;
            }
        }
    }
}

/// A relation's access method; invalid if it has none, or is gone.
pub fn method_of(relation: Oid) -> Oid {
    class_of(relation).map_or(Oid::INVALID, |class| class.relam)
}

pub fn is_partitioned(relation: Oid) -> bool {
    // SAFETY: takes any oid.
    unsafe { pg_sys::get_rel_relkind(relation) as u8 == pg_sys::RELKIND_PARTITIONED_TABLE }
}

/// The partitions right under a table, unlocked, in the server's order of locking.
pub fn partitions(table: &Open) -> Vec<Oid> {
    match table.is_partitioned() {
        true => children(table),
        false => Vec::new(),
    }
}

/// The same for any table that is inherited from.
pub fn children(table: &Open) -> Vec<Oid> {
    // SAFETY: the list is our own and holds oids.
    unsafe {
        let no_lock = pg_sys::NoLock as pg_sys::LOCKMODE;
        let list = pg_sys::find_inheritance_children(table.rel().oid(), no_lock);
        oids_in(list)
    }
}

/// Whether there is a relation of that name in `pg_catalog`, as some extensions put there.
pub fn has_catalog(name: &std::ffi::CStr) -> bool {
    // SAFETY: only looks the name up.
    unsafe {
        pg_sys::get_relname_relid(name.as_ptr(), pg_sys::PG_CATALOG_NAMESPACE.into())
            != Oid::INVALID
    }
}

/// Refuses `command` on a standby or in a read-only transaction.
pub fn require_writable(command: &std::ffi::CStr) {
    // SAFETY: both only read the name.
    unsafe {
        pg_sys::PreventCommandIfReadOnly(command.as_ptr());
        pg_sys::PreventCommandIfParallelMode(command.as_ptr());
    }
}

/// Whether `log_statement` asks for DDL.
pub fn logs_ddl() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::log_statement >= pg_sys::LogStmtLevel::LOGSTMT_DDL as i32 }
}

/// Gives an exclusively locked table, opened once, another access method, or a
/// partitioned one none. Every backend rebuilds its cache entry, on standbys too.
pub fn set_method(table: Rel<'_>, method: Oid) {
    let (classes, methods) = (pg_sys::RelationRelationId, pg_sys::AccessMethodRelationId);
    let address = |class, object| pg_sys::ObjectAddress {
        classId: class,
        objectId: object,
        objectSubId: 0,
    };
    let (mode, normal) = (
        pg_sys::RowExclusiveLock as pg_sys::LOCKMODE,
        pg_sys::DependencyType::DEPENDENCY_NORMAL,
    );
    // SAFETY: changes a copy of the table's row, which its lock protects. No scan
    // is left to meet the new routine: the first call refuses a table in use.
    unsafe {
        pg_sys::CheckTableNotInUse(table.raw(), c"convert".as_ptr());
        let catalog = pg_sys::table_open(classes, mode);
        let row = compat::syscache_copy(pg_sys::SysCacheIdentifier::RELOID as i32, table.oid());
        (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row)).relam = method;
        pg_sys::CatalogTupleUpdate(catalog, &raw mut (*row).t_self, row);
        pg_sys::table_close(catalog, mode);

        pg_sys::deleteDependencyRecordsForClass(classes, table.oid(), methods, normal as _);
        if method != Oid::INVALID {
            // This records nothing for heap, which can't be dropped.
            let (table, method) = (address(classes, table.oid()), address(methods, method));
            pg_sys::recordDependencyOn(&table, &method, normal);
        }
        let hook = pg_sys::object_access_hook;
        if hook.is_some() {
            pg_sys::RunObjectPostAlterHook(classes, table.oid(), 0, Oid::INVALID, false);
        }
        pg_sys::CommandCounterIncrement();
    }
}
