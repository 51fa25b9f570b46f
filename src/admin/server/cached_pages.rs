//! Finding the pages that have lately changed, and their tables, without reading any.

use super::{File, compat, warm_method};
use crate::pg::catalog::class_of;
use crate::pg::{Open, Rel};
use pgrx::pg_sys::{self, Datum, Oid};
use warm_format::{Block, PAGE_SIZE};

/// Where the next WAL record will go; `None` on a standby.
pub fn wal_position() -> Option<u64> {
    // SAFETY: both read shared state.
    unsafe { (!pg_sys::RecoveryInProgress()).then(|| pg_sys::GetXLogInsertRecPtr()) }
}

/// Shows `found` the file and the block of each of this database's pages in the shared cache that has
/// changed `since` that position, and is still dirty. Of an unlogged table it shows all dirty pages.
///
/// Nothing is locked, so now and then a page is missed, or is none of that file's.
pub fn changed_since(since: u64, mut found: impl FnMut(File, Block)) {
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
            // Touching every page of a large cache would take seconds.
            && state & pg_sys::BM_DIRTY != 0
            && (state & pg_sys::BM_PERMANENT == 0 || lsn() > since)
        {
            found(file, tag.blockNum);
        }
    }
}

/// The heap or warm table whose rows are in that file.
pub fn table_in([space, _, number]: File) -> Option<Oid> {
    let arguments = [space, number].map(|oid| Some(oid.into()));
    // SAFETY: the function takes two oids, and gives one or null.
    let found =
        unsafe { pgrx::direct_function_call_as_datum(pg_sys::pg_filenode_relation, &arguments) };
    let class = class_of((found?.value() as u32).into())?;
    let has_method = [pg_sys::HEAP_TABLE_AM_OID, warm_method()].contains(&class.relam);
    (has_method && class.relkind as u8 != pg_sys::RELKIND_TOASTVALUE).then_some(class.oid)
}

/// Those of a locked table, its TOAST table, and the indexes of both.
pub fn files_of(table: Rel<'_>) -> Vec<File> {
    let others = table
        .index_oids()
        .into_iter()
        .chain([table.class(|class| class.reltoastrelid)]);
    let others = others
        .filter(|&oid| oid != Oid::INVALID)
        .filter_map(Open::unlocked);
    others
        .flat_map(|other| files_of(other.rel()))
        .chain([compat::file_of(table)])
        .collect()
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
