//! Forming the entries that an index has for a row, and comparing entries.

use super::{Matching, OpenIndex};
use crate::catalog::risk;
use crate::pg::{
    BuiltIn, Harmless, Program, Row, Scratch, Values, attempt, attempt_isolated,
    can_isolate_freely, deaf_to_workers, identical,
};
use crate::signals::entry_name;
use std::cell::OnceCell;
use std::ops::Deref;
use warm_format::{Key, Tid};
use warm_protocol::signals::EntryName;

/// One index, ready to form entries. Making it may read catalogs.
pub struct EntryMaker<'a> {
    pub index: OpenIndex<'a>,
    program: OnceCell<Box<Program>>,
}

/// The entries that one version has in one index: one, or none outside its predicate.
pub struct EntrySet<'a>(Option<Values<'a>>);

impl<'a> From<Option<Values<'a>>> for EntrySet<'a> {
    #[inline]
    fn from(entry: Option<Values<'a>>) -> Self {
        Self(entry)
    }
}

impl<'a> Deref for EntrySet<'a> {
    type Target = [Values<'a>];

    #[inline]
    fn deref(&self) -> &[Values<'a>] {
        self.0.as_slice()
    }
}

impl EntrySet<'_> {
    /// Takes the entries that are identical in both sets out of both. A value above `limit` bytes
    /// is not read for that.
    #[inline]
    pub fn drop_common(&mut self, other: &mut Self, limit: usize) {
        if matches!((&self.0, &other.0), (Some(a), Some(b)) if a.identical(b, limit)) {
            (self.0, other.0) = (None, None);
        }
    }
}

/// One row's entries in one index.
#[derive(Clone, Copy)]
pub struct RowEntries<'a> {
    pub maker: &'a EntryMaker<'a>,
    pub root: Tid,
    pub scratch: &'a Scratch,
}

impl<'a> RowEntries<'a> {
    /// What the index is given for a version that has an entry.
    pub fn given(self, version: Row<'a>) -> Values<'a> {
        self.maker
            .given(version, self.scratch)
            .expect("the row has an entry")
    }
}

impl<'a> Deref for EntryMaker<'a> {
    type Target = OpenIndex<'a>;

    #[inline]
    fn deref(&self) -> &OpenIndex<'a> {
        &self.index
    }
}

impl Drop for EntryMaker<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(program) = self.program.take() {
            self.facts.programs.give_back(program);
        }
    }
}

impl<'a> EntryMaker<'a> {
    #[inline]
    pub fn new(index: OpenIndex<'a>) -> Self {
        // Steady code may be needed under a page's lock. Any other waits for its
        // first row: compiling runs it on its constants, and that may fail.
        let program = match index.facts.code {
            code if code.is_steady && !code.is_absent => Self::take_program(index).into(),
            _ => OnceCell::new(),
        };
        Self { index, program }
    }

    #[inline]
    fn program(&self) -> Option<&Program> {
        let take = || Self::take_program(self.index);
        (!self.facts.code.is_absent).then(|| &**self.program.get_or_init(take))
    }

    #[inline]
    fn take_program(index: OpenIndex<'_>) -> Box<Program> {
        let code = index.facts.code;
        let is_fit = |program: &Program| {
            !program.is_spoiled.get() && (code.is_built_in || program.is_of_this_statement())
        };
        let spare = index
            .facts
            .programs
            .take()
            .filter(|program| is_fit(program));
        spare.unwrap_or_else(|| {
            let built_in = code.is_built_in.then_some(BuiltIn {
                confirm: risk::is_built_in,
                pins_utc: code.names_utc(),
            });
            Box::new(Program::compile(index.rel, built_in))
        })
    }

