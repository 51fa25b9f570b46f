//! The rows that a set-returning function gives. Beyond `work_mem` they go to disk.

use super::error::raise;
use super::memory::Scratch;
use pgrx::pg_sys::{self, Datum, SetFunctionReturnMode::SFRM_Materialize};
use pgrx::{IntoDatum, PgSqlErrorCode};

pub struct Results {
    store: *mut pg_sys::Tuplestorestate,
    descriptor: pg_sys::TupleDesc,
}

impl Results {
    /// # Safety
    /// `call` must be the running call of a function that is declared to return a
    /// set of rows, with the columns that will be added.
    pub unsafe fn of(call: pg_sys::FunctionCallInfo) -> Self {
        // SAFETY: the result information is null or a tagged node. The executor
        // takes over the store and the descriptor, which live in the query's memory.
        unsafe {
            let info = (*call).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            if info.is_null()
                || (*info).type_ != pg_sys::NodeTag::T_ReturnSetInfo
                || (*info).allowedModes & SFRM_Materialize as i32 == 0
            {
                raise(
                    PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED,
                    "a set of rows cannot be returned here".to_owned(),
                    "Call the function in a FROM clause.",
                );
            }
            let outer = pg_sys::MemoryContextSwitchTo((*(*info).econtext).ecxt_per_query_memory);
            let mut descriptor = std::ptr::null_mut();
            let class = pg_sys::get_call_result_type(call, std::ptr::null_mut(), &mut descriptor);
            assert_eq!(class, pg_sys::TypeFuncClass::TYPEFUNC_COMPOSITE);
            let random = pg_sys::SetFunctionReturnMode::SFRM_Materialize_Random as i32;
            let store = pg_sys::tuplestore_begin_heap(
                (*info).allowedModes & random != 0,
                false,
                pg_sys::work_mem,
            );
            pg_sys::MemoryContextSwitchTo(outer);
            (*info).returnMode = SFRM_Materialize;
            (*info).setResult = store;
            (*info).setDesc = descriptor;
            Self { store, descriptor }
        }
    }

    /// Adds the row whose columns `row` makes with [`cell`].
    pub fn add<const N: usize>(&self, row: impl FnOnce() -> [Option<Datum>; N]) {
        let _scratch = Scratch::enter();
        let row = row();
        let mut datums = row.map(|cell| cell.unwrap_or(Datum::from(0usize)));
        let mut nulls = row.map(|cell| cell.is_none());
        // SAFETY: the row has the declared columns, and the store copies it.
        unsafe {
            assert_eq!((*self.descriptor).natts as usize, N);
            pg_sys::tuplestore_putvalues(
                self.store,
                self.descriptor,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
    }
}

pub fn cell(value: impl IntoDatum) -> Option<Datum> {
    value.into_datum()
}
