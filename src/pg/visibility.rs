//! What becomes of row versions, and the visibility map.

use super::buffer::{Locked, Pinned, Strategy};
use super::compat;
use super::relation::Rel;
use crate::pg::ServerTid;
use pgrx::pg_sys::{self, HTSV_Result};
use warm_format::columns::Mask;
use warm_format::page::Version;
use warm_format::{Block, Tid, Xid};

/// A version's state, whoever may still see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Inserting,
    Live,
    Deleting,
    /// Deleted, but some snapshot may see it.
    RecentlyDead,
    /// No snapshot sees it, or ever will.
    Dead,
}

impl Fate {
    /// Every valid index has taken it. One that is being deleted may have gone
    /// before its transaction built the index.
    pub fn is_live(self) -> bool {
        self == Self::Live
    }
}

/// The oldest snapshots that may read a table.
#[derive(Clone, Copy)]
pub struct Horizon<'a>(Rel<'a>);

impl<'a> Horizon<'a> {
    pub fn of(table: Rel<'a>) -> Self {
        Self(table)
    }

    /// Whether `xid` had ended for every snapshot.
    pub fn has_passed(self, xid: Xid) -> bool {
        // SAFETY: the table is open, and the state is the server's static.
        xid < FIRST_NORMAL_XID
            || unsafe {
                pg_sys::GlobalVisTestIsRemovableXid(
                    pg_sys::GlobalVisTestFor(self.0.raw()),
                    xid.into(),
                )
            }
    }

    /// The fate of a version on the locked `page`, which is `block` of the table.
    pub fn fate<Mode>(self, page: &Locked<'_, Mode>, block: Block, version: Version<'_>) -> Fate {
        let mut tuple = heap_tuple(self.0, block, version);
        let mut deleter = pg_sys::TransactionId::INVALID;
        // SAFETY: the version is on the page, whose lock allows setting hint bits.
        match unsafe {
            pg_sys::HeapTupleSatisfiesVacuumHorizon(&mut tuple, page.pinned().raw(), &mut deleter)
        } {
            HTSV_Result::HEAPTUPLE_INSERT_IN_PROGRESS => Fate::Inserting,
            HTSV_Result::HEAPTUPLE_LIVE => Fate::Live,
            HTSV_Result::HEAPTUPLE_DELETE_IN_PROGRESS => Fate::Deleting,
            HTSV_Result::HEAPTUPLE_RECENTLY_DEAD if !self.has_passed(deleter.into()) => {
                Fate::RecentlyDead
            }
            _ => Fate::Dead,
        }
    }
}

pub const FIRST_NORMAL_XID: Xid = 3;

/// The next transaction id that will be assigned.
pub fn next_xid() -> Xid {
    // SAFETY: reads shared state under its own lock.
    unsafe { pg_sys::ReadNextFullTransactionId().value as Xid }
}

/// The newest transaction whose deletions a change takes from a standby's
/// snapshots. Replay cancels the queries that still need them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conflict(pub Xid);

impl Conflict {
    /// Covers a dead version.
    pub fn add_dead(&mut self, version: Version<'_>) {
        self.0 = compat::advance_conflict(version, self.0);
    }

    pub fn add(&mut self, other: Self) {
        if other.0 >= FIRST_NORMAL_XID && (self.0 < FIRST_NORMAL_XID || follows(other.0, self.0)) {
            *self = other;
        }
    }
}

/// Compares two normal transaction ids around their circle.
pub fn follows(a: Xid, b: Xid) -> bool {
    a.wrapping_sub(b) as i32 > 0
}

pub fn is_own(xid: Xid) -> bool {
    // SAFETY: takes any id.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(xid.into()) }
}

/// The server's handle for a version.
#[inline]
pub fn heap_tuple(table: Rel<'_>, block: Block, version: Version<'_>) -> pg_sys::HeapTupleData {
    let offset = version.offset;
    pg_sys::HeapTupleData {
        t_len: version.bytes.len() as u32,
        t_self: Tid { block, offset }.raw(),
        t_tableOid: table.oid(),
        t_data: version.bytes.as_ptr().cast_mut().cast(),
    }
}

/// A reader of a table's visibility map, which keeps its last page pinned.
#[derive(Default)]
pub struct VisibilityMap(pg_sys::Buffer);

impl VisibilityMap {
    pub fn is_all_visible(&mut self, table: Rel<'_>, block: Block) -> bool {
        // SAFETY: the buffer is invalid or our pin, which the server swaps.
        let status = unsafe { pg_sys::visibilitymap_get_status(table.raw(), block, &mut self.0) };
        u32::from(status) & pg_sys::VISIBILITYMAP_ALL_VISIBLE != 0
    }

    /// Whether the page is all-visible, and was so already at `lsn`.
    pub fn is_all_visible_since(&mut self, table: Rel<'_>, block: Block, lsn: u64) -> bool {
        // SAFETY: a set bit was read from a map page, which is then pinned.
        self.is_all_visible(table, block)
            && (lsn == u64::MAX || unsafe { Pinned::borrow(self.0) }.share().page().lsn() <= lsn)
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
    let mut map = VisibilityMap::default();
    (0..table.blocks()).filter(move |&block| {
        super::check_for_interrupts();
        !map.is_all_visible(table, block)
    })
}

/// Whether some page of `table` has a note that meets `mask`.
pub fn has_note(table: Rel<'_>, mask: Mask) -> bool {
    unsettled_blocks(table).any(|block| {
        let page = Pinned::read(table, block, Strategy::NORMAL);
        page.share().page().note().meets(mask)
    })
}
