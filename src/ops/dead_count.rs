//! Keeping stale entries in the statistics' count of dead tuples, which autovacuum goes by.
//!
//! The server counts the old version of a WARM update, and takes it off again when a scan prunes
//! it, though its entry stays. So such updates are tallied until VACUUM, and a scan that has
//! pruned puts the count back, as far as the tally reaches. What a scan misses, as when it fails,
//! [ANALYZE](super::analyze) makes up.

use crate::index::TableFacts;
use crate::pg::{Local, Rel, compat, is_in_transaction, lock_may_be_held};
use crate::stats::{self, Tuning, TuningState};
use crate::testing;
use pgrx::pg_sys::Oid;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

/// After an update that may have left a stale entry.
#[inline]
pub fn tally(table: Rel<'_>, facts: &TableFacts) {
    match facts.counters.tuning() {
        Some(state) if !testing::is_disabled("tallies") => {
            _ = state[Tuning::Unswept].fetch_add(1, Relaxed)
        }
        _ => table.add_dead_tuples(1),
    }
}

fn tuning_of(table: Rel<'_>) -> Option<TuningState> {
    let may_map = stats::is_mapped() || is_in_transaction() && !lock_may_be_held();
    TuningState::of(table.oid(), may_map).filter(|_| !testing::is_disabled("tallies"))
}

/// The updates that no VACUUM has cleaned up after.
pub fn unswept(table: Rel<'_>) -> u64 {
    tuning_of(table).map_or(0, |state| state[Tuning::Unswept].load(Relaxed))
}

/// False if the tally may have begun with stale entries in place, as after a restart.
pub fn is_tally_whole(table: Rel<'_>) -> bool {
    tuning_of(table).is_some_and(|state| state[Tuning::Sweeps].load(Relaxed) > 0)
}

/// A VACUUM has swept the indexes. It found so many updates `unswept` when it began, and had to
/// leave so many old versions `unpruned`, committed or not.
pub fn after_vacuum(table: Rel<'_>, facts: &TableFacts, unswept: u64, unpruned: u64) {
    // The table takes a slot, if it has none.
    if let Some(state) = facts.counters.tuning().and_then(|_| tuning_of(table)) {
        state[Tuning::Sweeps].fetch_add(1, Relaxed);
        let swept = unswept.saturating_sub(unpruned);
        state[Tuning::Unswept].update(Relaxed, Relaxed, |n| n.saturating_sub(swept));
        state[Tuning::Restored].store(0, Relaxed);
    }
}

/// What this backend had yet to report when a scan began.
#[derive(Clone, Copy)]
pub struct Before(i64);

impl Before {
    #[inline]
    pub fn scan_of(table: Rel<'_>) -> Self {
        table.find_statistics();
        Self(compat::unreported_dead_tuples(table))
    }

    /// How many versions have been pruned since. This calls no server code.
    #[inline]
    pub fn pruned(self, table: Rel<'_>) -> Option<u64> {
        let pruned = self.0 - compat::unreported_dead_tuples(table);
        (pruned > 0).then_some(pruned as u64)
    }
}

/// Puts back those of the `pruned` versions that may have left an entry. Once the counters are
/// mapped, this raises no error.
pub fn restore(table: Rel<'_>, pruned: u64) {
    if let Some(state) = tuning_of(table) {
        let unswept = state[Tuning::Unswept].load(Relaxed);
        let due = |restored| (unswept.saturating_sub(restored).min(pruned)).min(i32::MAX as u64);
        let restored = state[Tuning::Restored].update(Relaxed, Relaxed, |n| n + due(n));
        table.add_dead_tuples(due(restored) as i32);
    }
}

/// Where a scan of the table itself begins or ends. It has no state of ours, so each call
/// accounts for the time since the last one in this transaction.
pub fn at_table_scan(table: Rel<'_>) {
    type Latest = Cell<Option<((Oid, u32), Before)>>;
    static LATEST: Local<[Latest; 61]> = Local::new([const { Cell::new(None) }; _]);

    let key = (table.oid(), compat::own_local_xid());
    let latest = &LATEST[key.0.to_u32() as usize % LATEST.len()];
    let before = latest.get().filter(|(of, _)| *of == key);
    if let Some(pruned) = before.and_then(|(_, before)| before.pruned(table)) {
        restore(table, pruned);
    }
    latest.set(Some((key, Before::scan_of(table))));
}
