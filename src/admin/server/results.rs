//! The rows that a set-returning function gives. Beyond `work_mem` they go to disk.

use crate::pg::Scratch;
use pgrx::IntoDatum;
use pgrx::pg_sys::{self, Datum, Oid};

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
    pub fn add<const N: usize>(&self, row: impl FnOnce() -> [Cell; N]) {
        let _scratch = Scratch::enter();
        let row = row();
        let mut datums = row.map(|cell| cell.datum.unwrap_or(Datum::from(0usize)));
        let mut nulls = row.map(|cell| cell.datum.is_none());
        // SAFETY: the row has the declared columns, and the store copies it.
        unsafe {
            assert_eq!((*self.descriptor).natts as usize, N);
            for (number, cell) in (1..).zip(row).filter(|_| cfg!(feature = "testing")) {
                let declared = pg_sys::SPI_gettypeid(self.descriptor, number);
                let fits = pg_sys::IsBinaryCoercible(cell.type_oid, declared);
                assert!(fits, "column {number} has another type");
            }
            pg_sys::tuplestore_putvalues(
                self.store,
                self.descriptor,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
    }
}

#[derive(Clone, Copy)]
pub struct Cell {
    datum: Option<Datum>,
    type_oid: Oid,
}

pub fn cell<T: IntoDatum>(value: T) -> Cell {
    Cell {
        datum: value.into_datum(),
        type_oid: T::type_oid(),
    }
}

/// A value of one of the server's unsigned types. Unlike with pgrx's own, zero is no null.
pub struct Unsigned<const TYPE: u32>(u32);
pub type RegClass = Unsigned<{ pg_sys::REGCLASSOID.to_u32() }>;
pub type RawXid = Unsigned<{ pg_sys::XIDOID.to_u32() }>;

impl<const TYPE: u32> From<u32> for Unsigned<TYPE> {
    fn from(value: u32) -> Self {
        Self(value)
    }
}

impl<const TYPE: u32> IntoDatum for Unsigned<TYPE> {
    fn into_datum(self) -> Option<Datum> {
        Some(self.0.into())
    }

    fn type_oid() -> Oid {
        TYPE.into()
    }
}
