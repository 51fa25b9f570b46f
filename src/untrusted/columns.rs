//! Whether the columns of a version or an entry lie within its bytes.

use super::{Flaw, require};
use crate::pg::inspect::alignment;
use crate::pg::{External, Rel};
use warm_format::{Key, read_u32};

const OVERRUN: Flaw = "a column runs past the end of its row or entry";
const BAD_HEADER: Flaw = "a value has an invalid header";

/// How a relation stores its columns.
pub struct Layout {
    /// Each column's size, as in `attlen`, and alignment.
    columns: Vec<(i16, usize)>,
    /// The oid of the TOAST table, or zero.
    toast: u32,
}

impl Layout {
    pub fn of(rel: Rel<'_>) -> Self {
        Self {
            columns: (1..=rel.column_count())
                .map(|column| (rel.storage(column).len, alignment(rel, column)))
                .collect(),
            toast: rel.class(|class| class.reltoastrelid.to_u32()),
        }
    }

    /// For values of these sizes and alignments, none of them in a TOAST table.
    pub fn inline(columns: Vec<(i16, usize)>) -> Self {
        Self { columns, toast: 0 }
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    /// Verifies the first `count` columns in `data`, and returns where they end. In
    /// `present`, a null has a clear bit.
    pub fn verify(&self, count: usize, present: Option<&[u8]>, data: &[u8]) -> Result<usize, Flaw> {
        self.verify_with(count, present, data, |_| {})
    }

    /// The same for an index's entry.
    pub fn verify_entry(&self, count: usize, entry: Key<'_>) -> Result<usize, Flaw> {
        let parts = entry.nulls_and_values();
        let (present, data) = parts.ok_or("an entry lacks its null bitmap")?;
        let end = self.verify(count, present, data)?;
        let all = (1 << count) - 1;
        let bits = present
            .and_then(<[u8]>::first_chunk)
            .map(|bits| u64::from_le_bytes(*bits));
        let varies =
            |(n, &(len, _)): (usize, &(i16, usize))| len < 0 && bits.unwrap_or(all) >> n & 1 == 1;
        // The server finds the values by both flags.
        let is_sound = bits.is_none_or(|bits| bits < all)
            && entry.has_varying_widths() == self.columns[..count].iter().enumerate().any(varies);
        require(is_sound, "an entry's flags do not match its values").map(|()| end)
    }

    /// As [`Self::verify`], showing `found` each pointer into the TOAST table.
    pub fn verify_with(
        &self,
        count: usize,
        present: Option<&[u8]>,
        data: &[u8],
        mut found: impl FnMut(External),
    ) -> Result<usize, Flaw> {
        let columns = self.columns.get(..count);
        let columns = columns.ok_or("a row or entry has too many columns")?;
        let mut at = 0;
        for (n, &(len, align)) in columns.iter().enumerate() {
            if present.is_some_and(|bits| bits[n / 8] >> (n % 8) & 1 == 0) {
                continue;
            }
            // A value with a one-byte header, which is odd, is not aligned.
            let first = data.get(at).copied().unwrap_or(0);
            if len != -1 || first == 0 {
                let padding = data.get(at..at.next_multiple_of(align)).ok_or(OVERRUN)?;
                let is_blank = padding.iter().all(|&byte| byte == 0);
                require(is_blank, "there are stray bytes between two values")?;
                at += padding.len();
            } else {
                require(first & 1 == 1 || at % align == 0, BAD_HEADER)?;
            }
            let rest = data.get(at..).ok_or(OVERRUN)?;
            at += match len {
                -1 => self.size_of_varlena(rest)?,
                -2 => rest.iter().position(|&byte| byte == 0).ok_or(OVERRUN)? + 1,
                _ => len as usize,
            };
            require(at <= data.len(), OVERRUN)?;
            if len == -1 && rest[0] == 1 {
                found(External::read(rest).ok_or(OVERRUN)?);
            }
        }
        Ok(at)
    }

    fn size_of_varlena(&self, bytes: &[u8]) -> Result<usize, Flaw> {
        /// Both the tag and the size of a pointer into a TOAST table.
        const ON_DISK: usize = 18;
        const SIZE_BITS: u32 = (1 << 30) - 1;
        const LAST_COMPRESSION: u32 = 1;
        let word = |at: usize| bytes.get(at..at + 4).map(|word| read_u32(word, 0));
        let word = |at: usize| word(at).ok_or(OVERRUN);
        match *bytes.first().ok_or(OVERRUN)? {
            1 => {
                let (size, stored, toast) = (word(2)?, word(6)?, word(14)?);
                let is_sound = usize::from(bytes[1]) == ON_DISK
                    && (4 + (stored & SIZE_BITS)..=SIZE_BITS).contains(&size)
                    && stored >> 30 <= LAST_COMPRESSION
                    && toast == self.toast
                    && toast != 0;
                require(is_sound, "a value has an invalid TOAST pointer").map(|()| ON_DISK)
            }
            short if short & 1 == 1 => Ok(usize::from(short >> 1)),
            long => {
                let size = word(0)? as usize >> 2;
                let is_sound = match long & 2 {
                    0 => size >= 4,
                    _ => size >= 8 && word(4)? >> 30 <= LAST_COMPRESSION,
                };
                require(is_sound, BAD_HEADER).map(|()| size)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A boolean, a text and an integer.
    fn verify(present: Option<&[u8]>, data: &[u8]) -> Result<usize, Flaw> {
        Layout::inline(vec![(1, 1), (-1, 4), (4, 4)]).verify(3, present, data)
    }

    #[test]
    fn only_a_long_header_is_aligned() {
        assert_eq!(verify(None, &[1, 5, b'a', 0, 7, 0, 0, 0]), Ok(8));
        assert_eq!(verify(None, &[1, 0, 0, 0, 16, 0, 0, 0, 7, 0, 0, 0]), Ok(12));
        assert_eq!(verify(None, &[1, 16, 0, 0, 0, 0, 0, 0]), Err(BAD_HEADER));
    }

    #[test]
    fn a_null_takes_no_room() {
        assert_eq!(verify(Some(&[0b100]), &[7, 0, 0, 0]), Ok(4));
        assert_eq!(verify(Some(&[0b101]), &[7, 0, 0, 0]), Err(OVERRUN));
    }

    #[test]
    fn a_size_must_fit_its_header_and_its_row() {
        assert_eq!(verify(None, &[1, 99, 0, 0, 7, 0, 0, 0]), Err(OVERRUN));
        assert_eq!(verify(None, &[1, 0, 0, 0, 4, 0, 0, 0]), Err(BAD_HEADER));
        assert_eq!(verify(None, &[1, 1, 18]), Err(OVERRUN));
    }
}
