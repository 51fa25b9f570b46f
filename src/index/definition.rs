//! An index's definition, and what follows from it.

use super::code::Code;
use crate::pg::datum::Form;
use crate::pg::types::Composite;
use pgrx::pg_sys::Oid;
use warm_format::columns::{Column, Mask};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Btree,
    Hash,
    Brin,
    Other,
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
    /// Scans would trust the code to tell which entries are stale.
    UnsteadyCode,
    /// The entries are still in the order that the attribute gave them, so a
    /// search may miss the one that a row already has.
    LostAttribute,
    OldFormat,
}

pub struct Definition {
    pub oid: Oid,
    pub kind: Kind,
    /// The less steady of the next two.
    pub code: Code,
    pub key_code: Code,
    pub predicate_code: Code,
    /// Format 1 allows stale entries under its expressions and predicate.
    pub has_format_1_code: bool,
    /// Its table's format does not let it be given stale entries, though a later one may.
    pub awaits_upgrade: bool,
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
    /// Those that its entries are made from, leaving the predicate aside.
    pub key_columns: Vec<Column>,
    /// For each index column its table column, or `None` for an expression.
    pub sources: Vec<Option<Column>>,
    /// For each index column, the form of what it is given.
    pub given_forms: Vec<Form>,
    /// For each index column, the form of what it stores.
    pub stored_forms: Vec<Form>,
    /// For each key column, whether equal values always have the same bytes.
    pub equal_is_identical: Vec<bool>,
    /// For each key column, whether its entries are told apart by their bytes,
    /// because DDL could make two keys of one root equal.
    pub bytes_decide: Vec<bool>,
    /// The composite types in a btree's keys.
    pub composites: Vec<Composite>,
}

impl Definition {
    /// What keeps an update that changes this index's entry off the cheap path.
    pub fn blocker(&self) -> Option<Blocker> {
        self.blocker_by_shape().or_else(|| {
            if self.code > Code::Zoned || !self.has_format_1_code {
                Some(Blocker::UnsteadyCode)
            } else if self.is_unique && self.code > Code::Simple {
                Some(Blocker::UniqueNotSimple)
            } else if self.awaits_upgrade {
                Some(Blocker::OldFormat)
            } else {
                let has_lost = self.composites.iter().any(|each| each.has_lost_attribute);
                has_lost.then_some(Blocker::LostAttribute)
            }
        })
    }

    fn blocker_by_shape(&self) -> Option<Blocker> {
        if self.kind == Kind::Other {
            Some(Blocker::Kind)
        } else if self.is_exclusion {
            Some(Blocker::Exclusion)
        } else if self.is_unique && (!self.is_partial || self.is_deferrable) {
            Some(Blocker::Unique)
        } else {
            None
        }
    }

    /// Whether a chain's versions may have different entries, by an update of any
    /// age or release. No DDL changes this for as long as the index exists.
    pub fn chains_may_vary(&self) -> bool {
        self.blocker_by_shape().is_none() && self.has_format_1_code
    }

    /// The bits of a note that concern this index: none if it can hold no stale
    /// entry. A BRIN summary that is too wide is not stale, only lossy.
    pub fn stale_mask(&self) -> Mask {
        if !self.chains_may_vary() || self.kind == Kind::Brin {
            return Mask::EMPTY;
        }
        Mask::of(self.columns.iter().copied())
    }

    /// Whether some of its columns are the results of expressions.
    pub fn has_expressions(&self) -> bool {
        self.sources.contains(&None)
    }

    /// Whether the executor can test a query's conditions on this index against any
    /// row, with no error and with the index's own answer. It may test the parts of
    /// a predicate in any order, so that guards nothing that could fail.
    pub fn conditions_suit_any_row(&self) -> bool {
        let may_fail = self.kind == Kind::Other || self.code == Code::Steady;
        self.code <= Code::Steady && !(self.is_partial && may_fail)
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
            key_code: Code::None,
            predicate_code: code,
            key_columns: vec![2],
            has_format_1_code: code < Code::User,
            awaits_upgrade: false,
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
            bytes_decide: vec![false],
            composites: Vec::new(),
        }
    }

    #[test]
    fn each_shape_has_its_blocker() {
        for (kind, code, is_unique, blocker) in [
            (Kind::Btree, Code::Steady, false, None),
            (Kind::Hash, Code::Simple, false, None),
            (Kind::Brin, Code::None, false, None),
            (Kind::Btree, Code::Simple, true, None),
            (Kind::Btree, Code::None, true, Some(Blocker::Unique)),
            (
                Kind::Btree,
                Code::Steady,
                true,
                Some(Blocker::UniqueNotSimple),
            ),
            (
                Kind::Btree,
                Code::Unlisted,
                false,
                Some(Blocker::UnsteadyCode),
            ),
            (Kind::Btree, Code::User, false, Some(Blocker::UnsteadyCode)),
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
    fn an_index_that_is_given_no_stale_entries_may_still_hold_some() {
        for (code, is_unique) in [(Code::Unlisted, false), (Code::Steady, true)] {
            let index = index(Kind::Btree, code, is_unique);
            assert!(index.blocker().is_some());
            assert_eq!(index.stale_mask(), Mask::of([2]));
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
