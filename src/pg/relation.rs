//! Open tables and indexes.

use super::{
    Pinned, Scratch, ServerTid, Storage, Strategy, Value, Values, compat, index_list, lock_order,
    oids_in, text_at, unguarded,
};
use pgrx::pg_sys::{self, Oid};
use std::marker::PhantomData;
use warm_format::{Block, Column, FixedPlace, Key, Tid};

/// A table or index that stays open for `'a`.
#[derive(Clone, Copy)]
pub struct Rel<'a>(pg_sys::Relation, PhantomData<&'a ()>);

impl std::fmt::Display for Rel<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // SAFETY: a name ends in a zero byte.
        out.write_str(&self.class(|class| unsafe { text_at(class.relname.data.as_ptr()) }))
    }
}

impl Rel<'_> {
    /// # Safety
    /// `raw` must stay open for the lifetime chosen.
    #[inline]
    pub unsafe fn from_raw(raw: pg_sys::Relation) -> Self {
        Self(raw, PhantomData)
    }

    #[inline]
    pub fn raw(self) -> pg_sys::Relation {
        self.0
    }

    #[inline]
    pub fn oid(self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_id }
    }

    /// Whether this is a table whose access method gave that routine.
    #[inline]
    pub fn uses(self, routine: &pg_sys::TableAmRoutine) -> bool {
        // SAFETY: the relation is open.
        std::ptr::eq(unsafe { (*self.0).rd_tableam }, routine)
    }

    /// Reads the relation's row of `pg_class`.
    #[inline]
    pub fn class<R>(self, read: impl FnOnce(&pg_sys::FormData_pg_class) -> R) -> R {
        // SAFETY: the relation is open, and a rebuild keeps the row in place.
        read(unsafe { &*(*self.0).rd_rel })
    }

    /// The oid of its access method.
    #[inline]
    pub fn method(self) -> Oid {
        self.class(|class| class.relam)
    }

    /// In the database's encoding.
    pub fn name(self) -> Vec<u8> {
        self.class(|class| {
            // SAFETY: a name ends in a zero byte.
            let name = unsafe { std::ffi::CStr::from_ptr(class.relname.data.as_ptr()) };
            name.to_bytes().to_vec()
        })
    }

    pub fn schema(self) -> String {
        let (schema, _scratch) = (self.class(|class| class.relnamespace), Scratch::enter());
        // SAFETY: the schema of an open relation exists.
        unsafe { text_at(pg_sys::get_namespace_name(schema)) }
    }

    pub fn pin(self, block: Block) -> Pinned {
        Pinned::read(self, block, Strategy::NORMAL)
    }

    #[inline]
    pub fn is_permanent(self) -> bool {
        self.class(|class| class.relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT)
    }

    /// Whether logical decoding is given all of a row's old values.
    pub fn has_full_identity(self) -> bool {
        self.class(|class| class.relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL)
    }

    /// Whether changes to this relation are logged.
    #[inline]
    pub fn needs_wal(self) -> bool {
        // SAFETY: reads a setting.
        let logs_all = unsafe { pg_sys::wal_level } > pg_sys::WalLevel::WAL_LEVEL_MINIMAL as i32;
        let storage = compat::new_storage(self);
        self.is_permanent() && (logs_all || storage.created == 0 && storage.first == 0)
    }

    /// Whether a rollback that takes this table back to earlier files is sure to do
    /// the same to `index`. `SET TABLESPACE` copies the table alone.
    #[inline]
    pub fn rolls_back_with(self, index: Rel<'_>) -> bool {
        let (ours, theirs) = (compat::new_storage(self), compat::new_storage(index));
        // Among the open subtransactions, the inner ones have the higher ids.
        let index_since = theirs.created.max(theirs.first).max(theirs.latest);
        ours.first == 0 || (1..=index_since).contains(&ours.latest)
    }

    /// Whether this transaction has made it.
    pub fn is_new(self) -> bool {
        compat::new_storage(self).created != 0
    }

    /// Whether we hold a lock on it that keeps every writer out.
    pub fn is_locked_against_writers(self) -> bool {
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckRelationLockedByMe(self.0, pg_sys::ShareLock as _, true) }
    }

    /// Whether anybody in this backend has it open, apart from the caller.
    pub fn is_open_elsewhere(self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_refcnt > 1 }
    }

    /// The rows in a table's `pages`, if `live` were found on the `scanned` ones.
    pub fn estimate_rows(self, pages: Block, scanned: Block, live: f64) -> f64 {
        // SAFETY: the table is open.
        unsafe { pg_sys::vac_estimate_reltuples(self.raw(), pages, scanned, live) }
    }

    pub fn blocks(self) -> Block {
        // SAFETY: the relation is open and has storage.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.0, pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    #[inline]
    pub fn column_count(self) -> Column {
        // SAFETY: the relation is open.
        unsafe { (*(*self.0).rd_att).natts as Column }
    }

    /// How many of an index's columns are keys; none of a table's.
    #[inline]
    pub fn key_count(self) -> usize {
        // SAFETY: the relation is open, and its row of `pg_index` null or valid.
        unsafe { (*self.0).rd_index.as_ref() }.map_or(0, |row| row.indnkeyatts as usize)
    }

    /// How a column's values are stored.
    pub fn storage(self, column: Column) -> Storage {
        let attribute = compat::attribute(self, column);
        Storage {
            len: attribute.attlen,
            by_value: attribute.attbyval,
        }
    }

    pub fn storages(self) -> Vec<Storage> {
        Vec::from_iter((1..=self.column_count()).map(|column| self.storage(column)))
    }

    /// `None` unless `column` and all before it have a fixed length.
    pub fn fixed_place(self, column: Column) -> Option<FixedPlace> {
        let (mut start, mut len) = (0u16, 0);
        for each in 1..=column {
            let alignment = super::inspect::alignment(self, each) as u16;
            start = (start.checked_add(len)?).checked_next_multiple_of(alignment)?;
            len = self.storage(each).len.try_into().ok()?;
        }
        Some(FixedPlace { column, start, len })
    }

    /// A table's indexes, but for those whose drop has made them dead.
    pub fn index_oids(self) -> Vec<Oid> {
        // SAFETY: the list is our own copy and holds oids.
        unsafe {
            let list = pg_sys::RelationGetIndexList(self.0);
            let oids = oids_in(list);
            pg_sys::list_free(list);
            oids
        }
    }

    /// Moves the statistics' count of dead tuples, whatever the transaction's fate.
    pub fn add_dead_tuples(self, count: i32) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::pgstat_update_heap_dead_tuples(self.0, -count) }
    }

    /// A new cache entry knows nothing of this backend's unreported statistics until it adds to them.
    #[inline]
    pub fn find_statistics(self) {
        if !self.has_found_statistics() {
            self.add_dead_tuples(0);
        }
    }

    #[inline]
    pub fn has_found_statistics(self) -> bool {
        // SAFETY: the relation is open.
        unsafe { !(*self.0).pgstat_info.is_null() }
    }

    /// The entry that this btree or hash index stores for `values` and `tid`.
    pub fn form_key<'s>(self, values: &Values<'_>, tid: Tid, scratch: &'s Scratch) -> Key<'s> {
        assert_eq!(values.len(), usize::from(self.column_count()));
        // SAFETY: the values are in the index's stored storages. The entry lives in
        // the scratch and states its own size.
        unsafe {
            let (datums, nulls) = values.raw();
            let entry = scratch.run(|| pg_sys::index_form_tuple((*self.0).rd_att, datums, nulls));
            (*entry).t_tid = tid.raw();
            key_at(entry.cast())
        }
    }

    /// The columns of one of this index's entries, whose storages are `storages`.
    #[inline]
    pub fn deform_key<'k>(self, key: Key<'k>, storages: &'k [Storage]) -> Values<'k> {
        let entry = key.bytes().as_ptr();
        assert!(
            entry.addr().is_multiple_of(8) && storages.len() == usize::from(self.column_count())
        );
        let mut values = Values::nulls(storages);
        match (storages, key.body().first_chunk::<8>()) {
            ([storage], Some(word)) if storage.by_value && !key.has_nulls() => {
                values.set_word(0, u64::from_le_bytes(*word));
            }
            ([storage], Some(_)) if !key.has_nulls() => {
                // SAFETY: the only value begins the entry's body.
                values.set(
                    0,
                    Some(unsafe { Value::new(key.body().as_ptr().into(), *storage) }),
                );
            }
            // SAFETY: the entry is aligned, and the arrays have room for the
            // index's columns. The values point into the entry.
            _ => unsafe {
                let ((datums, nulls), entry) = (values.raw_mut(), entry.cast_mut().cast());
                unguarded::index_deform_tuple(entry, (*self.0).rd_att, datums, nulls);
            },
        }
        values
    }

    /// Inserts an entry the ordinary way, with no uniqueness check.
    pub fn insert(self, table: Rel<'_>, values: &Values<'_>, tid: Tid, _: &Scratch) {
        // SAFETY: the index is open, and its description lives in the scratch.
        unsafe { self.insert_with(pg_sys::BuildIndexInfo(self.0), table, values, tid, false) }
    }

    /// The same, enforcing uniqueness if `unique`.
    ///
    /// # Safety
    /// `info` must describe the index, unless its kind never looks at one.
    pub unsafe fn insert_with(
        self,
        info: *mut pg_sys::IndexInfo,
        table: Rel<'_>,
        values: &Values<'_>,
        tid: Tid,
        unique: bool,
    ) {
        use pg_sys::IndexUniqueCheck::{UNIQUE_CHECK_NO, UNIQUE_CHECK_YES};
        let check = [UNIQUE_CHECK_NO, UNIQUE_CHECK_YES][usize::from(unique)];
        let ((datums, nulls), tid) = (values.raw(), &mut tid.raw());
        lock_order::may_wait();
        // SAFETY: both relations are open and locked.
        unsafe { pg_sys::index_insert(self.0, datums, nulls, tid, table.0, check, false, info) };
    }

    /// Runs `work` under a writer's lock on this relation, unless that means waiting.
    pub fn if_writable<R>(self, work: impl FnOnce() -> R) -> Option<R> {
        let mode = pg_sys::RowExclusiveLock as pg_sys::LOCKMODE;
        // SAFETY: the relation is open, and we release only the lock that we got.
        unsafe {
            pg_sys::ConditionalLockRelation(self.0, mode).then(|| {
                let result = work();
                pg_sys::UnlockRelation(self.0, mode);
                result
            })
        }
    }

    /// Tells serializable readers of an index page that its range gains a row.
    pub fn check_serializable_readers(self, block: Block) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckForSerializableConflictIn(self.0, std::ptr::null_mut(), block) }
    }
}

