//! Pause points and switches for safeguards. Without the `testing` feature they
//! compile to nothing. `docs/testing.md` lists them.

#![allow(unsafe_code, reason = "it calls the server")]

#[cfg(not(feature = "testing"))]
pub use absent::*;
#[cfg(feature = "testing")]
pub use present::*;

#[cfg(not(feature = "testing"))]
mod absent {
    pub fn define_settings() {}

    #[inline(always)]
    pub fn reach(_point: &str) {}

    #[inline(always)]
    pub fn is_disabled(_safeguard: &str) -> bool {
        false
    }

    #[inline(always)]
    pub fn is_mode(_mode: &str) -> bool {
        false
    }
}

#[cfg(feature = "testing")]
mod present {
    use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};
    use std::ffi::CString;

    type Setting = GucSetting<Option<CString>>;
    static POINT: Setting = Setting::new(None);
    static ACTION: Setting = Setting::new(None);
    static DISABLE: Setting = Setting::new(None);
    static MODE: Setting = Setting::new(None);

    /// The advisory lock that holds a session at its pause point.
    const GATE: u32 = 4242;

    pub fn define_settings() {
        for (name, purpose, setting) in [
            (c"warm.test_point", c"The point at which to act.", &POINT),
            (
                c"warm.test_action",
                c"What to do there: wait, error, crash or invalidate.",
                &ACTION,
            ),
            (
                c"warm.test_disable",
                c"A safeguard to switch off.",
                &DISABLE,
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

    fn is(setting: &Setting, value: &str) -> bool {
        setting
            .get()
            .is_some_and(|set| set.as_bytes() == value.as_bytes())
    }

    pub fn is_disabled(safeguard: &str) -> bool {
        is(&DISABLE, safeguard)
    }

    pub fn is_mode(mode: &str) -> bool {
        let modes = MODE.get().unwrap_or_default();
        modes.to_string_lossy().split(' ').any(|each| each == mode)
    }

    /// Acts if the session asked to at `point`. No buffer lock is held there.
    pub fn reach(point: &str) {
        if !is(&POINT, point) {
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
