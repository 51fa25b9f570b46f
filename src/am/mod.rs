//! The server's callbacks and hooks, in its own signatures. Each hands over to `ops`.
//!
//! One that is not marked `pg_guard` has nothing to drop in its frame, so that a
//! server error may jump over it.

#![allow(unsafe_code, reason = "the server calls it")]

mod bitmap;
mod cascade;
#[cfg(since_pg18)]
mod explain;
mod fetch;
mod hooking;
mod hooks;
mod index;
mod table;

pub use hooks::install_hooks;

use crate::catalog::Format;
use crate::pg::guarded;
use pgrx::pg_sys;
use table::routine;

/// Exports the handler of one format. A released symbol stays for ever.
macro_rules! handler {
    ($name:ident, $record:ident, $format:ident) => {
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name(_: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
            // SAFETY: called by the server, in a frame with nothing to drop.
            unsafe { guarded(|| std::ptr::from_ref(Format::$format.routine(routine)).into()) }
        }

        #[unsafe(no_mangle)]
        extern "C-unwind" fn $record() -> &'static pg_sys::Pg_finfo_record {
            &pg_sys::Pg_finfo_record { api_version: 1 }
        }
    };
}

handler!(warm_handler, pg_finfo_warm_handler, One);
handler!(warm_handler_format_2, pg_finfo_warm_handler_format_2, Two);
handler!(warm_handler_format_3, pg_finfo_warm_handler_format_3, Three);
