//! What can be learned of a statement that is in the midst of dropping objects.

use super::{Open, as_owner, list_cells, oids_in, with_latest, with_setting};
use pgrx::pg_sys::{self, Oid};
use pgrx::{IntoDatum, Spi};
use std::ffi::{CStr, CString};
use std::ptr::null;

#[derive(Default)]
pub struct Named {
    /// The roles of a `DROP OWNED`.
    pub owners: Vec<Oid>,
    pub extensions: Vec<CString>,
}

/// What the client's statement names.
///
/// # Safety
/// `drop` must be the argument of the running object access hook.
pub unsafe fn named(drop: *const pg_sys::ObjectAccessDrop) -> Named {
    let mut named = Named::default();
    // SAFETY: an internal drop may come at the session's end, when the portal has been freed.
    // Any other is made by a running statement. The node's tag gives its type.
    unsafe {
        let is_internal = (*drop).dropflags as u32 & pg_sys::PERFORM_DELETION_INTERNAL != 0;
        if is_internal || pg_sys::ActivePortal.is_null() {
            return named;
        }
        let planned = pg_sys::PortalGetPrimaryStmt(pg_sys::ActivePortal).as_ref();
        let node = planned.map_or(std::ptr::null_mut(), |planned| planned.utilityStmt);
        if pgrx::is_a(node, pg_sys::NodeTag::T_DropOwnedStmt) {
            let roles = (*node.cast::<pg_sys::DropOwnedStmt>()).roles;
            named.owners = oids_in(pg_sys::roleSpecsToIds(roles));
        } else if pgrx::is_a(node, pg_sys::NodeTag::T_DropStmt)
            && let statement = &*node.cast::<pg_sys::DropStmt>()
            && statement.removeType == pg_sys::ObjectType::OBJECT_EXTENSION
        {
            for cell in list_cells(statement.objects) {
                let name = (*cell.ptr_value.cast::<pg_sys::String>()).sval;
                named.extensions.push(CStr::from_ptr(name).to_owned());
            }
        }
    }
    named
}

/// The first value of a query with two parameters, which runs as the catalogs' owner. It sees
/// all that others have committed, and nothing that the running statement has done.
pub fn ask_earlier_catalogs(query: &str, one: Oid, many: Vec<Oid>) -> Option<String> {
    let query = CString::new(query).expect("a query has no zero byte");
    let mut types = [pg_sys::OIDOID, pg_sys::OIDARRAYOID];
    let mut values = [one.into(), many.into_datum()?];
    let catalog = Open::unlocked(pg_sys::RelationRelationId)?;
    // SAFETY: there is an active snapshot, and the one that we change is our own copy. A
    // read-only query runs under it, and its result lasts as long as the connection.
    unsafe {
        assert!(pg_sys::ActiveSnapshotSet(), "a statement has a snapshot");
        let command = (*pg_sys::GetActiveSnapshot()).curcid;
        let ask = || {
            (*pg_sys::GetActiveSnapshot()).curcid = command;
            let (types, values) = (types.as_mut_ptr(), values.as_mut_ptr());
            pg_sys::SPI_execute_with_args(query.as_ptr(), 2, types, values, null(), true, 0);
            (pg_sys::SPI_processed > 0).then(|| {
                let rows = &*pg_sys::SPI_tuptable;
                super::text_at(pg_sys::SPI_getvalue(*rows.vals, rows.tupdesc, 1))
            })
        };
        as_owner(catalog.rel(), || {
            with_setting(c"jit", c"off", || Spi::connect(|_| with_latest(ask)))
        })
    }
}
