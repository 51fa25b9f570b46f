//! Waiting until the scans that are now running on a table have ended.

use super::compat;
use super::relation::Rel;
use super::visibility::{follows, next_xid};
use pgrx::pg_sys;
use std::time::{Duration, Instant};

/// Whether every scan of `table` that is running now ends within `patience`.
///
/// A scan holds a lock on the table and a snapshot. So it has ended once its
/// transaction has, or holds no snapshot, or only snapshots taken since.
pub fn outwait_scans(table: Rel<'_>, patience: Duration) -> bool {
    let (now, mut lockers) = (next_xid(), lockers_of(table));
    let deadline = Instant::now() + patience;
    let mut pause = Duration::from_micros(500);
    loop {
        lockers.retain(|&locker| compat::xmin_of(locker).is_some_and(|xmin| !follows(xmin, now)));
        if lockers.is_empty() || Instant::now() >= deadline {
            return lockers.is_empty();
        }
        super::check_for_interrupts();
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

/// The other transactions that hold any lock on `table`.
pub fn lockers_of(table: Rel<'_>) -> Vec<pg_sys::VirtualTransactionId> {
    lockers_against(table, pg_sys::AccessExclusiveLock)
}

/// The other transactions whose locks on `table` conflict with `mode`.
pub fn lockers_against(table: Rel<'_>, mode: u32) -> Vec<pg_sys::VirtualTransactionId> {
    let mut count = 0;
    // SAFETY: the tag names the table, and the server returns `count` ids.
    unsafe {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: pg_sys::MyDatabaseId.to_u32(),
            locktag_field2: table.oid().to_u32(),
            locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
            ..Default::default()
        };
        let ids = pg_sys::GetLockConflicts(&tag, mode as pg_sys::LOCKMODE, &mut count);
        std::slice::from_raw_parts(ids, count as usize).to_vec()
    }
}
