//! What differs between the server versions. Each test means "this one or later".

pub mod gin;
pub mod vacuum;

use super::relation::Rel;
use pgrx::pg_sys::{self, Oid};
use warm_format::{Column, Version, Xid};

const MAJOR: u32 = pg_sys::PG_VERSION_NUM / 10000;
const _: () = assert!(
    matches!(
        u32::from_str_radix(env!("WARM_SERVER_MAJOR"), 10),
        Ok(MAJOR)
    ),
    "the feature chosen does not match the server's headers; warm_am supports PostgreSQL 15 to 18"
);

/// How `tuple_update` tells the executor which indexes to write.
#[cfg(not(since_pg16))]
pub mod update_indexes {
    pub type Type = bool;
    pub const NONE: Type = false;
    pub const ALL: Type = true;
    /// Only BRIN indexes, if the executor can be told so.
    pub const SUMMARIZING: Option<Type> = None;
}

/// How `tuple_update` tells the executor which indexes to write.
#[cfg(since_pg16)]
pub mod update_indexes {
    use pgrx::pg_sys::TU_UpdateIndexes::{self, TU_All, TU_None, TU_Summarizing};
    pub type Type = TU_UpdateIndexes::Type;
    pub const NONE: Type = TU_None;
    pub const ALL: Type = TU_All;
    /// Only BRIN indexes, if the executor can be told so.
    pub const SUMMARIZING: Option<Type> = Some(TU_Summarizing);
}

/// Whether a unique violation must be left to the executor: from 18, logical
/// replication reports and counts it as a conflict.
pub fn executor_reports_conflicts() -> bool {
    // SAFETY: reads this process's state.
    MAJOR >= 18 && unsafe { pg_sys::IsLogicalWorker() }
}

/// The oldest transaction id that any table of the cluster may hold.
pub fn oldest_xid() -> Xid {
    #[cfg(not(since_pg17))]
    use pg_sys::ShmemVariableCache as VARIABLES;
    #[cfg(since_pg17)]
    use pg_sys::TransamVariables as VARIABLES;
    // SAFETY: reads one aligned word of shared memory.
    unsafe { (&raw const (*VARIABLES).oldestXid).read_volatile() }.into()
}

/// The subtransactions of this transaction that gave a relation files; zero for none.
pub struct NewStorage {
    pub created: pg_sys::SubTransactionId,
    /// The first to replace its files.
    pub first: pg_sys::SubTransactionId,
    /// The last to do so, or zero if the server has forgotten which.
    pub latest: pg_sys::SubTransactionId,
}

#[inline]
pub fn new_storage(rel: Rel<'_>) -> NewStorage {
    // SAFETY: the relation is open.
    let rel = unsafe { &*rel.raw() };
    let (first, latest) = cfg_select! {
        not(since_pg16) => (rel.rd_firstRelfilenodeSubid, rel.rd_newRelfilenodeSubid),
        _ => (rel.rd_firstRelfilelocatorSubid, rel.rd_newRelfilelocatorSubid),
    };
    NewStorage {
        created: rel.rd_createSubid,
        first,
        latest,
    }
}

pub fn attribute(rel: Rel<'_>, column: Column) -> pg_sys::FormData_pg_attribute {
    assert!((1..=rel.column_count()).contains(&column));
    // SAFETY: the column exists. From 18 the full attributes follow the compact ones.
    unsafe {
        let descriptor = (*rel.raw()).rd_att;
        let first: *const pg_sys::FormData_pg_attribute = cfg_select! {
            since_pg18 => (*descriptor).compact_attrs.as_ptr().add(rel.column_count().into()).cast(),
            _ => (*descriptor).attrs.as_ptr(),
        };
        *first.add(usize::from(column) - 1)
    }
}

/// A copy of the catalog row with this oid, which must exist.
pub fn syscache_copy(cache: i32, oid: Oid) -> pg_sys::HeapTuple {
    try_syscache_copy(cache, oid).unwrap_or_else(|| panic!("cache lookup failed for {oid:?}"))
}

