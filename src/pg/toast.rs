//! Reading external values that may vanish while we read.

use super::datum::{Storage, Value};
use super::lock_order::{self, Held};
use super::memory::Scratch;
use super::relation::Rel;
use pgrx::pg_sys::{self, Datum, Oid};
use pgrx::varlena::{vardata_any, varsize_any_exhdr};
use warm_format::read_u32;

const READ: pg_sys::LOCKMODE = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
const VARLENA_HEADER: usize = 4;

/// A copy of an external value of a stored version, still compressed if it
/// was; `None` if some of it has been pruned. The server's own fetch would
/// raise an error then.
pub fn fetch_if_present<'s>(value: Value<'_>, _: &'s Scratch) -> Option<Value<'s>> {
    lock_order::may_read_toast();
    // Behind two bytes of header: the size, the stored size, the value's id
    // and the TOAST table.
    let pointer = value.stored().get(2..18)?;
    let size = read_u32(pointer, 0) as usize;
    let stored = VARLENA_HEADER + (read_u32(pointer, 4) & 0x3fff_ffff) as usize;
    let (id, toast_table) = (read_u32(pointer, 8), Oid::from(read_u32(pointer, 12)));

    // SAFETY: all that is opened here is closed here. Chunks are copied only
    // while they fit the allocation, and the result is used only if they fill it.
    // A value's id is not reused while any of its chunks exists.
    unsafe {
        let copy = pg_sys::palloc(stored).cast::<u8>();
        let table = pg_sys::table_open(toast_table, READ);
        let index = pg_sys::index_open(pg_sys::toast_get_valid_index(toast_table, READ), READ);
        let mut key = pg_sys::ScanKeyData::default();
        let equal = pg_sys::BTEqualStrategyNumber as u16;
        pg_sys::ScanKeyInit(&mut key, 1, equal, pg_sys::F_OIDEQ.into(), Datum::from(id));
        let mut snapshot = pg_sys::SnapshotData {
            snapshot_type: pg_sys::SnapshotType::SNAPSHOT_TOAST,
            ..Default::default()
        };
        let scan = pg_sys::systable_beginscan_ordered(table, index, &mut snapshot, 1, &mut key);
        let mut filled = VARLENA_HEADER;
        loop {
            let chunk =
                pg_sys::systable_getnext_ordered(scan, pg_sys::ScanDirection::ForwardScanDirection);
            if chunk.is_null() {
                break;
            }
            let data = pg_sys::nocachegetattr(chunk, 3, (*table).rd_att).cast_mut_ptr();
            let len = varsize_any_exhdr(data);
            if filled + len <= stored {
                vardata_any(data)
                    .cast::<u8>()
                    .copy_to_nonoverlapping(copy.add(filled), len);
            }
            filled += len;
        }
        pg_sys::systable_endscan_ordered(scan);
        pg_sys::index_close(index, READ);
        pg_sys::table_close(table, READ);

        let compressed = if stored < size { 0b10 } else { 0 };
        copy.cast::<u32>().write((stored as u32) << 2 | compressed);
        let storage = Storage {
            len: -1,
            by_value: false,
        };
        (filled == stored).then(|| Value::new(copy.into(), storage))
    }
}

/// Locks a table's TOAST table and its index, so that a later fetch does not
/// have to wait for either.
pub fn lock_for_reading(table: Rel<'_>) -> Held {
    lock_order::may_wait();
    let toast_table = table.class(|class| class.reltoastrelid);
    if toast_table != Oid::INVALID {
        // SAFETY: opens and closes the relations, and keeps their locks.
        unsafe { pg_sys::toast_get_valid_index(toast_table, READ) };
    }
    Held::toast_table()
}
