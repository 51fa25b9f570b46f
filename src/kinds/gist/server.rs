//! Asking a GiST index's operator classes for a row's entry, and to compare keys.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::pg::{Context, Rel, Scratch, Storage, Value, Values};
use pgrx::pg_sys;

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

    /// What a leaf entry holds, in those `storages`, for what the index is `given`.
    pub fn compress<'s>(
        &self,
        given: &Values<'s>,
        storages: &'s [Storage],
        scratch: &'s Scratch,
    ) -> Values<'s> {
        assert!(
            given.len() == storages.len() && given.len() == usize::from(self.rel.column_count())
        );
        let ((datums, nulls), mut stored) = (given.raw(), vec![pg_sys::Datum::null(); given.len()]);
        // SAFETY: all three arrays have a place for each column. New values live in the scratch.
        unsafe {
            let (index, into) = (self.rel.raw(), stored.as_mut_ptr());
            scratch
                .run(|| pg_sys::gistCompressValues(self.state, index, datums, nulls, true, into));
            Values::from_raw(storages, stored.as_ptr(), nulls)
        }
    }

    /// Compares two stored values of the key column `at`.
    pub fn equal(&self, at: usize, a: Value<'_>, b: Value<'_>, _: &Scratch) -> bool {
        assert!(at < self.rel.key_count());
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
