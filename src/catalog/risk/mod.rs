//! How far an index's expressions and predicate can be trusted.
//!
//! A function's claim to be immutable is not enough: many built-in ones follow a
//! setting. So only what is listed here counts as steady.

pub mod admitted;
mod code;
mod functions;

use crate::pg::{Function, Tree};
pub use code::Code;
use pgrx::pg_sys::NodeTag::*;
use pgrx::pg_sys::{self, Oid};

/// What a piece of code can do, from harmless to anything. [`Code`] says what each allows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    Simple,
    Steady,
    /// Steady but for `AT TIME ZONE 'UTC'`.
    Zoned,
    /// The server's own, which may follow a setting or the catalogs.
    Unlisted,
    User,
}

/// Judges an index's expressions, its predicate, and both together.
pub fn judge(keys: Option<&Tree>, predicate: Option<&Tree>) -> [Code; 3] {
    let of_predicate = |predicate| match of_tree(predicate) {
        // Nothing could show that a row had been left out under another UTC.
        Risk::Zoned => Risk::Unlisted,
        risk => risk,
    };
    let (keys, predicate) = (keys.map(of_tree), predicate.map(of_predicate));
    [keys, predicate, keys.max(predicate)].map(Code::at)
}

/// Whether every release has kept stale entries out of a unique index with this code. None has
/// let such an index apply more to a row than simple and leakproof functions.
pub fn has_barred_unique(tree: &Tree) -> bool {
    let is_barred = |&call: &Function| !functions::is_simple(call) && !call.is_leakproof();
    tree.any(&|node| node.reads_row() && node.calls.iter().any(is_barred))
}

pub fn is_built_in(tree: &Tree) -> bool {
    of_tree(tree) != Risk::User
}

fn of_tree(tree: &Tree) -> Risk {
    let calls = tree.calls.iter().map(|&function| of_call(function, tree));
    let below = tree.children.iter().map(of_tree);
    match calls.chain(below).fold(of_node(tree), Risk::max) {
        // The server reduces it to a constant before it meets a row.
        Risk::Steady if !tree.reads_row() => Risk::Simple,
        Risk::Zoned if !tree.reads_row() => Risk::Unlisted,
        code => code,
    }
}

fn of_node(node: &Tree) -> Risk {
    match node.tag {
        T_Var if node.column > Some(0) => Risk::Simple,
        T_List | T_Const | T_BoolExpr | T_BooleanTest | T_RelabelType | T_CollateExpr
        | T_CoalesceExpr | T_OpExpr | T_DistinctExpr | T_ScalarArrayOpExpr | T_FuncExpr => {
            Risk::Simple
        }
        // A null test of a row looks at each attribute, and those come and go.
        T_NullTest if crate::pg::is_composite(node.children[0].result) => Risk::Unlisted,
        T_NullTest => Risk::Simple,
        T_CaseExpr | T_CaseTestExpr | T_NullIfExpr | T_ArrayExpr | T_ArrayCoerceExpr
        | T_CoerceViaIO | T_NamedArgExpr | T_FieldSelect => Risk::Steady,
        T_MinMaxExpr if is_fixed_type(node.result) => Risk::Steady,
        T_SubscriptingRef if node.children.iter().all(is_fixed_or_list) => Risk::Steady,
        T_MinMaxExpr | T_RowExpr | T_RowCompareExpr => Risk::Unlisted,
        _ => Risk::User,
    }
}

fn of_call(function: Function, call: &Tree) -> Risk {
    let of_cast = |at: usize| {
        let cast = Function::casting_to_text(call.children[at].result);
        cast.map_or(Risk::Steady, |cast| of_function(cast).max(Risk::Steady))
    };
    // The server inlines the first four, and then looks for the argument's cast.
    match (function.0.to_u32(), function.symbol()) {
        (pg_sys::F_TEXTANYCAT, _) => of_cast(1),
        (
            pg_sys::F_ANYTEXTCAT
            | pg_sys::F_QUOTE_LITERAL_ANYELEMENT
            | pg_sys::F_QUOTE_NULLABLE_ANYELEMENT,
            _,
        ) => of_cast(0),
        (_, "timestamptz_zone" | "timestamp_zone") if call.children[0].is_utc() => Risk::Zoned,
        (_, symbol)
            if functions::compares_elements(symbol)
                && call.children.iter().all(is_fixed_or_list) =>
        {
            Risk::Steady
        }
        _ if call.lacks_collation => of_function(function).max(Risk::Steady),
        _ => of_function(function),
    }
}

fn of_function(function: Function) -> Risk {
    if functions::is_simple(function) {
        Risk::Simple
    } else if functions::is_steady(function) {
        Risk::Steady
    } else if function.is_built_in() {
        Risk::Unlisted
    } else {
        Risk::User
    }
}

/// Whether a type comes with the server, and can hold no type that does not.
fn is_fixed_type(given: Oid) -> bool {
    given.to_u32() < pg_sys::FirstGenbkiObjectId
        && ![pg_sys::RECORDOID, pg_sys::RECORDARRAYOID].contains(&given)
}

fn is_fixed_or_list(node: &Tree) -> bool {
    node.tag == T_List || is_fixed_type(node.result)
}
