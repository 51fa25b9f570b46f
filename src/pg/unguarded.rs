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
    pub fn pgstat_progress_update_param(counter: c_int, value: i64);
    /// Only for a block whose page of the map is pinned.
    pub fn visibilitymap_get_status(
        table: pg_sys::Relation,
        block: pg_sys::BlockNumber,
        map: *mut Buffer,
    ) -> u8;
    pub fn visibilitymap_pin_ok(block: pg_sys::BlockNumber, map: Buffer) -> bool;
    pub fn XLogBeginInsert();
    pub fn XLogRegisterData(data: *const u8, len: u32);
    pub fn XLogRegisterBuffer(id: u8, buffer: Buffer, flags: u8);
    pub fn XLogRegisterBufData(id: u8, data: *const u8, len: u32);
    pub fn XLogInsert(manager: u8, kind: u8) -> u64;
}

/// The same for frames that hold nothing to drop, so that an error may jump over them.
pub mod bare {
    use pgrx::pg_sys::{
        self, Buffer, Datum, IndexInfo, MemoryContext, QueryDesc, Relation, TupleTableSlot,
    };
    use std::ffi::{c_char, c_int, c_void};

    unsafe extern "C-unwind" {
        pub fn palloc(size: usize) -> *mut c_void;
        pub fn MemoryContextAlloc(context: MemoryContext, size: usize) -> *mut c_void;
        pub fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
        pub fn standard_ProcessUtility(
            command: *mut pg_sys::PlannedStmt,
            text: *const c_char,
            is_read_only: bool,
            context: pg_sys::ProcessUtilityContext::Type,
            parameters: pg_sys::ParamListInfo,
            environment: *mut pg_sys::QueryEnvironment,
            receiver: *mut pg_sys::DestReceiver,
            completion: *mut pg_sys::QueryCompletion,
        );
        pub fn ReadBuffer(table: Relation, block: pg_sys::BlockNumber) -> Buffer;
        pub fn heap_page_prune_opt(table: Relation, buffer: Buffer);
        pub fn ProcessInterrupts();
        pub fn datumCopy(value: Datum, by_value: bool, len: c_int) -> Datum;
        pub fn MemoryContextReset(context: MemoryContext);
        pub fn heap_getnextslot(
            scan: pg_sys::TableScanDesc,
            direction: pg_sys::ScanDirection::Type,
            slot: *mut TupleTableSlot,
        ) -> bool;
        pub fn FormIndexDatum(
            info: *mut IndexInfo,
            slot: *mut TupleTableSlot,
            state: *mut pg_sys::EState,
            datums: *mut Datum,
            nulls: *mut bool,
        );
        pub fn index_insert(
            index: Relation,
            datums: *mut Datum,
            nulls: *mut bool,
            tid: pg_sys::ItemPointer,
            table: Relation,
            check: pg_sys::IndexUniqueCheck::Type,
            is_unchanged: bool,
            info: *mut IndexInfo,
        ) -> bool;
    }
}
