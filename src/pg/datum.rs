//! Column values, compared by content.

use super::{Scratch, lock_order, unguarded};
use pgrx::pg_sys::{self, Datum};
use pgrx::varlena::{varatt_is_1b, varatt_is_1b_e, varatt_is_4b_u, varsize_any};
use std::marker::PhantomData;

/// The most columns that an index has.
const MAX_COLUMNS: usize = pg_sys::INDEX_MAX_KEYS as usize;

/// How a type's values are passed and stored.
#[derive(Clone, Copy, Debug)]
pub struct Storage {
    /// The size in bytes; -1 for a varlena, -2 for a C string.
    pub len: i16,
    pub by_value: bool,
}

impl Storage {
    pub const VARLENA: Self = Self {
        len: -1,
        by_value: false,
    };

    pub fn is_varlena(self) -> bool {
        self.len == -1
    }

    /// A value passed by value, as the server extends it from its stored bytes.
    #[inline]
    pub fn extend(self, word: u64) -> u64 {
        let unused = 64 - 8 * self.len as u32;
        ((word << unused) as i64 >> unused) as u64
    }
}

/// A value that is not null.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    datum: Datum,
    storage: Storage,
    memory: PhantomData<&'a ()>,
}

impl<'a> Value<'a> {
    /// # Safety
    /// `datum` must be a value of that storage, valid for `'a`.
    #[inline]
    pub unsafe fn new(datum: Datum, storage: Storage) -> Self {
        Self {
            datum,
            storage,
            memory: PhantomData,
        }
    }

    #[inline]
    pub fn datum(self) -> Datum {
        self.datum
    }

    /// The value, if it is passed by value.
    #[inline]
    pub fn word(self) -> Option<u64> {
        (self.storage.by_value).then(|| self.storage.extend(self.datum.value() as u64))
    }

    /// Whether reading the value means fetching it from the TOAST table.
    pub fn is_external(self) -> bool {
        // SAFETY: a varlena has at least its first byte.
        self.storage.is_varlena() && unsafe { varatt_is_1b_e(self.datum.cast_mut_ptr()) }
    }

    pub fn is_varlena(self) -> bool {
        self.storage.is_varlena()
    }

    /// That of a varlena, with its header and not compressed.
    pub fn raw_size(self) -> usize {
        assert!(self.storage.is_varlena());
        // SAFETY: the value is a varlena, of which only the header is read.
        unsafe { pg_sys::toast_raw_datum_size(self.datum) }
    }

