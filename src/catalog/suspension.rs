//! Making every update of one table an ordinary one, while it changes its access
//! method.
//!
//! The sign is a lock for which no query waits, so the server takes it away
//! when its holder fails or dies. Updaters look for it after each invalidation of
//! the table, and then for as long as they find it.

use crate::pg::{Local, Rel, catalog, object_lock};
use pgrx::pg_sys::Oid;
use std::cell::RefCell;

/// The tables that this backend has suspended, and whose updaters all know it.
static IN_FORCE: Local<RefCell<Vec<Oid>>> = Local::new(RefCell::new(Vec::new()));

const EVERY_TABLE: Oid = Oid::INVALID;

fn announce(table: Rel<'_>, outlives_commit: bool) {
    object_lock::take(table.oid(), outlives_commit);
    catalog::invalidate(table);
}

/// Suspends the cheap path until this transaction ends, or the current
/// subtransaction is rolled back.
pub fn suspend_in_transaction(table: Rel<'_>) {
    announce(table, false);
}

/// The same for every table of the database, those yet to be made included.
pub fn suspend_all_in_transaction() {
    object_lock::take(EVERY_TABLE, false);
    catalog::invalidate_every_relation();
}

/// Whether any session has suspended the table's cheap path.
pub fn is_suspended(table: Oid) -> bool {
    object_lock::is_held(table) || object_lock::is_held(EVERY_TABLE)
}

/// Whether this backend knows that no update of the table can be a WARM one.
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
        crate::pg::unless_aborting(|| object_lock::release(self.0));
    }
}
