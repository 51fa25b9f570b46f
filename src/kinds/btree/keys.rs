//! How the values of a btree's key column are compared.

use super::Btree;
use super::server::{self, has_deterministic_collation, may_deduplicate, support_function};
use crate::catalog::Definition;
use crate::index::{Equality, Likeness, Matching};
use crate::pg::{Rel, Value};
use pgrx::pg_sys::*;

impl Equality for Btree {
    fn matching(&self, index: &Definition, rel: Rel<'_>, at: usize) -> Matching {
        let order = support_function(rel, at, BTORDER_PROC).expect("a btree has an order");
        // The operator class's own claim, `equalimage`, won't do: `bpchar` makes it, and
        // ignores trailing blanks.
        let equal_is_identical = match order.0.to_u32() {
            F_BTINT2CMP | F_BTINT4CMP | F_BTINT8CMP | F_BTOIDCMP | F_BTBOOLCMP | F_BTCHARCMP
            | F_DATE_CMP | F_TIME_CMP | F_TIMESTAMP_CMP | F_TIMESTAMPTZ_CMP | F_UUID_CMP
            | F_ENUM_CMP | F_BYTEACMP | F_CASH_CMP | F_PG_LSN_CMP | F_XID8CMP
            | F_BTTEXT_PATTERN_CMP => true,
            F_BTTEXTCMP | F_BTNAMECMP => has_deterministic_collation(rel, at),
            _ => false,
        };
        // A column that is deduplicated has promised that equal values are alike.
        let equality_may_change = !index.composites[at].is_empty()
            || !order.is_built_in() && support_function(rel, at, BTEQUALIMAGE_PROC).is_none();
        let has_fixed_bytes = index.sources[at].is_some() || index.code.is_steady;
        if equal_is_identical {
            Matching::Bytes
        } else if equality_may_change && has_fixed_bytes {
            Matching::BytesDespiteEquality
        } else {
            Matching::Equality
        }
    }

    /// Deduplication keeps one of several equal keys.
    fn likeness(&self, rel: Rel<'_>, at: usize, matching: Matching) -> Likeness {
        let order = support_function(rel, at, BTORDER_PROC).expect("a btree has an order");
        if matching == Matching::Bytes || !may_deduplicate(rel) {
            Likeness::Exact
        } else if matches!(order.0.to_u32(), F_BPCHARCMP | F_BTBPCHAR_PATTERN_CMP) {
            Likeness::ButForBlanks
        } else {
            Likeness::Unknown
        }
    }

    fn equal(&self, rel: Rel<'_>, at: usize, a: Value<'_>, b: Value<'_>) -> bool {
        server::equal(rel, at, a, b)
    }
}
