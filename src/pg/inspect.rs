//! What the checker asks the server about pages that it does not trust yet.

use super::{
    Context, FIRST_NORMAL_XID, Locked, Pinned, Rel, Share, Snapshot, Storage, Strategy, Value,
    Values, attempt_isolated, compat,
};
use pgrx::pg_sys;
use std::ops::Range;
use warm_format::{
    Block, Column, IndexPage, Key, Offset, PAGE_SIZE, Version, Xid, pointer_at, read_u16,
};

/// A small ring of buffers, so that reading a large table leaves the cache alone.
pub struct Ring {
    strategy: Strategy,
    _memory: Context,
}

impl Ring {
    pub fn new() -> Self {
        let (memory, bulk) = (
            Context::small(c"warm ring"),
            pg_sys::BufferAccessStrategyType::BAS_BULKREAD,
        );
        // SAFETY: it is allocated in our context, and never leaves `self`.
        let strategy =
            memory.run(|| unsafe { Strategy::from_raw(pg_sys::GetAccessStrategy(bulk)) });
        Self {
            strategy,
            _memory: memory,
        }
    }

    pub fn read(&self, rel: Rel<'_>, block: Block) -> Pinned {
        Pinned::read(rel, block, self.strategy)
    }

    /// The first of these blocks that the server refuses to read, as for a wrong checksum.
    pub fn first_unreadable(&self, rel: Rel<'_>, blocks: Range<Block>) -> Option<Block> {
        let mut reached = None;
        let read_all = attempt_isolated(|| {
            for block in blocks {
                super::check_for_interrupts();
                reached = Some(block);
                self.read(rel, block);
            }
        });
        reached.filter(|_| read_all.is_none())
    }
}

/// The next multixact id that will be assigned.
pub fn next_multixact() -> u32 {
    // SAFETY: reads shared state under its own lock.
    unsafe { pg_sys::ReadNextMultiXactId().into() }
}

/// The oldest multixact id that any table of the cluster may hold.
pub fn oldest_multixact() -> u32 {
    let (mut oldest, mut next) = (0.into(), 0.into());
    // SAFETY: reads shared state under its own lock.
    unsafe { pg_sys::ReadMultiXactIdRange(&mut oldest, &mut next) };
    oldest.into()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Running,
    Committed,
    Aborted,
}

/// What has become of a transaction that the server remembers, whatever a row's hints say. On a
/// standby, one that seems to run may have ended in a crash.
pub fn outcome(xid: Xid) -> Option<Outcome> {
    // SAFETY: these look an id up, and raise an error at worst.
    unsafe {
        let is_listed = xid >= FIRST_NORMAL_XID && pg_sys::TransactionIdIsInProgress(xid.into());
        if is_listed && !pg_sys::TransactionIdDidAbort(xid.into()) {
            hints_are_trusted().then_some(Outcome::Running)
        } else if pg_sys::TransactionIdDidCommit(xid.into()) {
            Some(Outcome::Committed)
        } else {
            Some(Outcome::Aborted)
        }
    }
}

/// On a standby, waits while the record that gave a page this `lsn` is being replayed. Replay
/// changes the pages of a btree's record one by one, and waits for no query once it has begun.
pub fn await_replay_of(lsn: u64) {
    use std::ptr::null_mut;
    // SAFETY: these read shared state under its own lock.
    while unsafe {
        pg_sys::RecoveryInProgress()
            && pg_sys::GetCurrentReplayRecPtr(null_mut()) == lsn
            && pg_sys::GetXLogReplayRecPtr(null_mut()) < lsn
    } {
        super::check_for_interrupts();
        std::thread::sleep(std::time::Duration::from_micros(100));
    }
}

/// Whether a btree's operator classes say now that equal keys are identical.
pub fn equal_means_identical(btree: Rel<'_>) -> bool {
    // SAFETY: the index is open, and only its definition is read.
    unsafe { pg_sys::_bt_allequalimage(btree.raw(), false) }
}

/// Whether the item at `offset` of a btree's page, whose line pointer has been verified, is of the
/// sort and has the number of columns that its place calls for.
pub fn has_due_columns(
    btree: Rel<'_>,
    page: &[u8; PAGE_SIZE],
    offset: Offset,
    orders_by_address: bool,
) -> bool {
    assert!(page.as_ptr().addr().is_multiple_of(8));
    assert!((1..=*IndexPage::btree(page).offsets().end()).contains(&offset));
    let header = &page[usize::from(read_u16(page, pointer_at(offset)) & 0x7fff)..][..8];
    // The server asserts that an item is a separator, or has a valid address.
    let is_readable = read_u16(header, 4) != 0 || read_u16(header, 6) & 0x2000 != 0;
    let page = page.as_ptr().cast_mut().cast();
    // SAFETY: only the page's header and special space, and the item's header, are read.
    is_readable && unsafe { pg_sys::_bt_check_natts(btree.raw(), orders_by_address, page, offset) }
}

/// The first columns of a verified entry, one for each of `storages`. It may lack the others.
pub fn first_columns<'k>(index: Rel<'_>, key: Key<'k>, storages: &'k [Storage]) -> Values<'k> {
    let (mut values, entry) = (Values::nulls(storages), key.bytes().as_ptr().cast_mut());
    for (at, &storage) in storages.iter().enumerate() {
        if !key.has_nulls() || key.body()[at / 8] >> (at % 8) & 1 == 1 {
            // SAFETY: the entry is read no further than this column, which is not null.
            values.set(at, unsafe {
                let descriptor = (*index.raw()).rd_att;
                let datum = pg_sys::nocache_index_getattr(entry.cast(), at as i32 + 1, descriptor);
                Some(Value::new(datum, storage))
            });
        }
    }
    values
}

/// How many ids this transaction has made for pairs of its commands.
pub fn combined_command_ids() -> u32 {
    unsafe extern "C-unwind" {
        fn EstimateComboCIDStateSpace() -> usize;
    }
    // SAFETY: it adds up the sizes of a count and of that many pairs, and raises no error.
    ((unsafe { EstimateComboCIDStateSpace() } - size_of::<i32>()) / size_of::<[u32; 2]>()) as u32
}

/// Whether scans pass over the index entries that are hinted dead. On a standby
/// they don't: the hints may have come from the primary.
pub fn hints_are_trusted() -> bool {
    // SAFETY: reads the state of the running transaction.
    !unsafe { pg_sys::TransactionStartedDuringRecovery() }
}

/// Whether the calling query's snapshot sees a version on the locked `page`.
pub fn is_visible(
    table: Rel<'_>,
    page: &Locked<'_, Share>,
    block: Block,
    version: Version<'_>,
) -> bool {
    // SAFETY: a function called from SQL has an active snapshot.
    unsafe { Snapshot::from_raw(pg_sys::GetActiveSnapshot()) }.sees(table, page, block, version)
}

/// The alignment of a column's values, in bytes.
pub fn alignment(rel: Rel<'_>, column: Column) -> usize {
    bytes_of_alignment(compat::attribute(rel, column).attalign)
}

pub fn bytes_of_alignment(code: std::ffi::c_char) -> usize {
    match code as u8 {
        pg_sys::TYPALIGN_CHAR => 1,
        pg_sys::TYPALIGN_SHORT => 2,
        pg_sys::TYPALIGN_INT => 4,
        _ => 8,
    }
}
