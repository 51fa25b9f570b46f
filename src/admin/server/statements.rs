//! Statements that contain a caller's SQL. They are bytes, in whatever encoding the database has.

use super::planning::planning_by_address;
use crate::pg::{Growing, Rel, Scratch, ServerTid, list_cells, with_setting};
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, NodeTag, Oid};
use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use warm_format::{Tid, Xid};

fn terminated(sql: &[u8]) -> CString {
    CString::new(sql).expect("text has no zero byte")
}

/// Whether `sql` is one `UPDATE` with no other clause than `SET` and, if it `has_condition`, a
/// plain `WHERE`. A syntax error is raised.
pub fn is_bare_update(sql: &[u8], has_condition: bool) -> bool {
    let (sql, _scratch) = (terminated(sql), Scratch::enter());
    // SAFETY: the parser gives a list of raw statements, and a node's tag its type.
    unsafe {
        let parsed = pg_sys::raw_parser(sql.as_ptr(), pg_sys::RawParseMode::RAW_PARSE_DEFAULT);
        let [only] = list_cells(parsed) else {
            return false;
        };
        let raw = &*only.ptr_value.cast::<pg_sys::RawStmt>();
        // Only a statement that a semicolon ends has a length.
        raw.stmt_len == 0 && pgrx::is_a(raw.stmt, NodeTag::T_UpdateStmt) && {
            let update = &*raw.stmt.cast::<pg_sys::UpdateStmt>();
            update.fromClause.is_null()
                && !super::compat::has_returning(update)
                && update.whereClause.is_null() != has_condition
                && !pgrx::is_a(update.whereClause, NodeTag::T_CurrentOfExpr)
        }
    }
}

/// After an error the connection is left to the abort, since those of triggers may lie on top of it.
fn connected(work: impl FnOnce()) {
    // SAFETY: the connection is ours, and ends with all that was made in it.
    unsafe {
        pg_sys::SPI_connect();
        work();
        pg_sys::SPI_finish();
    }
}

/// Raises whatever error the syntax, a name or a type in `sql` would, with no parameter given.
pub fn analyse(sql: &[u8]) {
    let sql = terminated(sql);
    // SAFETY: we are connected.
    connected(|| unsafe { _ = pg_sys::SPI_prepare(sql.as_ptr(), 0, null_mut()) });
}

pub fn execute(sql: &[u8]) {
    let sql = terminated(sql);
    // SAFETY: we are connected.
    connected(|| unsafe { _ = pg_sys::SPI_execute(sql.as_ptr(), false, 0) });
}

/// A version of a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub table: u32,
    pub tid: Tid,
    pub xmin: Xid,
    pub cmin: u32,
}

/// What `$1` to `$4` stand for, in the first table of a statement. So written, they need no privilege.
const SYSTEM_COLUMNS: [(i32, Oid); 4] = [
    (pg_sys::TableOidAttributeNumber, pg_sys::OIDOID),
    (pg_sys::SelfItemPointerAttributeNumber, pg_sys::TIDOID),
    (pg_sys::MinTransactionIdAttributeNumber, pg_sys::XIDOID),
    (pg_sys::MinCommandIdAttributeNumber, pg_sys::CIDOID),
];

/// What `$5` and `$6` stand for, and their types.
type Arrays = [(Datum, Oid); 2];

