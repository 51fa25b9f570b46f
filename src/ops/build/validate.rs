//! The second scan of a concurrent index build, which adds the rows that the
//! first did not see.
//!
//! Since the index appeared, any update of its columns has started a new chain.
//! So a root that is in the index is there with the right key.

use crate::pg::{BuildScan, Verdict};
use crate::testing;
use std::iter::Peekable;
use warm_format::{Block, MAX_POINTERS, OffsetSet, Tid};

/// `scan` runs in step with the addresses that are `indexed`. Returns how many rows it has read,
/// and how many it has added.
pub fn scan(mut scan: BuildScan<'_>, indexed: impl Iterator<Item = Tid>) -> (f64, f64) {
    let (mut indexed, mut indexed_here) = (indexed.peekable(), OffsetSet::EMPTY);
    let (mut rows, mut added, mut next) = (0, 0.0, scan.next());
    while let Some(found) = next {
        if found.is_first_of_page {
            testing::reach("validate_page");
            indexed_here = offsets_in(found.tid.block, &mut indexed);
            scan.judge_page(|_, root, _| match indexed_here.contains(root) {
                true => Verdict::Nothing,
                false => Verdict::Later,
            });
        }
        next = scan.add_judged(found, &mut rows);
        if let Some(found) = next.filter(|next| !next.is_first_of_page) {
            let root = scan.root_of(found.tid);
            if !indexed_here.contains(root.offset) {
                added += f64::from(scan.add(root, true));
            }
            (rows, next) = (rows + 1, scan.next());
        }
    }
    scan.finish();
    (rows as f64, added)
}

/// Reads the sorted addresses up to the end of `block`, and keeps those in it.
fn offsets_in(block: Block, sorted: &mut Peekable<impl Iterator<Item = Tid>>) -> OffsetSet {
    let mut offsets = OffsetSet::EMPTY;
    while let Some(tid) = sorted.next_if(|tid| tid.block <= block) {
        if tid.block == block && tid.offset <= MAX_POINTERS {
            offsets.insert(tid.offset);
        }
    }
    offsets
}