    /// The bytes of a value passed by reference, as they are stored.
    #[inline]
    pub fn stored(self) -> &'a [u8] {
        assert!(!self.storage.by_value);
        let start = self.datum.cast_mut_ptr::<u8>();
        // SAFETY: the form says how the value states its size.
        unsafe {
            let len = match self.storage.len {
                -1 => varsize_any(start.cast()),
                -2 => std::ffi::CStr::from_ptr(start.cast()).count_bytes(),
                len => len as usize,
            };
            std::slice::from_raw_parts(start, len)
        }
    }

    /// Whether the values of an index entry begin with this one, byte for byte. `None` if they may
    /// begin with the same content, stored in another way.
    #[inline]
    pub fn starts(self, entry: &[u8]) -> Option<bool> {
        if !self.storage.by_value {
            let own = self.stored();
            // The first byte of a short varlena is odd, and that of an external one is 1.
            let is_short = |value: &[u8]| matches!(value, [first @ 2..=255, ..] if first & 1 == 1);
            let has_one_form =
                self.storage.len > 0 || self.is_varlena() && is_short(own) && is_short(entry);
            return Some(entry.starts_with(own)).filter(|&starts| starts || has_one_form);
        }
        let own = self.datum.value().to_le_bytes();
        Some(match (self.storage.len, entry.first_chunk::<4>()) {
            (4, Some(word)) => own.starts_with(word),
            (len, _) => entry.starts_with(&own[..len as usize]),
        })
    }

    /// The content of a varlena that is neither compressed nor external.
    #[inline]
    pub(super) fn plain_content(self) -> Option<&'a [u8]> {
        let header = self.datum.cast_mut_ptr();
        // SAFETY: reads the first byte of a varlena.
        let skip = unsafe {
            if varatt_is_4b_u(header) {
                4
            } else if varatt_is_1b(header) && !varatt_is_1b_e(header) {
                1
            } else {
                return None;
            }
        };
        Some(&self.stored()[skip..])
    }

    /// The bytes of a value passed by reference, less a varlena's header and compression.
    #[inline]
    pub fn content(self, scratch: &'a Scratch) -> &'a [u8] {
        if !self.storage.is_varlena() {
            return self.stored();
        }
        self.plain_content().unwrap_or_else(|| {
            if self.is_external() {
                lock_order::may_read_toast();
            }
            // SAFETY: the value is a varlena, and its plain copy lives in the scratch.
            let plain = unsafe {
                let copy = scratch.run(|| pg_sys::pg_detoast_datum(self.datum.cast_mut_ptr()));
                Self::new(copy.into(), self.storage)
            };
            plain.plain_content().expect("it was detoasted")
        })
    }

    /// Whether both have the same content, however each is compressed or
    /// stored. Values above `limit` bytes that would have to be fetched or
    /// decompressed to tell count as different.
    #[inline(always)]
    fn same_content(self, other: Value<'_>, limit: usize) -> bool {
        let differing = (self.datum.value() ^ other.datum.value()) as u64;
        match self.storage.by_value {
            true => differing == 0 || self.storage.extend(differing) == 0,
            false => self.same_content_by_reference(other, limit),
        }
    }

    fn same_content_by_reference(self, other: Value<'_>, limit: usize) -> bool {
        if self.stored() == other.stored() {
            return true;
        }
        if !self.storage.is_varlena() {
            return false;
        }
        assert!(other.storage.is_varlena());
        if let (Some(ours), Some(theirs)) = (self.plain_content(), other.plain_content()) {
            return ours == theirs;
        }
        if self.is_external() || other.is_external() {
            lock_order::may_read_toast();
        }
        // SAFETY: both are varlenas. The server compares sizes before it fetches.
        self.raw_size() <= limit
            && unsafe { pg_sys::datum_image_eq(self.datum, other.datum, false, -1) }
    }
}

/// Whether two values of one column are both null or have the same content,
/// within the `limit` of [`Value::same_content`].
#[inline(always)]
pub fn identical(a: Option<Value<'_>>, b: Option<Value<'_>>, limit: usize) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.same_content(b, limit),
        (a, b) => a.is_none() && b.is_none(),
    }
}

/// The same by their bytes as stored, which is how heap compares them.
#[inline]
pub fn stored_alike(a: Option<Value<'_>>, b: Option<Value<'_>>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) if !a.storage.by_value => a.stored() == b.stored(),
        _ => identical(a, b, 0),
    }
}

/// The server's hash, which is the same in every build.
pub fn hash_bytes(bytes: &[u8], seed: u64) -> u64 {
    // SAFETY: it only reads the bytes, which are a value's and so under 1 GB.
    unsafe { unguarded::hash_bytes_extended(bytes.as_ptr(), bytes.len() as i32, seed) }
}

/// Most indexes have no more, and their entries are cheap to move.
const FEW_COLUMNS: usize = 4;

#[derive(Clone)]
struct Arrays<const N: usize>([Datum; N], [bool; N]);

impl<const N: usize> Arrays<N> {
    #[inline]
    fn nulls() -> Self {
        Self([Datum::from(0usize); N], [true; N])
    }
}

/// The columns of one index entry.
#[derive(Clone)]
pub struct Values<'a> {
    storages: &'a [Storage],
    few: Arrays<FEW_COLUMNS>,
    /// In their place, if there are more.
    many: Option<Box<Arrays<MAX_COLUMNS>>>,
}

impl<'a> Values<'a> {
    #[inline]
    pub fn nulls(storages: &'a [Storage]) -> Self {
        assert!(storages.len() <= MAX_COLUMNS);
        Self {
            storages,
            few: Arrays::nulls(),
            many: (storages.len() > FEW_COLUMNS).then(|| Box::new(Arrays::nulls())),
        }
    }

    #[inline]
    fn arrays(&self) -> (&[Datum], &[bool]) {
        match &self.many {
            Some(many) => (&many.0, &many.1),
            None => (&self.few.0, &self.few.1),
        }
    }

    #[inline]
    fn arrays_mut(&mut self) -> (&mut [Datum], &mut [bool]) {
        match &mut self.many {
            Some(many) => (&mut many.0, &mut many.1),
            None => (&mut self.few.0, &mut self.few.1),
        }
    }

