//! Asking a BRIN index's operator classes whether a summary covers a value.

#![allow(unsafe_code, reason = "it calls the server")]

use crate::pg::inspect::bytes_of_alignment;
use crate::pg::{Context, Rel, Scratch, Storage, Value, compat};
use pgrx::pg_sys::{self, Datum, Oid};

/// The built-in ways to summarise a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Minmax,
    MinmaxMulti,
    Bloom,
    Inclusion,
}

/// An open BRIN index, ready to interpret its summaries.
pub struct OpenBrin<'a> {
    rel: Rel<'a>,
    descriptor: *mut pg_sys::BrinDesc,
    _memory: Context,
}

/// The summary of one range of blocks.
#[derive(Clone, Copy)]
pub struct Summary<'s> {
    brin: &'s OpenBrin<'s>,
    tuple: *mut pg_sys::BrinMemTuple,
    scratch: &'s Scratch,
}

impl<'a> OpenBrin<'a> {
    pub fn new(rel: Rel<'a>) -> Self {
        assert_eq!(rel.method(), pg_sys::BRIN_AM_OID);
        let memory = Context::small(c"warm brin");
        // SAFETY: the index is an open BRIN index. The descriptor goes with our context.
        let descriptor = memory.run(|| unsafe { pg_sys::brin_build_desc(rel.raw()) });
        Self {
            rel,
            descriptor,
            _memory: memory,
        }
    }

    pub fn column_count(&self) -> usize {
        self.rel.column_count().into()
    }

    fn info(&self, at: usize) -> *const pg_sys::BrinOpcInfo {
        assert!(at < self.column_count());
        // SAFETY: the descriptor ends with a pointer for each column.
        unsafe { *(*self.descriptor).bd_info.as_ptr().add(at) }
    }

    /// The size and alignment of each value that a summary stores for column `at`.
    pub fn stored_types(&self, at: usize) -> impl Iterator<Item = (i16, usize)> {
        // SAFETY: the information ends with that many entries of the type cache,
        // which are never freed.
        unsafe {
            let info = &*self.info(at);
            let types = info.oi_typcache.as_slice(info.oi_nstored.into());
            types
                .iter()
                .map(|&entry| ((*entry).typlen, bytes_of_alignment((*entry).typalign)))
        }
    }

    /// The type that column `at` is compared as, and its size.
    pub fn key_type(&self, at: usize) -> (Oid, i16) {
        let attribute = compat::attribute(self.rel, at as u16 + 1);
        (attribute.atttypid, attribute.attlen)
    }

    /// `None` unless a summary that covers a value is sure to say so. Boxes are
    /// left out: one with a NaN does not contain itself.
    pub fn method(&self, at: usize) -> Option<Method> {
        let consistent = pg_sys::BRIN_PROCNUM_CONSISTENT as u16;
        let key_type = self.key_type(at).0;
        // SAFETY: the column exists, since it has a type.
        let function =
            unsafe { pg_sys::index_getprocid(self.rel.raw(), at as i16 + 1, consistent) };
        let method = match function.to_u32() {
            pg_sys::F_BRIN_MINMAX_CONSISTENT => Method::Minmax,
            pg_sys::F_BRIN_MINMAX_MULTI_CONSISTENT => Method::MinmaxMulti,
            pg_sys::F_BRIN_BLOOM_CONSISTENT => Method::Bloom,
            pg_sys::F_BRIN_INCLUSION_CONSISTENT if key_type != pg_sys::BOXOID => Method::Inclusion,
            _ => return None,
        };
        // SAFETY: an open index has an operator family for each column.
        let family = unsafe { *(*self.rel.raw()).rd_opfamily.add(at) };
        (family.to_u32() < pg_sys::FirstNormalObjectId).then_some(method)
    }

