//! Keeping an index hidden from old snapshots when its files pass to a new one.
//!
//! `ALTER COLUMN TYPE` without a rewrite drops each index of the column, and makes
//! another over the same files. The server forgets `indcheckxmin` on the way.

use super::is_warm;
use crate::pg::catalog;
use crate::pg::compat::own_local_xid;
use crate::pg::local::Local;
use crate::pg::relation::{OpenIndex, Rel};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, ObjectAccessType, Oid};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};

/// An index's tablespace, and the number of its files.
type Files = (Oid, Oid);

static NEXT_HOOK: Local<Cell<pg_sys::object_access_hook_type>> = Local::new(Cell::new(None));
/// A transaction, and the hidden indexes that it has dropped.
static DROPPED: Local<RefCell<(u32, Vec<Files>)>> = Local::new(RefCell::new((0, Vec::new())));

pub fn init() {
    // SAFETY: libraries are never unloaded, and our hook calls the one before.
    NEXT_HOOK.set(unsafe { (&raw mut pg_sys::object_access_hook).replace(Some(hook)) });
}

#[pg_guard]
unsafe extern "C-unwind" fn hook(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    if let Some(next) = NEXT_HOOK.get() {
        // SAFETY: the server's own arguments; the closure holds nothing to drop.
        unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| next(access, class, object, part, argument))
        };
    }
    match access {
        _ if class != pg_sys::RelationRelationId || part != 0 => {}
        ObjectAccessType::OAT_DROP => remember(object),
        ObjectAccessType::OAT_POST_CREATE => inherit(object),
        _ => {}
    }
}

fn files_of(index: Rel<'_>) -> Files {
    index.class(|class| (class.reltablespace, class.relfilenode))
}

fn remember(oid: Oid) {
    // SAFETY: takes any oid. No other kind of relation is opened, as that may fail.
    let is_index = unsafe { pg_sys::get_rel_relkind(oid) } as u8 == pg_sys::RELKIND_INDEX;
    let open = is_index.then(|| OpenIndex::for_definition(oid)).flatten();
    // SAFETY: an open index keeps its row of `pg_index`.
    let describe = |index: Rel<'_>| unsafe {
        let row = (*index.raw()).rd_index;
        ((*row).indrelid, (*row).indcheckxmin)
    };
    if let Some(index) = open.as_ref().map(OpenIndex::rel)
        && let (table, true) = describe(index)
        && OpenIndex::for_definition(table).is_some_and(|table| is_warm(table.rel()))
    {
        let (transaction, dropped) = &mut *DROPPED.borrow_mut();
        if std::mem::replace(transaction, own_local_xid()) != own_local_xid() {
            dropped.clear();
        }
        dropped.push(files_of(index));
    }
}

fn inherit(oid: Oid) {
    if DROPPED.borrow().0 == own_local_xid()
        && let Some(index) = OpenIndex::for_definition(oid)
        && DROPPED.borrow().1.contains(&files_of(index.rel()))
    {
        // SAFETY: makes the new rows of the catalogs visible, as the server does next.
        unsafe { pg_sys::CommandCounterIncrement() };
        catalog::hide_from_older_snapshots(index.rel());
    }
}