pub fn try_syscache_copy(cache: i32, oid: Oid) -> Option<pg_sys::HeapTuple> {
    let unused = pg_sys::Datum::from(0usize);
    // SAFETY: the caches that we use have one key, an oid.
    let row = unsafe { pg_sys::SearchSysCacheCopy(cache, oid.into(), unused, unused, unused) };
    (!row.is_null()).then_some(row)
}

/// The later of `conflict` and the transaction that deleted `version`.
pub fn advance_conflict(version: Version<'_>, conflict: Xid) -> Xid {
    let header = version.bytes.as_ptr().cast_mut().cast();
    let mut conflict = conflict.into();
    // SAFETY: the version has a whole header, which is only read.
    unsafe {
        cfg_select! {
            not(since_pg16) => pg_sys::HeapTupleHeaderAdvanceLatestRemovedXid(header, &mut conflict),
            _ => pg_sys::HeapTupleHeaderAdvanceConflictHorizon(header, &mut conflict),
        }
    }
    conflict.into()
}

/// Descends a btree, and returns the leaf for `key` pinned and locked in `mode`.
/// A reader of an empty tree gets no buffer.
///
/// # Safety
/// `key` must be an insertion key of `index`.
pub unsafe fn search(
    table: Rel<'_>,
    index: Rel<'_>,
    key: pg_sys::BTScanInsert,
    mode: u32,
) -> pg_sys::Buffer {
    let (mut leaf, mode) = (0, mode as i32);
    // SAFETY: both relations are open. The path is left to the memory context.
    unsafe {
        cfg_select! {
            not(since_pg16) => {
                let _ = table;
                pg_sys::_bt_search(index.raw(), key, &mut leaf, mode, std::ptr::null_mut());
            }
            not(since_pg17) => {
                pg_sys::_bt_search(index.raw(), table.raw(), key, &mut leaf, mode, std::ptr::null_mut());
            }
            _ => {
                pg_sys::_bt_search(index.raw(), table.raw(), key, &mut leaf, mode);
            }
        }
    }
    leaf
}

/// Begins an index scan with the snapshot and the keys of the bitmap scan `like`.
///
/// # Safety
/// `like` must be a scan of an index of `table`, and outlive the result.
pub unsafe fn begin_scan_like(
    table: Rel<'_>,
    like: pg_sys::IndexScanDesc,
) -> pg_sys::IndexScanDesc {
    // SAFETY: the caller's promise. The keys are copied.
    unsafe {
        let like = &*like;
        let (index, snapshot, count) = (like.indexRelation, like.xs_snapshot, like.numberOfKeys);
        let scan = cfg_select! {
            since_pg18 => pg_sys::index_beginscan(table.raw(), index, snapshot, like.instrument, count, 0),
            _ => pg_sys::index_beginscan(table.raw(), index, snapshot, count, 0),
        };
        pg_sys::index_rescan(scan, like.keyData, count, std::ptr::null_mut(), 0);
        scan
    }
}

/// The number that a backend gave its running transaction.
///
/// # Safety
/// `process` must be valid.
unsafe fn local_xid(process: *const pg_sys::PGPROC) -> u32 {
    // SAFETY: one aligned word, which its owner may be changing.
    unsafe {
        cfg_select! {
            not(since_pg17) => (&raw const (*process).lxid).read_volatile(),
            _ => (&raw const (*process).vxid.lxid).read_volatile(),
        }
    }
}

/// The number of this backend's running transaction.
#[inline]
pub fn own_local_xid() -> u32 {
    // SAFETY: a backend that runs queries has its entry.
    unsafe { local_xid(pg_sys::MyProc) }
}

/// Whether this backend holds a lock in just that mode.
pub fn holds_lock(tag: &pg_sys::LOCKTAG, mode: pg_sys::LOCKMODE) -> bool {
    // SAFETY: looks the tag up among this backend's locks.
    unsafe {
        cfg_select! {
            not(since_pg17) => pg_sys::LockHeldByMe(tag, mode),
            _ => pg_sys::LockHeldByMe(tag, mode, false),
        }
    }
}

