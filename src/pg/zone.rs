//! The time zone named `UTC`, which a session can redefine: on 18 with
//! `SET TIME ZONE 'UTC+3'`, and on any version with a file of abbreviations.

use super::{Scratch, list_cells, names_utc, text_of};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, Node, NodeTag, Oid};
use std::ffi::c_void;

/// Whether this session's `UTC` is the true one, in winter and in summer.
pub fn utc_is_true(_: &Scratch) -> bool {
    const HALF_A_YEAR: i64 = 182 * 86_400_000_000;
    let convert = pg_sys::F_TIMEZONE_TEXT_TIMESTAMPTZ.into();
    // SAFETY: the function takes a name and an instant, and returns a time by value.
    unsafe {
        let name = pg_sys::cstring_to_text(c"UTC".as_ptr()).into();
        let in_utc = |instant| pg_sys::OidFunctionCall2Coll(convert, Oid::INVALID, name, instant);
        ([0, HALF_A_YEAR].map(Datum::from).into_iter()).all(|instant| in_utc(instant) == instant)
    }
}

/// Replaces the zone of each `AT TIME ZONE 'UTC'` with an offset of zero.
///
/// # Safety
/// `tree` must be null or our own copy, allocated in the current context.
pub unsafe fn pin_utc(tree: *mut Node) {
    // SAFETY: the caller's promise.
    unsafe { pin(tree, std::ptr::null_mut()) };
}

#[pg_guard]
unsafe extern "C-unwind" fn pin(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: the walker hands us null or valid nodes, whose tags give their types.
    // The two functions of each pair differ only in their first argument.
    unsafe {
        if pgrx::is_a(node, NodeTag::T_FuncExpr) {
            let call = &mut *node.cast::<pg_sys::FuncExpr>();
            let by_offset = match call.funcid.to_u32() {
                pg_sys::F_TIMEZONE_TEXT_TIMESTAMPTZ => {
                    Some(pg_sys::F_TIMEZONE_INTERVAL_TIMESTAMPTZ)
                }
                pg_sys::F_TIMEZONE_TEXT_TIMESTAMP => Some(pg_sys::F_TIMEZONE_INTERVAL_TIMESTAMP),
                _ => None,
            };
            if let Some(by_offset) = by_offset
                && let zone = list_cells(call.args)[0].ptr_value
                && text_of(zone.cast()).is_some_and(|name| names_utc(&name))
            {
                let zone = &mut *zone.cast::<pg_sys::Const>();
                let size = size_of::<pg_sys::Interval>();
                (zone.consttype, zone.constcollid) = (pg_sys::INTERVALOID, Oid::INVALID);
                (zone.constlen, zone.constvalue) = (size as i32, pg_sys::palloc0(size).into());
                call.funcid = by_offset.into();
            }
        }
        !node.is_null() && pg_sys::expression_tree_walker(node, Some(pin), context)
    }
}
