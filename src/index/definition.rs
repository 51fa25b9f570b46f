//! An index's definition, and what follows from it.

use crate::chain::columns::{Column, Mask};
use crate::pg::datum::Form;
use pgrx::pg_sys::Oid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Btree,
    Hash,
    Brin,
    Other,
}

/// What an index's expressions and predicate can do, from harmless to anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    /// It has neither.
    None,
    /// Null tests, booleans and comparisons: safe under an index page's lock.
    Simple,
    /// Built-in functions, which may fail on a value.
    BuiltIn,
    /// A user's functions, which may not be as immutable as they claim, or the
    /// few built-in ones that are known not to be.
    User,
}

/// Why a change to an index's entry makes an update an ordinary one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// Its stale entries could not be told from live ones, or removed.
    Kind,
    Exclusion,
    /// Unique, and not partial.
    Unique,
    /// The uniqueness check could not evaluate it under a leaf's lock.
    UniqueNotSimple,
    /// VACUUM would trust the function to tell which entries are stale.
    UserCode,
}

pub struct Definition {
    pub oid: Oid,
    pub kind: Kind,
    pub code: Code,
    /// False while it is being built or dropped concurrently, or after that failed.
    pub is_valid: bool,
    /// Inserts write to it, and VACUUM cleans it.
    pub is_ready: bool,
    pub is_unique: bool,
    pub is_deferrable: bool,
    pub is_exclusion: bool,
    pub is_partial: bool,
    /// Every table column that it depends on, in order.
    pub columns: Vec<Column>,
    /// For each index column its table column, or `None` for an expression.
    pub sources: Vec<Option<Column>>,
    /// For each index column, the form of what it is given.
    pub given_forms: Vec<Form>,
    /// For each index column, the form of what it stores.
    pub stored_forms: Vec<Form>,
    /// For each key column, whether equal values always have the same bytes.
    pub equal_is_identical: Vec<bool>,
}

impl Definition {
    /// This depends on the definition alone. Scans and VACUUM rely on it to know
    /// which indexes can hold stale entries, however old those are.
    pub fn blocker(&self) -> Option<Blocker> {
        if self.kind == Kind::Other {
            Some(Blocker::Kind)
        } else if self.is_exclusion {
            Some(Blocker::Exclusion)
        } else if self.is_unique && (!self.is_partial || self.is_deferrable) {
            Some(Blocker::Unique)
        } else if self.code == Code::User {
            Some(Blocker::UserCode)
        } else if self.is_unique && self.code > Code::Simple {
            Some(Blocker::UniqueNotSimple)
        } else {
            None
        }
    }

    /// The bits of a note that concern this index: none if it can hold no stale
    /// entry. A BRIN summary that is too wide is not stale, only lossy.
    pub fn stale_mask(&self) -> Mask {
        if self.blocker().is_some() || self.kind == Kind::Brin {
            return Mask::EMPTY;
        }
        Mask::of(self.columns.iter().copied())
    }

    /// The table column that is a btree's whole key, if every row is indexed.
    pub fn sole_key(&self) -> Option<(Column, Form)> {
        let is_plain = self.kind == Kind::Btree
            && self.code == Code::None
            && self.equal_is_identical.len() == 1
            && self.given_forms[0].len == self.stored_forms[0].len;
        Some((self.sources[0]?, self.given_forms[0])).filter(|_| is_plain)
    }

    /// Whether entries with equal keys are always identical.
    pub fn key_fixes_entry(&self) -> bool {
        self.equal_is_identical.len() == self.sources.len()
            && !self.equal_is_identical.contains(&false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index(kind: Kind, code: Code, is_unique: bool) -> Definition {
        Definition {
            oid: Oid::INVALID,
            kind,
            code,
            is_valid: true,
            is_ready: true,
            is_unique,
            is_deferrable: false,
            is_exclusion: false,
            is_partial: code != Code::None,
            columns: vec![2],
            sources: vec![Some(2)],
            given_forms: Vec::new(),
            stored_forms: Vec::new(),
            equal_is_identical: vec![true],
        }
    }

    #[test]
    fn each_shape_has_its_blocker() {
        for (kind, code, is_unique, blocker) in [
            (Kind::Btree, Code::BuiltIn, false, None),
            (Kind::Hash, Code::Simple, false, None),
            (Kind::Brin, Code::None, false, None),
            (Kind::Btree, Code::Simple, true, None),
            (Kind::Btree, Code::None, true, Some(Blocker::Unique)),
            (
                Kind::Btree,
                Code::BuiltIn,
                true,
                Some(Blocker::UniqueNotSimple),
            ),
            (Kind::Btree, Code::User, false, Some(Blocker::UserCode)),
            (Kind::Other, Code::None, false, Some(Blocker::Kind)),
        ] {
            assert_eq!(
                index(kind, code, is_unique).blocker(),
                blocker,
                "{kind:?} {code:?}"
            );
        }
    }

    #[test]
    fn staleness_does_not_depend_on_validity() {
        let mut dropping = index(Kind::Btree, Code::None, false);
        dropping.is_valid = false;
        assert_eq!(dropping.stale_mask(), Mask::of([2]));
        assert_eq!(
            index(Kind::Brin, Code::None, false).stale_mask(),
            Mask::EMPTY
        );
    }
}
