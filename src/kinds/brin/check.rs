//! Finding and verifying the summary that a BRIN index has for a table block.

use super::server::{Method, OpenBrin, Summary};
use crate::pg::{Rel, Scratch};
use crate::untrusted::{
    Covers, Damage, Flaw, IndexFile, Layout, META_AT, PageCopy, Summaries, require,
};
use pgrx::pg_sys::{
    BRIN_CURRENT_VERSION, BRIN_META_MAGIC, BRIN_NULLS_MASK, BRIN_OFFSET_MASK, BRIN_PAGETYPE_META,
    BRIN_PAGETYPE_REGULAR, BRIN_PAGETYPE_REVMAP, BRIN_PLACEHOLDER_MASK,
};
use warm_format::{
    Block, LOWER_AT, Offset, PAGE_SIZE, POINTER_SIZE, POINTERS_AT, Tid, pointer_at, read_u16,
    read_u32,
};

const SPECIAL_SIZE: usize = 8;
const ADDRESS_SIZE: usize = 6;
const RANGES_PER_MAP_PAGE: u32 = ((PAGE_SIZE - POINTERS_AT - SPECIAL_SIZE) / ADDRESS_SIZE) as u32;
/// A summary starts with its range's first block and a byte of flags.
const HEADER_SIZE: usize = 5;
const MALFORMED: Flaw = "a summary is malformed";

pub struct Reader<'a> {
    file: IndexFile<'a>,
    brin: OpenBrin<'a>,
}

impl Summaries for Reader<'_> {
    fn with_summary(&self, block: Block, look: &mut dyn FnMut(Covers<'_>)) -> Result<(), Damage> {
        if let Some(summary) = self.of(block, &Scratch::enter())? {
            look(&|entry, scratch| {
                (0..entry.len()).all(|at| summary.covers(at, entry.get(at), scratch))
            });
        }
        Ok(())
    }
}

impl<'a> Reader<'a> {
    pub fn new(rel: Rel<'a>) -> Self {
        Self {
            file: IndexFile::new(rel),
            brin: OpenBrin::new(rel),
        }
    }

    /// The summary that covers `block`; `None` if scans read the block in any case.
    fn of<'s>(&'s self, block: Block, scratch: &'s Scratch) -> Result<Option<Summary<'s>>, Damage> {
        // A summary may move between our look at the map and at its page. The map
        // is wrong only if it keeps pointing at the same wrong place.
        const ENOUGH_MISSES: usize = 3;
        let (mut missed, mut misses) = (None, 0);
        while let Some((first, map, place)) = self.locate(block)? {
            let copy = self.copy(place.block, map)?;
            let blame = |flaw| Damage::at(place.block, place.offset, flaw);
            let bytes = summary_at(&copy, place.offset).map_err(blame)?;
            if let Some(bytes) = bytes.filter(|bytes| read_u32(bytes, 0) == first) {
                return self.verify(bytes, scratch).map_err(blame);
            }
            misses = 1 + misses * usize::from(missed.replace(place) == Some(place));
            let flaw = "the range map does not lead to a range's summary";
            Damage::unless(misses < ENOUGH_MISSES, map, flaw)?;
        }
        Ok(None)
    }

    fn copy(&self, block: Block, from: Block) -> Result<Box<PageCopy>, Damage> {
        PageCopy::of(&self.file.pin(block, from)?, SPECIAL_SIZE)
    }

    /// The first block of the range, its page of the map, and its summary's place.
    fn locate(&self, block: Block) -> Result<Option<(Block, Block, Tid)>, Damage> {
        let meta = self.copy(0, 0)?;
        let [magic, version, range_size, last_map] =
            [0, 4, 8, 12].map(|at| read_u32(&meta.bytes, META_AT + at));
        let due = (BRIN_PAGETYPE_META, BRIN_META_MAGIC, BRIN_CURRENT_VERSION);
        let is_sound = (page_type(&meta), magic, version) == due && range_size != 0;
        Damage::unless(is_sound, 0, "the metapage is invalid")?;
        let range = block / range_size;
        let map = 1 + range / RANGES_PER_MAP_PAGE;
        if map > last_map {
            return Ok(None);
        }
        let copy = self.copy(map, 0)?;
        let is_map = page_type(&copy) == BRIN_PAGETYPE_REVMAP;
        Damage::unless(is_map, map, "a page of the range map is of another kind")?;
        let at = POINTERS_AT + (range % RANGES_PER_MAP_PAGE) as usize * ADDRESS_SIZE;
        let place = Tid::read(&copy.bytes[at..]);
        Ok((place.offset != 0).then_some((range * range_size, map, place)))
    }

