//! Forming the entry that an index has for a row, and comparing entries.

use super::cache::IndexFacts;
use super::code::{self, Code};
use super::definition::Kind;
use crate::pg::datum::{Values, identical};
use crate::pg::error::{attempt, attempt_isolated, is_bad_value};
use crate::pg::expr::{BuiltIn, Program};
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::Row;
use crate::pg::{btree, hash};
use std::cell::OnceCell;
use warm_format::index_page::Key;
use warm_format::{Tid, read_u32};

/// One index, ready to form entries. Making it may read catalogs.
pub struct Former<'a> {
    pub facts: &'a IndexFacts,
    pub rel: Rel<'a>,
    program: OnceCell<Program>,
}

impl Drop for Former<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(program) = self.program.take() {
            self.facts.programs.give_back(program);
        }
    }
}

impl<'a> Former<'a> {
    #[inline]
    pub fn new(facts: &'a IndexFacts, rel: Rel<'a>) -> Self {
        let this = Self {
            facts,
            rel,
            program: OnceCell::new(),
        };
        // Steady code may be needed under a page's lock. Any other waits for its
        // first row: compiling runs it on its constants, and that may fail.
        if facts.code <= Code::Steady {
            this.program();
        }
        this
    }

    #[inline]
    fn program(&self) -> Option<&Program> {
        let code = Some(self.facts.code).filter(|&code| code != Code::None)?;
        Some(self.program.get_or_init(|| {
            let built_in = (code < Code::User).then_some(BuiltIn {
                confirm: code::is_built_in,
                pins_utc: code == Code::Zoned,
            });
            let is_fit = |program: &Program| {
                !program.is_spoiled.get() && (code < Code::User || program.is_of_this_statement())
            };
            let spare = self.facts.programs.take().filter(is_fit);
            spare.unwrap_or_else(|| Program::compile(self.rel, built_in))
        }))
    }

    /// Runs `form`, which forms entries, and gives `None` if the index's code fails.
    /// No buffer may be locked. After a failure, call [`Self::recover`] before the next.
    pub fn attempt<R>(&self, form: impl FnOnce() -> R) -> Option<R> {
        let result = match self.facts.code {
            Code::None | Code::Simple => Some(form()),
            Code::Steady | Code::Zoned | Code::Unlisted => attempt(is_bad_value, form),
            Code::User => attempt_isolated(form),
        };
        // Steady functions keep no state from call to call.
        if let Some(program) = self.program.get().filter(|_| result.is_none()) {
            program.is_spoiled.set(self.facts.code > Code::Zoned);
        }
        result
    }

    #[inline]
    pub fn recover(&mut self) {
        if self
            .program
            .get()
            .is_some_and(|program| program.is_spoiled.get())
        {
            self.program.take();
        }
    }

    /// What the index is given for `row`; `None` outside its predicate.
    #[inline]
    pub fn given<'r>(&self, row: Row<'r>, scratch: &'r Scratch) -> Option<Values<'r>>
    where
        'a: 'r,
    {
        let is_admitted = self
            .program()
            .is_none_or(|program| program.admits(row, scratch));
        is_admitted.then(|| self.columns_of(row, scratch))?
    }

    /// The same, whatever the predicate says. Only simple expressions can't fail then.
    #[inline]
    pub fn columns_of<'r>(&self, row: Row<'r>, scratch: &'r Scratch) -> Option<Values<'r>>
    where
        'a: 'r,
    {
        let (facts, program) = (self.facts, self.program());
        // A btree stores what it is given, and its entries are compared as stored.
        let forms = if facts.kind == Kind::Btree {
            &facts.stored_forms
        } else {
            &facts.given_forms
        };
        let mut values = Values::nulls(forms);
        let mut expressions = 0..;
        for (at, source) in facts.sources.iter().enumerate() {
            let value = match source {
                Some(column) => row.get(*column),
                None => program?.value(expressions.next()?, facts.given_forms[at], row, scratch),
            };
            values.set(at, value);
        }
        Some(values)
    }

    /// The entry for `row`, if it has one. A hash index's is the hash code, and
    /// it has none for a null.
    #[inline]
    pub fn entry<'r>(&self, row: Row<'r>, scratch: &'r Scratch) -> Option<Values<'r>>
    where
        'a: 'r,
    {
        if self.facts.kind == Kind::Hash {
            return Some(self.hash_entry(hash::code(self.rel, self.given(row, scratch)?.get(0)?)));
        }
        self.given(row, scratch)
    }

    pub fn hash_entry(&self, code: u32) -> Values<'a> {
        let mut values = Values::nulls(&self.facts.stored_forms);
        values.set_word(0, code.into());
        values
    }

    /// The entry that a btree or hash page holds as `key`.
    #[inline]
    pub fn stored<'k>(&self, key: Key<'k>) -> Values<'k>
    where
        'a: 'k,
    {
        self.rel.deform_key(key, &self.facts.stored_forms)
    }

    /// Whether two entries of one root stand for the same versions.
    ///
    /// Where equality is fixed that is enough: the bytes of an expression's result
    /// might change with an upgrade of the server.
    #[inline]
    pub fn same_key(&self, a: &Values<'_>, b: &Values<'_>, _: &Scratch) -> bool {
        self.match_by(a, b, |at| self.facts.bytes_decide[at])
    }

    /// Whether the operator class calls the keys of two entries equal.
    #[inline]
    pub fn equal_keys(&self, a: &Values<'_>, b: &Values<'_>, _: &Scratch) -> bool {
        self.match_by(a, b, |_| false)
    }

    #[inline]
    fn match_by(
        &self,
        a: &Values<'_>,
        b: &Values<'_>,
        needs_bytes: impl Fn(usize) -> bool,
    ) -> bool {
        let mut columns = self.facts.equal_is_identical.iter().enumerate();
        columns.all(|(at, &equal_is_identical)| {
            let (a, b) = (a.get(at), b.get(at));
            identical(a, b, usize::MAX)
                || !equal_is_identical
                    && !needs_bytes(at)
                    && a.zip(b)
                        .is_some_and(|(a, b)| btree::equal(self.rel, at, a, b))
        })
    }

    /// Whether a btree or hash index is seen to hold `entry` under `root`, which
    /// bears witness that `entry` was computed as it was when it was written.
    /// No buffer may be locked.
    pub fn is_witnessed(
        &self,
        table: Rel<'_>,
        entry: &Values<'_>,
        root: Tid,
        scratch: &Scratch,
    ) -> bool {
        if ![Kind::Btree, Kind::Hash].contains(&self.facts.kind) {
            return false;
        }
        if self.facts.kind == Kind::Btree {
            let key = self.rel.try_form_key(entry, root, scratch);
            return key.is_some_and(|key| btree::holds(table, self.rel, key, scratch));
        }
        entry.get(0).is_some_and(|code| {
            let (code, mut is_seen) = (code.datum().value() as u32, false);
            hash::visit_bucket(self.rel, code, |item| {
                is_seen |=
                    read_u32(item.key.body(), 0) == code && item.tids().any(|tid| tid == root);
            });
            is_seen
        })
    }
}