    /// Unpacks a summary, whose values must lie within its `bytes`.
    pub fn summary<'s>(&'s self, bytes: &[u8], scratch: &'s Scratch) -> Summary<'s> {
        assert!(bytes.as_ptr().addr().is_multiple_of(8));
        // SAFETY: the bytes are only read, and their values copied into the scratch.
        let tuple = scratch.run(|| unsafe {
            let packed = bytes.as_ptr().cast_mut().cast();
            pg_sys::brin_deform_tuple(self.descriptor, packed, std::ptr::null_mut())
        });
        Summary {
            brin: self,
            tuple,
            scratch,
        }
    }
}

impl<'s> Summary<'s> {
    fn column(self, at: usize) -> *mut pg_sys::BrinValues {
        assert!(at < self.brin.column_count());
        // SAFETY: the tuple ends with an entry for each column.
        unsafe { (*self.tuple).bt_columns.as_mut_ptr().add(at) }
    }

    /// The one packed value, header included, in which a Bloom or multi-minmax
    /// summary keeps column `at`; `None` if it has only nulls.
    pub fn packed(self, at: usize) -> Option<&'s [u8]> {
        assert!(self.brin.stored_types(at).map(|(len, _)| len).eq([-1]));
        let storage = Storage {
            len: -1,
            by_value: false,
        };
        // SAFETY: the value is a varlena. Its expanded form lives in the scratch,
        // and takes its place so that it is expanded once.
        unsafe {
            let column = &mut *self.column(at);
            (!column.bv_allnulls).then(|| {
                let packed = (*column.bv_values).cast_mut_ptr();
                *column.bv_values = self.scratch.run(|| pg_sys::pg_detoast_datum(packed)).into();
                Value::new(*column.bv_values, storage).stored()
            })
        }
    }

    /// Whether a scan for `value` in column `at`, or for a null, may read the range.
    pub fn covers(self, at: usize, value: Option<Value<'_>>, _: &Scratch) -> bool {
        let (brin, column) = (self.brin, self.column(at));
        // SAFETY: all point into the live summary and descriptor.
        let (has_nulls, has_values) = unsafe {
            if !(*brin.info(at)).oi_regular_nulls {
                return true;
            }
            let (column, has_rows) = (&*column, !(*self.tuple).bt_empty_range);
            (
                has_rows && (column.bv_hasnulls || column.bv_allnulls),
                has_rows && !column.bv_allnulls,
            )
        };
        let Some(value) = value else {
            return has_nulls;
        };
        has_values
            && brin
                .method(at)
                .is_none_or(|method| self.ask(at, method, value))
    }

    fn ask(self, at: usize, method: Method, value: Value<'_>) -> bool {
        const BLOOM_EQUAL: u32 = 1;
        let strategy = match method {
            Method::Minmax | Method::MinmaxMulti => pg_sys::BTEqualStrategyNumber,
            Method::Bloom => BLOOM_EQUAL,
            Method::Inclusion => pg_sys::RTContainsStrategyNumber,
        };
        let (index, number) = (self.brin.rel.raw(), at as i16 + 1);
        // SAFETY: the built-in functions read no other field of the key. Those of
        // four arguments take an array of keys.
        unsafe {
            let collation = *(*index).rd_indcollation.add(at);
            let key = &pg_sys::ScanKeyData {
                sk_attno: number,
                sk_strategy: strategy as u16,
                sk_subtype: self.brin.key_type(at).0,
                sk_collation: collation,
                sk_argument: value.datum(),
                ..Default::default()
            };
            let key = std::ptr::from_ref(key);
            let function =
                pg_sys::index_getprocinfo(index, number, pg_sys::BRIN_PROCNUM_CONSISTENT as u16);
            let (descriptor, column) = (self.brin.descriptor.into(), self.column(at).into());
            let answer = if (*function).fn_nargs >= 4 {
                let (keys, count) = (Datum::from(&raw const key), Datum::from(1));
                pg_sys::FunctionCall4Coll(function, collation, descriptor, column, keys, count)
            } else {
                pg_sys::FunctionCall3Coll(function, collation, descriptor, column, key.into())
            };
            answer.value() != 0
        }
    }
}
