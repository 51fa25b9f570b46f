//! Walking and searching a btree, one copied page at a time.
//!
//! As in the server's own search, a page that has split or been deleted since we
//! saw the link to it is made up for by moving right. Our snapshot keeps deleted
//! pages from being reused.

#![deny(unsafe_code)]

use super::server;
use crate::pg::datum::Values;
use crate::pg::memory::Scratch;
use crate::vetting::columns::Layout;
use crate::vetting::contents::Entries;
use crate::vetting::index_file::{Entry, IndexFile, META_AT, PageCopy, Visitor};
use crate::vetting::{Damage, Flaw, require};
use pgrx::pg_sys::{
    BT_IS_POSTING, BT_OFFSET_MASK, BT_PIVOT_HEAP_TID_ATTR, BTP_DELETED, BTP_HALF_DEAD, BTP_LEAF,
    BTP_META, BTREE_MAGIC, BTREE_MIN_VERSION, BTREE_VERSION,
};
use std::cmp::Ordering;
use warm_format::index_page::{IndexPage, Item, Key, SPECIAL_AT};
use warm_format::{Block, Offset, PAGE_SIZE, Tid, read_u16, read_u32};

/// In an entry's header: its address field holds something else.
const ALTERNATIVE: u16 = 0x2000;

pub struct Reader<'a> {
    file: IndexFile<'a>,
    layout: Layout,
    key_count: usize,
}

struct Node {
    block: Block,
    level: u32,
    /// Since version 12, the address is the last part of a key.
    orders_by_address: bool,
    copy: Box<PageCopy>,
}

/// A place in the tree's order: a leaf's item, or a separator.
struct Bound<'a> {
    key: Key<'a>,
    /// A separator may lack the last columns and the address, which then count
    /// as lower than any.
    columns: usize,
    address: Option<Tid>,
}

/// The key and root looked for.
struct Sought<'a>(&'a Values<'a>, Tid, &'a Scratch);

impl Node {
    fn page(&self) -> IndexPage<'_> {
        IndexPage::btree(&self.copy.bytes)
    }

    fn is_gone(&self) -> bool {
        self.page().flags() & (BTP_DELETED | BTP_HALF_DEAD) != 0
    }

    fn blame<T>(
        &self,
        offset: Offset,
        read: impl FnOnce() -> Result<T, Flaw>,
    ) -> Result<T, Damage> {
        read().map_err(|flaw| Damage::at(self.block, offset, flaw))
    }

    /// The first offset from `low` on for which `is_before` is false.
    fn search(
        &self,
        mut low: Offset,
        is_before: impl Fn(Offset) -> Result<bool, Damage>,
    ) -> Result<Offset, Damage> {
        let mut high = self.page().offsets().end() + 1;
        while low < high {
            let middle = low.midpoint(high);
            if is_before(middle)? {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }
}

impl<'a> Reader<'a> {
    pub fn new(file: IndexFile<'a>, key_count: usize) -> Self {
        Self {
            layout: Layout::of(file.rel),
            file,
            key_count,
        }
    }
}

impl Entries for Reader<'_> {
    fn walk(&self, visit: Visitor<'_>) -> Result<(), Damage> {
        let (mut next, mut steps) = (self.descend(None)?, 0);
        while let Some(leaf) = next {
            for offset in leaf.page().offsets() {
                let item = self.item(&leaf, offset)?;
                item.tids()
                    .try_for_each(|root| visit(entry(&leaf, item, root)))?;
            }
            next = self.right_of(&leaf, &mut steps)?;
        }
        Ok(())
    }

    fn find(&self, values: &Values<'_>, root: Tid, visit: Visitor<'_>) -> Result<(), Damage> {
        let scratch = Scratch::enter();
        let sought = Sought(values, root, &scratch);
        let (mut next, mut steps) = (self.descend(Some(&sought))?, 0);
        while let Some(leaf) = next {
            let order = |item: Item<'_>, address| {
                let (key, columns) = (item.key, self.key_count);
                let bound = Bound {
                    key,
                    columns,
                    address,
                };
                self.order(&leaf, &sought, &bound)
            };
            let offsets = leaf.page().offsets();
            let first = leaf.search(*offsets.start(), |offset| {
                let item = self.item(&leaf, offset)?;
                Ok(order(item, item.tids().last()).is_gt())
            })?;
            for offset in first..=*offsets.end() {
                let item = self.item(&leaf, offset)?;
                if order(item, item.tids().next()).is_lt() {
                    return Ok(());
                }
                item.tids()
                    .filter(|&tid| tid == root && order(item, Some(tid)).is_eq())
                    .try_for_each(|_| visit(entry(&leaf, item, root)))?;
            }
            if self.order_at_right_edge(&leaf, &sought)?.is_lt() {
                break;
            }
            next = self.right_of(&leaf, &mut steps)?;
        }
        Ok(())
    }

    fn page<'p>(&self, bytes: &'p [u8; PAGE_SIZE]) -> Option<IndexPage<'p>> {
        Some(IndexPage::btree(bytes)).filter(|page| page.is_live_leaf())
    }
}

