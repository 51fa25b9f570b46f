//! Walking a GIN index: its pending list, and then the leaves of its trees.
//!
//! Entries move only from the list into the trees, and from a leaf to the right. So one that
//! exists all the while is met.

use super::lists::{read_plain, read_segment};
use super::postings::{self, DATA_AT, HAS_TREE, IS_PACKED, SPECIAL};
use super::server::OpenGin;
use crate::pg::inspect::alignment;
use crate::pg::{Growing, Rel, Scratch, Value, Values};
use crate::untrusted::{
    Damage, Flaw, IndexFile, Layout, META_AT, PageCopy, Term, TermVisitor, Terms, require,
};
use pgrx::pg_sys::{
    GIN_CAT_NULL_ITEM, GIN_COMPRESSED, GIN_DATA, GIN_DELETED, GIN_LEAF, GIN_LIST, GIN_META,
    GIN_METAPAGE_BLKNO, GIN_ROOT_BLKNO,
};
use warm_format::{Block, Key, LOWER_AT, Offset, PAGE_SIZE, Tid, read_u16, read_u32};

const NONE: Block = Block::MAX;
const BAD_LIST: Flaw = "a list of addresses is malformed";
const BAD_LINK: Flaw = "a link leads to a page of another kind";

type EntryVisitor<'v> = &'v mut dyn FnMut(Offset, Term<'_>, Key<'_>) -> Result<(), Damage>;

fn right_of(page: &PageCopy) -> Block {
    postings::right_of(&page.bytes).unwrap_or(NONE)
}

fn has(page: &PageCopy, flag: u32) -> bool {
    postings::has_flag(&page.bytes, flag)
}

pub struct Reader<'a> {
    file: IndexFile<'a>,
    gin: OpenGin<'a>,
    /// For each column, that of its entries. With several, they begin with the column's number.
    layouts: Vec<Layout>,
}

impl Terms for Reader<'_> {
    fn of_row<'s>(&'s self, given: &Values<'s>, scratch: &'s Scratch) -> Growing<Term<'s>> {
        let mut terms = Growing::new();
        terms.extend((0..given.len()).flat_map(|at| self.gin.keys(at, given.get(at), scratch)));
        terms
    }

    fn equal(&self, at: usize, a: Value<'_>, b: Value<'_>, scratch: &Scratch) -> bool {
        self.gin.compare(at, a, b, scratch).is_eq()
    }

    fn walk(&self, visit: TermVisitor<'_>) -> Result<(), Damage> {
        while !self.walk_pending(visit)? {}
        let (mut last, mut last_at, mut misplaced) = (Vec::new(), 0, None);
        let mut read_leaf = |block, leaf: &PageCopy| {
            self.each_entry(block, leaf, &mut |offset, term, entry| {
                let mut is_sound = false;
                self.each_posting(block, entry, &mut |tids| is_sound |= visit(term, tids))?;
                // An operator class may crash on a damaged key.
                if is_sound && misplaced.is_none() {
                    let before = Key::at_start_of(&last).map(|key| self.gin.key_in(last_at, key));
                    if before.is_some_and(|before| !self.is_below(before, term)) {
                        misplaced = Some(Damage::at(block, offset, "the keys are out of order"));
                    }
                    last.clear();
                    last.extend(entry.bytes());
                    last_at = term.at;
                }
                Ok(())
            })
        };
        self.each_leaf(GIN_ROOT_BLKNO, GIN_METAPAGE_BLKNO, false, &mut read_leaf)?;
        // A bad link puts keys out of order too, and is the better thing to report.
        misplaced.map_or(Ok(()), Err)
    }
}

impl<'a> Reader<'a> {
    pub fn new(rel: Rel<'a>) -> Self {
        let layout = |column| {
            let number = (rel.column_count() > 1).then_some((2, 2));
            let key = (rel.storage(column).len, alignment(rel, column));
            Layout::inline(number.into_iter().chain([key]).collect())
        };
        Self {
            file: IndexFile::new(rel),
            gin: OpenGin::new(rel),
            layouts: (1..=rel.column_count()).map(layout).collect(),
        }
    }

    fn copy(&self, block: Block, from: Block) -> Result<Box<PageCopy>, Damage> {
        Ok(PageCopy::unverified(&self.file.pin(block, from)?))
    }

    /// False if the list was cut meanwhile. Its pages leave from the head, and are reused at once,
    /// so a link is good only if the page that has it is still as it was.
    fn walk_pending(&self, visit: TermVisitor<'_>) -> Result<bool, Damage> {
        let (mut from, mut steps) = (GIN_METAPAGE_BLKNO, 0);
        let mut last = PageCopy::of(&self.file.pin(from, from)?, SPECIAL)?;
        Damage::unless(has(&last, GIN_META), from, "the metapage is invalid")?;
        let mut block = read_u32(&last.bytes, META_AT);
        while block != NONE {
            let page = self.copy(block, from)?;
            if self.copy(from, from)?.bytes != last.bytes {
                return Ok(false);
            }
            Damage::unless(
                has(&page, GIN_LIST) && !has(&page, GIN_DELETED),
                from,
                BAD_LINK,
            )?;
            self.file.count_step(&mut steps, from)?;
            self.each_entry(block, &page, &mut |_, term, entry| {
                visit(term, &[Tid::read(entry.bytes())]);
                Ok(())
            })?;
            (from, block, last) = (block, right_of(&page), page);
        }
        Ok(true)
    }

