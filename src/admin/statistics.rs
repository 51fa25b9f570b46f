//! The functions behind `warm_stat_tables` and `warm_stat_indexes`.

use crate::ops::room;
use crate::stats::{self, Sheet};
use pgrx::prelude::*;

/// The counters of one table, in the order of [`stats::Counter`].
#[pg_extern]
fn warm_stat_counters(table: pg_sys::Oid) -> Vec<i64> {
    let counts = stats::read::<{ Sheet::First.shown() }>(table, Sheet::First);
    counts.map(|count| count as i64).to_vec()
}

/// Has a function of its own, since the length of that array is released.
#[pg_extern]
fn warm_stat_no_gain(table: pg_sys::Oid) -> i64 {
    let [no_gain] = stats::read(table, Sheet::Second);
    no_gain as i64
}

#[pg_extern]
fn warm_stat_index_counters(index: pg_sys::Oid) -> Vec<i64> {
    stats::of_index(index).map(|count| count as i64).to_vec()
}

#[pg_extern]
fn warm_stat_since() -> Option<TimestampWithTimeZone> {
    stats::since()?.try_into().ok()
}

#[pg_extern]
fn warm_stat_fillfactor(table: pg_sys::Oid) -> Option<i32> {
    room::fillfactor_in_force(table).map(|fillfactor| fillfactor as i32)
}

#[pg_extern]
fn warm_stat_reset() {
    stats::reset();
}