#[pg_guard]
unsafe extern "C-unwind" fn set_up_parser(state: *mut pg_sys::ParseState, arrays: *mut c_void) {
    // SAFETY: the parser's own state.
    unsafe {
        (*state).p_paramref_hook = Some(parameter);
        (*state).p_ref_hook_state = arrays;
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn parameter(
    state: *mut pg_sys::ParseState,
    reference: *mut pg_sys::ParamRef,
) -> *mut pg_sys::Node {
    // SAFETY: `find` has given the arrays, which outlast the plan, and vouches for the columns' place.
    unsafe {
        let (at, none) = ((*reference).number as usize - 1, Oid::INVALID);
        if let Some(&(column, of_type)) = SYSTEM_COLUMNS.get(at) {
            return pg_sys::makeVar(1, column as _, of_type, -1, none, 0).cast();
        }
        let arrays = &*(*state).p_ref_hook_state.cast::<Arrays>();
        let (array, of_type) = arrays[at - SYSTEM_COLUMNS.len()];
        pg_sys::makeConst(of_type, -1, none, -1, array, false, false).cast()
    }
}

/// The addresses of `rows`, and the transactions that made them, in the current memory context.
fn arrays_of(rows: &[Found]) -> Arrays {
    let raw = Vec::from_iter(rows.iter().map(|row| row.tid.raw()));
    let mut tids = Vec::from_iter(raw.iter().map(|tid| Datum::from(&raw const *tid)));
    let mut xids = Vec::from_iter(rows.iter().map(|row| Datum::from(row.xmin)));
    xids.sort_unstable_by_key(|xid| xid.value());
    xids.dedup();
    // SAFETY: each kind of element is described as the catalog has it, and is copied.
    let array = |all: &mut [Datum], of_type, length, alignment: u8| unsafe {
        let (count, is_value) = (all.len() as i32, length == 4);
        pg_sys::construct_array(
            all.as_mut_ptr(),
            count,
            of_type,
            length,
            is_value,
            alignment as _,
        )
    };
    let tids = array(&mut tids, pg_sys::TIDOID, 6, pg_sys::TYPALIGN_SHORT);
    let xids = array(&mut xids, pg_sys::XIDOID, 4, pg_sys::TYPALIGN_INT);
    [
        (tids.into(), pg_sys::TIDARRAYOID),
        (xids.into(), pg_sys::XIDARRAYOID),
    ]
}

/// Runs `sql`, a `SELECT` or `UPDATE` of one table, and gives its result in order. That has the first two
/// of the [`SYSTEM_COLUMNS`], or all; no subquery may name them. `$5` is an array of the addresses of the
/// `given` rows, and `$6` one of their `xmin`.
pub fn find(sql: &[u8], given: &[Found]) -> Growing<Found> {
    let (sql, mut found) = (terminated(sql), Growing::<Found>::new());
    // SAFETY: the arrays, the plan and the result last as long as the connection.
    connected(|| unsafe {
        let mut arrays = arrays_of(given);
        let arrays = (&raw mut arrays).cast();
        let plan = pg_sys::SPI_prepare_params(sql.as_ptr(), Some(set_up_parser), arrays, 0);
        planning_by_address(|| pg_sys::SPI_execute_plan(plan, null_mut(), null(), false, 0));
        let Some(rows) = pg_sys::SPI_tuptable.as_ref() else {
            return;
        };
        let (mut columns, mut nulls) = ([Datum::null(); 4], [true; 4]);
        assert!((*rows.tupdesc).natts as usize <= columns.len());
        for &row in std::slice::from_raw_parts(rows.vals, rows.numvals as usize) {
            pg_sys::heap_deform_tuple(row, rows.tupdesc, columns.as_mut_ptr(), nulls.as_mut_ptr());
            found.extend((!nulls[0] && !nulls[1]).then(|| Found {
                table: columns[0].value() as u32,
                tid: Tid::of(*columns[1].cast_mut_ptr()),
                xmin: columns[2].value() as u32,
                cmin: columns[3].value() as u32,
            }));
        }
    });
    found.sort_unstable();
    found
}

/// The condition that the rows of a partition of `root` meet, as SQL that means the same under any
/// settings. `None` for any other table, and unless the user may read all columns.
pub fn partition_condition(root: Rel<'_>, table: Oid) -> Option<Vec<u8>> {
    let _scratch = Scratch::enter();
    // SAFETY: both tables are locked, and the columns exist. The function takes an oid, and gives null
    // or a text.
    unsafe {
        let (user, select) = (pg_sys::GetUserId(), pg_sys::ACL_SELECT as _);
        let may_read = || {
            pg_sys::pg_class_aclcheck(root.oid(), user, select) == pg_sys::AclResult::ACLCHECK_OK
        };
        // The text would not say that a key has the default collation in place of its column's.
        let has_own_collation = |column| {
            let (mut of_type, mut modifier, mut collation) = (Oid::INVALID, 0, Oid::INVALID);
            pg_sys::get_atttypetypmodcoll(
                root.oid(),
                column,
                &mut of_type,
                &mut modifier,
                &mut collation,
            );
            ![Oid::INVALID, pg_sys::DEFAULT_COLLATION_OID].contains(&collation)
        };
        let mut columns = 1..=root.class(|class| class.relnatts);
        if table == root.oid() || !may_read() || columns.any(has_own_collation) {
            return None;
        }
        let arguments = [Some(table.into())];
        let print = || {
            pgrx::direct_function_call_as_datum(pg_sys::pg_get_partition_constraintdef, &arguments)
        };
        let print = || with_setting(c"datestyle", c"ISO", print);
        let print = || with_setting(c"intervalstyle", c"postgres", print);
        let text = with_setting(c"extra_float_digits", c"3", print)?;
        let text = CStr::from_ptr(pg_sys::text_to_cstring(text.cast_mut_ptr()));
        Some(text.to_bytes().to_vec())
    }
}
