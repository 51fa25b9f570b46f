//! Keeping stale entries in the statistics' count of dead tuples, which autovacuum goes by.
//!
//! The server counts the old version of a WARM update, and takes it off again when a scan prunes
//! it, though its entry stays. So each such update leaves a credit, and a scan that has pruned
//! uses credits to put the count back. A HOT update leaves none.

#![deny(unsafe_code)]

use super::cache;
use crate::index::facts::TableFacts;
use crate::pg::buffer::lock_may_be_held;
use crate::pg::relation::Rel;
use crate::pg::{compat, is_in_transaction};
use crate::stats::{self, Counter};

/// After an update that may have left a stale entry.
#[inline]
pub fn credit(table: Rel<'_>, facts: &TableFacts) {
    if !facts.counters.add(Counter::Credits, 1) {
        table.add_dead_tuples(1);
    }
}

/// What this backend had yet to report when a scan began.
#[derive(Clone, Copy)]
pub struct Before(i64);

impl Before {
    #[inline]
    pub fn scan_of(table: Rel<'_>) -> Self {
        Self(compat::unreported_dead_tuples(table))
    }

    /// How many versions have been pruned since. This calls no server code.
    #[inline]
    pub fn pruned(self, table: Rel<'_>) -> Option<u64> {
        let pruned = self.0 - compat::unreported_dead_tuples(table);
        (pruned > 0).then_some(pruned as u64)
    }
}

/// Puts back as many of the `pruned` versions as there are credits for.
pub fn restore(table: Rel<'_>, pruned: u64) {
    let may_map = is_in_transaction() && !lock_may_be_held();
    let taken = stats::lower(table.oid(), Counter::Credits, may_map, |credits| {
        credits.saturating_sub(pruned.min(i32::MAX as u64))
    });
    table.add_dead_tuples(taken as i32);
}

/// A scan of the table itself has no state of ours, so those of one table share theirs.
pub fn at_table_scan(table: Rel<'_>, is_beginning: bool) {
    if let Some(facts) = cache::cached(table.oid()) {
        if let Some(pruned) = facts
            .dead_before_scan
            .get()
            .and_then(|n| Before(n).pruned(table))
        {
            restore(table, pruned);
        }
        (facts.dead_before_scan).set(is_beginning.then(|| Before::scan_of(table).0));
    }
}

/// VACUUM has left so many `dead` versions. No other will be pruned.
pub fn after_vacuum(table: Rel<'_>, dead: u64) {
    stats::lower(table.oid(), Counter::Credits, true, |credits| {
        credits.min(dead)
    });
}
