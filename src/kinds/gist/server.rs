//! Asking a GiST index's operator classes for a row's entry, and to compare keys.

use crate::pg::datum::{Value, Values};
use crate::pg::memory::{Context, Scratch};
use crate::pg::relation::{Rel, key_at};
use pgrx::pg_sys;
use warm_format::index_page::Key;

pub struct OpenGist<'a> {
    rel: Rel<'a>,
    state: *mut pg_sys::GISTSTATE,
    _memory: Context,
}

impl<'a> OpenGist<'a> {
    pub fn new(rel: Rel<'a>) -> Self {
        assert_eq!(rel.method(), pg_sys::GIST_AM_OID);
        let memory = Context::small(c"warm gist");
        // SAFETY: the index is an open GiST index. Its state goes with our context.
        let state = memory.run(|| unsafe { pg_sys::initGISTstate(rel.raw()) });
        Self {
            rel,
            state,
            _memory: memory,
        }
    }

    /// The leaf entry for what the index is `given`.
    pub fn form<'s>(&self, given: &Values<'_>, _: &'s Scratch) -> Key<'s> {
        assert_eq!(given.len(), usize::from(self.rel.column_count()));
        let (datums, nulls) = given.raw();
        // SAFETY: there is a value for each column. The entry lives in the scratch.
        unsafe {
            key_at(pg_sys::gistFormTuple(self.state, self.rel.raw(), datums, nulls, true).cast())
        }
    }

    /// Compares two stored values of the key column `at`.
    pub fn equal(&self, at: usize, a: Value<'_>, b: Value<'_>, _: &Scratch) -> bool {
        // SAFETY: both are that column's, and are unpacked as for a split, with no page.
        unsafe {
            let [a, b] = [a, b].map(|value| {
                let (mut entry, index) = (pg_sys::GISTENTRY::default(), self.rel.raw());
                let (state, at, page) = (self.state, at as i32, std::ptr::null_mut());
                let datum = value.datum();
                pg_sys::gistdentryinit(state, at, &mut entry, datum, index, page, 0, false, false);
                entry.key
            });
            pg_sys::gistKeyIsEQ(self.state, at as i32, a, b)
        }
    }
}
