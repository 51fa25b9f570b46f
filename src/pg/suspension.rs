//! Making every update of one table an ordinary one, while it changes its access
//! method.
//!
//! The sign is a lock for which no query waits, so the server takes it away
//! when its holder fails or dies. Updaters look for it after each invalidation of
//! the table, and then for as long as they find it.

use super::compat;
use super::local::Local;
use super::relation::Rel;
use pgrx::pg_sys::{self, Oid};
use std::cell::RefCell;

/// Tells our lock from others on the same object. No column has this number.
const SUB_ID: u16 = 0x7761;
/// Each of the two conflicts with the other, but not with itself.
const MODE: pg_sys::LOCKMODE = pg_sys::ShareLock as pg_sys::LOCKMODE;
const PROBE_MODE: pg_sys::LOCKMODE = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;

/// The tables that this backend has suspended, and whose updaters all know it.
static IN_FORCE: Local<RefCell<Vec<Oid>>> = Local::new(RefCell::new(Vec::new()));

fn tag(table: Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        locktag_field1: super::shmem::database().to_u32(),
        locktag_field2: pg_sys::RelationRelationId.to_u32(),
        locktag_field3: table.to_u32(),
        locktag_field4: SUB_ID,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    }
}

fn announce(table: Rel<'_>, outlives_commit: bool) {
    // SAFETY: the tag is whole, and the table is open.
    unsafe {
        pg_sys::LockAcquire(&tag(table.oid()), MODE, outlives_commit, false);
        pg_sys::CacheInvalidateRelcache(table.raw());
    }
}

/// Suspends the cheap path until this transaction ends, or the current
/// subtransaction is rolled back.
pub fn suspend_in_transaction(table: Rel<'_>) {
    announce(table, false);
}

/// Whether any session has suspended the table's cheap path.
///
/// Only trying to lock tells: the server's list of a lock's holders leaves out a
/// backend that is between two transactions.
#[cold]
pub fn is_suspended(table: Oid) -> bool {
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

/// Whether this backend knows that no update of the table can be promoted.
pub fn is_in_force(table: Oid) -> bool {
    IN_FORCE.borrow().contains(&table)
}

/// A suspension that lasts across commits. Others learn of it at the next one.
///
/// An error must abort the whole transaction, which is what ends the lock then.
pub struct Suspension(Oid);

impl Suspension {
    pub fn begin(table: Rel<'_>) -> Self {
        announce(table, true);
        Self(table.oid())
    }

    pub fn table(&self) -> Oid {
        self.0
    }

    /// To be called once the suspension is committed, and the transactions that
    /// then held a writer's lock have ended. Later ones have seen the invalidation.
    pub fn confirm(&self) {
        IN_FORCE.borrow_mut().push(self.0);
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        IN_FORCE.borrow_mut().retain(|&table| table != self.0);
        if !std::thread::panicking() {
            // SAFETY: gives back the lock that `begin` took.
            unsafe { pg_sys::LockRelease(&tag(self.0), MODE, true) };
        }
    }
}
