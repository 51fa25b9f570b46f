//! The functions behind `warm_stat_tables` and `warm_stat_indexes`.

use crate::ops::room;
use crate::stats::{self, Counter};
use pgrx::prelude::*;

#[pg_extern]
fn warm_stat_counters(table: pg_sys::Oid) -> Vec<i64> {
    stats::read(table, Counter::WarmUpdates..=Counter::RemovedByVacuum).collect()
}

#[pg_extern]
fn warm_stat_no_gain(table: pg_sys::Oid) -> i64 {
    stats::read(table, Counter::NoGain..=Counter::NoGain).sum()
}

#[pg_extern]
fn warm_stat_toast_kept(table: pg_sys::Oid) -> i64 {
    stats::read(table, Counter::ToastKept..=Counter::ToastKept).sum()
}

#[pg_extern]
fn warm_stat_index_counters(index: pg_sys::Oid) -> Vec<i64> {
    stats::read(index, Counter::Written..=Counter::Stale).collect()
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
