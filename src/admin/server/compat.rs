//! What differs between the server versions, as in [`crate::pg::compat`].

use crate::pg::Rel;
use pgrx::pg_sys::{self, Oid};

/// The number of the process that runs, or ran, a transaction.
pub fn process_number(transaction: pg_sys::VirtualTransactionId) -> i32 {
    cfg_select! {
        not(since_pg17) => transaction.backendId,
        _ => transaction.procNumber,
    }
}

/// The tablespace, database and number of a relation's file.
pub fn file_of(rel: Rel<'_>) -> [Oid; 3] {
    // SAFETY: the relation is open.
    let rel = unsafe { &*rel.raw() };
    cfg_select! {
        not(since_pg16) => [rel.rd_node.spcNode, rel.rd_node.dbNode, rel.rd_node.relNode],
        _ => [rel.rd_locator.spcOid, rel.rd_locator.dbOid, rel.rd_locator.relNumber],
    }
}

/// The same for the page in a buffer.
pub fn file_in(tag: &pg_sys::BufferTag) -> [Oid; 3] {
    cfg_select! {
        not(since_pg16) => [tag.rnode.spcNode, tag.rnode.dbNode, tag.rnode.relNode],
        _ => [tag.spcOid, tag.dbOid, tag.relNumber],
    }
}

pub fn has_returning(update: &pg_sys::UpdateStmt) -> bool {
    cfg_select! {
        not(since_pg18) => !update.returningList.is_null(),
        _ => !update.returningClause.is_null(),
    }
}

/// What `pg_stat_activity` is to show for a wait. Before 17 it has no name of its own.
pub fn wait_event(_name: &std::ffi::CStr) -> u32 {
    cfg_select! {
        not(since_pg17) => pg_sys::PG_WAIT_EXTENSION,
        // SAFETY: the server copies the name, and gives the same number for it each time.
        _ => unsafe { pg_sys::WaitEventExtensionNew(_name.as_ptr()) },
    }
}

pub fn file_of_block(block: &pg_sys::DecodedBkpBlock) -> [Oid; 3] {
    cfg_select! {
        not(since_pg16) => [block.rnode.spcNode, block.rnode.dbNode, block.rnode.relNode],
        _ => [block.rlocator.spcOid, block.rlocator.dbOid, block.rlocator.relNumber],
    }
}
