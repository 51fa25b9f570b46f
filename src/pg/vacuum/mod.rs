//! One VACUUM's options, and the server's passes over the table.

mod indexes;
mod pages;
mod parallel;
mod progress;

pub use indexes::{Candidate, IndexStats, Judge};
pub use parallel::Team;
pub use progress::{Phase, Progress, keeping_progress, set_progress};

use super::buffer::Strategy;
use super::compat::vacuum::{self as compat, Cutoffs};
use super::memory::Context;
use super::relation::Rel;
use pgrx::PgLogLevel;
use pgrx::pg_sys::{self, VacOptValue};
use std::cell::OnceCell;
use std::time::Duration;
use warm_format::Block;

/// One VACUUM of one table, as it was asked for.
pub struct Vacuum<'a> {
    pub table: Rel<'a>,
    pub strategy: Strategy,
    params: pg_sys::VacuumParams,
    pub oldest_ids: (pg_sys::TransactionId, pg_sys::MultiXactId),
    start: pg_sys::TimestampTz,
    /// What the statistics said at the start.
    dead_before: i64,
    cutoffs: OnceCell<Cutoffs>,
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
            // SAFETY: reads the clock.
            start: unsafe { pg_sys::GetCurrentTimestamp() },
            dead_before: compat::dead_tuples(table),
            cutoffs: OnceCell::new(),
        }
    }

    pub fn cutoffs(&self) -> &Cutoffs {
        self.cutoffs
            .get_or_init(|| Cutoffs::of(self.table, &self.params))
    }

    /// Whether its first duty is to freeze.
    pub fn is_aggressive(&self) -> bool {
        self.cutoffs().is_aggressive
            || self.params.is_wraparound
            || self.params.options & pg_sys::VACOPT_DISABLE_PAGE_SKIPPING != 0
    }

    /// Whether this backend has the table to itself.
    pub fn has_exclusive_lock(&self) -> bool {
        let mode = pg_sys::AccessExclusiveLock as pg_sys::LOCKMODE;
        // SAFETY: the table is open.
        unsafe { pg_sys::CheckRelationLockedByMe(self.table.raw(), mode, false) }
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
        let kilobytes = match unsafe { (pg_sys::autovacuum_work_mem, pg_sys::maintenance_work_mem) }
        {
            (own @ 0.., _) if is_autovacuum() => own,
            (_, general) => general,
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

    /// The server's pass as the whole VACUUM. It prunes, freezes, sets the visibility map and
    /// truncates. With indexes it frees no line pointer, so notes survive.
    pub fn only_pass(&self) {
        self.run_server(self.without_indexes());
    }

    /// The same before our part. It does not truncate: that takes an exclusive lock, which a
    /// standby keeps until this VACUUM commits.
    pub fn first_pass(&self) {
        self.run_uncounted(pg_sys::VacuumParams {
            truncate: VacOptValue::VACOPTVALUE_DISABLED,
            ..self.without_indexes()
        });
    }

    /// The same after our part. It logs nothing if it `is_second`.
    pub fn last_pass(&self, is_second: bool, truncates: bool) {
        let mut params = self.without_indexes();
        if !truncates {
            params.truncate = VacOptValue::VACOPTVALUE_DISABLED;
        }
        if is_second {
            params.options &= !(pg_sys::VACOPT_VERBOSE | pg_sys::VACOPT_DISABLE_PAGE_SKIPPING);
            params.log_min_duration = -1;
        }
        self.run_uncounted(params);
    }

    pub fn may_truncate(&self) -> bool {
        self.params.truncate != VacOptValue::VACOPTVALUE_DISABLED
    }

    /// The table's rows, as the latest of the server's passes has recorded them.
    pub fn recorded_rows(&self) -> f64 {
        class_row(self.table).reltuples.into()
    }

    /// Ends a VACUUM whose passes were not counted. Until now, autovacuum would come back.
    ///
    /// The `rows` were counted on so many `pages`, and the table may have grown since.
    pub fn record(&self, pages: Block, rows: f64, dead: usize) {
        let mut size = class_row(self.table);
        size.reltuples = rows as f32;
        size.relpages = pages.min(size.relpages as Block) as i32;
        size.relallvisible = size.relallvisible.min(size.relpages);
        // No later ANALYZE could find the stale entries of the updates made meanwhile.
        let dead = (compat::dead_tuples(self.table) - self.dead_before).max(dead as i64);
        compat::update_size(self.table, &size);
        compat::report(self.table, rows.max(0.0) as i64, dead, self.start);
    }

    fn run_uncounted(&self, params: pg_sys::VacuumParams) {
        // SAFETY: the setting is off only for the length of this call.
        let _restore = unsafe {
            let counts = (&raw mut pg_sys::pgstat_track_counts).replace(false);
            super::Finally(move || pg_sys::pgstat_track_counts = counts)
        };
        self.run_server(params);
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
    let (mut key, equal) = (Default::default(), pg_sys::BTEqualStrategyNumber);
    // SAFETY: the table is locked, so it has a row, which is copied before the scan ends.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::RelationRelationId, mode);
        let by_oid = pg_sys::ClassOidIndexId.into();
        let (column, oid) = (pg_sys::Anum_pg_class_oid as i16, table.oid().into());
        pg_sys::ScanKeyInit(&mut key, column, equal as u16, pg_sys::F_OIDEQ.into(), oid);
        let scan =
            pg_sys::systable_beginscan(catalog, by_oid, true, std::ptr::null_mut(), 1, &mut key);
        let row = pg_sys::systable_getnext(scan);
        assert!(!row.is_null());
        let class = *pg_sys::heap_tuple_get_struct(row);
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, mode);
        class
    }
}

/// `shared_buffers`, in pages.
pub fn cache_size() -> Block {
    // SAFETY: set once, when the server starts.
    unsafe { pg_sys::NBuffers as Block }
}

fn is_autovacuum() -> bool {
    // SAFETY: set once, when the process starts.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_AUTOVAC_WORKER }
}
