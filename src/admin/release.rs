//! `warm_release`: a warm table without notes is a sound heap table.
//!
//! The cheap path is suspended, so that no new note appears, and VACUUM's work
//! removes the old ones. An entry goes only after pruning has logged a conflict for
//! the versions that needed it, and the exclusive lock ends the scans that may
//! still hold it. So standbys need nothing more.
//!
//! A restricted table's VACUUM removes notes only under the exclusive lock, so that is taken for it.

use super::family::Family;
use super::server::{
    Patience, Procedure, Transaction, Wait, after_ended_transactions, duration_of, locks_within,
    method_of, require_writable, required, set_method, snapshots_have_reached, vacuum, warm_method,
    within_lock_timeout,
};
use super::{announce, blockers};
use crate::catalog::restriction;
use crate::catalog::suspension::Suspension;
use crate::ops::cache;
use crate::pg::compat::update_indexes;
use crate::pg::{Open, Rel, has_note, lockers_against, notices};
use crate::testing;
use pgrx::pg_sys::{
    AccessExclusiveLock, AccessShareLock, HEAP_TABLE_AM_OID, Oid, ShareLock,
    ShareUpdateExclusiveLock,
};
use pgrx::prelude::*;
use std::time::Duration;
use warm_format::{Mask, Xid};

/// A pass skips a page that somebody has pinned at that moment. So a table gets
/// this many that no old snapshot hinders, however long they take.
const FAIR_PASSES: usize = 3;
const SHORTEST_LOCK_WAIT: Duration = Duration::from_secs(1);

#[pg_extern]
fn warm_release(relation: Option<Oid>, max_wait: Option<Interval>, call: pg_sys::FunctionCallInfo) {
    let family = Family {
        root: required(relation, "relation"),
        method: warm_method(),
        method_name: "warm",
    };
    let max_wait = duration_of(max_wait, "max_wait");
    require_writable(c"warm_release()");
    // Bad input is refused before anything is committed.
    family.verify(&family.lock(AccessShareLock), "heap");
    let release = Release {
        // SAFETY: this is the running call.
        procedure: unsafe { Procedure::begin(call, "warm_release()") },
        family,
        max_wait,
    };
    let _notices = notices::begin("warm_release");
    // Commits the caller's work, so that a step's locks are the only ones we hold.
    release.procedure.step(|| ());

    let suspensions = release.suspend();
    testing::reach("release_after_suspend");
    let settled_at = release.procedure.step(after_ended_transactions);
    for suspension in &suspensions {
        release.remove_notes(suspension.table(), settled_at);
    }
    release.procedure.step(|| release.convert());
}

struct Release {
    procedure: Procedure,
    family: Family,
    max_wait: Duration,
}

impl Release {
    /// Returns once no update of the family can leave a note.
    fn suspend(&self) -> Vec<Suspension> {
        let suspensions: Vec<_> = self.procedure.step(|| {
            let family = self.family.lock(AccessShareLock);
            let tables = family.iter().filter(|table| !table.is_partitioned());
            tables.map(|table| Suspension::begin(table.rel())).collect()
        });
        for suspension in &suspensions {
            // Under VACUUM's lock, no autovacuum is among the writers.
            let writers = self.with_table(suspension.table(), ShareUpdateExclusiveLock, |table| {
                (table.to_string(), lockers(table, ShareLock))
            });
            if let Some((name, writers)) = writers {
                outwait(&name, writers, self.max_wait);
                suspension.confirm();
            }
        }
        suspensions
    }