    /// `None` for the stand-in of a range that is being summarised.
    fn verify<'s>(
        &'s self,
        bytes: &[u8],
        scratch: &'s Scratch,
    ) -> Result<Option<Summary<'s>>, Flaw> {
        let (flags, columns) = (u32::from(bytes[4]), 0..self.brin.column_count());
        if flags & BRIN_PLACEHOLDER_MASK != 0 {
            return Ok(None);
        }
        // Two bits for each column, of which the first lot say "only nulls".
        let has_bits = flags & BRIN_NULLS_MASK != 0;
        let bits_end = HEADER_SIZE + if has_bits { columns.end.div_ceil(4) } else { 0 };
        let data = (flags & BRIN_OFFSET_MASK) as usize;
        let is_sound = data.is_multiple_of(8) && (bits_end..=bytes.len()).contains(&data);
        require(is_sound, MALFORMED)?;
        let stored = columns
            .clone()
            .filter(|at| !has_bits || bytes[HEADER_SIZE + at / 8] >> (at % 8) & 1 == 0)
            .flat_map(|at| self.brin.stored_types(at));
        let layout = Layout::inline(stored.collect());
        layout.verify(layout.column_count(), None, &bytes[data..])?;

        let summary = self.brin.summary(bytes, scratch);
        for at in columns {
            let packed = || summary.packed(at).into_iter();
            match self.brin.method(at) {
                Some(Method::Bloom) => packed().try_for_each(verify_filter)?,
                Some(Method::MinmaxMulti) => {
                    packed().try_for_each(|it| self.verify_intervals(at, it))?
                }
                _ => {}
            }
        }
        Ok(Some(summary))
    }

    /// A type, the counts of intervals and of single values, their limit, and the values.
    fn verify_intervals(&self, at: usize, packed: &[u8]) -> Result<(), Flaw> {
        const MOST_VALUES: usize = 256;
        let (header, mut rest) = packed.split_at_checked(20).ok_or(MALFORMED)?;
        let [kind, intervals, singles, limit] =
            [4, 8, 12, 16].map(|at| read_u32(header, at) as usize);
        let ((key_type, len), count) = (self.brin.key_type(at), 2 * intervals + singles);
        let is_sound =
            kind == key_type.to_u32() as usize && (count.max(1)..=MOST_VALUES).contains(&limit);
        require(is_sound, MALFORMED)?;
        let layout = Layout::inline(vec![(len, 1)]);
        for _ in 0..count {
            rest = &rest[layout.verify(1, None, rest)?..];
        }
        require(rest.is_empty(), MALFORMED)
    }
}

/// A Bloom filter says how many bits follow its header.
fn verify_filter(packed: &[u8]) -> Result<(), Flaw> {
    let (header, bits) = packed.split_at_checked(16).ok_or(MALFORMED)?;
    let count = read_u32(header, 8) as usize;
    require((1..=8 * bits.len()).contains(&count), MALFORMED)
}

fn page_type(copy: &PageCopy) -> u32 {
    read_u16(&copy.bytes, PAGE_SIZE - 2).into()
}

/// The bytes of the summary at `offset`, if there is one.
fn summary_at(copy: &PageCopy, offset: Offset) -> Result<Option<&[u8]>, Flaw> {
    let at = pointer_at(offset);
    let is_listed = page_type(copy) == BRIN_PAGETYPE_REGULAR
        && at + POINTER_SIZE <= usize::from(read_u16(&copy.bytes, LOWER_AT));
    if !is_listed || read_u32(&copy.bytes, at) >> 15 & 3 == 0 {
        return Ok(None);
    }
    let bytes = copy.storage(offset)?;
    require(bytes.len() >= HEADER_SIZE, MALFORMED).map(|()| Some(bytes))
}