    /// Goes down the left edge of the tree of keys, or of a posting tree, and along its leaves.
    fn each_leaf(
        &self,
        root: Block,
        owner: Block,
        is_postings: bool,
        visit: &mut dyn FnMut(Block, &PageCopy) -> Result<(), Damage>,
    ) -> Result<(), Damage> {
        let ending = |page: &PageCopy| (right_of(page), has(page, GIN_DELETED));
        let (mut block, mut from, mut steps, mut link) = (root, owner, 0, None);
        loop {
            let page = self.copy(block, from)?;
            // On a standby, nothing keeps a deleted page of a posting tree from being reused.
            if let Some(link) = link.take()
                && ending(&*self.copy(from, from)?) != link
            {
                (block, from, steps) = (root, owner, 0);
                continue;
            }
            self.file.count_step(&mut steps, from)?;
            let is_gone = is_postings && has(&page, GIN_DELETED);
            let is_fit = has(&page, GIN_DATA) == is_postings && !has(&page, GIN_META | GIN_LIST);
            Damage::unless(is_gone || is_fit, from, BAD_LINK)?;
            let next = if is_gone {
                right_of(&page)
            } else if has(&page, GIN_LEAF) {
                visit(block, &page)?;
                if right_of(&page) == NONE {
                    return Ok(());
                }
                right_of(&page)
            } else if is_postings {
                Tid::read(&page.bytes[DATA_AT..]).block
            } else {
                page.verify_header(block, SPECIAL)?;
                let first = page.item(1).map_err(|flaw| Damage::at(block, 1, flaw))?;
                Tid::read(first.bytes()).block
            };
            link = (is_postings && has(&page, GIN_LEAF)).then(|| ending(&page));
            (from, block) = (block, next);
        }
    }

    /// Shows `visit` the addresses of an `entry` on the leaf `block`: its own list, or its tree's.
    fn each_posting(
        &self,
        block: Block,
        entry: Key<'_>,
        visit: &mut dyn FnMut(&[Tid]),
    ) -> Result<(), Damage> {
        let (Tid { block: at, offset }, mut tids) = (Tid::read(entry.bytes()), Vec::new());
        if offset == HAS_TREE {
            return self.walk_postings(at, block, visit);
        }
        let list = entry.bytes().get((at & !IS_PACKED) as usize..);
        let read = |list| match at & IS_PACKED {
            _ if offset == 0 => Some(()),
            0 => read_plain(list, offset.into(), &mut tids),
            _ => read_segment(list, &mut tids).map(drop),
        };
        let is_sound = list.and_then(read).is_some() && tids.len() == usize::from(offset);
        Damage::unless(is_sound, block, BAD_LIST)?;
        visit(&tids);
        Ok(())
    }

    fn walk_postings(
        &self,
        root: Block,
        from: Block,
        visit: &mut dyn FnMut(&[Tid]),
    ) -> Result<(), Damage> {
        self.each_leaf(root, from, true, &mut |block, leaf| {
            let (bytes, mut tids) = (&leaf.bytes[..PAGE_SIZE - SPECIAL], Vec::new());
            let mut read = || {
                if !has(leaf, GIN_COMPRESSED) {
                    let count = read_u16(&leaf.bytes, PAGE_SIZE - 4);
                    return read_plain(&bytes[DATA_AT..], count.into(), &mut tids);
                }
                let mut rest = bytes.get(DATA_AT..read_u16(bytes, LOWER_AT).into())?;
                while !rest.is_empty() {
                    rest = read_segment(rest, &mut tids)?;
                }
                Some(())
            };
            read().ok_or(Damage::of_page(block, BAD_LIST))?;
            visit(&tids);
            Ok(())
        })
    }

    fn each_entry(
        &self,
        block: Block,
        page: &PageCopy,
        visit: EntryVisitor<'_>,
    ) -> Result<(), Damage> {
        page.verify_header(block, SPECIAL)?;
        page.offsets().try_for_each(|offset| {
            let verified = (page.item(offset)).and_then(|entry| Ok((self.verify(entry)?, entry)));
            let (at, entry) = verified.map_err(|flaw| Damage::at(block, offset, flaw))?;
            visit(offset, self.gin.key_in(at, entry), entry)
        })
    }

    /// A search misses keys that are out of order, as after a change of collation.
    fn is_below(&self, a: Term<'_>, b: Term<'_>) -> bool {
        match a.value.zip(b.value) {
            Some((x, y)) if a.at == b.at => self.gin.compare(a.at, x, y, &Scratch::enter()).is_lt(),
            _ => (a.at, a.category) < (b.at, b.category),
        }
    }

    /// Returns the entry's column. In place of a null key stands a byte that says what it means.
    fn verify(&self, entry: Key<'_>) -> Result<usize, Flaw> {
        const BAD_KEY: Flaw = "an entry's key is malformed";
        let (present, data) = entry.nulls_and_values().ok_or(BAD_KEY)?;
        let numbered = usize::from(self.layouts.len() > 1);
        let at = match numbered {
            0 => 0,
            _ => usize::from(read_u16(data.get(..2).ok_or(BAD_KEY)?, 0).wrapping_sub(1)),
        };
        let layout = self.layouts.get(at).ok_or(BAD_KEY)?;
        if let Some(present) = present {
            let category = data.get(2 * numbered).copied().unwrap_or(0);
            let is_key_null = usize::from(present[0]) % (2 << numbered) == numbered;
            require(
                is_key_null && (1..=GIN_CAT_NULL_ITEM).contains(&category.into()),
                BAD_KEY,
            )?;
        }
        layout
            .verify_entry(layout.column_count(), entry)
            .map(|_| at)
    }
}
