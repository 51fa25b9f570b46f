//! How far an index's expressions and predicate can be trusted.
//!
//! Scans and VACUUM compute a row's key anew and drop the entry that differs.
//! That is safe only for code whose result never changes.

use crate::index::definition::Code;
use crate::pg::list_cells;
use crate::pg::relation::Rel;
use pgrx::pg_guard;
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use std::ffi::{CStr, c_void};

/// Built-in functions that are marked immutable, yet follow a setting or the catalogs.
const FICKLE: [&CStr; 15] = [
    c"box_out",
    c"byteaout",
    c"circle_out",
    c"float4out",
    c"float8out",
    c"line_out",
    c"lseg_out",
    c"path_out",
    c"pg_partition_root",
    c"pg_walfile_name",
    c"pg_walfile_name_offset",
    c"point_out",
    c"poly_out",
    c"quote_ident",
    c"satisfies_hash_partition",
];
/// So does any function of these: dictionaries are edited, and XML has settings.
const FICKLE_ARGUMENTS: [Oid; 3] = [
    pg_sys::REGCONFIGOID,
    pg_sys::REGDICTIONARYOID,
    pg_sys::XMLOID,
];

/// Judges an index by its expressions and predicate as they were `written`.
/// Simplifying them runs their functions, so that is done only to trusted ones:
/// a VACUUM must not fail here.
///
/// # Safety
/// Each tree must be null or valid, and the memory context a temporary one.
pub unsafe fn classify(index: Rel<'_>, written: [*mut Node; 2]) -> Code {
    let none = std::ptr::null_mut();
    // SAFETY: the caller's promise.
    unsafe {
        if written.iter().all(|tree| tree.is_null()) {
            Code::None
        } else if written.iter().any(|&tree| may_vary(tree, none)) {
            Code::User
        } else if can_fail(
            pg_sys::RelationGetIndexExpressions(index.raw()).cast(),
            none,
        ) || can_fail(pg_sys::RelationGetIndexPredicate(index.raw()).cast(), none)
        {
            Code::BuiltIn
        } else {
            Code::Simple
        }
    }
}

/// A function's name and argument types.
///
/// # Safety
/// The function must exist; both results are allocated in the current context.
unsafe fn signature<'a>(function: Oid) -> (&'a CStr, &'a [Oid]) {
    let (mut types, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: the server returns copies, with `count` types.
    unsafe {
        pg_sys::get_func_signature(function, &mut types, &mut count);
        (
            CStr::from_ptr(pg_sys::get_func_name(function)),
            std::slice::from_raw_parts(types, count as usize),
        )
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn function_may_vary(function: Oid, _context: *mut c_void) -> bool {
    // SAFETY: the function exists, since an index depends on it.
    let (name, types) = unsafe { signature(function) };
    function.to_u32() >= pg_sys::FirstUnpinnedObjectId
        || FICKLE.contains(&name)
        || name == c"age" && types.contains(&pg_sys::TIMESTAMPTZOID)
        || types.iter().any(|given| FICKLE_ARGUMENTS.contains(given))
}

/// Whether a call names a time zone other than UTC: zones get new rules, and
/// their abbreviations are a setting.
///
/// # Safety
/// `call` must be valid.
unsafe fn names_local_zone(call: &pg_sys::FuncExpr) -> bool {
    // SAFETY: a call has a node for each argument, whose tag gives its type.
    unsafe {
        let (name, types) = signature(call.funcid);
        let at = match (name.to_bytes(), types) {
            (b"timezone", [pg_sys::TEXTOID, _]) => 0,
            (b"date_trunc" | b"date_add" | b"date_subtract", [_, _, pg_sys::TEXTOID]) => 2,
            _ => return false,
        };
        let zone = list_cells(call.args)[at].ptr_value.cast::<pg_sys::Const>();
        (*zone.cast::<Node>()).type_ != NodeTag::T_Const
            || (*zone).constisnull
            || !CStr::from_ptr(pg_sys::text_to_cstring((*zone).constvalue.cast_mut_ptr()))
                .to_bytes()
                .eq_ignore_ascii_case(b"UTC")
    }
}

/// Whether a tree might one day give another result for the same row. What is
/// not listed here might: a domain's checks, the whole row, XML, SQL/JSON.
#[pg_guard]
unsafe extern "C-unwind" fn may_vary(node: *mut Node, context: *mut c_void) -> bool {
    use NodeTag::*;
    // SAFETY: the walker hands us valid nodes, whose tags give their types.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            None => false,
            Some(T_Var) => (*node.cast::<pg_sys::Var>()).varattno <= 0,
            Some(T_FuncExpr) if names_local_zone(&*node.cast()) => true,
            Some(
                T_List | T_Const | T_BoolExpr | T_NullTest | T_BooleanTest | T_RelabelType
                | T_CoalesceExpr | T_OpExpr | T_DistinctExpr | T_NullIfExpr | T_ScalarArrayOpExpr
                | T_FuncExpr | T_NamedArgExpr | T_CaseExpr | T_CaseTestExpr | T_ArrayExpr
                | T_RowExpr | T_RowCompareExpr | T_MinMaxExpr | T_CoerceViaIO | T_ArrayCoerceExpr
                | T_CollateExpr | T_FieldSelect | T_SubscriptingRef,
            ) => {
                pg_sys::check_functions_in_node(node, Some(function_may_vary), context)
                    || pg_sys::expression_tree_walker(node, Some(may_vary), context)
            }
            Some(_) => true,
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn function_can_fail(function: Oid, _context: *mut c_void) -> bool {
    use pg_sys::*;
    // A leakproof function raises no error that depends on its arguments. Nor
    // do these comparisons, which lack the mark.
    let comparisons = [
        F_ENUM_EQ,
        F_ENUM_NE,
        F_ENUM_LT,
        F_ENUM_LE,
        F_ENUM_GT,
        F_ENUM_GE,
        F_NUMERIC_EQ,
        F_NUMERIC_NE,
        F_NUMERIC_LT,
        F_NUMERIC_LE,
        F_NUMERIC_GT,
        F_NUMERIC_GE,
    ];
    // SAFETY: the function exists, since an index depends on it.
    !comparisons.contains(&function.to_u32()) && !unsafe { get_func_leakproof(function) }
}

/// Whether a tree holds more than null tests, booleans and comparisons.
#[pg_guard]
unsafe extern "C-unwind" fn can_fail(node: *mut Node, context: *mut c_void) -> bool {
    use NodeTag::*;
    // SAFETY: the walker hands us valid nodes.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            None => false,
            Some(
                T_List | T_Var | T_Const | T_BoolExpr | T_NullTest | T_BooleanTest | T_RelabelType
                | T_CoalesceExpr | T_OpExpr | T_DistinctExpr | T_ScalarArrayOpExpr | T_FuncExpr,
            ) => {
                pg_sys::check_functions_in_node(node, Some(function_can_fail), context)
                    || pg_sys::expression_tree_walker(node, Some(can_fail), context)
            }
            Some(_) => true,
        }
    }
}