    #[inline]
    fn put(&mut self, at: usize, datum: Option<Datum>) {
        let (datums, nulls) = self.arrays_mut();
        (datums[at], nulls[at]) = (datum.unwrap_or(Datum::from(0usize)), datum.is_none());
    }

    /// An entry of one column, which is passed by value.
    #[inline]
    pub fn word(storages: &'a [Storage], word: u64) -> Self {
        let mut values = Self::nulls(storages);
        values.set_word(0, word);
        values
    }

    /// # Safety
    /// The arrays must hold one value of each storage, valid for `'a`.
    pub unsafe fn from_raw(
        storages: &'a [Storage],
        datums: *const Datum,
        nulls: *const bool,
    ) -> Self {
        let mut values = Self::nulls(storages);
        let own = values.raw_mut();
        // SAFETY: both sides have that many elements.
        unsafe {
            datums.copy_to(own.0, storages.len());
            nulls.copy_to(own.1, storages.len());
        }
        values
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.storages.len()
    }

    #[inline]
    pub fn get(&self, at: usize) -> Option<Value<'a>> {
        let (datums, nulls) = self.arrays();
        // SAFETY: only values of these storages and this lifetime are ever set.
        (!nulls[at]).then(|| unsafe { Value::new(datums[at], self.storages[at]) })
    }

    /// Sets a column. An index may store a `name` as the C string that it holds.
    #[inline]
    pub fn set(&mut self, at: usize, value: Option<Value<'a>>) {
        assert!(value.is_none_or(|value| value.storage.by_value == self.storages[at].by_value));
        self.put(at, value.map(Value::datum));
    }

    /// Sets a column that is passed by value.
    #[inline]
    pub fn set_word(&mut self, at: usize, word: u64) {
        assert!(self.storages[at].by_value);
        self.put(at, Some(self.storages[at].extend(word).into()));
    }

    /// Replaces the external values with copies in the scratch.
    pub fn fetch_external(&mut self, scratch: &'a Scratch) {
        for at in 0..self.len() {
            if let Some(value) = self.get(at).filter(|value| value.is_external()) {
                lock_order::may_wait();
                let external = value.datum.cast_mut_ptr();
                // SAFETY: the value is an external varlena, and its copy has the same content.
                let copy = scratch.run(|| unsafe { pg_sys::detoast_external_attr(external) });
                self.put(at, Some(copy.into()));
            }
        }
    }

    /// The same values, compressed by `method` where that makes them smaller.
    pub fn compressed(&self, method: u8, scratch: &'a Scratch) -> Self {
        let mut values = self.clone();
        for at in 0..self.len() {
            if self.storages[at].is_varlena()
                && let Some(value) = self.get(at).filter(|it| it.plain_content().is_some())
            {
                // SAFETY: the value is a plain varlena. The result is a copy, or null.
                let compress = || unsafe { pg_sys::toast_compress_datum(value.datum, method as _) };
                let copy = scratch.run(compress);
                if !copy.is_null() {
                    values.put(at, Some(copy));
                }
            }
        }
        values
    }

    /// The bytes that the values passed by reference take, as they are.
    pub fn stored_size(&self) -> usize {
        let values = (0..self.len()).filter_map(|at| self.get(at));
        values
            .filter(|value| !value.storage.by_value)
            .map(|value| value.stored().len())
            .sum()
    }

    /// Whether every column is [`identical`].
    pub fn identical(&self, other: &Values<'_>, limit: usize) -> bool {
        (0..self.len()).all(|at| identical(self.get(at), other.get(at), limit))
    }

    /// Whether no value is external, and together they take no more than `bytes`.
    #[inline]
    pub fn is_plain_within(&self, bytes: usize) -> bool {
        let is_external = |at| self.get(at).is_some_and(Value::is_external);
        !(0..self.len()).any(is_external) && self.stored_size() <= bytes
    }

    /// The arrays, for server functions that only read them.
    pub fn raw(&self) -> (*mut Datum, *mut bool) {
        let (datums, nulls) = self.arrays();
        (datums.as_ptr().cast_mut(), nulls.as_ptr().cast_mut())
    }

    pub(super) fn raw_mut(&mut self) -> (*mut Datum, *mut bool) {
        let (datums, nulls) = self.arrays_mut();
        (datums.as_mut_ptr(), nulls.as_mut_ptr())
    }
}
