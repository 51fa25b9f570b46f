//! The access method: heap's routine, with the callbacks that differ replaced.
//!
//! The callbacks on every row's path call heap's directly, with no guard. That
//! is sound because their frames then hold nothing to drop, so a server error
//! may jump over them. All else runs inside [`guarded`].

mod analyze;
mod arming;
mod bitmap;
mod build;
mod cleanup;
mod cluster;
mod delete;
mod fetch;
mod hidden;
mod insert;
mod recheck;
mod reuse;
mod sifting;
mod superseded;
mod unique;
mod update;
mod vacuum;
mod validate;

pub use arming::arm;

use crate::catalog::format::Format;
pub use crate::catalog::format::is_warm;
use crate::pg::local::Local;
use pgrx::pg_sys::panic::pgrx_extern_c_guard as guarded;
use pgrx::pg_sys::{self, TableAmRoutine};
use std::cell::OnceCell;

static HEAP: Local<OnceCell<TableAmRoutine>> = Local::new(OnceCell::new());

/// One of heap's callbacks.
macro_rules! heap {
    ($callback:ident) => {
        $crate::am::HEAP
            .get()
            .and_then(|heap| heap.$callback)
            .expect("heap has this callback")
    };
}
use heap;

pub fn init() {
    arming::init();
    reuse::init();
}

fn routine() -> TableAmRoutine {
    // SAFETY: heap's routine is a static of the server.
    let heap = *HEAP.get_or_init(|| unsafe { *pg_sys::GetHeapamTableAmRoutine() });
    let mut warm = TableAmRoutine {
        slot_callbacks: Some(arming::slot_callbacks),
        scan_begin: Some(analyze::scan_begin),
        scan_analyze_next_tuple: Some(analyze::next_tuple),
        index_fetch_begin: Some(fetch::begin),
        index_fetch_tuple: Some(fetch::tuple),
        index_fetch_end: Some(fetch::end),
        index_delete_tuples: Some(delete::index_delete_tuples),
        tuple_insert: Some(insert::one),
        tuple_insert_speculative: Some(insert::speculative),
        multi_insert: Some(insert::many),
        tuple_update: Some(update::tuple_update),
        index_build_range_scan: Some(build::range_scan),
        index_validate_scan: Some(validate::scan),
        relation_copy_for_cluster: Some(cluster::copy),
        relation_vacuum: Some(vacuum::relation_vacuum),
        relation_toast_am: Some(toast_am),
        ..heap
    };
    bitmap::install(&mut warm);
    warm
}

/// TOAST tables are never updated, and the server expects them to be heaps.
extern "C-unwind" fn toast_am(_: pg_sys::Relation) -> pg_sys::Oid {
    pg_sys::HEAP_TABLE_AM_OID
}

/// Exports the handler of one format. A released symbol stays for ever.
macro_rules! handler {
    ($name:ident, $record:ident, $format:expr) => {
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name(_: pg_sys::FunctionCallInfo) -> pg_sys::Datum {
            // SAFETY: called by the server, in a frame with nothing to drop.
            unsafe { guarded(|| std::ptr::from_ref($format.routine(routine)).into()) }
        }

        #[unsafe(no_mangle)]
        extern "C-unwind" fn $record() -> &'static pg_sys::Pg_finfo_record {
            &pg_sys::Pg_finfo_record { api_version: 1 }
        }
    };
}

handler!(warm_handler, pg_finfo_warm_handler, Format::One);
handler!(
    warm_handler_format_2,
    pg_finfo_warm_handler_format_2,
    Format::Two
);
