//! Deleting postings. The server's bulk deletion shows its callback no term, so we walk ourselves.

#![allow(unsafe_code, reason = "it calls the server")]

use super::lists;
use super::postings::{self, Entry, Postings, first_child, is_leaf, right_of};
use super::server::{OpenGin, mark_of};
use crate::index::Thin;
use crate::pg::compat::vacuum::delay_point;
use crate::pg::vacuum::Vacuum;
use crate::pg::{Exclusive, Locked, Pinned, Record, Scratch, ServerTid};
use crate::testing;
use crate::untrusted::Term;
use pgrx::pg_sys;
use std::ffi::c_void;
use warm_format::{Block, Edit, Key, Offset, PAGE_SIZE, Tid};

/// About what the log adds to each entry that it holds.
const RECORD_OVERHEAD: usize = 56;

/// An entry keeps its size while no more than one byte in so many is unused. That holds the index
/// within 1.2 times heap's.
const UNUSED_SHARE: usize = 6;

/// The entries of one leaf that lose some roots.
#[derive(Default)]
struct Thinned {
    /// Each with its offset, and whether the `edit` has it in its old size.
    entries: Vec<(Offset, Vec<u8>, bool)>,
    edit: Edit,
}

struct Sweep<'s> {
    gin: &'s OpenGin<'s>,
    vacuum: &'s Vacuum<'s>,
    thin: Thin<'s>,
    has_emptied: bool,
}

/// The server keeps its own to itself. This is how it begins, and all that it uses for one leaf.
#[repr(C)]
struct VacuumState {
    index: pg_sys::Relation,
    result: *mut pg_sys::IndexBulkDeleteResult,
    callback: pg_sys::IndexBulkDeleteCallback,
    callback_state: *mut c_void,
}

pub fn sweep(gin: &OpenGin<'_>, vacuum: &Vacuum<'_>, thin: Thin<'_>) -> bool {
    let (mut sweep, mark) = (
        Sweep {
            gin,
            vacuum,
            thin,
            has_emptied: false,
        },
        mark_of(gin.rel),
    );
    let mut next = Some(pg_sys::GIN_ROOT_BLKNO);
    while let Some(block) = next {
        let (_scratch, pinned) = (Scratch::enter(), sweep.read(block));
        let mut page = pinned.exclusive();
        if !is_leaf(page.bytes()) {
            next = Some(first_child(page.bytes()));
            continue;
        }
        next = right_of(page.bytes());
        let all = 1..=page.page().last_offset();
        let trees = sweep.thin_entries(&mut page, all, |term| !term.is(mark));
        drop(page);
        drop(pinned);
        sweep.thin_trees(&trees);
    }
    // The mark's own leaves will soon fill again.
    let (has_emptied, _scratch) = (sweep.has_emptied, Scratch::enter());
    if let (leaf, true) = gin.descend(mark, false) {
        let trees = leaf.with_page(|page| sweep.thin_entries(page, [leaf.offset()], |_| true));
        drop(leaf);
        sweep.thin_trees(&trees);
    }
    has_emptied
}

