//! Whether a btree is in order and its pages agree: what `bt_index_parent_check` tests, but beside
//! writers and on a standby.
//!
//! Each test starts at one page and reads a few others. It holds at every moment of a sound tree,
//! with unfinished splits and deletions, but our copies are of different moments. So a failure
//! counts once two runs of the test have read the same pages: they were all so between the two.

use super::check::{Bound, Node, Reader, Sought};
use crate::pg::{Scratch, attempt_isolated, inspect};
use crate::untrusted::{Damage, Flaw, REPEATED, require};
use pgrx::pg_sys::{BTP_DELETED, BTP_INCOMPLETE_SPLIT, BTP_ROOT};
use std::cell::RefCell;
use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};
use warm_format::{Block, Key, MAX_BTREE_ENTRY, Offset, SPECIAL_AT, read_lsn, read_u32};

const DISAGREE: Flaw = "the links between neighbouring pages disagree";
const NO_LINK: Flaw = "a page has no link from its parent";

struct Shape<'a> {
    tree: &'a Reader<'a>,
    /// What the running test has read.
    trace: RefCell<DefaultHasher>,
}

pub fn verify(tree: &Reader<'_>) -> Result<(), Damage> {
    let shape = Shape {
        tree,
        trace: RefCell::default(),
    };
    for first in shape.settle(|| shape.left_edge())? {
        let (mut next, mut steps) = (Some(first), 0);
        while let Some(node) = next {
            shape.verify_page(&node)?;
            // Read anew, lest we pass over links that a split has moved.
            next = tree.right_of(&shape.beside(&node, node.block)?, &mut steps)?;
        }
    }
    Ok(())
}

impl Node {
    fn previous(&self) -> Option<Block> {
        Some(read_u32(&self.copy.bytes, SPECIAL_AT)).filter(|&block| block != 0)
    }

    fn high_key(&self) -> Result<Option<Key<'_>>, Damage> {
        self.page().next().map(|_| self.whole(1)).transpose()
    }
}

