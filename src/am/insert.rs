//! Inserts are heap's. They only arm the indexes, for the uniqueness checks
//! that follow.

use super::arming::ensure_armed;
use super::heap;
use pgrx::pg_sys::{BulkInsertStateData, CommandId, Relation, TupleTableSlot};
use std::ffi::c_int;

pub unsafe extern "C-unwind" fn one(
    table: Relation,
    slot: *mut TupleTableSlot,
    command: CommandId,
    options: c_int,
    bulk: *mut BulkInsertStateData,
) {
    // SAFETY: the server's own arguments, in a frame with nothing to drop.
    unsafe {
        heap!(tuple_insert)(table, slot, command, options, bulk);
        ensure_armed(table);
    }
}

pub unsafe extern "C-unwind" fn speculative(
    table: Relation,
    slot: *mut TupleTableSlot,
    command: CommandId,
    options: c_int,
    bulk: *mut BulkInsertStateData,
    token: u32,
) {
    // SAFETY: the server's own arguments, in a frame with nothing to drop.
    unsafe {
        heap!(tuple_insert_speculative)(table, slot, command, options, bulk, token);
        ensure_armed(table);
    }
}

pub unsafe extern "C-unwind" fn many(
    table: Relation,
    slots: *mut *mut TupleTableSlot,
    count: c_int,
    command: CommandId,
    options: c_int,
    bulk: *mut BulkInsertStateData,
) {
    // SAFETY: the server's own arguments, in a frame with nothing to drop.
    unsafe {
        heap!(multi_insert)(table, slots, count, command, options, bulk);
        ensure_armed(table);
    }
}
