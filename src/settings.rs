//! The `warm.*` settings.

#![allow(unsafe_code, reason = "it calls the server")]

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

pub static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static AUTO_ROOM: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static LAZY_INDEXES: GucSetting<bool> = GucSetting::<bool>::new(true);

pub fn define() {
    GucRegistry::define_bool_guc(
        c"warm.enabled",
        c"Lets updates of warm tables skip the indexes that did not change.",
        c"When off, new updates are ordinary ones. Earlier ones stay correct.",
        &ENABLED,
        GucContext::Userset,
        GucFlags::default(),
    );
    GucRegistry::define_bool_guc(
        c"warm.auto_room",
        c"Lets warm tables leave the room on their pages that their updates need.",
        c"When off, rows are placed by the table's own fillfactor.",
        &AUTO_ROOM,
        GucContext::Userset,
        GucFlags::default(),
    );
    GucRegistry::define_bool_guc(
        c"warm.lazy_indexes",
        c"Lets updates of warm tables open an index only when they write it.",
        c"When off, each statement opens and locks all of them, as on heap.",
        &LAZY_INDEXES,
        GucContext::Userset,
        GucFlags::default(),
    );
    crate::testing::define_settings();
    // SAFETY: the name is static. A misspelt setting is now an error.
    unsafe { pg_sys::MarkGUCPrefixReserved(c"warm".as_ptr()) };
}
