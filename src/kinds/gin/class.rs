//! The operator classes that we know. Functions are told by their names in the C source.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::pg::{Function, Rel, Scratch, Storage, Value, compat};
use pgrx::pg_sys::{self, Oid};
use std::ptr::null_mut;
use warm_format::Column;

/// With the types below, this is part of the format.
const EXTRACTING: [&str; 6] = [
    "ginarrayextract",
    "gin_extract_jsonb",
    "gin_extract_jsonb_path",
    "gin_extract_tsvector",
    "gin_extract_hstore",
    "gin_extract_value_trgm",
];
/// Equal values of these have equal bytes, under a deterministic collation. So do those of an enum.
const KEY_TYPES: [Oid; 14] = [
    pg_sys::BOOLOID,
    pg_sys::BYTEAOID,
    pg_sys::CHAROID,
    pg_sys::DATEOID,
    pg_sys::INT2OID,
    pg_sys::INT4OID,
    pg_sys::INT8OID,
    pg_sys::OIDOID,
    pg_sys::TEXTOID,
    pg_sys::TIMEOID,
    pg_sys::TIMESTAMPOID,
    pg_sys::TIMESTAMPTZOID,
    pg_sys::UUIDOID,
    pg_sys::VARCHAROID,
];
const COMPARING: [&str; 4] = [
    "btint4cmp",
    "bttextcmp",
    "gin_cmp_tslexeme",
    "gin_compare_jsonb",
];

fn support(index: Rel<'_>, column: Column, number: u32) -> Option<Function> {
    // SAFETY: the index is open, and has that column and that many support functions.
    let oid = unsafe { pg_sys::index_getprocid(index.raw(), column as i16, number as u16) };
    (oid != Oid::INVALID).then_some(Function(oid))
}

/// It rests on nothing that `ALTER OPERATOR FAMILY` can swap.
pub fn is_known(index: Rel<'_>) -> bool {
    let has_plain_keys = |column: Column| {
        let key = compat::attribute(index, column).atttypid;
        // SAFETY: these read the catalogs, and the index has a collation or none for each column.
        unsafe {
            let key = pg_sys::getBaseType(key);
            let collation = *(*index.raw()).rd_indcollation.add(usize::from(column) - 1);
            pg_sys::type_is_enum(key)
                || KEY_TYPES.contains(&key)
                    && (collation == Oid::INVALID
                        || !pg_sys::type_is_collatable(key)
                        || pg_sys::get_collation_isdeterministic(collation))
        }
    };
    (1..=index.column_count()).all(|column| {
        let extract = support(index, column, pg_sys::GIN_EXTRACTVALUE_PROC);
        extract.is_some_and(|it| it.is_among(&EXTRACTING)) && has_plain_keys(column)
    })
}

/// A class with no comparison of its own uses that of its keys' type.
pub fn compares_bytes(index: Rel<'_>) -> bool {
    (1..=index.column_count()).all(|column| {
        support(index, column, pg_sys::GIN_COMPARE_PROC).is_none_or(|it| it.is_among(&COMPARING))
    })
}

/// Its operators refuse an array with a null element, which the index takes.
pub fn is_intarray(index: Rel<'_>, column: Column) -> bool {
    let consistent = support(index, column, pg_sys::GIN_CONSISTENT_PROC);
    consistent.is_some_and(|it| it.is_among(&["ginint4_consistent"]))
}

/// Drops the null elements of a `value` that one of those operators is to see. Any other stays as it is.
pub fn without_nulls<'s>(
    index: Rel<'_>,
    key: &pg_sys::ScanKeyData,
    value: Value<'s>,
    scratch: &'s Scratch,
) -> Value<'s> {
    // The class borrows the equality of all arrays.
    if u32::from(key.sk_strategy) == pg_sys::RTSameStrategyNumber
        || !is_intarray(index, key.sk_attno as u16)
    {
        return value;
    }
    let (mut elements, mut nulls, mut count) = (null_mut(), null_mut(), 0);
    let (int4, align) = (pg_sys::INT4OID, pg_sys::TYPALIGN_INT as _);
    // SAFETY: the class is for arrays of that type. Both lists have `count` elements, in the scratch.
    scratch.run(|| unsafe {
        let array = pg_sys::pg_detoast_datum(value.datum().cast_mut_ptr()).cast();
        pg_sys::deconstruct_array(
            array,
            int4,
            4,
            true,
            align,
            &mut elements,
            &mut nulls,
            &mut count,
        );
        let present = (0..count as usize).filter(|&n| !*nulls.add(n));
        let mut present = Vec::from_iter(present.map(|n| *elements.add(n)));
        let array = pg_sys::construct_array(
            present.as_mut_ptr(),
            present.len() as i32,
            int4,
            4,
            true,
            align,
        );
        Value::new(array.into(), Storage::VARLENA)
    })
}