impl Reader<'_> {
    /// The first leaf that can hold `sought`, or the first of all.
    fn descend(&self, sought: Option<&Sought<'_>>) -> Result<Option<Node>, Damage> {
        let meta = self.file.copy(0, 0)?;
        let [magic, version, root, level] =
            [0, 4, 8, 12].map(|at| read_u32(&meta.bytes, META_AT + at));
        if magic != BTREE_MAGIC || !(BTREE_MIN_VERSION..=BTREE_VERSION).contains(&version) {
            return Err(Damage::of_page(0, "the metapage is invalid"));
        }
        if root == 0 {
            return Ok(None);
        }
        let mut steps = 0;
        let mut node = self.node(root, 0, level, version == BTREE_VERSION)?;
        loop {
            let is_too_far_left = match sought {
                _ if node.is_gone() => true,
                Some(sought) => self.order_at_right_edge(&node, sought)?.is_gt(),
                None => false,
            };
            if is_too_far_left {
                let last = Damage::of_page(node.block, "the last page of a level is deleted");
                node = self.right_of(&node, &mut steps)?.ok_or(last)?;
                continue;
            }
            if node.level == 0 {
                return Ok(Some(node));
            }
            // The first link has no key: it takes all that is below the second.
            let first = *node.page().offsets().start();
            let offset = node.search(first + 1, |offset| match sought {
                Some(sought) => Ok(self
                    .order(&node, sought, &self.separator(&node, offset)?)
                    .is_gt()),
                None => Ok(false),
            })? - 1;
            let child = Tid::read(node.blame(offset, || node.copy.item(offset))?.bytes()).block;
            node = self.node(child, node.block, node.level - 1, node.orders_by_address)?;
        }
    }

    fn node(
        &self,
        block: Block,
        from: Block,
        level: u32,
        orders_by_address: bool,
    ) -> Result<Node, Damage> {
        let node = Node {
            block,
            level,
            orders_by_address,
            copy: self.file.copy(block, from)?,
        };
        let page = node.page();
        let fits = read_u32(&node.copy.bytes, SPECIAL_AT + 8) == level
            && (page.flags() & BTP_LEAF != 0) == (level == 0)
            && page.flags() & BTP_META == 0;
        // A leaf may be empty, but for its high key.
        let offsets = page.offsets();
        let has_items = offsets.end() + Offset::from(level == 0) >= *offsets.start();
        require(
            node.is_gone() || fits,
            "a page is not of the level that links to it",
        )
        .and(require(
            node.is_gone() || has_items,
            "a page lacks its high key or its links",
        ))
        .map_err(|flaw| Damage::of_page(block, flaw))?;
        Ok(node)
    }

    /// The next page of the level that is not deleted.
    fn right_of(&self, node: &Node, steps: &mut Block) -> Result<Option<Node>, Damage> {
        let (mut from, mut next) = (node.block, node.page().next());
        while let Some(block) = next {
            self.file.count_step(steps, from)?;
            let right = self.node(block, from, node.level, node.orders_by_address)?;
            if !right.is_gone() {
                return Ok(Some(right));
            }
            (from, next) = (block, right.page().next());
        }
        Ok(None)
    }

    fn item<'n>(&self, leaf: &'n Node, offset: Offset) -> Result<Item<'n>, Damage> {
        leaf.blame(offset, || {
            let whole = leaf.copy.item(offset)?.bytes();
            let is_list = u32::from(Tid::read(whole).offset) & BT_IS_POSTING != 0;
            let item = leaf.page().item(offset).filter(|item| {
                read_u16(whole, 6) & ALTERNATIVE == 0 || is_list && item.tids().next().is_some()
            });
            let item = item.ok_or("an entry's list of rows is invalid")?;
            self.layout
                .vet_entry(self.layout.column_count(), item.key)?;
            Ok(item)
        })
    }

    fn separator<'n>(&self, node: &'n Node, offset: Offset) -> Result<Bound<'n>, Damage> {
        node.blame(offset, || {
            let key = node.copy.item(offset)?;
            let (bytes, mut columns, mut address) = (key.bytes(), self.key_count, None);
            if read_u16(bytes, 6) & ALTERNATIVE != 0 {
                let field = u32::from(Tid::read(bytes).offset);
                columns = (field & BT_OFFSET_MASK) as usize;
                address = (field & BT_PIVOT_HEAP_TID_ATTR != 0)
                    .then(|| Tid::read(&bytes[bytes.len() - 6..]));
            }
            require(
                columns <= self.key_count,
                "a separator has too many columns",
            )?;
            self.layout.vet_entry(columns, key)?;
            Ok(Bound {
                key,
                columns,
                address,
            })
        })
    }

    /// Where `sought` stands against a page's high key.
    fn order_at_right_edge(&self, node: &Node, sought: &Sought<'_>) -> Result<Ordering, Damage> {
        if node.page().next().is_none() {
            return Ok(Ordering::Less);
        }
        Ok(self.order(node, sought, &self.separator(node, 1)?))
    }

    fn order(&self, node: &Node, sought: &Sought<'_>, bound: &Bound<'_>) -> Ordering {
        let Sought(values, root, scratch) = *sought;
        let by_columns = (0..bound.columns)
            .map(|at| server::order(self.file.rel, at, values.get(at), bound.key, scratch))
            .find(|order| order.is_ne());
        by_columns.unwrap_or_else(|| match bound.columns == self.key_count {
            true if node.orders_by_address => Some(root).cmp(&bound.address),
            true => Ordering::Equal,
            false => Ordering::Greater,
        })
    }
}

fn entry<'n>(leaf: &Node, item: Item<'n>, root: Tid) -> Entry<'n> {
    Entry {
        block: leaf.block,
        key: item.key,
        root,
        is_hinted_dead: item.is_dead,
    }
}
