//! Statements that contain a caller's SQL. They are bytes, in whatever encoding the database has.

use crate::pg::{Growing, Scratch, ServerTid, list_cells, with_latest};
use pgrx::Spi;
use pgrx::pg_sys::{self, NodeTag, Oid};
use std::ffi::{CStr, CString};
use std::ptr::null;
use warm_format::Tid;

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

/// Raises whatever error a name or a type in `sql` would, with no parameter given.
pub fn analyse(sql: &[u8]) {
    let sql = terminated(sql);
    // SAFETY: the plan goes with the connection.
    let prepare = || unsafe { _ = pg_sys::SPI_prepare(sql.as_ptr(), 0, std::ptr::null_mut()) };
    Spi::connect(|_| with_latest(prepare));
}

/// A row of a table, and whether it meets a condition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found {
    pub table: u32,
    pub tid: Tid,
    pub is_due: bool,
}

/// Runs `sql`, whose `$1` is the array of `tids`, and whose result has the columns of [`Found`].
pub fn find(sql: &[u8], tids: &[Tid]) -> Growing<Found> {
    let (sql, mut found) = (terminated(sql), Growing::new());
    let raw = Vec::from_iter(tids.iter().map(|tid| tid.raw()));
    let mut datums = Vec::from_iter(raw.iter().map(|tid| pg_sys::Datum::from(&raw const *tid)));
    // SAFETY: the array is a copy, and it and the result last as long as the connection.
    let run = || unsafe {
        let (count, aligned) = (datums.len() as i32, pg_sys::TYPALIGN_SHORT as _);
        let array = pg_sys::construct_array(
            datums.as_mut_ptr(),
            count,
            pg_sys::TIDOID,
            6,
            false,
            aligned,
        );
        let (types, values) = (&mut { pg_sys::TIDARRAYOID }, &mut array.into());
        pg_sys::SPI_execute_with_args(sql.as_ptr(), 1, types, values, null(), false, 0);
        let Some(rows) = pg_sys::SPI_tuptable.as_ref() else {
            return;
        };
        let (mut columns, mut nulls) = ([pg_sys::Datum::null(); 3], [true; 3]);
        assert_eq!((*rows.tupdesc).natts, 3);
        for &row in std::slice::from_raw_parts(rows.vals, rows.numvals as usize) {
            pg_sys::heap_deform_tuple(row, rows.tupdesc, columns.as_mut_ptr(), nulls.as_mut_ptr());
            found.extend((!nulls[0] && !nulls[1]).then(|| Found {
                table: columns[0].value() as u32,
                tid: Tid::of(*columns[1].cast_mut_ptr()),
                is_due: !nulls[2] && columns[2].value() != 0,
            }));
        }
    };
    Spi::connect(|_| with_latest(run));
    found
}

/// The condition that the rows of a partition meet, as SQL; `None` for any other table.
pub fn partition_condition(table: Oid) -> Option<Vec<u8>> {
    let _scratch = Scratch::enter();
    // SAFETY: the function takes an oid, and gives null or a text.
    unsafe {
        let arguments = [Some(table.into())];
        let text = pgrx::direct_function_call_as_datum(
            pg_sys::pg_get_partition_constraintdef,
            &arguments,
        )?;
        Some(
            CStr::from_ptr(pg_sys::text_to_cstring(text.cast_mut_ptr()))
                .to_bytes()
                .to_vec(),
        )
    }
}
