//! An open GIN index: its operator classes, and its pending list.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::pg::{Context, Growing, Rel, Scratch, Storage, Value, lock_order};
use crate::untrusted::{META_AT, Term};
use pgrx::pg_sys::{self, Datum};
use std::cmp::Ordering;
use std::mem::offset_of;
use warm_format::{Key, read_u32};

pub struct OpenGin<'a> {
    pub rel: Rel<'a>,
    pub(super) state: *mut pg_sys::GinState,
    /// Those of each column's keys.
    storages: Vec<Storage>,
    _memory: Context,
}

/// The placeholder for a null in the last column. No condition matches it, and no term is greater.
#[inline]
pub fn mark_of(rel: Rel<'_>) -> Term<'static> {
    Term {
        at: usize::from(rel.column_count()) - 1,
        category: pg_sys::GIN_CAT_NULL_ITEM as u8,
        value: None,
    }
}

/// Whether inserts go to the pending list.
pub fn uses_list(rel: Rel<'_>) -> bool {
    assert_eq!(rel.method(), pg_sys::GIN_AM_OID);
    // SAFETY: the index is open, and its options null or GIN's.
    let options = unsafe {
        (*rel.raw())
            .rd_options
            .cast::<pg_sys::GinOptions>()
            .as_ref()
    };
    options.is_none_or(|options| options.useFastUpdate)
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
            storages: rel.storages(),
            _memory: memory,
        }
    }

    /// # Safety
    /// Unless its `category` stands for no value, `datum` must be a key of that column for `'t`.
    #[inline]
    unsafe fn term<'t>(&self, at: usize, category: i8, datum: Datum) -> Term<'t> {
        let storage = self.storages[at];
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

    /// Adds the same as they come. Sorting them costs as much as all the rest of an update.
    pub fn unsorted_keys<'s>(
        &self,
        at: usize,
        value: Option<Value<'s>>,
        scratch: &'s Scratch,
        terms: &mut Growing<Term<'s>>,
    ) {
        // SAFETY: the column exists. The arrays are null or have `count` elements, in the scratch.
        unsafe {
            let placeholder = |category: u32| self.term(at, category as i8, Datum::null());
            let Some(value) = value else {
                return terms.push(placeholder(pg_sys::GIN_CAT_NULL_ITEM));
            };
            if value.is_external() {
                lock_order::may_read_toast();
            }
            let (mut count, mut nulls) = (0i32, std::ptr::null_mut::<bool>());
            let out = ((&raw mut count).into(), (&raw mut nulls).into());
            let (function, collation) = (
                &raw mut (*self.state).extractValueFn[at],
                (*self.state).supportCollation[at],
            );
            let extract =
                || pg_sys::FunctionCall3Coll(function, collation, value.datum(), out.0, out.1);
            let keys = scratch.run(extract).cast_mut_ptr::<Datum>();
            if keys.is_null() || count <= 0 {
                return terms.push(placeholder(pg_sys::GIN_CAT_EMPTY_ITEM));
            }
            let key = |n| match !nulls.is_null() && *nulls.add(n) {
                true => placeholder(pg_sys::GIN_CAT_NULL_KEY),
                false => self.term(at, 0, *keys.add(n)),
            };
            (terms.with_room(count as usize)).extend((0..count as usize).map(key));
        }
    }

    /// Among those of a `value` in the last column.
    pub fn greatest_key<'s>(&self, value: Option<Value<'s>>, scratch: &'s Scratch) -> Term<'s> {
        let (at, mut terms) = (mark_of(self.rel).at, Growing::new());
        self.unsorted_keys(at, value, scratch, &mut terms);
        let greatest = terms.iter().max_by(|a, b| match a.value.zip(b.value) {
            Some((a, b)) => self.compare(at, a, b, scratch),
            None => a.category.cmp(&b.category),
        });
        *greatest.expect("there is one at least")
    }

    /// Whether the pending list has pages. `None` for an index from before 9.4, whose lists are not packed.
    pub fn has_list(&self) -> Option<bool> {
        let pinned = self.rel.pin(pg_sys::GIN_METAPAGE_BLKNO);
        let page = pinned.share();
        let field = |at| read_u32(page.bytes(), META_AT + at);
        (field(offset_of!(pg_sys::GinMetaPageData, ginVersion)) == pg_sys::GIN_CURRENT_VERSION)
            .then(|| field(offset_of!(pg_sys::GinMetaPageData, head)) != u32::MAX)
    }

    /// Waits for whoever else is doing so.
    pub fn flush_list(&self) {
        lock_order::may_wait();
        let _scratch = Scratch::enter();
        // SAFETY: the index is locked for writing.
        unsafe { pg_sys::ginInsertCleanup(self.state, false, true, true, std::ptr::null_mut()) }
    }

    /// The key in an entry of a sound index.
    pub fn term_in<'k>(&self, entry: Key<'k>) -> Term<'k> {
        let numbered = (self.storages.len() > 1)
            .then(|| warm_format::read_u16(entry.nulls_and_values().expect("it is sound").1, 0));
        self.key_in(numbered.map_or(0, |number| usize::from(number) - 1), entry)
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
