//! Walking and searching a hash index, one bucket at a time.
//!
//! As for the server's own scans, a pin on a bucket's first page keeps splits and
//! VACUUM from moving its entries.

use super::server::growth_phase;
use crate::pg::{Pinned, Values};
use crate::untrusted::{
    Damage, Entries, Entry, Flaw, IndexFile, META_AT, PageCopy, Visitor, require,
};
use pgrx::pg_sys::{
    HASH_MAGIC, HASH_VERSION, LH_BUCKET_BEING_POPULATED, LH_BUCKET_PAGE, LH_OVERFLOW_PAGE,
    LH_PAGE_TYPE,
};
use warm_format::{Block, IndexPage, Item, Offset, PAGE_SIZE, SPECIAL_AT, Tid, read_u16, read_u32};

/// In an entry's header: a split copied it here.
const MOVED: u16 = 0x2000;

pub struct Reader<'a>(pub IndexFile<'a>);

struct Meta {
    last_bucket: u32,
    high_mask: u32,
    copy: Box<PageCopy>,
}

impl Meta {
    fn bucket_of(&self, code: u32) -> u32 {
        Some(code & self.high_mask)
            .filter(|&bucket| bucket <= self.last_bucket)
            .unwrap_or(code & self.high_mask >> 1)
    }

    /// Buckets stand in order, with the overflow pages of earlier phases between.
    fn block_of(&self, bucket: u32) -> Block {
        let overflow_pages = match bucket {
            0 => 0,
            _ => {
                let phase = growth_phase(bucket + 1) - 1;
                read_u32(&self.copy.bytes, META_AT + 52 + 4 * phase)
            }
        };
        (bucket + 1).saturating_add(overflow_pages)
    }
}

impl Entries for Reader<'_> {
    /// Shows `visit` every entry that a scan for its code would meet.
    fn walk(&self, visit: Visitor<'_>) -> Result<(), Damage> {
        let (mut meta, mut bucket) = (self.meta()?, 0);
        while bucket <= meta.last_bucket {
            let first = self.0.pin(meta.block_of(bucket), 0)?;
            meta = self.meta()?;
            let belongs = |code, _| meta.bucket_of(code) == bucket;
            self.read_bucket(&meta, bucket, &first, &belongs, visit)?;
            bucket += 1;
        }
        Ok(())
    }

    /// Shows `visit` the entries that a scan for its code finds for `root`.
    fn find(&self, entry: &Values<'_>, root: Tid, visit: Visitor<'_>) -> Result<(), Damage> {
        let Some(code) = super::code_in(entry) else {
            return Ok(());
        };
        let mut meta = self.meta()?;
        loop {
            let bucket = meta.bucket_of(code);
            let first = self.0.pin(meta.block_of(bucket), 0)?;
            meta = self.meta()?;
            // Otherwise it has just been split.
            if meta.bucket_of(code) == bucket {
                let is_sought = |own_code, own_root| (own_code, own_root) == (code, root);
                return self.read_bucket(&meta, bucket, &first, &is_sought, visit);
            }
        }
    }

    fn page<'p>(&self, bytes: &'p [u8; PAGE_SIZE]) -> Option<IndexPage<'p>> {
        Some(IndexPage::hash(bytes))
    }
}

impl Reader<'_> {
    fn meta(&self) -> Result<Meta, Damage> {
        let copy = self.0.copy(0, 0)?;
        let [magic, version, last_bucket, high_mask, low_mask] =
            [0, 4, 24, 28, 32].map(|at| read_u32(&copy.bytes, META_AT + at));
        let is_sound = (magic, version) == (HASH_MAGIC, HASH_VERSION)
            && high_mask.trailing_ones() == high_mask.count_ones()
            && low_mask == high_mask >> 1
            && (low_mask..=high_mask).contains(&last_bucket)
            && last_bucket < 1 << 31;
        Damage::unless(is_sound, 0, "the metapage is invalid")?;
        Ok(Meta {
            last_bucket,
            high_mask,
            copy,
        })
    }

    /// While a split fills a bucket, its older entries count where they came from.
    fn read_bucket(
        &self,
        meta: &Meta,
        bucket: u32,
        first: &Pinned,
        wanted: &dyn Fn(u32, Tid) -> bool,
        visit: Visitor<'_>,
    ) -> Result<(), Damage> {
        let is_filling = || {
            bucket > 0
                && IndexPage::hash(first.share().bytes()).flags() & LH_BUCKET_BEING_POPULATED != 0
        };
        if is_filling() {
            let parent = bucket - (1 << bucket.ilog2());
            let parent_first = self.0.pin(meta.block_of(parent), 0)?;
            if is_filling() {
                self.read_pages(bucket, first, true, wanted, visit)?;
                return self.read_pages(parent, &parent_first, false, wanted, visit);
            }
        }
        self.read_pages(bucket, first, false, wanted, visit)
    }

    fn read_pages(
        &self,
        bucket: u32,
        first: &Pinned,
        skips_moved: bool,
        wanted: &dyn Fn(u32, Tid) -> bool,
        visit: Visitor<'_>,
    ) -> Result<(), Damage> {
        let (mut block, mut kind, mut steps) = (first.block(), LH_BUCKET_PAGE, 0);
        let mut copy = PageCopy::of(first, PAGE_SIZE - SPECIAL_AT)?;
        loop {
            let page = IndexPage::hash(&copy.bytes);
            let found = (page.flags(), read_u32(&copy.bytes, SPECIAL_AT + 8));
            let is_fit = (found.0 & LH_PAGE_TYPE, found.1) == (kind, bucket);
            Damage::unless(
                is_fit,
                block,
                "a page is not of the bucket that links to it",
            )?;
            let mut code = 0;
            for offset in page.offsets() {
                let item =
                    verify(&copy, offset, code).map_err(|flaw| Damage::at(block, offset, flaw))?;
                let bytes = item.key.bytes();
                code = read_u32(item.key.body(), 0);
                let root = Tid::read(bytes);
                if wanted(code, root) && !(skips_moved && read_u16(bytes, 6) & MOVED != 0) {
                    visit(Entry { block, item, root })?;
                }
            }
            let Some(next) = page.next() else {
                return Ok(());
            };
            self.0.count_step(&mut steps, block)?;
            copy = self.0.copy(next, block)?;
            (block, kind) = (next, LH_OVERFLOW_PAGE);
        }
    }
}

/// An item, which must not have a lower code than the one before: scans bisect a page.
fn verify(copy: &PageCopy, offset: Offset, code_before: u32) -> Result<Item<'_>, Flaw> {
    copy.item(offset)?;
    let item = IndexPage::hash(&copy.bytes)
        .item(offset)
        .filter(|item| item.key.body().len() == 8 && !item.key.has_nulls())
        .ok_or("an entry is not a hash code")?;
    let is_in_order = read_u32(item.key.body(), 0) >= code_before;
    require(is_in_order, "a page's entries are out of order").map(|()| item)
}