/// The next value of a sort of datums.
///
/// # Safety
/// `sort` must be a finished sort of values passed by value.
pub unsafe fn next_sorted(sort: *mut pg_sys::Tuplesortstate) -> Option<pg_sys::Datum> {
    let (mut value, mut is_null, none) = (pg_sys::Datum::from(0usize), false, std::ptr::null_mut());
    // SAFETY: the caller's promise.
    let found = unsafe {
        cfg_select! {
            not(since_pg16) => pg_sys::tuplesort_getdatum(sort, true, &mut value, &mut is_null, none),
            _ => pg_sys::tuplesort_getdatum(sort, true, false, &mut value, &mut is_null, none),
        }
    };
    found.then_some(value)
}

/// The change in a table's count of dead tuples that this backend has yet to report.
#[inline]
pub fn unreported_dead_tuples(table: Rel<'_>) -> i64 {
    // SAFETY: an open relation's pending counts are null or valid.
    let pending = unsafe { (*table.raw()).pgstat_info.as_ref() };
    cfg_select! {
        not(since_pg16) => pending.map_or(0, |pending| pending.t_counts.t_delta_dead_tuples),
        _ => pending.map_or(0, |pending| pending.counts.delta_dead_tuples),
    }
}

/// Takes the update that heap has just made off the statistics' count of HOT ones.
#[inline]
pub fn uncount_hot_update(table: Rel<'_>) {
    // SAFETY: an open relation's pending counts are null, if heap counted nothing, or valid.
    if let Some(pending) = unsafe { (*table.raw()).pgstat_info.as_mut() } {
        cfg_select! {
            not(since_pg16) => pending.t_counts.t_tuples_hot_updated -= 1,
            _ => pending.counts.tuples_hot_updated -= 1,
        }
    }
}

/// The cached set of columns whose change rules out a HOT update; null if there is none.
#[inline]
pub fn hot_columns(table: Rel<'_>) -> *mut pg_sys::Bitmapset {
    // SAFETY: the relation is open.
    let table = unsafe { &*table.raw() };
    cfg_select! {
        not(since_pg16) => table.rd_indexattr,
        _ => if table.rd_attrsvalid { table.rd_hotblockingattr } else { std::ptr::null_mut() },
    }
}

/// Pins `buffer`, which once was valid, if it holds that block of `rel`.
pub fn pin_if_still_there(rel: Rel<'_>, block: u32, buffer: pg_sys::Buffer) -> bool {
    // A temporary table has buffers of its own, and may have a permanent one's file number.
    let is_temporary = rel.class(|class| class.relpersistence as u8) == pg_sys::RELPERSISTENCE_TEMP;
    if (buffer < 0) != is_temporary {
        return false;
    }
    // SAFETY: the relation is open, and the server compares the buffer's tag under its lock.
    unsafe {
        let file = cfg_select! {
            not(since_pg16) => (*rel.raw()).rd_node,
            _ => (*rel.raw()).rd_locator,
        };
        pg_sys::ReadRecentBuffer(file, pg_sys::ForkNumber::MAIN_FORKNUM, block, buffer)
    }
}

/// What precedes the offsets in the record of a deletion from one page of a hash index.
pub fn hash_deletion_header(table: Rel<'_>, conflict: Xid, count: usize) -> [u8; 8] {
    // SAFETY: the table is open, and its options null or a table's.
    let is_decoded = unsafe {
        let options = (*table.raw()).rd_options.cast::<pg_sys::StdRdOptions>();
        options
            .as_ref()
            .is_some_and(|options| options.user_catalog_table)
            && pg_sys::wal_level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32
    };
    // From 16 the count has two bytes, and the third says whether logical decoding reads the table.
    let second = count as u64 | u64::from(MAJOR >= 16 && is_decoded) << 16;
    (u64::from(conflict) | second << 32).to_le_bytes()
}
