//! Rows, seen through tuple slots.

use super::{Context, Rel, Scratch, Storage, Value, heap_tuple, toast, unguarded};
use pgrx::pg_sys;
use warm_format::{Block, Column, FixedPlace, Version};

/// A row whose columns stay readable for `'a`.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    slot: *mut pg_sys::TupleTableSlot,
    storages: &'a [Storage],
}

impl<'a> Row<'a> {
    /// # Safety
    /// `slot` must hold one row for `'a`, whose columns have these storages.
    #[inline]
    pub unsafe fn from_slot(slot: *mut pg_sys::TupleTableSlot, storages: &'a [Storage]) -> Self {
        Self { slot, storages }
    }

    pub(super) fn slot(self) -> *mut pg_sys::TupleTableSlot {
        self.slot
    }

    /// Extracts the columns up to `last` in one go.
    #[inline]
    pub fn prepare(self, last: Column) {
        assert!(usize::from(last) <= self.storages.len());
        // SAFETY: the slot has that many columns.
        unsafe {
            if ((*self.slot).tts_nvalid as Column) < last {
                unguarded::slot_getsomeattrs_int(self.slot, last.into());
            }
        }
    }

    #[inline]
    pub fn get(self, column: Column) -> Option<Value<'a>> {
        // SAFETY: the row has that column.
        unsafe { column_of(self.slot, column, self.storages[usize::from(column) - 1]) }
    }

    /// Those of `columns`, which must ascend, whose values are not seen at a glance to be the
    /// same in `other`.
    #[inline]
    pub fn may_differ(self, other: Self, columns: &[Column]) -> impl Iterator<Item = Column> {
        let last = columns.last().copied().unwrap_or(0);
        let [own, other] = [self, other].map(|row| {
            row.prepare(last);
            // SAFETY: so many columns have been extracted, and stay so for `'a`.
            unsafe {
                let values = std::slice::from_raw_parts((*row.slot).tts_values, last.into());
                (
                    values,
                    std::slice::from_raw_parts((*row.slot).tts_isnull, last.into()),
                )
            }
        });
        columns.iter().copied().filter(move |&column| {
            let at = usize::from(column) - 1;
            own.0[at] != other.0[at] || own.1[at] != other.1[at]
        })
    }

    pub fn has_external(self, columns: &[Column]) -> bool {
        columns
            .iter()
            .any(|&column| self.get(column).is_some_and(Value::is_external))
    }

    /// Replaces the external values among `columns` with copies in the scratch.
    /// False if one is gone, which nothing prevents for a version that our
    /// snapshot does not see, or for any version in VACUUM.
    pub fn fetch_external(self, columns: &[Column], scratch: &'a Scratch) -> bool {
        columns.iter().all(|&column| {
            let Some(value) = self.get(column).filter(|value| value.is_external()) else {
                return true;
            };
            toast::fetch_if_present(value, scratch).is_some_and(|copy| {
                // SAFETY: the copy has the same content and lives for `'a`.
                unsafe { *(*self.slot).tts_values.add(usize::from(column) - 1) = copy.datum() };
                true
            })
        })
    }
}

/// One column of the row in `slot`.
///
/// # Safety
/// `slot` must hold a row for `'a` whose `column` has that storage.
#[inline]
unsafe fn column_of<'a>(
    slot: *mut pg_sys::TupleTableSlot,
    column: Column,
    storage: Storage,
) -> Option<Value<'a>> {
    let at = usize::from(column) - 1;
    // SAFETY: the caller's promise; the column is extracted before it is read.
    unsafe {
        if ((*slot).tts_nvalid as Column) < column {
            unguarded::slot_getsomeattrs_int(slot, column.into());
        }
        (!*(*slot).tts_isnull.add(at)).then(|| Value::new(*(*slot).tts_values.add(at), storage))
    }
}

/// A btree's key, if it can be compared with a row byte for byte: one column, or a few of fixed
/// length. It is copied for each scan.
#[derive(Clone, Copy, Default)]
pub struct PlainKey([Option<KeyColumn>; 3]);

impl PlainKey {
    /// For an `index` whose entries begin with these `columns` of `table`.
    pub fn of(table: Rel<'_>, index: Rel<'_>, columns: &[Column]) -> Self {
        let of_column = |(at, &column): (Column, &Column)| {
            let is_copy = table.storage(column).len == index.storage(at).len;
            let in_entry = index.fixed_place(at).map(|place| place.start);
            Some(KeyColumn {
                column,
                storage: Some(table.storage(column)).filter(|_| is_copy)?,
                place: table.fixed_place(column),
                in_entry: in_entry.or((columns.len() == 1).then_some(0))?,
            })
        };
        let all: Option<Vec<_>> = (1..).zip(columns).map(of_column).collect();
        let all = all.filter(|all| all.len() <= 3).unwrap_or_default();
        Self(std::array::from_fn(|at| all.get(at).copied()))
    }

    /// The first of its columns; `None` if the key is not plain.
    #[inline]
    pub fn first(&self) -> Option<Column> {
        self.0[0].map(|key| key.column)
    }

