//! Who else is using a relation.

use super::Rel;
use pgrx::pg_sys;

/// The other transactions whose locks on `table` conflict with `mode`.
pub fn lockers_against(table: Rel<'_>, mode: u32) -> Vec<pg_sys::VirtualTransactionId> {
    let mut count = 0;
    // SAFETY: the tag names the table, and the server returns `count` ids.
    unsafe {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: pg_sys::MyDatabaseId.to_u32(),
            locktag_field2: table.oid().to_u32(),
            locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
            ..Default::default()
        };
        let ids = pg_sys::GetLockConflicts(&tag, mode as pg_sys::LOCKMODE, &mut count);
        std::slice::from_raw_parts(ids, count as usize).to_vec()
    }
}
