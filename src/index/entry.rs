//! Forming the entry that an index has for a row, and comparing entries.

use super::cache::IndexFacts;
use super::definition::{Code, Kind};
use super::page::Key;
use crate::pg::datum::{Values, identical};
use crate::pg::expr::Program;
use crate::pg::local::Lent;
use crate::pg::memory::Scratch;
use crate::pg::relation::Rel;
use crate::pg::row::Row;
use crate::pg::{btree, hash};

/// One index, ready to form entries. Making it may read catalogs.
pub struct Former<'a> {
    pub facts: &'a IndexFacts,
    pub rel: Rel<'a>,
    program: Option<Lent<'a, Program>>,
}

impl<'a> Former<'a> {
    #[inline]
    pub fn new(facts: &'a IndexFacts, rel: Rel<'a>) -> Self {
        let program = (facts.code != Code::None).then(|| {
            let mut program = facts.programs.lend(|| Program::compile(rel));
            if facts.code == Code::User && !program.is_of_this_statement() {
                *program = Program::compile(rel);
            }
            program
        });
        Self {
            facts,
            rel,
            program,
        }
    }

    /// What the index is given for `row`; `None` outside its predicate.
    #[inline]
    pub fn given<'r>(&self, row: Row<'r>, scratch: &'r Scratch) -> Option<Values<'r>>
    where
        'a: 'r,
    {
        let facts = self.facts;
        if self
            .program
            .as_ref()
            .is_some_and(|program| !program.admits(row, scratch))
        {
            return None;
        }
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
                None => self.program.as_ref()?.value(
                    expressions.next()?,
                    facts.given_forms[at],
                    row,
                    scratch,
                ),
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

    /// Whether two entries of a btree or hash index have equal keys.
    ///
    /// A root has one entry for each key, so this tells whether an entry is the
    /// one for a version. It does not demand the same bytes, which an expression
    /// might stop giving after an upgrade of the server.
    #[inline]
    pub fn same_key(&self, a: &Values<'_>, b: &Values<'_>, _: &Scratch) -> bool {
        self.facts
            .equal_is_identical
            .iter()
            .enumerate()
            .all(|(at, &bytes_decide)| {
                let (a, b) = (a.get(at), b.get(at));
                identical(a, b, usize::MAX)
                    || !bytes_decide
                        && a.zip(b)
                            .is_some_and(|(a, b)| btree::equal(self.rel, at, a, b))
            })
    }
}