    /// Whether the values of an `entry` without nulls begin with this key of the row in `slot`.
    /// `None` if the two may only be stored in different ways.
    ///
    /// # Safety
    /// Heap must have fetched a version of the key's table into `slot`.
    #[inline]
    pub(super) unsafe fn starts(
        &self,
        slot: *mut pg_sys::TupleTableSlot,
        entry: &[u8],
    ) -> Option<bool> {
        let [Some(first), second, third] = &self.0 else {
            return None;
        };
        // SAFETY: such a slot points at the version, and keeps its page pinned.
        let version = unsafe {
            let tuple = &*(*slot.cast::<pg_sys::HeapTupleTableSlot>()).tuple;
            Version {
                offset: tuple.t_self.ip_posid,
                start: 0,
                bytes: std::slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize),
            }
        };
        let at_a_glance = || match second {
            None => first.stands_in(version, entry),
            Some(second) => Some(
                first.stands_in(version, entry)?
                    && second.stands_in(version, entry)?
                    && third
                        .as_ref()
                        .map_or(Some(true), |it| it.stands_in(version, entry))?,
            ),
        };
        // SAFETY: the caller's promise.
        at_a_glance().or_else(|| unsafe { self.starts_extracted(slot, entry) })
    }

    /// # Safety
    /// As for [`Self::starts`].
    #[inline(never)]
    unsafe fn starts_extracted(
        &self,
        slot: *mut pg_sys::TupleTableSlot,
        entry: &[u8],
    ) -> Option<bool> {
        // Keys mostly follow the columns' order, so the last extracts the others in the same call.
        for key in self.0.iter().rev().flatten() {
            // SAFETY: the caller's promise.
            let Some(own) = (unsafe { column_of(slot, key.column, key.storage) }) else {
                return Some(false);
            };
            if !own.starts(entry.get(key.in_entry.into()..)?)? {
                return Some(false);
            }
        }
        Some(true)
    }
}

#[derive(Clone, Copy)]
struct KeyColumn {
    column: Column,
    storage: Storage,
    place: Option<FixedPlace>,
    in_entry: u16,
}

impl KeyColumn {
    /// Whether `entry` has this column of `version`; `None` unless that stands at a fixed place.
    #[inline(always)]
    fn stands_in(&self, version: Version<'_>, entry: &[u8]) -> Option<bool> {
        let (own, rest) = (
            version.fixed_column(self.place?)?,
            entry.get(self.in_entry.into()..)?,
        );
        Some(match (<[u8; 8]>::try_from(own), <[u8; 4]>::try_from(own)) {
            (Ok(own), _) => rest.starts_with(&own),
            (_, Ok(own)) => rest.starts_with(&own),
            _ => rest.starts_with(own),
        })
    }
}

/// A slot of our own, which reads versions straight from a pinned page.
pub struct RowReader {
    slot: *mut pg_sys::TupleTableSlot,
    tuple: *mut pg_sys::HeapTupleData,
    table: pg_sys::Oid,
    storages: Vec<Storage>,
    _memory: Context,
}

impl RowReader {
    pub fn new(table: Rel<'_>) -> Self {
        let memory = Context::small(c"warm row reader");
        // SAFETY: all is allocated in our context. The descriptor is a copy, with
        // the defaults of added columns, so the slot holds no outside reference.
        let (slot, tuple) = memory.run(|| unsafe {
            let descriptor = pg_sys::CreateTupleDescCopyConstr((*table.raw()).rd_att);
            (
                pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsHeapTuple),
                pg_sys::palloc0(size_of::<pg_sys::HeapTupleData>()).cast(),
            )
        });
        Self {
            slot,
            tuple,
            table: table.oid(),
            storages: table.storages(),
            _memory: memory,
        }
    }

    /// The row in a version of the table that the reader was made for.
    #[inline]
    pub fn read<'a>(&'a mut self, block: Block, version: Version<'a>) -> Row<'a> {
        // SAFETY: the slot does not own the tuple, and is only read while the
        // version and the reader are borrowed.
        unsafe {
            self.tuple.write(heap_tuple(self.table, block, version));
            unguarded::ExecStoreHeapTuple(self.tuple, self.slot, false);
            Row::from_slot(self.slot, &self.storages)
        }
    }
}

/// A slot that the table's own fetches and scans can fill.
pub struct TableSlot(*mut pg_sys::TupleTableSlot);

impl TableSlot {
    /// # Safety
    /// The current memory context must outlive the result.
    pub(super) unsafe fn new(table: Rel<'_>) -> Self {
        // SAFETY: the table is open.
        Self(unsafe { pg_sys::table_slot_create(table.raw(), std::ptr::null_mut()) })
    }

    pub fn raw(&self) -> *mut pg_sys::TupleTableSlot {
        self.0
    }
}

impl Drop for TableSlot {
    fn drop(&mut self) {
        // SAFETY: the slot is ours.
        super::unless_aborting(|| unsafe { pg_sys::ExecDropSingleTupleTableSlot(self.0) });
    }
}

/// Empties a slot, releasing its pin.
///
/// # Safety
/// `slot` must be empty or filled by heap's fetch. That leaves nothing whose release can fail.
pub(super) unsafe fn clear_slot(slot: *mut pg_sys::TupleTableSlot) {
    // SAFETY: every kind of slot has this method.
    unsafe {
        if u32::from((*slot).tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0 {
            (*(*slot).tts_ops).clear.expect("slots can be cleared")(slot);
        }
    }
}
