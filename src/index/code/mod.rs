//! How far an index's expressions and predicate can be trusted.
//!
//! A function's claim to be immutable is not enough: many built-in ones follow a
//! setting. So only what is listed here counts as steady.

pub mod format_1;
mod functions;

use crate::pg::tree::{Function, Tree};
use pgrx::pg_sys::{self, NodeTag::*, Oid};

/// What an index's expressions and predicate can do, from harmless to anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    /// It has neither.
    None,
    /// Steady, and unable to fail: safe under an index page's lock.
    Simple,
    /// It gives one result for a row in every session, but may fail on a value.
    Steady,
    /// Steady but for `AT TIME ZONE 'UTC'`, a name that a session can redefine.
    /// We always take it for the true UTC; an entry that the server wrote may not have.
    Zoned,
    /// The server's own code, which may follow a setting or the catalogs.
    Unlisted,
    /// A user's or an extension's code, which may do anything.
    User,
}

/// Judges an index's expressions.
pub fn of_keys(keys: &Tree) -> Code {
    of_tree(keys)
}

pub fn of_predicate(predicate: &Tree) -> Code {
    match of_tree(predicate) {
        // Nothing could show that a row had been left out under another UTC.
        Code::Zoned => Code::Unlisted,
        code => code,
    }
}

pub fn is_built_in(tree: &Tree) -> bool {
    of_tree(tree) < Code::User
}

fn of_tree(tree: &Tree) -> Code {
    let calls = tree.calls.iter().map(|&function| of_call(function, tree));
    let below = tree.children.iter().map(of_tree);
    match calls.chain(below).fold(of_node(tree), Code::max) {
        // The server reduces it to a constant before it meets a row.
        Code::Steady if !tree.reads_row() => Code::Simple,
        Code::Zoned if !tree.reads_row() => Code::Unlisted,
        code => code,
    }
}

fn of_node(node: &Tree) -> Code {
    match node.tag {
        T_Var if node.column > Some(0) => Code::Simple,
        T_List | T_Const | T_BoolExpr | T_BooleanTest | T_RelabelType | T_CollateExpr
        | T_CoalesceExpr | T_OpExpr | T_DistinctExpr | T_ScalarArrayOpExpr | T_FuncExpr => {
            Code::Simple
        }
        // A null test of a row looks at each attribute, and those come and go.
        T_NullTest if crate::pg::types::is_composite(node.children[0].result) => Code::Unlisted,
        T_NullTest => Code::Simple,
        T_CaseExpr | T_CaseTestExpr | T_NullIfExpr | T_ArrayExpr | T_ArrayCoerceExpr
        | T_CoerceViaIO | T_NamedArgExpr | T_FieldSelect => Code::Steady,
        T_MinMaxExpr if is_fixed_type(node.result) => Code::Steady,
        T_SubscriptingRef if node.children.iter().all(is_fixed_or_list) => Code::Steady,
        T_MinMaxExpr | T_RowExpr | T_RowCompareExpr => Code::Unlisted,
        _ => Code::User,
    }
}

fn of_call(function: Function, call: &Tree) -> Code {
    let of_cast = |at: usize| {
        let cast = Function::casting_to_text(call.children[at].result);
        cast.map_or(Code::Steady, |cast| of_function(cast).max(Code::Steady))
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
        (_, "timestamptz_zone" | "timestamp_zone") if call.children[0].is_utc() => Code::Zoned,
        (_, symbol)
            if functions::compares_elements(symbol)
                && call.children.iter().all(is_fixed_or_list) =>
        {
            Code::Steady
        }
        _ if call.lacks_collation => of_function(function).max(Code::Steady),
        _ => of_function(function),
    }
}

fn of_function(function: Function) -> Code {
    if functions::is_simple(function) {
        Code::Simple
    } else if functions::is_steady(function) {
        Code::Steady
    } else if function.is_built_in() {
        Code::Unlisted
    } else {
        Code::User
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
