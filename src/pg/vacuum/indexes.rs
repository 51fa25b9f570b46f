//! An index's own vacuum routines, and reading the entries that they offer.

use super::Vacuum;
use crate::pg::compat::vacuum as compat;
use crate::pg::{Locked, Pinned, Rel, ServerTid, Share, buffer_holding, guarded};
use pgrx::pg_sys;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use warm_format::{Key, Offset, ReadPage, Tid};

impl Vacuum<'_> {
    fn index_info(&self, index: Rel<'_>) -> pg_sys::IndexVacuumInfo {
        let mut info = pg_sys::IndexVacuumInfo {
            index: index.raw(),
            estimated_count: true,
            message_level: pg_sys::DEBUG2 as i32,
            num_heap_tuples: self.table.class(|class| class.reltuples).into(),
            strategy: self.strategy.0,
            ..Default::default()
        };
        compat::set_vacuumed_table(&mut info, self.table);
        info
    }

    /// Has `index` delete the entries that `judge` condemns. One whose pages we can read asks under
    /// the lock of the entry's page, and deletes before unlocking.
    pub fn bulk_delete<J: Judge>(
        &self,
        index: Rel<'_>,
        stats: &mut IndexStats,
        read_page: Option<ReadPage>,
        judge: J,
    ) -> J {
        let mut info = self.index_info(index);
        let mut asker = Asker {
            judge,
            cursor: Cursor {
                read_page,
                buffer: 0,
                offset: 0,
            },
        };
        // SAFETY: the index is locked, and `asker` outlives the call.
        stats.0 = unsafe {
            pg_sys::index_bulk_delete(&mut info, stats.0, Some(ask::<J>), (&raw mut asker).cast())
        };
        asker.judge
    }

    /// Ends the work on `index`, and records its size.
    pub fn finish_index(
        &self,
        index: Rel<'_>,
        stats: IndexStats,
    ) -> Option<pg_sys::IndexBulkDeleteResult> {
        let mut info = self.index_info(index);
        // SAFETY: the index is locked; the result is null or valid.
        let result = unsafe { *pg_sys::index_vacuum_cleanup(&mut info, stats.0).as_ref()? };
        if !result.estimated_count {
            let size = pg_sys::FormData_pg_class {
                relpages: result.num_pages as i32,
                reltuples: result.num_index_tuples as f32,
                ..Default::default()
            };
            compat::update_size(index, &size);
        }
        Some(result)
    }
}

/// What an index's vacuum routines carry from call to call.
pub struct IndexStats(pub(super) *mut pg_sys::IndexBulkDeleteResult);

impl IndexStats {
    pub const NONE: Self = Self(std::ptr::null_mut());
}

/// Says which of an index's entries go.
pub trait Judge {
    /// `None` unless the address settles it, as it does for most. This must raise no error: a guard
    /// would cost more than it does.
    fn glance(&self, tid: Tid) -> Option<bool>;

    fn goes(&mut self, candidate: Candidate<'_>) -> bool;
}

struct Asker<J> {
    judge: J,
    cursor: Cursor,
}

/// Where the last entry was found; the next is nearly always beside it.
struct Cursor {
    read_page: Option<ReadPage>,
    buffer: pg_sys::Buffer,
    offset: Offset,
}

/// An entry that an index offers for deletion.
pub struct Candidate<'a> {
    pub tid: Tid,
    address: usize,
    cursor: &'a mut Cursor,
}

impl Candidate<'_> {
    /// Shows `look` the key of a btree or hash entry, and its page.
    ///
    /// The callback is told only the address, but by a pointer into the entry
    /// itself, on its locked page. `None` if a server should ever pass a copy.
    #[inline]
    pub fn with_key<R>(&mut self, look: impl FnOnce(Key<'_>, &Pinned) -> R) -> Option<R> {
        let cursor = &mut *self.cursor;
        let read_page = cursor.read_page?;
        let buffer = buffer_holding(self.address, cursor.buffer)?;
        if buffer != cursor.buffer {
            (cursor.buffer, cursor.offset) = (buffer, 0);
        }
        // SAFETY: the index has the page pinned and locked during the callback.
        let pinned = unsafe { Pinned::borrow(cursor.buffer) };
        // SAFETY: as above.
        let lock: ManuallyDrop<Locked<'_, Share>> =
            ManuallyDrop::new(unsafe { pinned.already_locked() });
        let item = read_page(lock.bytes()).item_holding(self.address, cursor.offset)?;
        cursor.offset = item.offset;
        Some(look(item.key, &pinned))
    }
}

unsafe extern "C-unwind" fn ask<J: Judge>(tid: pg_sys::ItemPointer, asker: *mut c_void) -> bool {
    // SAFETY: the state is the `Asker` of `bulk_delete`, and this frame holds nothing to drop.
    unsafe {
        let Asker::<J> { judge, cursor } = &mut *asker.cast();
        let (address, tid) = (tid.addr(), Tid::of(*tid));
        match judge.glance(tid) {
            Some(goes) => goes,
            None => guarded(move || {
                judge.goes(Candidate {
                    tid,
                    address,
                    cursor,
                })
            }),
        }
    }
}
