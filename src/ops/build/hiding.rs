//! Hiding an index from the snapshots that see versions which its build has left out.
//!
//! The server does that only for a new index, and only if the index's access method passes the
//! word on, which many parallel builds don't. So we keep a list. It is settled once the build is
//! over: before the next statement runs or is planned on a warm table, and before the commit.

use super::superseded::leaves_out_older;
use crate::ops::cache;
use crate::pg::compat::own_local_xid;
use crate::pg::{
    self, Fate, Growing, Horizon, Local, Open, Rel, catalog, index_row, innermost_xid, is_own,
    unsettled_blocks,
};
use pgrx::pg_sys::Oid;
use std::cell::RefCell;
use warm_format::Xid;

#[derive(Clone, Copy)]
enum Due {
    /// It must be hidden, for as long as it was if it was.
    Hidden,
    /// It must be hidden from every snapshot that is older than this transaction.
    HiddenAnew,
}

#[derive(Clone, Copy)]
struct Build {
    index: Oid,
    /// The subtransaction, whose rollback takes the build's locks too.
    by: Xid,
    due: Due,
}

/// A transaction, and its builds. They stay listed until it ends, since a rollback to a savepoint
/// may undo the hiding and not the build.
static OWED: Local<RefCell<(u32, Growing<Build>)>> = Local::new(RefCell::new((0, Growing::new())));

/// A build has met superseded versions. It `has_left_out` some that a rebuild should have kept.
pub fn after_build(table: Rel<'_>, index: Rel<'_>, has_left_out: bool) {
    let is_valid = || (cache::facts(table).index(index.oid())).is_some_and(|facts| facts.is_valid);
    let due = if has_left_out {
        Due::HiddenAnew
    } else if !catalog::is_being_rebuilt(index) || index_row::checks_xmin(index) || !is_valid() {
        Due::Hidden
    } else {
        return;
    };
    if !is_owed() {
        *OWED.borrow_mut() = (own_local_xid(), Growing::new());
        pg::before_commit(settle);
    }
    let (index, by) = (index.oid(), innermost_xid());
    OWED.borrow_mut().1.push(Build { index, by, due });
}

/// The workers of a parallel build can't tell us what they meet, so its leader looks.
pub fn before_parallel_scan(table: Rel<'_>) {
    if !table.is_locked_against_writers() {
        return;
    }
    for facts in &cache::facts(table).indexes {
        if let Some(open) = Open::unlocked(facts.oid).filter(|open| open.rel().is_open_elsewhere())
            && let (index, is_rebuilt) = (open.rel(), catalog::is_being_rebuilt(open.rel()))
            && (is_rebuilt || index.is_new())
            && has_superseded_versions(table)
        {
            after_build(table, index, is_rebuilt && leaves_out_older(facts, index));
        }
    }
}

/// Whether some snapshot may see a version that does not end its chain.
fn has_superseded_versions(table: Rel<'_>) -> bool {
    let horizon = Horizon::fixed(table);
    unsettled_blocks(table).any(|block| {
        let pinned = table.pin(block);
        let lock = pinned.share();
        let fate = |version| horizon.fate(&lock, block, version);
        lock.page().versions().any(|version| {
            version.is_hot_updated() && matches!(fate(version), Fate::Deleting | Fate::RecentlyDead)
        })
    })
}

/// Whether this transaction has a list. This calls no server code.
#[inline]
pub fn is_owed() -> bool {
    OWED.borrow().0 == own_local_xid()
}

/// The builds of this transaction that have not been rolled back.
fn builds() -> impl Iterator<Item = Build> {
    let listed = (0..).map_while(|at| OWED.borrow().1.get(at).copied().filter(|_| is_owed()));
    listed.filter(|build| is_own(build.by))
}

pub fn is_owed_to(index: Oid) -> bool {
    builds().any(|build| build.index == index)
}

/// Hides the listed indexes that are not hidden yet. One whose own code is running a query, as the
/// table's owner, is still being built.
pub fn settle() {
    for Build { index, due, .. } in builds().filter(|_| !pg::is_in_parallel_mode()) {
        let open = Open::unlocked(index);
        if let Some(index) = open.as_ref().map(Open::rel)
            && !(index.is_open_elsewhere() && pg::is_restricted())
            && !match due {
                Due::Hidden => index_row::checks_xmin(index),
                Due::HiddenAnew => catalog::is_newly_hidden(index),
            }
        {
            pg::with_latest(|| catalog::hide_from_older_snapshots(index));
            catalog::show_changes();
        }
    }
}
