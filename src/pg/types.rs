//! The composite types inside a type, which DDL can change under stored values.

use pgrx::pg_sys::{self, Oid};

/// A composite type, as it is now.
#[derive(Clone, Copy)]
pub struct Composite {
    /// The relation that has its attributes. It is invalidated when they change.
    pub relation: Oid,
    pub has_lost_attribute: bool,
}

/// Whether values of this type are rows.
pub fn is_composite(given: Oid) -> bool {
    // SAFETY: only reads catalogs.
    unsafe { pg_sys::type_is_rowtype(given) }
}

/// The named composite types that a value of type `given` may hold, at any depth.
/// No type is locked: a query on heap would not wait for one.
pub fn composites_in(given: Oid) -> Vec<Composite> {
    let (mut found, mut pending) = (Vec::new(), vec![given]);
    while let Some(given) = pending.pop() {
        // SAFETY: these only read catalogs, and give an invalid oid for "none".
        let (relation, inner) = unsafe {
            let base = pg_sys::getBaseType(given);
            let inner = [
                pg_sys::get_element_type(base),
                pg_sys::get_range_subtype(base),
                pg_sys::get_multirange_range(base),
            ];
            (pg_sys::get_typ_typrelid(base), inner)
        };
        pending.extend(inner.into_iter().filter(|&inner| inner != Oid::INVALID));
        if relation != Oid::INVALID {
            // SAFETY: only reads catalogs. A dropped attribute stays, with no type.
            let types = (1..).map_while(|number| unsafe { attribute_type(relation, number) });
            let (lost, kept): (Vec<_>, Vec<_>) = types.partition(|&each| each == Oid::INVALID);
            pending.extend(kept);
            found.push(Composite {
                relation,
                has_lost_attribute: !lost.is_empty(),
            });
        }
    }
    found
}

/// `None` beyond the last attribute.
///
/// # Safety
/// No buffer may be locked.
unsafe fn attribute_type(relation: Oid, number: i16) -> Option<Oid> {
    let cache = pg_sys::SysCacheIdentifier::ATTNUM as i32;
    // SAFETY: the cache has these two keys, and its row is read before its release.
    unsafe {
        let row = pg_sys::SearchSysCache2(cache, relation.into(), number.into());
        (!row.is_null()).then(|| {
            let found =
                (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(row)).atttypid;
            pg_sys::ReleaseSysCache(row);
            found
        })
    }
}
