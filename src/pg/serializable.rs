//! Telling the server's serializable checks of the writers that a reader missed.

use super::{Pinned, Rel, Snapshot, heap_tuple};
use pgrx::pg_sys;
use warm_format::Offset;

/// Whether this transaction is a serializable one.
#[inline]
pub fn is_running() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32 }
}

/// Records a read of every row.
pub fn read_whole(table: Rel<'_>, snapshot: Snapshot<'_>) {
    // SAFETY: the table is open.
    unsafe { pg_sys::PredicateLockRelation(table.raw(), snapshot.0) }
}

/// Records a conflict with the writer of each version after the `visible` ones.
///
/// On heap such a version has its own entries, which lead a reader to it. Here
/// they lead to the root, and the walk from there ends at the visible version.
pub fn read_past(table: Rel<'_>, page: &Pinned, visible: &[Offset], snapshot: Snapshot<'_>) {
    let (block, lock) = (page.block(), page.share());
    for &offset in visible {
        for later in lock.page().chain_from(lock.page().version(offset)).skip(1) {
            let mut tuple = heap_tuple(table.oid(), block, later);
            // SAFETY: the version is on the locked page. The server ignores any
            // snapshot but an MVCC one.
            unsafe {
                let check = pg_sys::HeapCheckForSerializableConflictOut;
                check(false, table.raw(), &mut tuple, page.raw(), snapshot.0)
            };
        }
    }
}
