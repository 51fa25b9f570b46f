//! Locks of our own, for which no query waits.

use super::{compat, shmem};
use pgrx::pg_sys::{self, Oid};

/// Tells our lock from others on the same object. No column has this number.
const SUB_ID: u16 = 0x7761;
/// Each of the two conflicts with the other, but not with itself.
const MODE: pg_sys::LOCKMODE = pg_sys::ShareLock as pg_sys::LOCKMODE;
const PROBE_MODE: pg_sys::LOCKMODE = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;

fn tag(table: Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        locktag_field1: shmem::database().to_u32(),
        locktag_field2: pg_sys::RelationRelationId.to_u32(),
        locktag_field3: table.to_u32(),
        locktag_field4: SUB_ID,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    }
}

/// Takes the lock until the transaction ends, or until [`release`] if it `outlives_commit`.
pub fn take(table: Oid, outlives_commit: bool) {
    // SAFETY: the tag is whole.
    unsafe { pg_sys::LockAcquire(&tag(table), MODE, outlives_commit, false) };
}

/// Gives back a lock that outlives commits.
pub fn release(table: Oid) {
    // SAFETY: the tag is whole. The server only warns of a lock that we lack.
    unsafe { pg_sys::LockRelease(&tag(table), MODE, true) };
}

/// Takes the cluster's one lock of this number until the transaction ends, unless another has it.
pub fn claim(number: u32) -> bool {
    let tag = pg_sys::LOCKTAG {
        locktag_field1: 0,
        ..tag(number.into())
    };
    // SAFETY: the tag is whole, and this does not wait.
    let result = unsafe { pg_sys::LockAcquire(&tag, pg_sys::ExclusiveLock as _, false, true) };
    result == pg_sys::LockAcquireResult::LOCKACQUIRE_OK
}

/// Whether any session holds the lock.
///
/// Only trying to lock tells: the server's list of a lock's holders leaves out a
/// backend that is between two transactions.
#[cold]
pub fn is_held(table: Oid) -> bool {
    let tag = tag(table);
    // SAFETY: does not wait, and releases only the lock that it got.
    unsafe {
        let result = pg_sys::LockAcquire(&tag, PROBE_MODE, false, true);
        if result == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL {
            return true;
        }
        pg_sys::LockRelease(&tag, PROBE_MODE, false);
    }
    compat::holds_lock(&tag, MODE)
}
