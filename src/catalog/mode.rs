//! The restricted mode, for when some updater, scan or VACUUM may not heed our signals.
//!
//! Everything is read rightly, and updates are ordinary. VACUUM leaves stale entries and notes,
//! unless it holds the table's exclusive lock.

use super::Format;
use crate::pg::compat::vacuum::has_bitmap_scan_fix;
use crate::pg::{Local, Rel, shmem};
use crate::{signals, testing};
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// Other sessions may run an older library. That links versions, and its VACUUM frees notes:
    /// 0.1.0's after outwaiting the scans, 0.2.0's after a warning in its own shared memory.
    OldFormat,
    /// Its bitmap scans may answer from the visibility map alone.
    OldServer,
    NoSharedMemory,
}

impl Restriction {
    /// Why, and what ends it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::OldFormat => "the database needs ALTER EXTENSION warm_am UPDATE",
            Self::OldServer => "the server needs an update to 15.13, 16.9, 17.5 or later",
            Self::NoSharedMemory => "the server had no shared memory to spare, and needs a restart",
        }
    }
}

/// What restricts a locked table, or would restrict a heap one. No buffer may be locked.
pub fn restriction(table: Rel<'_>) -> Option<Restriction> {
    let format = Format::of(table);
    let found = if format.is_some_and(|format| format != Format::NEWEST) {
        Restriction::OldFormat
    } else if !has_bitmap_scan_fix() {
        Restriction::OldServer
    } else if signals::of(table.oid()).is_none() || testing::is_mode("no_signals") {
        Restriction::NoSharedMemory
    } else {
        return None;
    };
    if format.is_some() && is_first_to_meet(found) {
        pgrx::log!(
            "warm_am: updates are ordinary, and VACUUM leaves stale entries, because {}",
            found.reason()
        );
    }
    Some(found)
}

/// True once for each database while the server runs. Without shared memory, once in each process.
fn is_first_to_meet(restriction: Restriction) -> bool {
    static HAS_MET: Local<Cell<bool>> = Local::new(Cell::new(false));
    let ours = u64::from(shmem::database().to_u32()) << 2 | restriction as u64;
    let claim = |slot: &AtomicU64| match slot.compare_exchange(0, ours, Relaxed, Relaxed) {
        Ok(_) => Some(true),
        Err(other) => (other == ours).then_some(false),
    };
    !HAS_MET.replace(true)
        && shmem::fixed_words(c"warm_am restrictions 64", 64)
            .and_then(|slots| slots.iter().find_map(claim))
            .unwrap_or(true)
}
