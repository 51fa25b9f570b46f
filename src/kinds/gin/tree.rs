//! Looking for a root under one term of the tree, and adding one.
//!
//! For each root that it adds to a list within an entry, the server unpacks the list and logs the
//! whole entry. We splice the root in, and log the bytes that have moved.

#![allow(unsafe_code, reason = "it calls the server")]

use super::lists;
use super::postings::{self, Entry, Postings};
use super::server::{OpenGin, mark_of};
use crate::pg::{
    Exclusive, Locked, Pinned, ServerTid, compat, key_at, lock_order, unless_aborting,
};
use crate::testing;
use crate::untrusted::Term;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, GinBtreeData, GinBtreeStack};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use warm_format::{Block, Offset, Tid};

/// Every changed row adds to the mark's list, so that gets a tree of its own from this size on.
const LONGEST_MARK_LIST: usize = 256;

/// The way to a locked leaf, in the current memory context.
pub struct Descent {
    tree: GinBtreeData,
    path: *mut GinBtreeStack,
}

impl Descent {
    /// To the leaf of the posting tree at `root` on which `from` belongs.
    fn among_postings(gin: &OpenGin<'_>, root: Block, from: Tid) -> Self {
        let mut tree = GinBtreeData::default();
        // SAFETY: a posting tree's root stays one. Only a scan of all of it can be prepared, so
        // that is given up for a search.
        unsafe {
            let path = compat::gin::first_postings(&mut tree, gin.rel, root);
            drop(Self { tree, path });
            (tree.fullScan, tree.itemptr) = (false, from.raw());
            let path = compat::gin::find_leaf(&mut tree, true);
            Self { tree, path }
        }
    }

    /// Only the descent of a writer may change the page.
    pub fn with_page<R>(&self, work: impl FnOnce(&mut Locked<'_, Exclusive>) -> R) -> R {
        // SAFETY: the path has its leaf pinned and locked.
        unsafe {
            work(&mut ManuallyDrop::new(
                Pinned::borrow((*self.path).buffer).already_locked(),
            ))
        }
    }

    /// Where the term's entry is, or belongs.
    pub fn offset(&self) -> Offset {
        // SAFETY: the path is ours.
        unsafe { (*self.path).off }
    }

    /// Puts `entry` there, and splits the leaf if need be.
    fn put(self, entry: &[u8], replaces: bool) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: the copy is an aligned entry for this place. The server unlocks and frees the path.
        unsafe {
            let copy = pg_sys::palloc(entry.len()).cast::<u8>();
            copy.copy_from_nonoverlapping(entry.as_ptr(), entry.len());
            let mut insertion = pg_sys::GinBtreeEntryInsertData {
                entry: copy.cast(),
                isDelete: replaces,
            };
            let (path, insertion) = (this.path, (&raw mut insertion).cast());
            pg_sys::ginInsertValue(&mut this.tree, path, insertion, null_mut());
        }
    }
}

impl Drop for Descent {
    fn drop(&mut self) {
        // SAFETY: gives back the path's lock and its pins.
        unless_aborting(|| unsafe {
            pg_sys::LockBuffer((*self.path).buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
            pg_sys::freeGinBtreeStack(self.path);
        });
    }
}

/// A term as the server's functions take it.
fn parts(term: Term<'_>) -> (u16, Datum, i8) {
    let key = term.value.map_or(Datum::null(), |value| value.datum());
    (term.at as u16 + 1, key, term.category as i8)
}

impl OpenGin<'_> {
    /// The leaf for `term`, and whether that has an entry.
    pub fn descend(&self, term: Term<'_>, is_reader: bool) -> (Descent, bool) {
        lock_order::no_page_is_locked();
        let ((column, key, category), mut tree) = (parts(term), GinBtreeData::default());
        // SAFETY: the term is one of this index's, and the closure holds nothing to drop.
        unsafe {
            pg_sys::ginPrepareEntryScan(&mut tree, column, key, category, self.state);
            let path = compat::gin::find_leaf(&mut tree, is_reader);
            let find = tree.findItem.expect("the tree of keys can be searched");
            let has_entry = pg_guard_ffi_boundary(|| find(&mut tree, path));
            (Descent { tree, path }, has_entry)
        }
    }