impl Shape<'_> {
    /// Runs `test` until it passes, or fails twice on the same pages.
    fn settle<R>(&self, test: impl Fn() -> Result<R, Damage>) -> Result<R, Damage> {
        let mut last = None;
        loop {
            self.trace.take();
            let damage = match test() {
                Err(damage) => damage,
                passed => return passed,
            };
            let trace = self.trace.take().finish();
            match last.replace((trace, damage)) {
                Some((earlier, damage)) if earlier == trace => return Err(damage),
                _ => {}
            }
        }
    }

    /// Of a leaf only the links and the high key are traced: its entries may never come to rest.
    fn traced(&self, node: Result<Node, Damage>) -> Result<Node, Damage> {
        let node = node?;
        inspect::await_replay_of(read_lsn(&node.copy.bytes, 0));
        let contents = match node.level {
            0 => node.high_key().ok().flatten().map(Key::bytes),
            _ => Some(&node.copy.bytes[..]),
        };
        let special = &node.copy.bytes[SPECIAL_AT..];
        (node.block, special, contents).hash(&mut *self.trace.borrow_mut());
        Ok(node)
    }

    fn read(&self, from: &Node, block: Block, level: u32) -> Result<Node, Damage> {
        self.traced((self.tree).node(block, from.block, level, from.orders_by_address))
    }

    fn beside(&self, node: &Node, block: Block) -> Result<Node, Damage> {
        self.read(node, block, node.level)
    }

    fn child(&self, parent: &Node, offset: Offset) -> Result<Node, Damage> {
        let child = self.read(parent, parent.link(offset)?, parent.level - 1)?;
        parent.demand(!child.has(BTP_DELETED), "a link leads to a deleted page")?;
        Ok(child)
    }

    fn first_child(&self, parent: &Node) -> Result<Node, Damage> {
        self.child(parent, *parent.page().offsets().start())
    }

    /// If VACUUM has begun to delete `node`, the half-dead leaf which it is, or which alone is below it.
    fn doomed_leaf(&self, node: &Node) -> Result<Option<Node>, Damage> {
        let mut below = None;
        loop {
            let lowest = below.as_ref().unwrap_or(node);
            if lowest.is_gone() {
                return Ok(below.or_else(|| Some(node.clone())));
            } else if lowest.level == 0 || lowest.page().offsets().len() > 1 {
                return Ok(None);
            }
            below = Some(self.first_child(lowest)?);
        }
    }

    /// The nearest page to the right that is not being deleted.
    fn living_after(&self, node: &Node) -> Result<Option<Node>, Damage> {
        let (mut passed, mut steps) = (None, 0);
        loop {
            let left = passed.as_ref().unwrap_or(node);
            let Some(block) = left.page().next() else {
                left.demand(passed.is_none(), "the last page of a level is deleted")?;
                return Ok(None);
            };
            self.tree.file.count_step(&mut steps, left.block)?;
            let right = self.beside(left, block)?;
            left.demand(!right.has(BTP_DELETED), "a link leads to a deleted page")?;
            // Replay may leave a half-dead leaf with an outdated link.
            let leads_back = right.is_gone() || right.previous() == Some(left.block);
            right.demand(leads_back, DISAGREE)?;
            if self.doomed_leaf(&right)?.is_none() {
                return Ok(Some(right));
            }
            passed = Some(right);
        }
    }

    /// The last of the pages into which `node` has split without its parent's knowledge.
    fn last_half(&self, mut node: Node) -> Result<Node, Damage> {
        let mut steps = 0;
        while let Some(block) = (node.page().next()).filter(|_| node.has(BTP_INCOMPLETE_SPLIT)) {
            self.tree.file.count_step(&mut steps, node.block)?;
            node = self.beside(&node, block)?;
        }
        Ok(node)
    }

    /// The first page of each level, from the root down.
    fn left_edge(&self) -> Result<Vec<Node>, Damage> {
        let meta = self.tree.meta()?;
        inspect::await_replay_of(meta.lsn);
        meta.hash(&mut *self.trace.borrow_mut());
        let may_merge =
            || meta.orders_by_address && inspect::equal_means_identical(self.tree.file.rel);
        let flaw = "the metapage wrongly says that equal keys may be merged";
        Damage::unless(!meta.may_deduplicate || may_merge(), 0, flaw)?;
        if meta.root.0 == 0 {
            return Ok(Vec::new());
        }
        let read =
            |(block, level)| self.traced((self.tree).node(block, 0, level, meta.orders_by_address));
        let root = read(meta.root)?;
        let is_root = root.has(BTP_ROOT | BTP_INCOMPLETE_SPLIT)
            && self.doomed_leaf(&root)?.is_none()
            && self.last_half(root.clone())?.page().next().is_none();
        root.demand(is_root, "the metapage does not lead to the root")?;

        let mut edge = vec![root];
        while let Some(node) = edge.last() {
            self.verify_first(node)?;
            if node.level == 0 {
                break;
            }
            edge.push(self.first_child(node)?);
        }
        // Searches begin there, and move right if it has been deleted.
        let (mut start, mut steps) = (Some(read(meta.fast_root)?), 0);
        while let Some(node) = &start
            && self.doomed_leaf(node)?.is_some()
        {
            start = self.tree.right_of(node, &mut steps)?;
        }
        let is_on_edge = start.is_some_and(|start| edge.iter().any(|on| on.block == start.block));
        let flaw = "the fast root is not the first page of a level";
        Damage::unless(is_on_edge, 0, flaw).map(|()| edge)
    }

    /// Only pages that are being deleted may come before the first of a level.
    fn verify_first(&self, first: &Node) -> Result<(), Damage> {
        let (mut node, mut steps) = (first.clone(), 0);
        while let Some(block) = node.previous() {
            self.tree.file.count_step(&mut steps, node.block)?;
            let left = self.beside(&node, block)?;
            let is_linked = !left.has(BTP_DELETED) && left.page().next() == Some(node.block);
            node.demand(is_linked, DISAGREE)?;
            left.demand(self.doomed_leaf(&left)?.is_some(), NO_LINK)?;
            node = left;
        }
        Ok(())
    }

    fn verify_page(&self, node: &Node) -> Result<(), Damage> {
        // A test that fails on the copy at hand goes on with new ones.
        let confirm = |test: &dyn Fn(&Node) -> Result<(), Damage>| {
            let test = |node: &Node| if node.is_gone() { Ok(()) } else { test(node) };
            test(node).or_else(|_| self.settle(|| test(&self.beside(node, node.block)?)))
        };
        confirm(&|node| self.comparing(node, || self.verify_items(node)))?;
        confirm(&|node| self.verify_neighbour(node))?;
        for offset in node.page().offsets().filter(|_| node.level > 0) {
            let child = node.link(offset)?;
            let leads_there = |node: &Node, at| node.link(at).is_ok_and(|block| block == child);
            confirm(&|node| {
                // The link may have moved, or be there twice.
                let near = Some(offset).filter(|at| node.page().offsets().contains(at));
                let mut places = near.into_iter().chain(node.page().offsets());
                let found = places.find(|&at| leads_there(node, at));
                found.map_or(Ok(()), |at| self.verify_link(node, at))
            })?;
        }
        Ok(())
    }

    /// An operator class may fail on a damaged key, with a message that shows it.
    fn comparing(
        &self,
        node: &Node,
        work: impl FnOnce() -> Result<(), Damage>,
    ) -> Result<(), Damage> {
        attempt_isolated(work)
            .unwrap_or_else(|| node.demand(false, "the page's keys cannot be read or compared"))
    }

    /// Shows `look` each key of a page, with its first address and with its last.
    fn for_each_key<'n>(
        &self,
        node: &'n Node,
        mut look: impl FnMut(Bound<'n>, Bound<'n>) -> Result<(), Flaw>,
    ) -> Result<(), Damage> {
        // The first link of an inner page has no key.
        for offset in node.page().offsets().skip(usize::from(node.level > 0)) {
            let [first, last] = if node.level > 0 {
                [self.tree.separator(node, offset)?; 2]
            } else {
                let item = self.tree.item(node, offset)?;
                [item.tids().next(), item.tids().last()].map(|tid| self.tree.bound(item, tid))
            };
            node.blame(offset, || look(first, last))?;
        }
        Ok(())
    }

    fn order(&self, node: &Node, left: Bound<'_>, right: Bound<'_>) -> Ordering {
        let scratch = Scratch::enter();
        let values = self.tree.values(left.key, left.columns);
        let sought = Sought {
            values: &values,
            columns: left.columns,
            address: left.address,
            scratch: &scratch,
        };
        match self.tree.order(node, &sought, &right) {
            // Before version 12, equal keys stood in any order, and on either side of a separator.
            Ordering::Equal if !node.orders_by_address => Ordering::Less,
            Ordering::Equal if self.tree.tells_by_bytes && !left.key.same_bytes(right.key) => {
                Ordering::Less
            }
            order => order,
        }
    }

    fn verify_items(&self, node: &Node) -> Result<(), Damage> {
        for offset in node.copy.offsets() {
            self.verify_form(node, offset)?;
        }
        let high = node.page().next().map(|_| self.tree.separator(node, 1));
        let (high, mut before) = (high.transpose()?, None);
        // Each key is compared with the high key, since the operator class may not be transitive.
        self.for_each_key(node, |first, last| {
            let order = before.replace(last).map(|it| self.order(node, it, first));
            require(order != Some(Ordering::Equal) || node.level > 0, REPEATED)?;
            let is_in_order = order.is_none_or(Ordering::is_lt);
            require(is_in_order, "the keys are out of order")?;
            let order = high.map_or(Ordering::Less, |high| self.order(node, last, high));
            let is_below = order.is_lt() || order.is_eq() && node.level == 0;
            require(is_below, "a key is out of order with its page's high key")
        })
    }

    fn verify_form(&self, node: &Node, offset: Offset) -> Result<(), Damage> {
        let (whole, rel) = (node.whole(offset)?, self.tree.file.rel);
        let is_entry = node.level == 0 && node.page().offsets().contains(&offset);
        // A separator may need the room for an address.
        let most = MAX_BTREE_ENTRY + 8 * usize::from(!(is_entry && node.orders_by_address));
        node.demand_at(offset, whole.bytes().len() <= most, "an entry is too large")?;
        let is_due =
            inspect::has_due_columns(rel, &node.copy.bytes, offset, node.orders_by_address);
        node.demand_at(offset, is_due, "an entry has the wrong number of columns")?;
        if !is_entry {
            let has_key = node.level == 0 || offset != *node.page().offsets().start();
            let lacks_address = has_key && self.tree.separator(node, offset)?.address.is_none();
            let fits = !(lacks_address && node.orders_by_address)
                || whole.bytes().len() <= MAX_BTREE_ENTRY;
            return node.demand_at(offset, fits, "an entry is too large");
        }
        let item = self.tree.item(node, offset)?;
        if item.key.has_varying_widths() {
            // This fails if a compressed value is damaged.
            let (scratch, count) = (Scratch::enter(), rel.column_count().into());
            let values = self.tree.values(item.key, count);
            for value in (0..count).filter_map(|at| values.get(at)) {
                value.word().is_none().then(|| value.content(&scratch));
            }
        }
        let is_sound =
            item.tids().is_sorted_by(|a, b| a < b) && item.tids().all(|it| it.offset > 0);
        node.demand_at(offset, is_sound, "an entry's list of rows is invalid")
    }

    fn verify_neighbour(&self, node: &Node) -> Result<(), Damage> {
        let right = self.living_after(node)?;
        if let Some(leaf) = self.doomed_leaf(node)? {
            // The leaf's high key names the highest page that VACUUM has cut off and has yet to delete.
            let top = leaf.link(1)?;
            let mut above = Some(top).filter(|&top| top != Block::MAX).map(|top| {
                let level = self.tree.level_of(top, leaf.block)?;
                self.read(&leaf, top, level)
            });
            while let Some(page) = above.take().transpose()?
                && page.level >= node.level
            {
                if page.block == node.block {
                    return Ok(());
                }
                above = Some(self.first_child(&page));
            }
            return node.demand(false, NO_LINK);
        }
        let Some(right) = right else {
            return Ok(());
        };
        let high = self.tree.separator(node, 1)?;
        let flaw = "a key is out of order with the page before";
        let follows = |key| require(self.order(node, high, key).is_lt(), flaw);
        self.comparing(&right, || {
            self.for_each_key(&right, |first, _| follows(first))?;
            let next_high = right.page().next().map(|_| self.tree.separator(&right, 1));
            (next_high.transpose()?).map_or(Ok(()), |key| right.blame(1, || follows(key)))
        })
    }

    /// A child ends with the separator that follows its link, and the next link leads to the page after it.
    fn verify_link(&self, parent: &Node, offset: Offset) -> Result<(), Damage> {
        if self.doomed_leaf(parent)?.is_some() {
            return Ok(());
        }
        let child = self.child(parent, offset)?;
        let is_living = self.doomed_leaf(&child)?.is_none();
        parent.demand_at(offset, is_living, "a link leads to a deleted page")?;
        let (end, next) = if offset < *parent.page().offsets().end() {
            let next = offset + 1;
            (Some(parent.whole(next)?), Some(parent.link(next)?))
        } else {
            let uncle = self.living_after(parent)?;
            let next = uncle.map(|uncle| uncle.link(*uncle.page().offsets().start()));
            (parent.high_key()?, next.transpose()?)
        };
        let child = self.last_half(child)?;
        let after = self.living_after(&child)?.map(|after| after.block);
        // A separator begins with its link, and before version 12 with a whole address.
        let start = if parent.orders_by_address { 4 } else { 6 };
        let [end, high] = [end, child.high_key()?].map(|key| key.map(|key| &key.bytes()[start..]));
        let flaw = "a link is missing, or leads to the wrong page";
        parent.demand_at(offset, after == next, flaw)?;
        let flaw = "a page's high key differs from its parent's separator";
        parent.demand_at(offset, end == high, flaw)
    }
}
