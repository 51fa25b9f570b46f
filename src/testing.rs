//! Pause points and simulations, with the feature `testing`, and switches for safeguards and
//! optimisations, with `switches`. Otherwise they compile to nothing. `docs/testing.md` lists them.

#![allow(unsafe_code, reason = "it calls the server")]

#[cfg(not(feature = "testing"))]
pub use absent::*;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
#[cfg(feature = "testing")]
pub use present::*;
use std::ffi::{CStr, CString, c_char, c_void};

type Setting = GucSetting<Option<CString>>;
static DISABLE: Setting = Setting::new(None);
/// The words of `DISABLE`, split beforehand so that asking costs too little to distort a benchmark.
static mut DISABLED: &[&[u8]] = &[];

#[inline(always)]
pub fn is_disabled(switch: &str) -> bool {
    // SAFETY: a backend has one thread, and the words are never freed.
    cfg!(feature = "switches") && unsafe { DISABLED }.contains(&switch.as_bytes())
}

unsafe extern "C-unwind" fn split_switches(value: *const c_char, _extra: *mut c_void) {
    // SAFETY: the server passes a string or null, and a backend has one thread.
    unsafe {
        let value = if value.is_null() {
            c""
        } else {
            CStr::from_ptr(value)
        };
        let words = value.to_bytes().to_vec().leak().split(|&byte| byte == b' ');
        DISABLED = Vec::from_iter(words).leak();
    }
}

pub fn define_settings() {
    if cfg!(feature = "switches") {
        // SAFETY: the hook raises no error.
        unsafe {
            GucRegistry::define_string_guc_with_hooks(
                c"warm.test_disable",
                c"Safeguards or optimisations to switch off.",
                c"",
                &DISABLE,
                GucContext::Userset,
                GucFlags::default(),
                None,
                Some(split_switches),
                None,
            );
        }
    }
    #[cfg(feature = "testing")]
    present::define_test_settings();
}

#[cfg(not(feature = "testing"))]
mod absent {
    #[inline(always)]
    pub fn reach(_point: &str) {}

    #[inline(always)]
    pub fn is_mode(_mode: &str) -> bool {
        false
    }
}

#[cfg(feature = "testing")]
mod present {
    use super::Setting;
    use pgrx::{GucContext, GucFlags, GucRegistry, pg_sys};

    static POINT: Setting = Setting::new(None);
    static ACTION: Setting = Setting::new(None);
    static MODE: Setting = Setting::new(None);

    /// The advisory lock that holds a session at its pause point.
    const GATE: u32 = 4242;

    pub(super) fn define_test_settings() {
        for (name, purpose, setting) in [
            (c"warm.test_point", c"The point at which to act.", &POINT),
            (
                c"warm.test_action",
                c"What to do there: wait, error, crash or invalidate.",
                &ACTION,
            ),
            (c"warm.test_mode", c"Rare situations to simulate.", &MODE),
        ] {
            GucRegistry::define_string_guc(
                name,
                purpose,
                c"",
                setting,
                GucContext::Userset,
                GucFlags::default(),
            );
        }
    }

    pub fn is_mode(mode: &str) -> bool {
        let modes = MODE.get().unwrap_or_default();
        modes.to_string_lossy().split(' ').any(|each| each == mode)
    }

    /// Acts if the session asked to at `point`. No buffer lock is held there.
    pub fn reach(point: &str) {
        if POINT
            .get()
            .is_none_or(|set| set.as_bytes() != point.as_bytes())
        {
            return;
        }
        // SAFETY: all of these may be called at any time in a transaction.
        unsafe {
            match ACTION.get().unwrap_or_default().as_bytes() {
                b"wait" => {
                    let gate = pg_sys::LOCKTAG {
                        locktag_field1: pg_sys::MyDatabaseId.to_u32(),
                        locktag_field2: 0,
                        locktag_field3: GATE,
                        locktag_field4: 1,
                        locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
                        locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
                    };
                    let mode = pg_sys::ShareLock as pg_sys::LOCKMODE;
                    pg_sys::LockAcquire(&gate, mode, false, false);
                    pg_sys::LockRelease(&gate, mode, false);
                }
                b"error" => pgrx::error!("test error at {point}"),
                b"crash" => {
                    unsafe extern "C" {
                        fn raise(signal: i32) -> i32;
                    }
                    const SIGKILL: i32 = 9;
                    pg_sys::XLogFlush(pg_sys::XactLastRecEnd);
                    raise(SIGKILL);
                }
                b"invalidate" => pg_sys::InvalidateSystemCaches(),
                _ => {}
            }
        }
    }
}
