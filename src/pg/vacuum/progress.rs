//! Reporting progress to the server's views.

use crate::pg::Rel;
use crate::pg::compat::vacuum::PROGRESS_IN_BYTES;
use pgrx::pg_sys;
use warm_format::Block;

/// This backend's row in `pg_stat_progress_vacuum`.
pub struct Progress;

/// The view's phases.
#[derive(Clone, Copy)]
pub enum Phase {
    ScanningHeap = 1,
    VacuumingIndexes,
    VacuumingHeap,
    CleaningUpIndexes,
}

impl Progress {
    pub fn start(table: Rel<'_>, memory_limit: usize) -> Self {
        let command = pg_sys::ProgressCommandType::PROGRESS_COMMAND_VACUUM;
        // SAFETY: writes this backend's own status.
        unsafe { pg_sys::pgstat_progress_start_command(command, table.oid()) };
        set_progress(1, table.blocks() as usize);
        set_progress(5, memory_limit / if PROGRESS_IN_BYTES { 1 } else { 6 });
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
        PROGRESS_IN_BYTES.then(|| set_progress(6, bytes));
        set_progress(6 + u32::from(PROGRESS_IN_BYTES), dead_pointers);
    }

    /// Older views show neither.
    pub fn indexes(&self, done: usize, total: usize) {
        set_progress(8, total);
        set_progress(9, done);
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
    unsafe { crate::pg::unguarded::pgstat_progress_update_param(counter as i32, value as i64) }
}

/// Runs `rollback`, which would end the report of the command that is running.
pub fn keeping_progress(rollback: impl FnOnce()) {
    // SAFETY: a backend has its own status, which only it writes.
    let (command, target, counters) = unsafe {
        let own = &*pg_sys::MyBEEntry;
        (
            own.st_progress_command,
            own.st_progress_command_target,
            own.st_progress_param,
        )
    };
    rollback();
    // SAFETY: the same.
    unsafe { pg_sys::pgstat_progress_start_command(command, target) };
    (0..)
        .zip(counters)
        .for_each(|(at, value)| set_progress(at, value as usize));
}
