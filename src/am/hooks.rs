//! The server's global hooks, for the moments at which it asks the table nothing.

use super::cascade;
use crate::catalog::is_warm;
use crate::ops::build::{hiding, reuse};
use crate::pg::dropping::named;
use crate::pg::unguarded::bare;
use crate::pg::{Local, guarded, index_list};
use crate::{settings, testing};
use pgrx::pg_sys::ObjectAccessType::{self, OAT_DROP, OAT_POST_CREATE};
use pgrx::pg_sys::{self, Oid};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

static NEXT_ON_ACCESS: Local<Cell<pg_sys::object_access_hook_type>> = Local::new(Cell::new(None));
static NEXT_ON_START: Local<Cell<pg_sys::ExecutorStart_hook_type>> = Local::new(Cell::new(None));
static NEXT_ON_COMMAND: Local<Cell<pg_sys::ProcessUtility_hook_type>> = Local::new(Cell::new(None));

pub fn install_hooks() {
    #[cfg(since_pg18)]
    super::explain::install();
    // SAFETY: libraries are never unloaded, and each hook calls the one before.
    unsafe {
        NEXT_ON_ACCESS.set((&raw mut pg_sys::object_access_hook).replace(Some(on_access)));
        NEXT_ON_START.set((&raw mut pg_sys::ExecutorStart_hook).replace(Some(on_start)));
        NEXT_ON_COMMAND.set((&raw mut pg_sys::ProcessUtility_hook).replace(Some(on_command)));
    }
}

unsafe extern "C-unwind" fn on_start(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: the server's own arguments. This frame holds nothing to drop.
    unsafe {
        // The statement's functions may read an index in parallel mode, or with no plan at all.
        if hiding::is_owed() {
            guarded(hiding::settle);
        }
        NEXT_ON_START.get().unwrap_or(bare::standard_ExecutorStart)(query, flags);
        #[cfg(since_pg18)]
        super::explain::on_start(query);
        if index_list::may_update(query)
            && settings::LAZY_INDEXES.get()
            && !testing::is_disabled("lazy_indexes")
        {
            guarded(|| index_list::keep_empty(query, is_warm));
        }
    }
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn on_command(
    command: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: the server's own arguments. This frame holds nothing to drop.
    unsafe {
        if index_list::is_waiting() {
            guarded(index_list::open_all);
        }
        let next = NEXT_ON_COMMAND
            .get()
            .unwrap_or(bare::standard_ProcessUtility);
        next(
            command,
            text,
            is_read_only,
            context,
            parameters,
            environment,
            receiver,
            completion,
        );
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
    if matches!(access, OAT_POST_CREATE | OAT_DROP) || NEXT_ON_ACCESS.get().is_some() {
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
            OAT_DROP if class == pg_sys::AccessMethodRelationId => {
                guarded(|| cascade::verify(object, named(argument.cast())));
            }
            _ if class != pg_sys::RelationRelationId || part != 0 => {}
            OAT_DROP => guarded(|| reuse::remember(object)),
            OAT_POST_CREATE => guarded(|| reuse::inherit(object)),
            _ => {}
        }
    }
}
