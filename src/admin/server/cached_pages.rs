//! Finding the pages of some tables that have lately changed, without reading the tables.

use super::compat;
use crate::pg::Rel;
use pgrx::pg_sys::{self, Datum};
use std::collections::HashMap;
use warm_format::{Block, PAGE_SIZE};

/// Where the next WAL record will go; `None` on a standby.
pub fn wal_position() -> Option<u64> {
    // SAFETY: both read shared state.
    unsafe { (!pg_sys::RecoveryInProgress()).then(|| pg_sys::GetXLogInsertRecPtr()) }
}

/// Shows `found` the table's number and the block of each page in the shared cache that has changed
/// `since` that position. Of an unlogged table it shows the dirty pages.
///
/// Nothing is locked, so now and then a page is missed, or is none of that table's.
pub fn changed_since(tables: &[Rel<'_>], since: u64, mut found: impl FnMut(usize, Block)) {
    let files: HashMap<_, _> = (tables.iter().map(|&table| compat::file_of(table)))
        .zip(0..)
        .collect();
    let database = crate::pg::shmem::database();
    // SAFETY: set when the server starts.
    for buffer in 0..unsafe { pg_sys::NBuffers } as usize {
        crate::pg::check_for_interrupts();
        // SAFETY: the buffer exists. Its tag, state and LSN are plain numbers, and only guide us.
        let (tag, state, lsn) = unsafe {
            let header = &raw const (*pg_sys::BufferDescriptors.add(buffer)).bufferdesc;
            let page = pg_sys::BufferBlocks.add(buffer * PAGE_SIZE).cast::<u64>();
            (
                (&raw const (*header).tag).read_volatile(),
                (&raw const (*header).state.value).read_volatile(),
                // The high half comes first.
                move || page.read_volatile().rotate_left(32),
            )
        };
        let file = compat::file_in(&tag);
        if file[1] == database
            && tag.forkNum == pg_sys::ForkNumber::MAIN_FORKNUM
            && state & pg_sys::BM_VALID != 0
            && let Some(&at) = files.get(&file)
            && match tables[at].is_permanent() {
                true => lsn() > since,
                false => state & pg_sys::BM_DIRTY != 0,
            }
        {
            found(at, tag.blockNum);
        }
    }
}

/// The table's updates by the server's statistics, and how many of them were HOT.
pub fn updates_so_far(table: Rel<'_>) -> [u64; 2] {
    let functions = [
        pg_sys::F_PG_STAT_GET_TUPLES_UPDATED,
        pg_sys::F_PG_STAT_GET_TUPLES_HOT_UPDATED,
    ];
    // SAFETY: each takes an oid, and gives a count that is never null.
    functions.map(|function| unsafe {
        let (none, table) = (pg_sys::Oid::INVALID, Datum::from(table.oid()));
        pg_sys::OidFunctionCall1Coll(function.into(), none, table).value() as u64
    })
}
