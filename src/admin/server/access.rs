//! Opening a table that a user has named.

use crate::catalog::is_warm;
use crate::pg::catalog::class_of;
use crate::pg::{Open, Scratch, compat, oids_in, raise, text_at};
use pgrx::PgSqlErrorCode::{
    ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_INSUFFICIENT_PRIVILEGE, ERRCODE_NULL_VALUE_NOT_ALLOWED,
    ERRCODE_UNDEFINED_TABLE, ERRCODE_WRONG_OBJECT_TYPE,
};
use pgrx::pg_sys::{self, FormData_pg_class, Oid};
use std::ptr::null_mut;

/// What the caller must be allowed. From `Ownership` on, each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// To update some column. The statements that follow check the rest.
    Updating,
    /// To own the table.
    Ownership,
    /// Or to read all of its rows and columns.
    Reading,
    /// Or to have the privileges of `pg_stat_scan_tables`.
    Monitoring,
}

/// The value of an argument that must not be null.
pub fn required<T>(argument: Option<T>, name: &str) -> T {
    argument.unwrap_or_else(|| {
        raise(
            ERRCODE_NULL_VALUE_NOT_ALLOWED,
            format!("{name} must not be null"),
            "Pass a value for every argument.",
        )
    })
}

impl Open {
    /// Opens a user's table, partitioned table or materialized view, of any
    /// access method.
    ///
    /// It is verified before the lock, so that nobody can hold up a table's users by
    /// queueing for a lock in vain, and again under it.
    pub fn named(oid: Oid, need: Need, lock: u32) -> Self {
        verify(oid, need);
        let table = Self::locked(oid, lock).unwrap_or_else(|| missing(oid));
        verify(oid, need);
        table
    }

