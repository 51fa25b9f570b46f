//! GIN's descents, which took a snapshot before 17, and the reading of a bitmap.

use crate::pg::Rel;
use pgrx::pg_sys::{self, GinBtreeData, GinBtreeStack};
use warm_format::{Block, Offset};

/// Returns the path to a leaf, which is locked.
///
/// # Safety
/// `tree` must have been prepared.
pub unsafe fn find_leaf(tree: &mut GinBtreeData, is_reader: bool) -> *mut GinBtreeStack {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            not(since_pg17) => pg_sys::ginFindLeafPage(tree, is_reader, false, std::ptr::null_mut()),
            _ => pg_sys::ginFindLeafPage(tree, is_reader, false),
        }
    }
}

/// Prepares `tree`, and does the same for its first leaf.
///
/// # Safety
/// `root` must be that of a posting tree of `index`.
pub unsafe fn first_postings(
    tree: &mut GinBtreeData,
    index: Rel<'_>,
    root: Block,
) -> *mut GinBtreeStack {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            not(since_pg17) => pg_sys::ginScanBeginPostingTree(tree, index.raw(), root, std::ptr::null_mut()),
            _ => pg_sys::ginScanBeginPostingTree(tree, index.raw(), root),
        }
    }
}

/// Shows `visit` each block of a bitmap, its offsets unless they are lost, and whether they need a
/// recheck.
///
/// # Safety
/// `bitmap` must be this process's own, and is not to be changed again.
pub unsafe fn read_bitmap(
    bitmap: *mut pg_sys::TIDBitmap,
    mut visit: impl FnMut(Block, Option<&[Offset]>, bool),
) {
    // SAFETY: the caller's promise. A page has no more offsets than the array has room for.
    unsafe {
        cfg_select! {
            not(since_pg18) => {
                let pages = pg_sys::tbm_begin_iterate(bitmap);
                while let Some(page) = pg_sys::tbm_iterate(pages).as_ref() {
                    let count = usize::try_from(page.ntuples).ok();
                    visit(page.blockno, count.map(|count| page.offsets.as_slice(count)), page.recheck);
                }
                pg_sys::tbm_end_iterate(pages);
            }
            _ => {
                let pages = pg_sys::tbm_begin_private_iterate(bitmap);
                let mut page = pg_sys::TBMIterateResult::default();
                let mut offsets = [0; warm_format::MAX_POINTERS as usize];
                while pg_sys::tbm_private_iterate(pages, &mut page) {
                    let (start, most) = (offsets.as_mut_ptr(), offsets.len() as u32);
                    let count = (!page.lossy).then(|| pg_sys::tbm_extract_page_tuple(&mut page, start, most));
                    visit(page.blockno, count.map(|count| &offsets[..count as usize]), page.recheck);
                }
                pg_sys::tbm_end_private_iterate(pages);
            }
        }
    }
}