/// The plain index entry at `entry`.
///
/// # Safety
/// An entry must stand there, unchanged for `'a`.
#[inline]
pub unsafe fn key_at<'a>(entry: *const u8) -> Key<'a> {
    // SAFETY: the low bits of `t_info` are the entry's size.
    let bytes = unsafe {
        let size = (*entry.cast::<pg_sys::IndexTupleData>()).t_info & 0x1fff;
        std::slice::from_raw_parts(entry, size.into())
    };
    Key::at_start_of(bytes).expect("an index entry has a header")
}

/// A relation that we opened.
pub struct Open(pg_sys::Relation, pg_sys::LOCKMODE);

impl Open {
    /// The lock goes when this does, as the executor's own does. Keeping it would fill the
    /// server's table of locks sooner than heap does.
    pub fn index(oid: Oid, mode: u32) -> Self {
        lock_order::may_wait();
        let mode = mode as pg_sys::LOCKMODE;
        // SAFETY: the server raises an error for anything but an index.
        Self(unsafe { pg_sys::index_open(oid, mode) }, mode)
    }

    /// The same for a writer of its table. If the executor has opened it, that was under a lock.
    #[inline]
    pub fn for_update(oid: Oid) -> Self {
        let open = (!index_list::is_waiting())
            .then(|| Self::unlocked(oid))
            .flatten();
        let open = open.filter(|open| open.rel().is_open_elsewhere());
        open.unwrap_or_else(|| Self::index(oid, pg_sys::RowExclusiveLock))
    }

    /// Opens any relation under a lock that lasts for the transaction; `None` if it is gone.
    pub fn locked(oid: Oid, mode: u32) -> Option<Self> {
        lock_order::may_wait();
        // SAFETY: gives null or an entry with a reference for us.
        let raw = unsafe { pg_sys::try_relation_open(oid, mode as pg_sys::LOCKMODE) };
        (!raw.is_null()).then(|| Self(raw, pg_sys::NoLock as pg_sys::LOCKMODE))
    }

    /// Opens a locked table, or one of its indexes for its definition alone, which
    /// that lock keeps stable. A lock on the index would wait for a REINDEX that
    /// the same query on heap passes by.
    pub fn unlocked(oid: Oid) -> Option<Self> {
        // SAFETY: gives null or an entry with a reference for us.
        let raw = unsafe { pg_sys::RelationIdGetRelation(oid) };
        (!raw.is_null()).then(|| Self(raw, pg_sys::NoLock as pg_sys::LOCKMODE))
    }

    #[inline]
    pub fn rel(&self) -> Rel<'_> {
        Rel(self.0, PhantomData)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // SAFETY: gives back our one reference, and our lock if we took one.
        super::unless_aborting(|| unsafe { pg_sys::relation_close(self.0, self.1) });
    }
}
