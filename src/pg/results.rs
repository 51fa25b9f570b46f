//! The rows that a set-returning function gives. Beyond `work_mem` they go to disk.

use super::memory::Scratch;
use pgrx::IntoDatum;
use pgrx::pg_sys::{self, Datum};

pub struct Results {
    store: *mut pg_sys::Tuplestorestate,
    descriptor: pg_sys::TupleDesc,
}

impl Results {
    /// # Safety
    /// `call` must be the running call of a function that is declared to return a
    /// set of rows, with the columns that will be added.
    pub unsafe fn of(call: pg_sys::FunctionCallInfo) -> Self {
        // SAFETY: the server refuses a call that can't take rows in this way, and else
        // leaves a store and a descriptor that live in the query's memory.
        unsafe {
            pg_sys::InitMaterializedSRF(call, 0);
            let info = &*(*call).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            Self {
                store: info.setResult,
                descriptor: info.setDesc,
            }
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
