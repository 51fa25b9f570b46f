//! Keys that may be equal though their bytes differ.

use crate::catalog::Definition;
use crate::pg::{Rel, Value};

/// How two values of a key column are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// Equal values always have the same bytes.
    Bytes,
    /// By the operator class.
    Equality,
    /// DDL could make two keys of one root equal, so their bytes tell them apart.
    BytesDespiteEquality,
}

/// How the value in an entry resembles the one that the index was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Exact,
    /// It may be another row's, with more or fewer trailing blanks.
    ButForBlanks,
    /// It may be another row's, which is only equal.
    Unknown,
}

/// Each is asked about key column `at`.
pub trait Equality {
    fn matching(&self, definition: &Definition, rel: Rel<'_>, at: usize) -> Matching;

    fn likeness(&self, rel: Rel<'_>, at: usize, matching: Matching) -> Likeness;

    /// Whether the operator class calls two values equal.
    fn equal(&self, rel: Rel<'_>, at: usize, a: Value<'_>, b: Value<'_>) -> bool;
}
