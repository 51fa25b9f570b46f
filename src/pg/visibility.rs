//! What becomes of row versions, and the visibility map.

use super::{Exclusive, Locked, Pinned, Rel, ServerTid, compat, unguarded};
use pgrx::pg_sys::{self, HTSV_Result};
use std::ops::Range;
use warm_format::{ALL_VISIBLE, Block, FLAGS_AT, Mask, Tid, Version, Xid};
pub use warm_protocol::version::{Conflict, FIRST_NORMAL_XID, Fate, follows};

/// The oldest snapshots that may read a table.
#[derive(Clone, Copy)]
pub struct Horizon<'a>(Rel<'a>, Option<Xid>);

impl<'a> Horizon<'a> {
    /// It moves on as they end.
    pub fn of(table: Rel<'a>) -> Self {
        Self(table, None)
    }

    /// It stays where it is now.
    pub fn fixed(table: Rel<'a>) -> Self {
        // SAFETY: the table is open.
        let oldest = unsafe { pg_sys::GetOldestNonRemovableTransactionId(table.raw()) };
        Self::at(table, oldest.into())
    }

    pub(super) fn at(table: Rel<'a>, oldest: Xid) -> Self {
        Self(table, Some(oldest))
    }

    /// Whether `xid` had ended for every snapshot.
    #[inline]
    pub fn has_passed(self, xid: Xid) -> bool {
        match self.1 {
            _ if xid < FIRST_NORMAL_XID => true,
            Some(oldest) => follows(oldest, xid),
            // SAFETY: the table is open, and the state is the server's static.
            None => unsafe {
                unguarded::GlobalVisTestIsRemovableXid(
                    unguarded::GlobalVisTestFor(self.0.raw()),
                    xid,
                )
            },
        }
    }

    /// The fate of a version on the locked `page`, which is `block` of the table.
    #[inline]
    pub fn fate<Mode>(self, page: &Locked<'_, Mode>, block: Block, version: Version<'_>) -> Fate {
        if version.is_hinted_live() {
            return Fate::Live;
        }
        match version.hinted_deleter() {
            Some(deleter) => self.after(deleter),
            None => self.judge(page.pinned(), block, version),
        }
    }

    #[inline]
    fn after(self, deleter: Xid) -> Fate {
        match self.has_passed(deleter) {
            true => Fate::Dead,
            false => Fate::RecentlyDead,
        }
    }

    #[inline(never)]
    fn judge(self, locked: &Pinned, block: Block, version: Version<'_>) -> Fate {
        let mut tuple = heap_tuple(self.0.oid(), block, version);
        let mut deleter = pg_sys::TransactionId::INVALID;
        // SAFETY: the version is on the page, whose lock allows setting hint bits.
        match unsafe {
            pg_sys::HeapTupleSatisfiesVacuumHorizon(&mut tuple, locked.raw(), &mut deleter)
        } {
            HTSV_Result::HEAPTUPLE_INSERT_IN_PROGRESS => Fate::Inserting,
            HTSV_Result::HEAPTUPLE_LIVE => Fate::Live,
            HTSV_Result::HEAPTUPLE_DELETE_IN_PROGRESS => Fate::Deleting,
            HTSV_Result::HEAPTUPLE_RECENTLY_DEAD => self.after(deleter.into()),
            _ => Fate::Dead,
        }
    }
}

impl<Mode> Locked<'_, Mode> {
    /// Whether a running transaction has locked or is changing a `version` of this page of `table`.
    pub fn is_locked(&self, table: Rel<'_>, version: Version<'_>) -> bool {
        let mut tuple = heap_tuple(table.oid(), self.pinned().block(), version);
        // SAFETY: the version is on the page, whose lock allows setting hint bits.
        let verdict = unsafe {
            pg_sys::HeapTupleSatisfiesUpdate(
                &mut tuple,
                pg_sys::GetCurrentCommandId(false),
                self.pinned().raw(),
            )
        };
        verdict == pg_sys::TM_Result::TM_BeingModified
    }
}

/// The next transaction id that will be assigned.
pub fn next_xid() -> Xid {
    next_full_xid() as Xid
}

/// The same with its epoch, so that it only grows.
pub fn next_full_xid() -> u64 {
    // SAFETY: reads shared state under its own lock.
    unsafe { pg_sys::ReadNextFullTransactionId().value }
}

/// Widens a conflict to cover a dead version.
pub fn add_dead(conflict: Conflict, version: Version<'_>) -> Conflict {
    Conflict(compat::advance_conflict(version, conflict.0))
}

/// The id of the current subtransaction; an invalid one if that has written nothing.
pub fn innermost_xid() -> Xid {
    // SAFETY: only reads the backend's state.
    unsafe { pg_sys::GetCurrentTransactionIdIfAny().into() }
}

