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
