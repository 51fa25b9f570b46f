//! Reading external values that may vanish while we read.

use super::lock_order::{self, Held};
use super::{Open, Rel, Scratch, Storage, Value};
use pgrx::pg_sys::{self, Datum, Oid};
use warm_format::read_u32;

const READ: pg_sys::LOCKMODE = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
const VARLENA_HEADER: usize = 4;

/// A pointer to a value in a TOAST table.
#[derive(Clone, Copy)]
pub struct External {
    /// With a header, and not compressed.
    size: usize,
    /// The bytes in its chunks.
    pub stored: usize,
    id: u32,
    table: Oid,
}

impl External {
    /// From a stored version's column, whose header has two bytes.
    pub fn read(column: &[u8]) -> Option<Self> {
        let pointer = column.get(2..18)?;
        Some(Self {
            size: read_u32(pointer, 0) as usize,
            stored: (read_u32(pointer, 4) & 0x3fff_ffff) as usize,
            id: read_u32(pointer, 8),
            table: read_u32(pointer, 12).into(),
        })
    }

    /// Shows `look` the number and the data of each chunk that is left, in the index's order. It
    /// gets `None` for a chunk that lacks either, or whose data are not plain.
    pub fn visit_chunks(self, _: &Scratch, mut look: impl FnMut(Option<(usize, &[u8])>)) {
        lock_order::may_read_toast();
        // SAFETY: all that is opened here is closed here, and a TOAST table has three columns.
        // A value's id is not reused while any of its chunks exists.
        unsafe {
            let table = pg_sys::table_open(self.table, READ);
            let (mut indexes, mut count) = (std::ptr::null_mut(), 0);
            let valid = pg_sys::toast_open_indexes(table, READ, &mut indexes, &mut count);
            let index = *indexes.add(valid as usize);
            let mut key = pg_sys::ScanKeyData::default();
            let equal = pg_sys::BTEqualStrategyNumber as u16;
            pg_sys::ScanKeyInit(&mut key, 1, equal, pg_sys::F_OIDEQ.into(), self.id.into());
            let mut snapshot = pg_sys::SnapshotData {
                snapshot_type: pg_sys::SnapshotType::SNAPSHOT_TOAST,
                ..Default::default()
            };
            let scan = pg_sys::systable_beginscan_ordered(table, index, &mut snapshot, 1, &mut key);
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            while let Some(chunk) = pg_sys::systable_getnext_ordered(scan, forward).as_mut() {
                let (mut columns, mut nulls) = ([Datum::from(0usize); 3], [true; 3]);
                let (values, are_null) = (columns.as_mut_ptr(), nulls.as_mut_ptr());
                pg_sys::heap_deform_tuple(chunk, (*table).rd_att, values, are_null);
                let end = chunk.t_data.addr() + chunk.t_len as usize;
                let data =
                    (!nulls.contains(&true)).then(|| Value::new(columns[2], Storage::VARLENA));
                let data = data.and_then(Value::plain_content);
                let data = data.filter(|data| data.as_ptr_range().end.addr() <= end);
                look(data.map(|data| (columns[1].value(), data)));
            }
            pg_sys::systable_endscan_ordered(scan);
            pg_sys::toast_close_indexes(indexes, count, READ);
            pg_sys::table_close(table, READ);
        }
    }
}

impl Value<'_> {
    /// Whether it points into the TOAST table of `table`.
    pub fn is_toasted_for(self, table: Rel<'_>) -> bool {
        let is_on_disk = || u32::from(self.stored()[1]) == pg_sys::vartag_external::VARTAG_ONDISK;
        let external = (self.is_external() && is_on_disk()).then(|| External::read(self.stored()));
        (external.flatten()).is_some_and(|it| it.table == table.class(|class| class.reltoastrelid))
    }
}

/// A copy of an external value of a stored version, still compressed if it
/// was; `None` if some of it has been pruned. The server's own fetch would
/// raise an error then.
pub fn fetch_if_present<'s>(value: Value<'_>, scratch: &'s Scratch) -> Option<Value<'s>> {
    let external = External::read(value.stored())?;
    let (mut filled, stored) = (VARLENA_HEADER, VARLENA_HEADER + external.stored);
    // SAFETY: chunks are copied only while they fit the allocation, and the result is used only if
    // they fill it.
    unsafe {
        let copy = scratch.run(|| pg_sys::palloc(stored)).cast::<u8>();
        external.visit_chunks(scratch, |chunk| {
            let data = chunk.map_or(&[][..], |(_, data)| data);
            if filled + data.len() <= stored {
                (data.as_ptr()).copy_to_nonoverlapping(copy.add(filled), data.len());
            }
            filled += data.len();
        });
        let compressed = if stored < external.size { 0b10 } else { 0 };
        copy.cast::<u32>().write((stored as u32) << 2 | compressed);
        (filled == stored).then(|| Value::new(copy.into(), Storage::VARLENA))
    }
}

/// A reader's locks on a TOAST table and its indexes, so that no fetch has to wait for one.
pub struct Readable(
    Vec<Oid>,
    #[allow(dead_code, reason = "it is only dropped")] Held,
);

impl Readable {
    pub fn wait_for(table: Rel<'_>) -> Self {
        lock_order::may_wait();
        // SAFETY: any oid can be locked.
        let locked = Self::lock(table, |oid| unsafe {
            pg_sys::LockRelationOid(oid, READ);
            true
        });
        locked.expect("it has waited")
    }

    /// `None` if that would mean waiting.
    pub fn at_once(table: Rel<'_>) -> Option<Self> {
        // SAFETY: any oid can be locked.
        Self::lock(table, |oid| unsafe {
            pg_sys::ConditionalLockRelationOid(oid, READ)
        })
    }

    fn lock(table: Rel<'_>, lock: impl Fn(Oid) -> bool) -> Option<Self> {
        let mut this = Self(Vec::new(), Held::toast_table());
        let mut add = |oid| lock(oid).then(|| this.0.push(oid));
        let toast_table = table.class(|class| class.reltoastrelid);
        if toast_table != Oid::INVALID {
            add(toast_table)?;
            let indexes = Open::unlocked(toast_table)?.rel().index_oids();
            indexes.into_iter().try_for_each(add)?;
        }
        Some(this)
    }
}

impl Drop for Readable {
    fn drop(&mut self) {
        for &oid in &self.0 {
            // SAFETY: gives back a lock that we took.
            super::unless_aborting(|| unsafe { pg_sys::UnlockRelationOid(oid, READ) });
        }
    }
}
