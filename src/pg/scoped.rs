//! Running some work with a setting or with locks that end when it does.

use pgrx::pg_sys;
use pgrx::pg_sys::ResourceReleasePhase::{
    RESOURCE_RELEASE_AFTER_LOCKS, RESOURCE_RELEASE_BEFORE_LOCKS,
};
use std::ffi::CStr;

/// Runs `work` with a setting changed.
pub fn with_setting<R>(name: &CStr, value: &CStr, work: impl FnOnce() -> R) -> R {
    // SAFETY: the level is left here, or by the abort after an error.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        pg_sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            pg_sys::GucContext::PGC_USERSET,
            pg_sys::GucSource::PGC_S_SESSION,
            pg_sys::GucAction::GUC_ACTION_SAVE,
            true,
            0,
            false,
        );
        let result = work();
        pg_sys::AtEOXact_GUC(false, level);
        result
    }
}

/// Runs `work` under a resource owner of its own. The caller's takes over the locks
/// if `keeps_locks` says so of the result, and all else is released.
pub fn with_own_resources<R>(work: impl FnOnce() -> R, keeps_locks: fn(&R) -> bool) -> R {
    // SAFETY: the child owner is current only during `work`. After an error, the
    // abort restores the current owner and releases the child.
    unsafe {
        let outer = pg_sys::CurrentResourceOwner;
        let owner = pg_sys::ResourceOwnerCreate(outer, c"warm".as_ptr());
        pg_sys::CurrentResourceOwner = owner;
        let result = work();
        for phase in RESOURCE_RELEASE_BEFORE_LOCKS..=RESOURCE_RELEASE_AFTER_LOCKS {
            pg_sys::ResourceOwnerRelease(owner, phase, keeps_locks(&result), false);
        }
        pg_sys::CurrentResourceOwner = outer;
        pg_sys::ResourceOwnerDelete(owner);
        result
    }
}
