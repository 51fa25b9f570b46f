//! Forming a stored entry that may be too large.

use crate::pg::{Harmless, Rel, Scratch, Values, attempt};
use pgrx::pg_sys;
use warm_format::{Key, MAX_BTREE_ENTRY, Tid};

impl Rel<'_> {
    /// [`Self::form_key`] for a version that some session may have indexed, or `None` if
    /// its entry is too large for a btree.
    ///
    /// That session may have compressed in another way than this one would.
    pub fn try_form_key<'s>(
        self,
        values: &Values<'_>,
        tid: Tid,
        scratch: &'s Scratch,
    ) -> Option<Key<'s>> {
        let mut values = values.clone();
        values.fetch_external(scratch);
        let values = &values;
        if values.stored_size() < MAX_BTREE_ENTRY / 2 {
            return Some(self.form_key(values, tid, scratch));
        }
        let methods = [
            pg_sys::TOAST_PGLZ_COMPRESSION,
            pg_sys::TOAST_LZ4_COMPRESSION,
        ];
        [None, Some(methods[0]), Some(methods[1])]
            .into_iter()
            .find_map(|method| {
                let form = || match method {
                    Some(method) => {
                        self.form_key(&values.compressed(method, scratch), tid, scratch)
                    }
                    None => self.form_key(values, tid, scratch),
                };
                attempt(Harmless::BadValue, form).filter(|key| key.bytes().len() <= MAX_BTREE_ENTRY)
            })
    }
}
