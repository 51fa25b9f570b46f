//! Asking a GIN index's operator classes for a value's keys, and to compare them.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::pg::{Context, Rel, Scratch, Value};
use crate::untrusted::Term;
use pgrx::pg_sys::{self, Datum};
use std::cmp::Ordering;
use warm_format::Key;

pub struct OpenGin<'a> {
    rel: Rel<'a>,
    state: *mut pg_sys::GinState,
    _memory: Context,
}

impl<'a> OpenGin<'a> {
    pub fn new(rel: Rel<'a>) -> Self {
        assert_eq!(rel.method(), pg_sys::GIN_AM_OID);
        let memory = Context::small(c"warm gin");
        // SAFETY: the index is an open GIN index. Its state goes with our context.
        let state = memory.run(|| unsafe {
            let state = pg_sys::palloc(size_of::<pg_sys::GinState>()).cast();
            pg_sys::initGinState(state, rel.raw());
            state
        });
        Self {
            rel,
            state,
            _memory: memory,
        }
    }

    /// # Safety
    /// Unless its `category` stands for no value, `datum` must be a key of that column for `'t`.
    unsafe fn term<'t>(&self, at: usize, category: i8, datum: Datum) -> Term<'t> {
        let storage = self.rel.storage(at as u16 + 1);
        Term {
            at,
            category: category as u8,
            // SAFETY: the caller's promise.
            value: (category == 0).then(|| unsafe { Value::new(datum, storage) }),
        }
    }

    /// The keys for a row's `value` in column `at`. There is one at least.
    pub fn keys<'s>(
        &'s self,
        at: usize,
        value: Option<Value<'s>>,
        scratch: &'s Scratch,
    ) -> impl Iterator<Item = Term<'s>> {
        assert!(at < self.rel.column_count().into());
        let (mut count, mut categories) = (0, std::ptr::null_mut());
        let datum = value.map_or(Datum::null(), Value::datum);
        // SAFETY: the column exists. Both arrays have `count` elements, in the scratch.
        unsafe {
            let (column, is_null) = (at as u16 + 1, value.is_none());
            let (state, out) = (self.state, (&raw mut count, &raw mut categories));
            let extract = || pg_sys::ginExtractEntries(state, column, datum, is_null, out.0, out.1);
            let keys = scratch.run(extract);
            (0..count as usize).map(move |n| self.term(at, *categories.add(n), *keys.add(n)))
        }
    }

    /// The key in an entry of column `at`, which has been verified as such.
    pub fn key_in<'k>(&self, at: usize, entry: Key<'k>) -> Term<'k> {
        let (bytes, mut category) = (entry.bytes().as_ptr(), 0);
        assert!(bytes.addr().is_multiple_of(8));
        // SAFETY: the key lies within the entry, which is only read.
        unsafe {
            let datum =
                pg_sys::gintuple_get_key(self.state, bytes.cast_mut().cast(), &mut category);
            self.term(at, category, datum)
        }
    }

    pub fn compare(&self, at: usize, a: Value<'_>, b: Value<'_>, _: &Scratch) -> Ordering {
        // SAFETY: both are keys of that column, for which the state has a function.
        unsafe {
            let compare = &raw mut (*self.state).compareFn[at];
            let collation = (*self.state).supportCollation[at];
            let sign = pg_sys::FunctionCall2Coll(compare, collation, a.datum(), b.datum());
            (sign.value() as i32).cmp(&0)
        }
    }
}
