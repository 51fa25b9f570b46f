//! Keeping an index hidden from old snapshots when its files pass to a new one.
//!
//! `ALTER COLUMN TYPE` without a rewrite drops each index of the column, and makes
//! another over the same files. The server forgets `indcheckxmin` on the way.

use crate::catalog::is_warm;
use crate::pg::compat::own_local_xid;
use crate::pg::{Local, Open, Rel, catalog, index_row};
use pgrx::pg_sys::Oid;
use std::cell::RefCell;

/// An index's tablespace, and the number of its files.
type Files = (Oid, Oid);

/// A transaction, and the hidden indexes that it has dropped.
static DROPPED: Local<RefCell<(u32, Vec<Files>)>> = Local::new(RefCell::new((0, Vec::new())));

fn files_of(index: Rel<'_>) -> Files {
    index.class(|class| (class.reltablespace, class.relfilenode))
}

/// A relation is about to be dropped.
pub fn remember(oid: Oid) {
    // No other kind of relation is opened, as that may fail.
    let open = catalog::is_index(oid)
        .then(|| Open::unlocked(oid))
        .flatten();
    if let Some(index) = open.as_ref().map(Open::rel)
        && (index_row::checks_xmin(index) || super::hiding::is_owed_to(oid))
        && Open::unlocked(index_row::table_of(index)).is_some_and(|table| is_warm(table.rel()))
    {
        let (transaction, dropped) = &mut *DROPPED.borrow_mut();
        if std::mem::replace(transaction, own_local_xid()) != own_local_xid() {
            dropped.clear();
        }
        dropped.push(files_of(index));
    }
}

/// A relation has been made, and its rows in the catalogs are not visible yet.
pub fn inherit(oid: Oid) {
    if DROPPED.borrow().0 == own_local_xid()
        && let Some(index) = Open::unlocked(oid)
        && DROPPED.borrow().1.contains(&files_of(index.rel()))
    {
        // The server does this next.
        catalog::show_changes();
        catalog::hide_from_older_snapshots(index.rel());
    }
}
