//! Walking a GiST index from its root, as a scan with no condition does.

use super::server::OpenGist;
use crate::index::OpenIndex;
use crate::pg::inspect::hints_are_trusted;
use crate::pg::{Growing, Scratch, Value, Values};
use crate::untrusted::{CIRCLE, Damage, Flaw, IndexFile, Layout, Term, TermVisitor, Terms};
use pgrx::pg_sys::{F_DELETED, F_FOLLOW_RIGHT, F_LEAF, GIST_PAGE_ID, GIST_ROOT_BLKNO};
use warm_format::{Block, Key, SPECIAL_AT, Tid, read_lsn, read_u16, read_u32};

/// A page ends with the position in the WAL of its last split, its right link, flags and a mark.
const RIGHT_AT: usize = SPECIAL_AT + 8;
const FLAGS_AT: usize = SPECIAL_AT + 12;
const MARK_AT: usize = SPECIAL_AT + 14;
/// Far more levels than any tree has.
const DEEPEST: u32 = 1000;

fn terms_in(values: Values<'_>) -> impl Iterator<Item = Term<'_>> {
    (0..values.len()).map(move |at| Term {
        at,
        category: 0,
        value: values.get(at),
    })
}

pub struct Reader<'a> {
    index: OpenIndex<'a>,
    file: IndexFile<'a>,
    gist: OpenGist<'a>,
    layout: Layout,
}

impl<'a> Reader<'a> {
    pub fn new(index: OpenIndex<'a>) -> Self {
        Self {
            index,
            file: IndexFile::new(index.rel),
            gist: OpenGist::new(index.rel),
            layout: Layout::of(index.rel),
        }
    }

    fn visit_entry(&self, entry: Key<'_>, visit: TermVisitor<'_>) -> Result<(), Flaw> {
        self.layout
            .verify_entry(self.layout.column_count(), entry)?;
        let values = (self.index.rel).deform_key(entry, &self.index.facts.stored_storages);
        terms_in(values).for_each(|term| _ = visit(term, &[Tid::read(entry.bytes())]));
        Ok(())
    }
}

impl Terms for Reader<'_> {
    fn of_row<'s>(&'s self, given: &Values<'s>, scratch: &'s Scratch) -> Growing<Term<'s>> {
        let storages = &self.index.facts.stored_storages;
        let mut terms = Growing::new();
        terms.extend(terms_in(self.gist.compress(given, storages, scratch)));
        terms
    }

    /// An entry is made from its own row, so only padding can differ. A key of varying length may
    /// say anything about its inside, and is not shown to its operator class.
    fn equal(&self, at: usize, a: Value<'_>, b: Value<'_>, scratch: &Scratch) -> bool {
        let facts = self.index.facts;
        at < facts.key_count()
            && facts.stored_storages[at].len > 0
            && self.gist.equal(at, a, b, scratch)
    }

    fn lists_once(&self) -> bool {
        true
    }

    fn walk(&self, visit: TermVisitor<'_>) -> Result<(), Damage> {
        // A page, the one that leads to it, its depth, and its parent's position when that was read.
        let mut due = vec![(GIST_ROOT_BLKNO, GIST_ROOT_BLKNO, 0, None)];
        let (mut steps, trusts_hints) = (0, hints_are_trusted());
        while let Some((block, from, depth, parent)) = due.pop() {
            Damage::unless(depth <= DEEPEST, from, CIRCLE)?;
            if depth > 0 {
                self.file.count_step(&mut steps, from)?;
            }
            let page = self.file.copy(block, from)?;
            let is_marked = u32::from(read_u16(&page.bytes, MARK_AT)) == GIST_PAGE_ID;
            Damage::unless(is_marked, block, "it is no page of a GiST index")?;
            let has = |flag: u32| u32::from(read_u16(&page.bytes, FLAGS_AT)) & flag != 0;
            let was_split =
                |parent| has(F_FOLLOW_RIGHT) || parent < read_lsn(&page.bytes, SPECIAL_AT);
            let right = read_u32(&page.bytes, RIGHT_AT);
            if parent.is_some_and(was_split) && right != Block::MAX {
                due.push((right, block, depth, parent));
            }
            for offset in page.offsets().filter(|_| !has(F_DELETED)) {
                let outcome = page.item(offset).and_then(|entry| {
                    if !has(F_LEAF) {
                        let child = Tid::read(entry.bytes()).block;
                        due.push((child, block, depth + 1, Some(read_lsn(&page.bytes, 0))));
                    } else if !(trusts_hints && page.is_hinted_dead(offset)) {
                        self.visit_entry(entry, visit)?;
                    }
                    Ok(())
                });
                outcome.map_err(|flaw| Damage::at(block, offset, flaw))?;
            }
        }
        Ok(())
    }
}
