//! The server's global hooks, for the moments at which it asks the table nothing.

use super::arming::arm;
use crate::catalog::format::is_warm;
use crate::ops::build::reuse;
use crate::ops::cache;
use crate::pg::guarded;
use crate::pg::local::Local;
use crate::pg::relation::Open;
use pgrx::pg_sys::{self, ObjectAccessType, Oid};
use std::cell::Cell;
use std::ffi::{c_int, c_void};

static NEXT_ON_PLANNING: Local<Cell<pg_sys::get_relation_info_hook_type>> =
    Local::new(Cell::new(None));
static NEXT_ON_ACCESS: Local<Cell<pg_sys::object_access_hook_type>> = Local::new(Cell::new(None));

pub fn install_hooks() {
    // SAFETY: libraries are never unloaded, and each hook calls the one before.
    unsafe {
        NEXT_ON_PLANNING.set((&raw mut pg_sys::get_relation_info_hook).replace(Some(on_planning)));
        NEXT_ON_ACCESS.set((&raw mut pg_sys::object_access_hook).replace(Some(on_access)));
    }
}

/// Our only chance to arm before a parallel index build, which plans its table as a parent.
unsafe extern "C-unwind" fn on_planning(
    planner: *mut pg_sys::PlannerInfo,
    table: Oid,
    is_parent: bool,
    info: *mut pg_sys::RelOptInfo,
) {
    // SAFETY: the server's own arguments. The planner has the table locked.
    unsafe {
        if let Some(next) = NEXT_ON_PLANNING.get() {
            next(planner, table, is_parent, info);
        }
        if is_parent {
            guarded(|| {
                if let Some(open) = Open::unlocked(table).filter(|open| is_warm(open.rel())) {
                    arm(&cache::facts(open.rel()));
                }
            });
        }
    }
}

unsafe extern "C-unwind" fn on_access(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // Each function of each statement comes here, whatever its tables.
    if class == pg_sys::RelationRelationId || NEXT_ON_ACCESS.get().is_some() {
        // SAFETY: the server's own arguments.
        unsafe { handle_access(access, class, object, part, argument) }
    }
}

#[inline(never)]
unsafe fn handle_access(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: the server's own arguments.
    unsafe {
        if let Some(next) = NEXT_ON_ACCESS.get() {
            next(access, class, object, part, argument);
        }
        match access {
            _ if class != pg_sys::RelationRelationId || part != 0 => {}
            ObjectAccessType::OAT_DROP => guarded(|| reuse::remember(object)),
            ObjectAccessType::OAT_POST_CREATE => guarded(|| reuse::inherit(object)),
            _ => {}
        }
    }
}