    /// Runs `form`, which forms entries, and gives `None` if the index's code fails.
    /// No buffer may be locked. After a failure, call [`Self::recover`] before the next.
    ///
    /// Even a steady function may call a bad value an internal error, which takes a subtransaction
    /// to survive. A row that the index `has_taken` is spared its cost.
    pub fn attempt<R>(&self, has_taken: bool, form: impl FnOnce() -> R) -> Option<R> {
        let is_direct = || has_taken && self.facts.has_admitted_code || !can_isolate_freely();
        let result = match self.facts.code {
            code if code.cannot_fail => Some(form()),
            code if code.is_built_in && is_direct() => attempt(Harmless::BadValue, || {
                self.program();
                deaf_to_workers(form)
            }),
            _ => attempt_isolated(form),
        };
        // Steady functions keep no state from call to call.
        if let Some(program) = self.program.get().filter(|_| result.is_none()) {
            program.is_spoiled.set(!self.facts.code.is_repeatable);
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

    pub fn row<'r>(&'r self, root: Tid, scratch: &'r Scratch) -> RowEntries<'r> {
        RowEntries {
            maker: self,
            root,
            scratch,
        }
    }

    /// Whether `row` meets the predicate, if there is one.
    #[inline]
    pub fn admits(&self, row: Row<'_>, scratch: &Scratch) -> bool {
        self.program()
            .is_none_or(|program| program.admits(row, scratch))
    }

    /// What the index is given for `row`; `None` outside its predicate.
    #[inline]
    pub fn given<'r>(&self, row: Row<'r>, scratch: &'r Scratch) -> Option<Values<'r>>
    where
        'a: 'r,
    {
        self.admits(row, scratch)
            .then(|| self.columns_of(row, scratch))?
    }

    /// The same, whatever the predicate says. Only simple expressions can't fail then.
    #[inline]
    pub fn columns_of<'r>(&self, row: Row<'r>, scratch: &'r Scratch) -> Option<Values<'r>>
    where
        'a: 'r,
    {
        let (facts, program) = (self.facts, self.program());
        // Entries are compared as they are stored.
        let storages = if facts.kind.stores_given {
            &facts.stored_storages
        } else {
            &facts.given_storages
        };
        let mut values = Values::nulls(storages);
        let mut expressions = 0..;
        for (at, source) in facts.sources.iter().enumerate() {
            let value = match source {
                Some(column) => row.get(*column),
                None => program?.value(expressions.next()?, facts.given_storages[at], row, scratch),
            };
            values.set(at, value);
        }
        Some(values)
    }

    /// The entries for `row`. What the index is given stands in for those that we can't tell.
    #[inline]
    pub fn entries<'r>(&self, row: Row<'r>, scratch: &'r Scratch) -> EntrySet<'r>
    where
        'a: 'r,
    {
        match (self.admits(row, scratch), self.facts.kind.encode) {
            (false, _) => EntrySet(None),
            (true, None) => EntrySet(self.columns_of(row, scratch)),
            (true, Some(encode)) => match self.columns_of(row, scratch) {
                Some(given) => encode(self.index, given),
                None => EntrySet(None),
            },
        }
    }

    /// The entry that one of the index's pages holds as `key`.
    #[inline]
    pub fn stored<'k>(&self, key: Key<'k>) -> Values<'k>
    where
        'a: 'k,
    {
        self.rel.deform_key(key, &self.facts.stored_storages)
    }

    /// What the recent entries know it by.
    pub fn name_of(&self, entry: &Values<'_>, root: Tid, scratch: &Scratch) -> EntryName {
        entry_name(self.facts.oid, root, entry, self.facts.key_count(), scratch)
    }

    /// Whether two entries of one root stand for the same versions.
    ///
    /// Where equality is fixed that is enough: the bytes of an expression's result
    /// might change with an upgrade of the server.
    #[inline]
    pub fn same_key(&self, a: &Values<'_>, b: &Values<'_>, _: &Scratch) -> bool {
        self.match_by(a, b, |how| how == Matching::Equality)
    }

    /// Whether one of a version's `own` entries has the key of `entry`.
    #[inline]
    pub fn has_key(&self, own: &[Values<'_>], entry: &Values<'_>, scratch: &Scratch) -> bool {
        own.iter().any(|own| self.same_key(own, entry, scratch))
    }

    /// Whether the operator class calls the keys of two entries equal.
    #[inline]
    pub fn equal_keys(&self, a: &Values<'_>, b: &Values<'_>, _: &Scratch) -> bool {
        self.match_by(a, b, |how| how != Matching::Bytes)
    }

    #[inline]
    fn match_by(
        &self,
        a: &Values<'_>,
        b: &Values<'_>,
        asks_equality: impl Fn(Matching) -> bool,
    ) -> bool {
        self.facts.matching.iter().enumerate().all(|(at, &how)| {
            let (a, b) = (a.get(at), b.get(at));
            identical(a, b, usize::MAX)
                || asks_equality(how)
                    && (a.zip(b).zip(self.facts.kind.equality))
                        .is_some_and(|((a, b), equality)| equality.equal(self.rel, at, a, b))
        })
    }

    /// Whether the index is seen to hold `entry` under `root`, which bears witness that
    /// `entry` was computed as it was when it was written. No buffer may be locked.
    pub fn is_witnessed(&self, entry: &Values<'_>, root: Tid, scratch: &Scratch) -> bool {
        self.holds(entry, root, scratch) == Some(true)
    }
}
