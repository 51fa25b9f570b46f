//! A row that heap stores in place of the one that the executor has made.

use super::toast::External;
use super::{Rel, Row, Scratch, Value, compat, lock_order};
use pgrx::pg_sys::{self, HeapTuple, TupleTableSlot};
use warm_format::Column;

/// Heap compresses a longer row or moves values out.
pub const TOAST_THRESHOLD: usize = 2032;

/// Whether the formed row in `slot` is that long; `None` if it is not, and has no external value
/// either. This calls no server code.
///
/// # Safety
/// `slot` must hold a row.
#[inline]
pub unsafe fn needs_toasting(slot: *mut TupleTableSlot) -> Option<bool> {
    // SAFETY: the caller's promise. The executor's slots for a table are of this kind.
    unsafe {
        ((*slot).tts_ops == &raw const pg_sys::TTSOpsBufferHeapTuple).then_some(())?;
        let row = (*slot.cast::<pg_sys::HeapTupleTableSlot>())
            .tuple
            .as_ref()?;
        let is_long = row.t_len as usize > TOAST_THRESHOLD;
        let has_external = u32::from((*row.t_data).t_infomask) & pg_sys::HEAP_HASEXTERNAL != 0;
        (is_long || has_external).then_some(is_long)
    }
}

/// Whether logical decoding may read the table's changes.
#[inline]
pub fn is_decoded(table: Rel<'_>) -> bool {
    // SAFETY: reads a setting.
    let level = unsafe { pg_sys::wal_level };
    level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32 && table.is_permanent()
}

/// Whether heap would compress `new` as the external `old` is, and be free to move it out. Somebody
/// may be writing the value again just to have that changed.
pub fn would_store_alike(
    table: Rel<'_>,
    column: Column,
    old: Value<'_>,
    new: Value<'_>,
    scratch: &Scratch,
) -> bool {
    const NONE: u32 = pg_sys::ToastCompressionId::TOAST_INVALID_COMPRESSION_ID;
    let attribute = compat::attribute(table, column);
    // SAFETY: the table is open, and its options null or a table's.
    let options = unsafe {
        (*table.raw())
            .rd_options
            .cast::<pg_sys::StdRdOptions>()
            .as_ref()
    };
    let target = options.map_or(0, |options| options.toast_tuple_target as usize);
    if target > TOAST_THRESHOLD && External::read(old.stored()).is_none_or(|it| it.stored <= target)
    {
        return false;
    }
    lock_order::may_wait();
    // SAFETY: both are varlenas, and the copies go into the scratch.
    scratch.run(|| unsafe {
        let method_of =
            |value: Value<'_>| pg_sys::toast_get_compression_id(value.datum().cast_mut_ptr());
        let method = match attribute.attcompression as u8 {
            0 => pg_sys::default_toast_compression as u8,
            own => own,
        };
        match (attribute.attstorage as u8, method_of(old), method_of(new)) {
            (pg_sys::TYPSTORAGE_PLAIN | pg_sys::TYPSTORAGE_MAIN, ..) => false,
            (pg_sys::TYPSTORAGE_EXTENDED, NONE, NONE) => {
                let plain = pg_sys::pg_detoast_datum_packed(new.datum().cast_mut_ptr());
                pg_sys::toast_compress_datum(plain.into(), method as _).is_null()
            }
            (pg_sys::TYPSTORAGE_EXTENDED, old, NONE) => {
                (old == pg_sys::ToastCompressionId::TOAST_PGLZ_COMPRESSION_ID)
                    == (method == pg_sys::TOAST_PGLZ_COMPRESSION)
            }
            (_, old, new) => old == new,
        }
    })
}

/// It has nothing to drop: after an error the statement's memory and resources take it along.
#[derive(Clone, Copy)]
pub struct Substitute {
    pub slot: *mut TupleTableSlot,
    original: *mut TupleTableSlot,
}

impl Substitute {
    /// A copy of `row` with other values in some columns, in the current memory context.
    pub fn new(table: Rel<'_>, row: Row<'_>, values: &[(Column, Value<'_>)]) -> Self {
        let count = table.column_count();
        row.prepare(count);
        // SAFETY: both slots have the table's columns. The copy takes its values in at once.
        unsafe {
            let (original, slot) = (
                row.slot(),
                pg_sys::table_slot_create(table.raw(), std::ptr::null_mut()),
            );
            (*original)
                .tts_values
                .copy_to((*slot).tts_values, count.into());
            (*original)
                .tts_isnull
                .copy_to((*slot).tts_isnull, count.into());
            for &(column, value) in values {
                *(*slot).tts_values.add(usize::from(column) - 1) = value.datum();
            }
            pg_sys::ExecStoreVirtualTuple(slot);
            formed(slot);
            Self { slot, original }
        }
    }

    /// Gives the original the address and the transaction fields that heap has given the copy, if it
    /// `is_stored`, and frees that.
    ///
    /// # Safety
    /// The original's slot must still hold its row, and the copy not be used again.
    pub unsafe fn end(self, is_stored: bool) {
        /// The flags of a header that say nothing of its columns.
        const OF_TRANSACTIONS: (u16, u16) = (0xfff0, 0xe000);
        // SAFETY: the caller's promise. A formed row is its slot's own.
        unsafe {
            if is_stored {
                let (stored, given) = (&*formed(self.slot), &mut *formed(self.original));
                (*self.original).tts_tid = (*self.slot).tts_tid;
                (*self.original).tts_tableOid = (*self.slot).tts_tableOid;
                (given.t_self, given.t_tableOid) = (stored.t_self, stored.t_tableOid);
                let (stored, given) = (&*stored.t_data, &mut *given.t_data);
                let mix = |own: u16, other: u16, bits: u16| own & !bits | other & bits;
                given.t_choice = stored.t_choice;
                given.t_infomask = mix(given.t_infomask, stored.t_infomask, OF_TRANSACTIONS.0);
                given.t_infomask2 = mix(given.t_infomask2, stored.t_infomask2, OF_TRANSACTIONS.1);
            }
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
        }
    }
}

/// # Safety
/// `slot` must be one for a table's rows, and hold one.
unsafe fn formed(slot: *mut TupleTableSlot) -> HeapTuple {
    // SAFETY: the caller's promise. Such a slot makes no copy for its caller.
    unsafe { pg_sys::ExecFetchSlotHeapTuple(slot, true, std::ptr::null_mut()) }
}
