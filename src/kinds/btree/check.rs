//! Walking and searching a btree, one copied page at a time.
//!
//! As in the server's own search, a page that has split or been deleted since we
//! saw the link to it is made up for by moving right. Our snapshot keeps deleted
//! pages from being reused.

use super::{server, shape};
use crate::index::{Matching, OpenIndex};
use crate::pg::{Scratch, Storage, Values, inspect};
use crate::untrusted::{
    CIRCLE, Damage, Entries, Entry, Flaw, IndexFile, Layout, META_AT, PageCopy, Visitor, require,
};
use pgrx::pg_sys::{
    BT_IS_POSTING, BT_OFFSET_MASK, BT_PIVOT_HEAP_TID_ATTR, BTP_DELETED, BTP_HALF_DEAD,
    BTP_HAS_FULLXID, BTP_HAS_GARBAGE, BTP_LEAF, BTP_META, BTREE_MAGIC, BTREE_MIN_VERSION,
    BTREE_VERSION,
};
use std::cmp::Ordering;
use warm_format::{
    Block, IndexPage, Item, Key, Offset, PAGE_SIZE, SPECIAL_AT, Tid, read_lsn, read_u16, read_u32,
};

/// In an entry's header: its address field holds something else.
const ALTERNATIVE: u16 = 0x2000;
/// The server's limit for a page.
const MAX_ITEMS: Offset = 408;
const LEVEL_AT: usize = SPECIAL_AT + 8;

pub struct Reader<'a> {
    pub file: IndexFile<'a>,
    layout: Layout,
    storages: &'a [Storage],
    key_count: usize,
    /// Whether a root may have two keys that have become equal, and differ in their bytes.
    pub tells_by_bytes: bool,
}

#[derive(Hash)]
pub struct Meta {
    pub lsn: u64,
    /// A block and its level. An empty tree has block zero.
    pub root: (Block, u32),
    /// The same for the lowest level that has one page.
    pub fast_root: (Block, u32),
    pub orders_by_address: bool,
    pub may_deduplicate: bool,
}

#[derive(Clone)]
pub struct Node {
    pub block: Block,
    pub level: u32,
    /// Since version 12, the address is the last part of a key.
    pub orders_by_address: bool,
    pub copy: Box<PageCopy>,
}

/// A place in the tree's order: a leaf's item, or a separator.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    pub key: Key<'a>,
    /// A separator may lack the last columns and the address, which then count
    /// as lower than any.
    pub columns: usize,
    pub address: Option<Tid>,
}

/// The same for a place that is looked for.
pub struct Sought<'a> {
    pub values: &'a Values<'a>,
    pub columns: usize,
    pub address: Option<Tid>,
    pub scratch: &'a Scratch,
}

impl Node {
    pub fn page(&self) -> IndexPage<'_> {
        IndexPage::btree(&self.copy.bytes)
    }

    /// Whether it has any of these flags.
    pub fn has(&self, flags: u32) -> bool {
        self.page().flags() & flags != 0
    }

    pub fn is_gone(&self) -> bool {
        self.has(BTP_DELETED | BTP_HALF_DEAD)
    }

    /// An item with all its bytes.
    pub fn whole(&self, offset: Offset) -> Result<Key<'_>, Damage> {
        self.blame(offset, || self.copy.item(offset))
    }

    /// The block that a separator leads to.
    pub fn link(&self, offset: Offset) -> Result<Block, Damage> {
        Ok(Tid::read(self.whole(offset)?.bytes()).block)
    }

    pub fn demand(&self, holds: bool, otherwise: Flaw) -> Result<(), Damage> {
        Damage::unless(holds, self.block, otherwise)
    }

    pub fn demand_at(&self, offset: Offset, holds: bool, otherwise: Flaw) -> Result<(), Damage> {
        self.blame(offset, || require(holds, otherwise))
    }

    pub fn blame<T>(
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
    pub fn new(index: OpenIndex<'a>) -> Self {
        Self {
            file: IndexFile::new(index.rel),
            layout: Layout::of(index.rel),
            storages: &index.facts.stored_storages,
            key_count: index.facts.key_count(),
            tells_by_bytes: (index.facts.matching).contains(&Matching::BytesDespiteEquality),
        }
    }
}