    /// Every WARM update of the table was made by a transaction before `settled_at`.
    fn remove_notes(&self, oid: Oid, settled_at: Xid) {
        let is_unhindered = || {
            let reached = |table: Rel<'_>| snapshots_have_reached(table, settled_at);
            self.with_table(oid, AccessShareLock, reached) != Some(false)
        };
        let (mut patience, mut fair_passes, mut is_exclusive) = (None, 0, false);
        loop {
            let is_fair = is_unhindered();
            let unclean = self.with_table(oid, ShareUpdateExclusiveLock, |table| {
                if has_notes(table) {
                    is_exclusive = restriction(table).is_some();
                    if is_exclusive {
                        self.lock_exclusively(&Family {
                            root: oid,
                            ..self.family
                        });
                    }
                    vacuum(table);
                }
                let is_clean = !has_notes(table) && (is_fair || !hides_older_keys(table));
                (!is_clean).then(|| (table.to_string(), lockers(table, AccessExclusiveLock)))
            });
            let Some((name, users)) = unclean.flatten() else {
                return;
            };
            let patience = patience
                .get_or_insert_with(|| Patience::new(self.max_wait, Wait::ReleaseSnapshots));
            patience.wait =
                [Wait::ReleaseSnapshots, Wait::ReleaseTransactions][usize::from(is_fair)];
            if is_fair {
                fair_passes += 1;
                if fair_passes >= FAIR_PASSES && (is_exclusive || patience.is_spent()) {
                    blockers::refuse_for_notes(&name, &users);
                }
                // One of them may have a cursor on a page, or in an index.
                patience.wait_until(|| {
                    mention_users(&name);
                    users.iter().all(|user| user.has_ended())
                });
                patience.pause();
            } else if patience.is_spent() && !is_unhindered() {
                blockers::refuse_for_snapshots(&name, settled_at);
            } else {
                let line = || "waiting for the snapshots that need stale entries".to_owned();
                patience.wait_until(|| is_unhindered() || (notices::tell(line), false).1);
            }
        }
    }

    /// A request for the exclusive lock stops every query behind it. So it is made
    /// after the transactions that were using the tables have ended, and it too
    /// waits only so long.
    fn lock_exclusively(&self, family: &Family) {
        outwait_users(family, self.max_wait);
        testing::reach("release_before_lock");
        let lock = || drop(family.lock(AccessExclusiveLock));
        if !locks_within(self.max_wait.max(SHORTEST_LOCK_WAIT), lock) {
            // The queries that stood behind our request are not to blame.
            let name = outwait_users(family, Duration::from_millis(200));
            blockers::refuse_for_locks(&name, &[]);
        }
    }

    fn convert(&self) {
        self.lock_exclusively(&self.family);
        for table in self.family.lock(AccessExclusiveLock) {
            if !table.is_partitioned() {
                if has_notes(table.rel()) {
                    blockers::refuse_for_newcomer(&table.rel().to_string());
                }
                set_method(table.rel(), HEAP_TABLE_AM_OID);
            } else if method_of(table.rel().oid()) == self.family.method {
                set_method(table.rel(), Oid::INVALID);
            } else {
                continue;
            }
            announce::log("released", &table);
        }
    }

    /// A step on one table; `None` if it has been dropped or is warm no longer.
    fn with_table<R>(&self, oid: Oid, mode: u32, work: impl FnOnce(Rel<'_>) -> R) -> Option<R> {
        self.procedure.step(|| {
            self.family
                .lock_member(oid, mode)
                .map(|table| work(table.rel()))
        })
    }
}

/// Returns the name of the family's root.
fn outwait_users(family: &Family, limit: Duration) -> String {
    let family = family.lock(ShareUpdateExclusiveLock);
    for table in family.iter().map(Open::rel) {
        outwait(
            &table.to_string(),
            lockers(table, AccessExclusiveLock),
            limit,
        );
    }
    family[0].rel().to_string()
}

fn outwait(table: &str, mut transactions: Vec<Transaction>, limit: Duration) {
    let have_ended = || {
        mention_users(table);
        transactions.retain(|transaction| !transaction.has_ended());
        transactions.is_empty()
    };
    if !Patience::new(within_lock_timeout(limit), Wait::ReleaseTransactions).wait_until(have_ended)
    {
        blockers::refuse_for_locks(table, &transactions);
    }
}

fn mention_users(table: &str) {
    notices::tell(|| format!("waiting for the transactions that use \"{table}\""));
}

fn lockers(table: Rel<'_>, mode: u32) -> Vec<Transaction> {
    let lockers = lockers_against(table, mode);
    lockers.into_iter().map(Transaction).collect()
}

fn has_notes(table: Rel<'_>) -> bool {
    has_note(table, Mask::ALL)
}

/// A change of a BRIN column leaves no note. A heap that has no such chains of its
/// own would leave their older versions out of a new summary.
fn hides_older_keys(table: Rel<'_>) -> bool {
    let indexes = &cache::facts(table).indexes;
    update_indexes::SUMMARIZING.is_none() && indexes.iter().any(|index| index.kind.summarises())
}