    /// Some of the roots under `term` in the tree, beginning with the first that is not before `from`.
    pub fn next_from(&self, term: Term<'_>, from: Tid) -> Vec<Tid> {
        let (leaf, true) = self.descend(term, true) else {
            return Vec::new();
        };
        let found =
            leaf.with_page(
                |page| match Entry::on(page.bytes(), leaf.offset()).postings() {
                    Postings::Inline(list) => Ok(lists::next_from(list, from)),
                    Postings::Tree(root) => Err(root),
                },
            );
        drop(leaf);
        found.unwrap_or_else(|root| {
            let leaf = Descent::among_postings(self, root, from);
            loop {
                let (found, right) = leaf.with_page(|page| {
                    let found = lists::next_from(postings::on_leaf(page.bytes()), from);
                    (found, postings::right_of(page.bytes()))
                });
                if !found.is_empty() || right.is_none() {
                    break found;
                }
                // SAFETY: the path gives up its leaf for the next, in the same mode.
                unsafe {
                    let (buffer, mode) = (&mut (*leaf.path).buffer, pg_sys::BUFFER_LOCK_SHARE);
                    *buffer = pg_sys::ginStepRight(*buffer, self.rel.raw(), mode as i32);
                }
            }
        })
    }

    /// False if the root is seen to be there already. In a posting tree the server finds that out.
    pub fn add_posting(&self, term: Term<'_>, root: Tid) -> bool {
        let ((column, key, category), raw) = (parts(term), &mut root.raw());
        if testing::is_disabled("spliced_postings") {
            // SAFETY: the term is one of this index's.
            unsafe {
                pg_sys::ginEntryInsert(self.state, column, key, category, raw, 1, null_mut())
            };
            return true;
        }
        let (leaf, has_entry) = self.descend(term, false);
        let step = leaf.with_page(|page| {
            let entry = match has_entry {
                true => Entry::on(page.bytes(), leaf.offset()),
                // SAFETY: the result is an entry with no postings, in the current context.
                false => Entry(unsafe {
                    let (state, none) = (self.state, null_mut());
                    key_at(
                        pg_sys::GinFormTuple(state, column, key, category, none, 0, 0, true).cast(),
                    )
                }),
            };
            let list = match entry.postings() {
                Postings::Tree(tree) => return Step::IntoTree(tree),
                Postings::Inline(list) => list,
            };
            let Some(added) = lists::with_added(list, root) else {
                return Step::Done(false);
            };
            if let Some(edit) = entry.grown_in_place(page.bytes(), &added) {
                page.overwrite(self.rel, &edit);
                return Step::Done(true);
            }
            let roots = lists::unpack(&added.list);
            let is_long_mark = term.is(mark_of(self.rel)) && added.list.len() > LONGEST_MARK_LIST;
            // A tree takes a page for good, so a list rather does without room to grow.
            let longer = (entry.with_roots(&roots, true))
                .or_else(|| entry.with_roots(&roots, false))
                .filter(|_| !is_long_mark);
            Step::Put(longer.unwrap_or_else(|| entry.with_tree(self.plant(&roots, page.pinned()))))
        });
        match step {
            Step::Done(is_added) => return is_added,
            Step::Put(entry) => leaf.put(&entry, has_entry),
            // SAFETY: a posting tree's root stays one.
            Step::IntoTree(tree) => unsafe {
                drop(leaf);
                pg_sys::ginInsertItemPointers(self.rel.raw(), tree, raw, 1, null_mut());
            },
        }
        true
    }

    /// Makes a posting tree of the `roots` of an entry on that locked `leaf`.
    fn plant(&self, roots: &[Tid], leaf: &Pinned) -> Block {
        let mut roots = Vec::from_iter(roots.iter().map(|root| root.raw()));
        let (start, count) = (roots.as_mut_ptr(), roots.len() as u32);
        // SAFETY: the addresses ascend.
        unsafe { pg_sys::createPostingTree(self.rel.raw(), start, count, null_mut(), leaf.raw()) }
    }
}

/// What is left to do after the look at a term's entry.
enum Step {
    Done(bool),
    Put(Vec<u8>),
    IntoTree(Block),
}
