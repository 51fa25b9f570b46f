//! One VACUUM's options, and the server's passes over the table.

mod indexes;
mod progress;

pub use indexes::IndexStats;
pub use progress::{Phase, Progress, set_progress};

use super::buffer::{Pinned, Strategy};
use super::compat;
use super::memory::Context;
use super::relation::Rel;
use pgrx::PgLogLevel;
use pgrx::pg_sys::{self, VacOptValue};
use std::time::Duration;
use warm_format::page::Pointer;

/// One VACUUM of one table, as it was asked for.
pub struct Vacuum<'a> {
    pub table: Rel<'a>,
    pub strategy: Strategy,
    params: pg_sys::VacuumParams,
    oldest_ids: (pg_sys::TransactionId, pg_sys::MultiXactId),
}

/// What the `INDEX_CLEANUP` option says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IndexCleanup {
    Off,
    Auto,
    On,
}

impl<'a> Vacuum<'a> {
    /// # Safety
    /// The arguments must be those of the table's `relation_vacuum` callback.
    pub unsafe fn new(
        table: Rel<'a>,
        params: *mut pg_sys::VacuumParams,
        strategy: pg_sys::BufferAccessStrategy,
    ) -> Self {
        // SAFETY: both outlive the callback.
        let (params, strategy) = unsafe { (*params, Strategy::from_raw(strategy)) };
        let oldest_ids = table.class(|class| (class.relfrozenxid, class.relminmxid));
        Self {
            table,
            strategy,
            params,
            oldest_ids,
        }
    }

    pub fn index_cleanup(&self) -> IndexCleanup {
        match self.params.index_cleanup {
            VacOptValue::VACOPTVALUE_DISABLED => IndexCleanup::Off,
            VacOptValue::VACOPTVALUE_ENABLED => IndexCleanup::On,
            _ => IndexCleanup::Auto,
        }
    }

    pub fn failsafe_is_due(&self) -> bool {
        compat::failsafe_is_due(self.oldest_ids.0, self.oldest_ids.1)
    }

    /// How many bytes this VACUUM may hold.
    pub fn memory_limit(&self) -> usize {
        // SAFETY: reads settings.
        let kilobytes = unsafe {
            if is_autovacuum() && pg_sys::autovacuum_work_mem != -1 {
                pg_sys::autovacuum_work_mem
            } else {
                pg_sys::maintenance_work_mem
            }
        };
        kilobytes as usize * 1024
    }

    /// The level at which to report work that took so long, if at all.
    pub fn report_level(&self, took: Duration) -> Option<PgLogLevel> {
        if self.params.options & pg_sys::VACOPT_VERBOSE != 0 {
            return Some(PgLogLevel::INFO);
        }
        let threshold = u128::try_from(self.params.log_min_duration).ok()?;
        (is_autovacuum() && took.as_millis() >= threshold).then_some(PgLogLevel::LOG)
    }

    /// The server's VACUUM as it was asked for. It frees notes like any dead pointer.
    pub fn leave_to_server(&self) {
        self.run_server(self.params);
    }

    /// The server's pass: it prunes, freezes and sets the visibility map. With
    /// indexes it frees no line pointer, so notes survive.
    ///
    /// Only a pass that `is_last` truncates. That takes an exclusive lock, which
    /// a standby keeps until this VACUUM commits.
    pub fn server_pass(&self, is_last: bool) {
        let mut params = self.without_indexes();
        if !is_last {
            params.truncate = VacOptValue::VACOPTVALUE_DISABLED;
        }
        self.run_server(params);
    }

    /// Whether truncating is allowed, and the table ends in an empty page.
    pub fn may_truncate(&self) -> bool {
        let is_empty = |block| {
            let pinned = Pinned::read(self.table, block, self.strategy);
            let lock = pinned.share();
            lock.page()
                .pointers()
                .all(|(_, pointer)| pointer == Pointer::Unused)
        };
        self.params.truncate != VacOptValue::VACOPTVALUE_DISABLED
            && self.table.blocks().checked_sub(1).is_some_and(is_empty)
    }

    /// The last pass, unreported: to the statistics this is one VACUUM.
    pub fn silent_server_pass(&self) {
        struct Restore(bool);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: puts a setting back.
                unsafe { pg_sys::pgstat_track_counts = self.0 }
            }
        }
        let rows = class_row(self.table).reltuples;
        // SAFETY: the setting is off only for the length of this call.
        let _restore = Restore(unsafe { (&raw mut pg_sys::pgstat_track_counts).replace(false) });
        self.run_server(pg_sys::VacuumParams {
            options: self.params.options
                & !(pg_sys::VACOPT_VERBOSE | pg_sys::VACOPT_DISABLE_PAGE_SKIPPING),
            log_min_duration: -1,
            ..self.without_indexes()
        });
        // It took the pages that have just been emptied for a sample of the table.
        let size = pg_sys::FormData_pg_class {
            reltuples: rows,
            ..class_row(self.table)
        };
        compat::update_size(self.table, &size);
    }

    fn without_indexes(&self) -> pg_sys::VacuumParams {
        pg_sys::VacuumParams {
            index_cleanup: VacOptValue::VACOPTVALUE_DISABLED,
            ..self.params
        }
    }

    fn run_server(&self, mut params: pg_sys::VacuumParams) {
        // The pass leaves up to `maintenance_work_mem` to its caller's context.
        // SAFETY: the table is laid out as a heap, and locked for VACUUM.
        Context::roomy(c"warm server vacuum").run(|| unsafe {
            pg_sys::heap_vacuum_rel(self.table.raw(), &mut params, self.strategy.0)
        });
    }
}

/// A table's row of `pg_class` as it is now: VACUUM changes it in place, and the
/// caches may not have heard.
fn class_row(table: Rel<'_>) -> pg_sys::FormData_pg_class {
    let mode = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
    // SAFETY: the table is locked, so it has a row, of which we get a copy.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::RelationRelationId, mode);
        let row = pg_sys::get_catalog_object_by_oid(
            catalog,
            pg_sys::Anum_pg_class_oid as i16,
            table.oid(),
        );
        pg_sys::table_close(catalog, mode);
        assert!(!row.is_null());
        *pg_sys::heap_tuple_get_struct(row)
    }
}

fn is_autovacuum() -> bool {
    // SAFETY: set once, when the process starts.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_AUTOVAC_WORKER }
}
