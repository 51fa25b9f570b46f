//! Where heap puts its next row: the backend's target page, and the free space map.

use super::{Pinned, Rel, TOAST_THRESHOLD, compat, lock_order};
use pgrx::pg_sys::{self, Oid};
use warm_format::{Block, PAGE_SIZE};

const NONE: Block = Block::MAX;
const ROW_HEADER: usize = std::mem::offset_of!(pg_sys::HeapTupleHeaderData, t_bits);
const DEFAULT_FILLFACTOR: u32 = 100;

/// The free space of a page that has no rows.
pub const EMPTY_PAGE: usize = PAGE_SIZE - 32;

fn some(block: Block) -> Option<Block> {
    (block != NONE).then_some(block)
}

/// # Safety
/// `options` must be null or a table's.
unsafe fn fillfactor_in(options: *const pg_sys::bytea) -> u32 {
    // SAFETY: the caller's promise.
    let options = unsafe { options.cast::<pg_sys::StdRdOptions>().as_ref() };
    options.map_or(DEFAULT_FILLFACTOR, |options| options.fillfactor as u32)
}

/// The fillfactor in a table's catalog entry, read without a lock. `None` if it is no table.
pub fn fillfactor_of(table: Oid) -> Option<u32> {
    let classes = pg_sys::SysCacheIdentifier::RELOID as i32;
    let row = compat::try_syscache_copy(classes, table)?;
    // SAFETY: the row is our copy from that cache, and the options are parsed as a table's.
    unsafe {
        let kind = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row)).relkind;
        let (column, mut is_null) = (pg_sys::Anum_pg_class_reloptions as i16, false);
        let written = pg_sys::SysCacheGetAttr(classes, row, column, &mut is_null);
        let parse = || match is_null {
            true => std::ptr::null_mut(),
            false => pg_sys::heap_reloptions(kind, written, false),
        };
        [pg_sys::RELKIND_RELATION, pg_sys::RELKIND_MATVIEW]
            .contains(&(kind as u8))
            .then(|| fillfactor_in(parse()))
    }
}

/// The size of the largest row that a page can take now.
pub fn free_on(page: &Pinned) -> usize {
    let lock = page.share();
    match lock.page().is_new() {
        true => EMPTY_PAGE,
        // SAFETY: the page is locked, and only read.
        false => unsafe { pg_sys::PageGetHeapFreeSpace(lock.raw_page().cast()) },
    }
}

/// Prunes a page however much room it has, unless somebody else has it pinned.
pub fn prune_now(table: Rel<'_>, page: &Pinned) {
    page.exclusive().hint_full();
    // SAFETY: the page is pinned and not locked.
    unsafe { pg_sys::heap_page_prune_opt(table.raw(), page.raw()) };
}

/// The pages of a table that is locked for writing.
#[derive(Clone, Copy)]
pub struct Placement<'a>(pub Rel<'a>);

impl Placement<'_> {
    #[inline]
    pub fn fillfactor(self) -> u32 {
        // SAFETY: the table is open.
        unsafe { fillfactor_in((*self.0.raw()).rd_options) }
    }

    /// The page that heap will try first.
    #[inline]
    pub fn target(self) -> Option<Block> {
        // SAFETY: the table is open, and its file handle null or valid.
        some(unsafe { (*self.0.raw()).rd_smgr.as_ref() }?.smgr_targblock)
    }

    /// `block` must exist. The server forgets it if the table is truncated.
    #[inline]
    pub fn aim_at(self, block: Block) {
        // SAFETY: the table is open, and its file handle null or valid.
        if let Some(file) = unsafe { (*self.0.raw()).rd_smgr.as_mut() } {
            file.smgr_targblock = block;
        }
    }

    /// [`free_on`] one of them.
    pub fn free_on(self, block: Block) -> usize {
        free_on(&self.0.pin(block))
    }

    /// The size of a page's smallest row, if it has any.
    pub fn smallest_on(self, block: Block) -> Option<usize> {
        let page = self.0.pin(block);
        let lock = page.share();
        let sizes = lock.page().versions().map(|version| version.bytes.len());
        sizes.min().map(|size| size.next_multiple_of(8))
    }

    /// [`Self::free_on`] after the pruning that any reader would do; zero if the page is not cached.
    pub fn free_once_pruned(self, block: Block) -> usize {
        Pinned::if_cached(self.0, block).map_or(0, |page| {
            // SAFETY: the page is pinned and not locked. It is left alone if it has another pin.
            unsafe { pg_sys::heap_page_prune_opt(self.0.raw(), page.raw()) };
            free_on(&page)
        })
    }

    /// What the map says of a page.
    pub fn recorded(self, block: Block) -> usize {
        // SAFETY: the table is open.
        unsafe { pg_sys::GetRecordedFreeSpace(self.0.raw(), block) }
    }

    /// A page that the map believes to have `needed` bytes, which are at most [`EMPTY_PAGE`].
    /// It is first told how many the page last `tried` has, and looks near that one.
    pub fn search(self, tried: Option<(Block, usize)>, needed: usize) -> Option<Block> {
        let table = self.0.raw();
        // SAFETY: the table is open.
        some(unsafe {
            match tried {
                Some((block, free)) => {
                    pg_sys::RecordAndGetPageWithFreeSpace(table, block, free, needed)
                }
                None => pg_sys::GetPageWithFreeSpace(table, needed),
            }
        })
    }

    /// Adds a page of zeroes, which heap initialises when it first uses it.
    pub fn extend(self) -> Block {
        lock_order::may_wait();
        let (table, mode) = (self.0.raw(), pg_sys::ExclusiveLock as pg_sys::LOCKMODE);
        // SAFETY: reading the highest block number extends, and leaves the locking to us. It
        // gives a pin. After an error the abort releases the lock.
        unsafe {
            pg_sys::LockRelationForExtension(table, mode);
            let page = Pinned::adopt(pg_sys::ReadBuffer(table, NONE));
            pg_sys::UnlockRelationForExtension(table, mode);
            page.block()
        }
    }
}

/// The bytes that heap will need for the row in `slot`; `None` if it may yet shrink it.
///
/// # Safety
/// `slot` must hold a row that is about to be stored.
#[inline]
pub unsafe fn stored_size(slot: *mut pg_sys::TupleTableSlot) -> Option<usize> {
    // SAFETY: heap's first step is the same, and finds the row formed. A slot that can't keep it
    // has all its values once they are extracted.
    let size = unsafe {
        let (columns, can_keep) = (
            (*slot).tts_tupleDescriptor,
            (*(*slot).tts_ops).get_heap_tuple,
        );
        if can_keep.is_some() {
            (*pg_sys::ExecFetchSlotHeapTuple(slot, true, std::ptr::null_mut())).t_len as usize
        } else {
            let count = (*columns).natts;
            if i32::from((*slot).tts_nvalid) < count {
                pg_sys::slot_getsomeattrs_int(slot, count);
            }
            let (values, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
            let has_nulls = std::slice::from_raw_parts(nulls, count as usize).contains(&true);
            let header = ROW_HEADER + usize::from(has_nulls) * (count as usize).div_ceil(8);
            header.next_multiple_of(8) + pg_sys::heap_compute_data_size(columns, values, nulls)
        }
    };
    (size <= TOAST_THRESHOLD).then(|| size.next_multiple_of(8))
}
