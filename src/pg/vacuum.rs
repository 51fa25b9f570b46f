//! The server's parts of VACUUM: its pass over the table, and its index routines.

use super::buffer::{Locked, Pinned, Share, Strategy, buffer_holding};
use super::compat;
use super::memory::Context;
use super::relation::Rel;
use crate::chain::page::Pointer;
use crate::chain::{Block, Offset, Tid};
use crate::index::page::{IndexPage, Key};
use pgrx::pg_sys::{self, VacOptValue};
use pgrx::{PgLogLevel, pg_guard};
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::time::Duration;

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

    /// Whether a page that had `then` as its LSN, and has `now`, has seen no promotion.
    /// On a busy table, only a suspension of the cheap path can tell.
    #[inline]
    pub fn is_unpromoted(&self, then: u64, now: u64) -> bool {
        then == now || super::suspension::is_in_force(self.table.oid())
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

    fn index_info(&self, index: Rel<'_>) -> pg_sys::IndexVacuumInfo {
        let mut info = pg_sys::IndexVacuumInfo {
            index: index.raw(),
            estimated_count: true,
            message_level: pg_sys::DEBUG2 as i32,
            num_heap_tuples: self.table.class(|class| class.reltuples).into(),
            strategy: self.strategy.0,
            ..Default::default()
        };
        compat::set_vacuumed_table(&mut info, self.table);
        info
    }

    /// Has `index` delete the entries for which `goes` is true. A btree or hash
    /// index asks under the lock of the entry's page, and deletes before unlocking.
    pub fn bulk_delete(
        &self,
        index: Rel<'_>,
        stats: &mut IndexStats,
        mut goes: impl FnMut(Candidate<'_>) -> bool,
    ) {
        let mut info = self.index_info(index);
        let mut asker = Asker {
            goes: &mut goes,
            cursor: Cursor {
                is_btree: index.class(|class| class.relam) == pg_sys::BTREE_AM_OID,
                buffer: 0,
                offset: 0,
            },
        };
        // SAFETY: the index is locked, and `asker` outlives the call.
        stats.0 = unsafe {
            pg_sys::index_bulk_delete(&mut info, stats.0, Some(ask), (&raw mut asker).cast())
        };
    }

    /// Ends the work on `index`, and records its size.
    pub fn finish_index(
        &self,
        index: Rel<'_>,
        stats: IndexStats,
    ) -> Option<pg_sys::IndexBulkDeleteResult> {
        let mut info = self.index_info(index);
        // SAFETY: the index is locked; the result is null or valid.
        let result = unsafe { *pg_sys::index_vacuum_cleanup(&mut info, stats.0).as_ref()? };
        if !result.estimated_count {
            let size = pg_sys::FormData_pg_class {
                relpages: result.num_pages as i32,
                reltuples: result.num_index_tuples as f32,
                ..Default::default()
            };
            compat::update_size(index, &size);
        }
        Some(result)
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

/// What an index's vacuum routines carry from call to call.
pub struct IndexStats(*mut pg_sys::IndexBulkDeleteResult);

impl IndexStats {
    pub const NONE: Self = Self(std::ptr::null_mut());
}

struct Asker<'a> {
    goes: &'a mut dyn FnMut(Candidate<'_>) -> bool,
    cursor: Cursor,
}

/// Where the last entry was found; the next is nearly always beside it.
struct Cursor {
    is_btree: bool,
    buffer: pg_sys::Buffer,
    offset: Offset,
}

/// An entry that an index offers for deletion.
pub struct Candidate<'a> {
    pub tid: Tid,
    address: usize,
    cursor: &'a mut Cursor,
}

