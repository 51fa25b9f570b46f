//! Pause points and simulations, with the feature `testing`, and switches for safeguards and
//! optimisations, with `switches`. Otherwise they compile to nothing. `docs/testing.md` lists them.

#![allow(unsafe_code, reason = "it calls the server")]

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};
use std::ffi::{CStr, CString, c_char, c_void};

type Setting = GucSetting<Option<CString>>;
static DISABLE: Setting = Setting::new(None);
static POINT: Setting = Setting::new(None);
static ACTION: Setting = Setting::new(None);
static MODE: Setting = Setting::new(None);
/// The words of `DISABLE`, split beforehand so that asking costs too little to distort a benchmark.
static mut DISABLED: &[&[u8]] = &[];

const IS_TESTING: bool = cfg!(feature = "testing");

#[inline(always)]
pub fn is_disabled(switch: &str) -> bool {
    // SAFETY: a backend has one thread, and the words are never freed.
    cfg!(feature = "switches") && unsafe { DISABLED }.contains(&switch.as_bytes())
}

unsafe extern "C-unwind" fn split_switches(value: *const c_char, _extra: *mut c_void) {
    // SAFETY: the server passes a string or null, and a backend has one thread.
    unsafe {
        let value = value.as_ref().map_or(c"", |_| CStr::from_ptr(value));
        let words = value.to_bytes().to_vec().leak().split(|&byte| byte == b' ');
        DISABLED = Vec::from_iter(words).leak();
    }
}

pub fn define_settings() {
    // SAFETY: the one hook raises no error.
    let define = |name, purpose, setting, hook| unsafe {
        let (who, flags) = (GucContext::Userset, GucFlags::default());
        let define = GucRegistry::define_string_guc_with_hooks;
        define(name, purpose, c"", setting, who, flags, None, hook, None);
    };
    if cfg!(feature = "switches") {
        let (purpose, hook) = (c"What to switch off.", Some(split_switches as _));
        define(c"warm.test_disable", purpose, &DISABLE, hook);
    }
    if IS_TESTING {
        define(c"warm.test_point", c"Where to act.", &POINT, None);
        define(c"warm.test_action", c"What to do there.", &ACTION, None);
        define(c"warm.test_mode", c"What to simulate.", &MODE, None);
    }
}

#[inline(always)]
pub fn is_mode(mode: &str) -> bool {
    let has_mode = |all: CString| all.to_string_lossy().split(' ').any(|each| each == mode);
    IS_TESTING && MODE.get().is_some_and(has_mode)
}

/// Acts if the session asked to at `point`. No buffer lock is held there.
#[inline(always)]
pub fn reach(point: &str) {
    unsafe extern "C" {
        safe fn raise(signal: i32) -> i32;
    }
    /// The advisory lock that holds a session at its pause point.
    const GATE: usize = 4242;
    const SIGKILL: i32 = 9;
    if !IS_TESTING || (POINT.get()).is_none_or(|set| set.as_bytes() != point.as_bytes()) {
        return;
    }
    // SAFETY: all of these may be called at any time in a transaction.
    unsafe {
        let at_gate = |function: u32| {
            pg_sys::OidFunctionCall1Coll(function.into(), pg_sys::Oid::INVALID, GATE.into());
        };
        match ACTION.get().unwrap_or_default().as_bytes() {
            b"wait" => {
                at_gate(pg_sys::F_PG_ADVISORY_LOCK_SHARED_INT8);
                at_gate(pg_sys::F_PG_ADVISORY_UNLOCK_SHARED_INT8);
            }
            b"error" => pgrx::error!("test error at {point}"),
            b"crash" => {
                pg_sys::XLogFlush(pg_sys::XactLastRecEnd);
                raise(SIGKILL);
            }
            b"invalidate" => pg_sys::InvalidateSystemCaches(),
            _ => {}
        }
    }
}