    pub fn is_partitioned(&self) -> bool {
        self.rel().class(|class| class.relkind as u8) == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    /// Its name with its schema, quoted as SQL needs.
    pub fn quoted_name(&self) -> Vec<u8> {
        let _scratch = Scratch::enter();
        // SAFETY: the schema of an open relation exists, and names end in a zero byte.
        self.rel().class(|class| unsafe {
            let schema = pg_sys::get_namespace_name(class.relnamespace);
            let name = pg_sys::quote_qualified_identifier(schema, class.relname.data.as_ptr());
            std::ffi::CStr::from_ptr(name).to_bytes().to_vec()
        })
    }

    /// The same for a message.
    pub fn qualified_name(&self) -> String {
        String::from_utf8_lossy(&self.quoted_name()).into_owned()
    }

    pub fn has_heap_pages(&self) -> bool {
        let method = self.rel().method();
        !self.is_partitioned() && (method == pg_sys::HEAP_TABLE_AM_OID || is_warm(self.rel()))
    }

    /// The table, and all that inherit from it at any level, which are locked at once.
    pub fn descendants(&self, lock: u32) -> impl Iterator<Item = Self> + use<> {
        // SAFETY: the list is our own and holds oids.
        let oids = unsafe {
            oids_in(pg_sys::find_all_inheritors(
                self.rel().oid(),
                lock as _,
                null_mut(),
            ))
        };
        (oids.into_iter()).filter_map(move |oid| Self::locked(oid, lock))
    }

    /// The partitions at every level that are not partitioned themselves, foreign
    /// tables included; or the table itself, if it is not partitioned. All are
    /// locked at once. Privileges on them are not checked.
    pub fn leaves(&self, lock: u32) -> impl Iterator<Item = Self> + use<> {
        let partitions = self.is_partitioned().then(|| self.descendants(lock));
        let itself = partitions
            .is_none()
            .then(|| Self::locked(self.rel().oid(), lock));
        (partitions.into_iter().flatten().chain(itself.flatten()))
            .filter(|table| !table.is_partitioned())
    }

    /// Whether its pages exist here: a standby has none of an unlogged table.
    pub fn is_readable(&self) -> bool {
        // SAFETY: reads shared state.
        self.rel().is_permanent() || !unsafe { pg_sys::RecoveryInProgress() }
    }
}

/// Whether it is a user's table, and this one may monitor it.
pub fn may_monitor(oid: Oid) -> bool {
    // SAFETY: takes any oid.
    let is_catalog = unsafe { pg_sys::IsCatalogRelationOid(oid) };
    !is_catalog && class_of(oid).is_some_and(|class| is_allowed(&class, Need::Monitoring))
}

pub fn missing(oid: Oid) -> ! {
    raise(
        ERRCODE_UNDEFINED_TABLE,
        format!("relation with OID {} does not exist", oid.to_u32()),
        "It may have been dropped.",
    )
}

fn verify(oid: Oid, need: Need) {
    let class = class_of(oid).unwrap_or_else(|| missing(oid));
    // SAFETY: a name ends in a zero byte.
    let name = unsafe { text_at(class.relname.data.as_ptr()) };
    let other_kind = match class.relkind as u8 {
        // SAFETY: takes any oid.
        _ if unsafe { pg_sys::IsCatalogRelationOid(oid) } => Some("a system catalog"),
        pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW => None,
        pg_sys::RELKIND_PARTITIONED_TABLE => None,
        pg_sys::RELKIND_INDEX | pg_sys::RELKIND_PARTITIONED_INDEX => Some("an index"),
        pg_sys::RELKIND_VIEW => Some("a view"),
        pg_sys::RELKIND_FOREIGN_TABLE => Some("a foreign table"),
        pg_sys::RELKIND_SEQUENCE => Some("a sequence"),
        pg_sys::RELKIND_TOASTVALUE => Some("a TOAST table"),
        _ => Some("not a table"),
    };
    if let Some(kind) = other_kind {
        raise(
            ERRCODE_WRONG_OBJECT_TYPE,
            format!("\"{name}\" is {kind}"),
            "Name an ordinary table, a partitioned table or a materialized view.",
        );
    }
    if !is_allowed(&class, need) {
        let (message, hint) = match need {
            Need::Updating => ("permission denied for", "You must be allowed to update it."),
            Need::Ownership => ("must be owner of", "Ask its owner or a superuser."),
            Need::Reading => (
                "permission denied for",
                "You must own the table, or be allowed to read all of its rows and columns.",
            ),
            Need::Monitoring => (
                "permission denied for",
                "You must own the table, be allowed to read all of its rows and columns, \
                 or have the privileges of pg_stat_scan_tables.",
            ),
        };
        raise(
            ERRCODE_INSUFFICIENT_PRIVILEGE,
            format!("{message} table {name}"),
            hint,
        );
    }
    // SAFETY: takes any oid.
    if unsafe { pg_sys::isOtherTempNamespace(class.relnamespace) } {
        raise(
            ERRCODE_FEATURE_NOT_SUPPORTED,
            "cannot access temporary tables of other sessions".to_owned(),
            "Only the session that created a temporary table can read it.",
        );
    }
}

fn is_allowed(class: &FormData_pg_class, need: Need) -> bool {
    // SAFETY: these only read catalogs.
    unsafe {
        let user = pg_sys::GetUserId();
        let reads_all = || {
            pg_sys::pg_class_aclcheck(class.oid, user, pg_sys::ACL_SELECT as _)
                == pg_sys::AclResult::ACLCHECK_OK
                && pg_sys::check_enable_rls(class.oid, Oid::INVALID, true)
                    != pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
        };
        let (update, any) = (pg_sys::ACL_UPDATE as _, pg_sys::AclMaskHow::ACLMASK_ANY);
        let updates = || {
            pg_sys::pg_class_aclcheck(class.oid, user, update) == pg_sys::AclResult::ACLCHECK_OK
                || pg_sys::pg_attribute_aclcheck_all(class.oid, user, update, any)
                    == pg_sys::AclResult::ACLCHECK_OK
        };
        pg_sys::has_privs_of_role(user, class.relowner)
            || need == Need::Updating && updates()
            || need >= Need::Reading && reads_all()
            || need >= Need::Monitoring
                && pg_sys::has_privs_of_role(user, pg_sys::ROLE_PG_STAT_SCAN_TABLES.into())
    }
}

/// The tables whose access method has this `handler`, as last committed and in the order
/// of their oids. Other sessions' temporary ones are left out.
pub fn tables_with_handler(handler: Oid) -> Vec<Oid> {
    let (mode, mut tables) = (pg_sys::AccessShareLock as pg_sys::LOCKMODE, Vec::new());
    let methods = pg_sys::SysCacheIdentifier::AMOID as i32;
    // SAFETY: each row is read before the scan moves on, and a relation's method exists.
    unsafe {
        pg_sys::InvalidateCatalogSnapshot();
        let catalog = pg_sys::table_open(pg_sys::RelationRelationId, mode);
        let no_keys = null_mut();
        let scan = pg_sys::systable_beginscan(catalog, Oid::INVALID, false, null_mut(), 0, no_keys);
        while let Some(row) = pg_sys::systable_getnext(scan).as_mut() {
            let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row);
            if [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW].contains(&(class.relkind as u8))
                && !pg_sys::isOtherTempNamespace(class.relnamespace)
            {
                let method = compat::syscache_copy(methods, class.relam);
                let method = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_am>(method);
                tables.extend(((*method).amhandler == handler).then_some(class.oid));
            }
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, mode);
    }
    tables.sort_unstable_by_key(|oid| oid.to_u32());
    tables
}
