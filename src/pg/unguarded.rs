//! Server functions that are called with no guard against errors, which costs more than they do.
//!
//! List one here only if valid arguments can't make it raise an error, or if it is called only in
//! a critical section, where an error ends the process.

use pgrx::pg_sys::{self, Buffer, Datum, TupleTableSlot};
use std::ffi::c_int;

unsafe extern "C-unwind" {
    pub fn LockBuffer(buffer: Buffer, mode: c_int);
    pub fn ReleaseBuffer(buffer: Buffer);
    pub fn BufferGetBlockNumber(buffer: Buffer) -> pg_sys::BlockNumber;
    pub fn MarkBufferDirty(buffer: Buffer);
    pub fn GlobalVisTestFor(table: pg_sys::Relation) -> *mut pg_sys::GlobalVisState;
    pub fn GlobalVisTestIsRemovableXid(state: *mut pg_sys::GlobalVisState, xid: u32) -> bool;
    pub fn slot_getsomeattrs_int(slot: *mut TupleTableSlot, last: c_int);
    pub fn ExecStoreHeapTuple(
        tuple: pg_sys::HeapTuple,
        slot: *mut TupleTableSlot,
        should_free: bool,
    ) -> *mut TupleTableSlot;
    pub fn index_deform_tuple(
        entry: pg_sys::IndexTuple,
        descriptor: pg_sys::TupleDesc,
        datums: *mut Datum,
        nulls: *mut bool,
    );
    pub fn hash_bytes_extended(bytes: *const u8, len: c_int, seed: u64) -> u64;
    pub fn XLogBeginInsert();
    pub fn XLogRegisterData(data: *const u8, len: u32);
    pub fn XLogRegisterBuffer(id: u8, buffer: Buffer, flags: u8);
    pub fn XLogRegisterBufData(id: u8, data: *const u8, len: u32);
    pub fn XLogInsert(manager: u8, kind: u8) -> u64;
}

/// The same for frames that hold nothing to drop, so that an error may jump over them.
pub mod bare {
    use pgrx::pg_sys::{MemoryContext, QueryDesc};
    use std::ffi::{c_int, c_void};

    unsafe extern "C-unwind" {
        pub fn palloc(size: usize) -> *mut c_void;
        pub fn MemoryContextAlloc(context: MemoryContext, size: usize) -> *mut c_void;
        pub fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    }
}