impl Sweep<'_> {
    fn read(&self, block: Block) -> Pinned {
        delay_point();
        Pinned::read(self.gin.rel, block, self.vacuum.strategy)
    }

    /// Returns aligned copies of the entries that have a posting tree.
    fn thin_entries(
        &mut self,
        page: &mut Locked<'_, Exclusive>,
        offsets: impl IntoIterator<Item = Offset>,
        is_due: impl Fn(Term<'_>) -> bool,
    ) -> Vec<u8> {
        let (mut trees, mut thinned, mut roots) = (Vec::new(), Thinned::default(), Vec::new());
        for offset in offsets {
            let entry = Entry::on(page.bytes(), offset);
            let term = self.gin.term_in(entry.0);
            match entry.postings() {
                _ if !is_due(term) => {}
                Postings::Tree(_) => trees.extend(entry.0.bytes()),
                Postings::Inline(list) => {
                    lists::unpack_into(list, &mut roots);
                    (self.thin)(term, &mut roots);
                    if roots.len() < entry.count() {
                        let shorter = entry.with_roots(&roots, false);
                        let shorter = shorter.expect("a list shrinks with its roots");
                        let size = entry.0.bytes().len();
                        let stays = (size - shorter.len()) * UNUSED_SHARE <= size
                            && !testing::is_disabled("thinned_in_place");
                        if stays {
                            entry.thin_in_place(page.bytes(), &roots, &mut thinned.edit);
                        }
                        thinned.entries.push((offset, shorter, stays));
                    }
                }
            }
        }
        self.replace(page, &thinned);
        trees
    }

    /// Logs the edit and each other entry, or the page if that is shorter.
    fn replace(&self, page: &mut Locked<'_, Exclusive>, Thinned { entries, edit }: &Thinned) {
        let replace = |page: *mut u8, (offset, entry, _): &(Offset, Vec<u8>, bool)| {
            // SAFETY: the page is locked, and the entry no longer than the one that it replaces.
            let placed = unsafe {
                let (page, item) = (page.cast(), entry.as_ptr().cast_mut().cast());
                pg_sys::PageIndexTupleDelete(page, *offset);
                pg_sys::PageAddItemExtended(page, item, entry.len(), *offset, 0)
            };
            assert_eq!(placed, *offset);
        };
        let others = || entries.iter().filter(|(.., stays)| !stays);
        let logged: usize = others().map(|it| it.1.len() + RECORD_OVERHEAD).sum();
        if logged + edit.payload().len() > PAGE_SIZE - page.page().free_space() {
            let replace_all = |page| entries.iter().for_each(|entry| replace(page, entry));
            return page.change_whole(self.gin.rel, replace_all);
        }
        if !edit.payload().is_empty() {
            page.overwrite(self.gin.rel, edit);
        }
        for each @ (offset, entry, _) in others() {
            let record = Record {
                manager: pg_sys::RmgrIds::RM_GIN_ID as u8,
                kind: pg_sys::XLOG_GIN_INSERT as u8,
                main_data: &(pg_sys::GIN_INSERT_ISLEAF as u16).to_le_bytes(),
                // The second field says that it replaces an entry.
                page_data: &[&offset.to_le_bytes(), &[1, 0], &entry[..]].concat(),
            };
            page.change(self.gin.rel, &record, |page| replace(page, each));
        }
    }

    fn thin_trees(&mut self, mut entries: &[u8]) {
        while let Some(entry) = Key::at_start_of(entries) {
            entries = &entries[entry.bytes().len()..];
            if let Postings::Tree(root) = Entry(entry).postings() {
                self.thin_tree(self.gin.term_in(entry), root);
            }
        }
    }

    fn thin_tree(&mut self, term: Term<'_>, root: Block) {
        let (mut next, mut is_first, mut roots) = (Some(root), true, Vec::new());
        while let Some(block) = next {
            let (_scratch, pinned) = (Scratch::enter(), self.read(block));
            let page = pinned.exclusive();
            if !is_leaf(page.bytes()) {
                next = Some(first_child(page.bytes()));
                continue;
            }
            next = right_of(page.bytes());
            lists::unpack_into(postings::on_leaf(page.bytes()), &mut roots);
            let before = roots.len();
            (self.thin)(term, &mut roots);
            if roots.len() < before {
                self.keep_only(&page, &roots);
            }
            // The server drops neither of a tree's outer leaves.
            self.has_emptied |= roots.is_empty() && !is_first && next.is_some();
            is_first = false;
        }
    }

    fn keep_only(&self, leaf: &Locked<'_, Exclusive>, mut kept: &[Tid]) {
        unsafe extern "C-unwind" fn goes(root: pg_sys::ItemPointer, kept: *mut c_void) -> bool {
            // SAFETY: the state is the slice below.
            let (root, kept) = unsafe { (Tid::of(*root), &mut *kept.cast::<&[Tid]>()) };
            let stays = kept.first() == Some(&root);
            *kept = &kept[usize::from(stays)..];
            !stays
        }
        let mut result = pg_sys::IndexBulkDeleteResult::default();
        let mut state = VacuumState {
            index: self.gin.rel.raw(),
            result: &mut result,
            callback: Some(goes),
            callback_state: (&raw mut kept).cast(),
        };
        let (index, buffer) = (state.index, leaf.pinned().raw());
        // SAFETY: the page is a locked leaf of a posting tree, whose roots are asked about in order.
        unsafe { pg_sys::ginVacuumPostingTreeLeaf(index, buffer, (&raw mut state).cast()) };
    }
}
