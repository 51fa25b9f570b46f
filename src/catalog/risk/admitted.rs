//! The code under which an index may hold stale entries.
//!
//! It is more than is steady, and such entries may be on disk for any length of
//! time. So this rule never narrows, and reads nothing that DDL can change.

use super::functions::lists;
use crate::pg::{Function, Tree};
use pgrx::pg_sys::NodeTag::*;
use pgrx::pg_sys::{self, Oid};

const REFUSED: &str = "box_out byteaout circle_out float4out float8out line_out lseg_out path_out
    point_out poly_out pg_partition_root pg_walfile_name pg_walfile_name_offset quote_ident
    satisfies_hash_partition timestamptz_age";
const REFUSED_ARGUMENTS: [Oid; 3] = [
    pg_sys::REGCONFIGOID,
    pg_sys::REGDICTIONARYOID,
    pg_sys::XMLOID,
];
/// These take the name of a time zone as their first argument, and those as their third.
const ZONE_FIRST: &str = "timestamp_zone timestamptz_zone timetz_zone";
const ZONE_THIRD: &str =
    "timestamptz_trunc_zone timestamptz_pl_interval_at_zone timestamptz_mi_interval_at_zone";

pub fn admits(tree: &Tree) -> bool {
    !tree.any(&|node| !admits_node(node) || node.calls.iter().any(|&call| !admits_call(call, node)))
}

fn admits_node(node: &Tree) -> bool {
    match node.tag {
        T_Var => node.column > Some(0),
        T_List | T_Const | T_BoolExpr | T_NullTest | T_BooleanTest | T_RelabelType
        | T_CoalesceExpr | T_OpExpr | T_DistinctExpr | T_NullIfExpr | T_ScalarArrayOpExpr
        | T_FuncExpr | T_NamedArgExpr | T_CaseExpr | T_CaseTestExpr | T_ArrayExpr | T_RowExpr
        | T_RowCompareExpr | T_MinMaxExpr | T_CoerceViaIO | T_ArrayCoerceExpr | T_CollateExpr
        | T_FieldSelect | T_SubscriptingRef => true,
        _ => false,
    }
}

fn admits_call(function: Function, call: &Tree) -> bool {
    let name = function.symbol();
    let names_local_zone = |list, at: usize| {
        call.tag == T_FuncExpr && lists(list, name) && !call.children[at].is_utc()
    };
    function.is_built_in()
        && !lists(REFUSED, name)
        && !names_local_zone(ZONE_FIRST, 0)
        && !names_local_zone(ZONE_THIRD, 2)
        && !function
            .argument_types()
            .iter()
            .any(|given| REFUSED_ARGUMENTS.contains(given))
}