impl Candidate<'_> {
    /// Shows `look` the btree or hash page of this entry, if it is the first asked
    /// about there.
    #[inline]
    pub fn on_new_page(&mut self, look: impl FnOnce(IndexPage<'_>)) {
        let last = self.cursor.buffer;
        if buffer_holding(self.address, last) != Some(last) {
            self.cursor.offset = 0;
            self.with_page(|page, _, _| look(page));
        }
    }

    /// Shows `look` the key of a btree or hash entry, and its page.
    ///
    /// The callback is told only the address, but by a pointer into the entry
    /// itself, on its locked page. `None` if a server should ever pass a copy.
    #[inline]
    pub fn with_key<R>(&mut self, look: impl FnOnce(Key<'_>, &Pinned) -> R) -> Option<R> {
        let address = self.address;
        self.with_page(|page, pinned, offset| {
            let at = |offset| page.item(offset).filter(|item| item.holds(address));
            let item = at(*offset + 1)
                .or_else(|| (*offset..=*page.offsets().end()).find_map(at))
                .or_else(|| page.offsets().find_map(at))?;
            *offset = item.offset;
            Some(look(item.key, pinned))
        })?
    }

    #[inline]
    fn with_page<R>(
        &mut self,
        look: impl FnOnce(IndexPage<'_>, &Pinned, &mut Offset) -> R,
    ) -> Option<R> {
        let cursor = &mut *self.cursor;
        cursor.buffer = buffer_holding(self.address, cursor.buffer)?;
        // SAFETY: the index has the page pinned and locked during the callback.
        let pinned = unsafe { Pinned::borrow(cursor.buffer) };
        // SAFETY: as above.
        let lock: ManuallyDrop<Locked<'_, Share>> =
            ManuallyDrop::new(unsafe { pinned.already_locked() });
        let page = if cursor.is_btree {
            IndexPage::btree(lock.bytes())
        } else {
            IndexPage::hash(lock.bytes())
        };
        Some(look(page, &pinned, &mut cursor.offset))
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn ask(tid: pg_sys::ItemPointer, asker: *mut c_void) -> bool {
    // SAFETY: the state is the `Asker` of `bulk_delete`.
    let (asker, address, tid) =
        unsafe { (&mut *asker.cast::<Asker<'_>>(), tid.addr(), (*tid).into()) };
    (asker.goes)(Candidate {
        tid,
        address,
        cursor: &mut asker.cursor,
    })
}

/// This backend's row in `pg_stat_progress_vacuum`.
pub struct Progress;

/// The view's phases.
#[derive(Clone, Copy)]
pub enum Phase {
    ScanningHeap = 1,
    VacuumingIndexes = 2,
    VacuumingHeap = 3,
    CleaningUpIndexes = 4,
}

impl Progress {
    pub fn start(table: Rel<'_>, memory_limit: usize) -> Self {
        // SAFETY: writes this backend's own status.
        unsafe {
            pg_sys::pgstat_progress_start_command(
                pg_sys::ProgressCommandType::PROGRESS_COMMAND_VACUUM,
                table.oid(),
            )
        };
        set_progress(1, table.blocks() as usize);
        set_progress(
            5,
            if compat::PROGRESS_IN_BYTES {
                memory_limit
            } else {
                memory_limit / 6
            },
        );
        Self
    }

    pub fn phase(&self, phase: Phase) {
        set_progress(0, phase as usize);
    }

    pub fn scanned(&self, blocks: Block) {
        set_progress(2, blocks as usize);
    }

    pub fn vacuumed(&self, blocks: Block) {
        set_progress(3, blocks as usize);
    }

    pub fn rounds(&self, rounds: usize) {
        set_progress(4, rounds);
    }

    pub fn collected(&self, dead_pointers: usize, bytes: usize) {
        if compat::PROGRESS_IN_BYTES {
            set_progress(6, bytes);
            set_progress(7, dead_pointers);
        } else {
            set_progress(6, dead_pointers);
        }
    }

    pub fn indexes(&self, done: usize, total: usize) {
        if compat::PROGRESS_IN_BYTES {
            set_progress(8, total);
            set_progress(9, done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        // SAFETY: writes this backend's own status.
        unsafe { pg_sys::pgstat_progress_end_command() }
    }
}

/// Sets one of the twenty counters behind the progress views.
pub fn set_progress(counter: u32, value: usize) {
    assert!(counter < 20);
    // SAFETY: the counter exists.
    unsafe { pg_sys::pgstat_progress_update_param(counter as i32, value as i64) }
}