pub fn is_own(xid: Xid) -> bool {
    // SAFETY: takes any id.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(xid.into()) }
}

/// The server's handle for a version.
#[inline]
pub fn heap_tuple(table: pg_sys::Oid, block: Block, version: Version<'_>) -> pg_sys::HeapTupleData {
    let offset = version.offset;
    pg_sys::HeapTupleData {
        t_len: version.bytes.len() as u32,
        t_self: Tid { block, offset }.raw(),
        t_tableOid: table,
        t_data: version.bytes.as_ptr().cast_mut().cast(),
    }
}

/// That every snapshot sees all of a page's versions.
#[derive(Clone, Copy)]
pub struct AllVisible {
    /// The newest of their inserters that is not frozen, or zero.
    pub newest: Conflict,
    pub is_frozen: bool,
}

/// A user of a table's visibility map, which keeps its last page pinned.
#[derive(Default)]
pub struct VisibilityMap(pg_sys::Buffer);

impl VisibilityMap {
    pub fn is_all_visible(&mut self, table: Rel<'_>, block: Block) -> bool {
        self.is_frozen_if_visible(table, block).is_some()
    }

    pub fn is_frozen_if_visible(&mut self, table: Rel<'_>, block: Block) -> Option<bool> {
        // SAFETY: the buffer is invalid or our pin, which the server swaps.
        let status = unsafe {
            match unguarded::visibilitymap_pin_ok(block, self.0) {
                true => unguarded::visibilitymap_get_status(table.raw(), block, &mut self.0),
                false => pg_sys::visibilitymap_get_status(table.raw(), block, &mut self.0),
            }
        };
        let has = |bit| u32::from(status) & bit != 0;
        has(pg_sys::VISIBILITYMAP_ALL_VISIBLE).then(|| has(pg_sys::VISIBILITYMAP_ALL_FROZEN))
    }

    /// The LSN of the map's page from which a set bit has just been read.
    pub fn lsn(&self) -> u64 {
        assert_ne!(self.0, 0);
        // SAFETY: the pin is ours.
        unsafe { Pinned::borrow(self.0) }.share().page().lsn()
    }

    /// Pins the map's page for `block`, and makes it if need be. No buffer may be locked.
    pub fn pin(&mut self, table: Rel<'_>, block: Block) {
        // SAFETY: the buffer is invalid or our pin, which the server swaps.
        unsafe { pg_sys::visibilitymap_pin(table.raw(), block, &mut self.0) }
    }

    /// Marks `page`, which is the `block` last [pinned](Self::pin), and records its free space:
    /// the server's VACUUM may never read it again.
    pub fn set(
        &self,
        table: Rel<'_>,
        block: Block,
        page: Locked<'_, Exclusive>,
        visible: AllVisible,
    ) {
        let frozen = u32::from(visible.is_frozen) * pg_sys::VISIBILITYMAP_ALL_FROZEN;
        let (bits, buffer) = (
            pg_sys::VISIBILITYMAP_ALL_VISIBLE | frozen,
            page.pinned().raw(),
        );
        // SAFETY: the page is locked, and is flagged and dirtied before its bit is set, which
        // logs both. The server raises an error if the map's page is another.
        unsafe {
            *page.raw_page().add(FLAGS_AT).cast::<u16>() |= ALL_VISIBLE;
            pg_sys::MarkBufferDirty(buffer);
            let newest = visible.newest.0.into();
            pg_sys::visibilitymap_set(table.raw(), block, buffer, 0, self.0, newest, bits as u8);
            let room = pg_sys::PageGetHeapFreeSpace(page.raw_page().cast());
            drop(page);
            pg_sys::RecordPageWithFreeSpace(table.raw(), block, room);
        }
    }
}

impl Drop for VisibilityMap {
    fn drop(&mut self) {
        if self.0 != 0 {
            // SAFETY: the pin is ours.
            drop(unsafe { Pinned::adopt(self.0) });
        }
    }
}

/// The blocks of `table` that are not all-visible: the only ones that can hold
/// a note or a dead pointer.
pub fn unsettled_blocks(table: Rel<'_>) -> impl Iterator<Item = Block> {
    unsettled_among(table, 0..table.blocks())
}

pub fn unsettled_among(table: Rel<'_>, blocks: Range<Block>) -> impl Iterator<Item = Block> {
    let mut map = VisibilityMap::default();
    blocks.filter(move |&block| {
        super::check_for_interrupts();
        !map.is_all_visible(table, block)
    })
}

/// Whether some page of `table` has a note that meets `mask`.
pub fn has_note(table: Rel<'_>, mask: Mask) -> bool {
    unsettled_blocks(table).any(|block| {
        let page = table.pin(block);
        page.share().page().note().meets(mask)
    })
}
