//! The `warm.*` settings.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

pub static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);

pub fn define() {
    GucRegistry::define_bool_guc(
        c"warm.enabled",
        c"Lets updates of warm tables skip the indexes that did not change.",
        c"When off, new updates are ordinary ones. Earlier ones stay correct.",
        &ENABLED,
        GucContext::Userset,
        GucFlags::default(),
    );
    crate::testing::define_settings();
    // SAFETY: the name is static. A misspelt setting is now an error.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"warm".as_ptr()) };
}
