//! The functions behind `warm_stat_tables`.

use crate::ops::room;
use crate::stats;
use pgrx::prelude::*;

/// The counters of one table, in the order of [`stats::Counter`].
#[pg_extern]
fn warm_stat_counters(table: pg_sys::Oid) -> Vec<i64> {
    stats::read(table).0.map(|count| count as i64).to_vec()
}

/// Has a function of its own, since the length of that array is released.
#[pg_extern]
fn warm_stat_no_gain(table: pg_sys::Oid) -> i64 {
    stats::read(table).1 as i64
}

#[pg_extern]
fn warm_stat_fillfactor(table: pg_sys::Oid) -> Option<i32> {
    room::fillfactor_in_force(table).map(|fillfactor| fillfactor as i32)
}

#[pg_extern]
fn warm_stat_reset() {
    stats::reset();
}