impl Entries for Reader<'_> {
    fn verify_shape(&self) -> Result<(), Damage> {
        shape::verify(self)
    }

    fn walk(&self, visit: Visitor<'_>) -> Result<(), Damage> {
        let (mut next, mut steps) = (self.descend(None)?, 0);
        while let Some(leaf) = next {
            for offset in leaf.page().offsets() {
                let item = self.item(&leaf, offset)?;
                let block = leaf.block;
                (item.tids()).try_for_each(|root| visit(Entry { block, item, root }))?;
            }
            next = self.right_of(&leaf, &mut steps)?;
        }
        Ok(())
    }

    fn find(&self, values: &Values<'_>, root: Tid, visit: Visitor<'_>) -> Result<(), Damage> {
        let sought = Sought {
            values,
            columns: self.key_count,
            address: Some(root),
            scratch: &Scratch::enter(),
        };
        let (mut next, mut steps) = (self.descend(Some(&sought))?, 0);
        while let Some(leaf) = next {
            let order = |item, address| self.order(&leaf, &sought, &self.bound(item, address));
            let (block, offsets) = (leaf.block, leaf.page().offsets());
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
                    .try_for_each(|_| visit(Entry { block, item, root }))?;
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
    pub fn meta(&self) -> Result<Meta, Damage> {
        let bytes = &self.file.copy(0, 0)?.bytes;
        let field = |at| read_u32(bytes, META_AT + at);
        let is_sound = IndexPage::btree(bytes).flags() & BTP_META != 0
            && field(0) == BTREE_MAGIC
            && (BTREE_MIN_VERSION..=BTREE_VERSION).contains(&field(4));
        Damage::unless(is_sound, 0, "the metapage is invalid")?;
        Ok(Meta {
            lsn: read_lsn(bytes, 0),
            root: (field(8), field(12)),
            fast_root: (field(16), field(20)),
            orders_by_address: field(4) == BTREE_VERSION,
            may_deduplicate: bytes[META_AT + 40] != 0,
        })
    }

    /// The first leaf that can hold `sought`, or the first of all.
    fn descend(&self, sought: Option<&Sought<'_>>) -> Result<Option<Node>, Damage> {
        let meta = self.meta()?;
        let (root, level) = meta.root;
        if root == 0 {
            return Ok(None);
        }
        let mut steps = 0;
        let mut node = self.node(root, 0, level, meta.orders_by_address)?;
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
                Some(it) => Ok((self.order(&node, it, &self.separator(&node, offset)?)).is_gt()),
                None => Ok(false),
            })? - 1;
            let child = node.link(offset)?;
            node = self.node(child, node.block, node.level - 1, node.orders_by_address)?;
        }
    }

    pub fn level_of(&self, block: Block, from: Block) -> Result<u32, Damage> {
        Ok(read_u32(&self.file.copy(block, from)?.bytes, LEVEL_AT))
    }

    pub fn node(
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
        let (offsets, is_leaf) = (node.page().offsets(), level == 0);
        if node.has(BTP_DELETED) {
            return Ok(node);
        }
        let is_of_level = read_u32(&node.copy.bytes, LEVEL_AT) == level
            && node.has(BTP_LEAF) == is_leaf
            && !node.has(BTP_META);
        node.demand(is_of_level, "a page is not of the level that links to it")?;
        let is_unfit =
            node.has(BTP_HAS_FULLXID) || !is_leaf && node.has(BTP_HALF_DEAD | BTP_HAS_GARBAGE);
        node.demand(!is_unfit, "a page's flags contradict each other")?;
        node.demand(node.page().next() != Some(block), CIRCLE)?;
        node.demand(*offsets.end() <= MAX_ITEMS, "a page has too many entries")?;
        // A leaf may be empty, but for its high key.
        let is_whole = offsets.end() + Offset::from(is_leaf) >= *offsets.start();
        node.demand(is_whole, "a page lacks its high key or its links")?;
        Ok(node)
    }

    /// The next page of the level that is not deleted.
    pub fn right_of(&self, node: &Node, steps: &mut Block) -> Result<Option<Node>, Damage> {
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

    pub fn item<'n>(&self, leaf: &'n Node, offset: Offset) -> Result<Item<'n>, Damage> {
        leaf.blame(offset, || {
            let whole = leaf.copy.item(offset)?.bytes();
            let is_list = u32::from(Tid::read(whole).offset) & BT_IS_POSTING != 0;
            let item = leaf.page().item(offset).filter(|item| {
                read_u16(whole, 6) & ALTERNATIVE == 0 || is_list && item.tids().next().is_some()
            });
            let item = item.ok_or("an entry's list of rows is invalid")?;
            let end = (self.layout).verify_entry(self.layout.column_count(), item.key)?;
            let (_, values) = item.key.nulls_and_values().expect("it has been verified");
            require(
                values.len() == end.next_multiple_of(8) && values[end..].iter().all(|&it| it == 0),
                "an entry has stray bytes after its values",
            )?;
            Ok(item)
        })
    }

    pub fn bound<'n>(&self, item: Item<'n>, address: Option<Tid>) -> Bound<'n> {
        Bound {
            key: item.key,
            columns: self.key_count,
            address,
        }
    }

    /// The first `count` values of a verified key.
    pub fn values<'k>(&'k self, key: Key<'k>, count: usize) -> Values<'k> {
        inspect::first_columns(self.file.rel, key, &self.storages[..count])
    }

    pub fn separator<'n>(&self, node: &'n Node, offset: Offset) -> Result<Bound<'n>, Damage> {
        node.blame(offset, || {
            let key = node.copy.item(offset)?;
            let (bytes, mut columns, mut address) = (key.bytes(), self.key_count, None);
            if read_u16(bytes, 6) & ALTERNATIVE != 0 {
                let field = u32::from(Tid::read(bytes).offset);
                columns = (field & BT_OFFSET_MASK) as usize;
                address = (field & BT_PIVOT_HEAP_TID_ATTR != 0)
                    .then(|| Tid::read(&bytes[bytes.len() - 6..]));
            }
            let fits = columns <= self.key_count;
            require(fits, "a separator has too many columns")?;
            self.layout.verify_entry(columns, key)?;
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

    pub fn order(&self, node: &Node, sought: &Sought<'_>, bound: &Bound<'_>) -> Ordering {
        let (rel, values) = (self.file.rel, sought.values);
        let by_columns = (0..bound.columns.min(sought.columns))
            .map(|at| server::order(rel, at, values.get(at), bound.key, sought.scratch))
            .find(|order| order.is_ne());
        by_columns.unwrap_or_else(|| {
            let address = |address: Option<Tid>| address.filter(|_| node.orders_by_address);
            (sought.columns, address(sought.address)).cmp(&(bound.columns, address(bound.address)))
        })
    }
}
