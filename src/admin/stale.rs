//! `warm_stale`: how many stale entries each index holds.

use super::server::{Need, Results, cell, lock_index, maintenance_memory};
use super::tables;
use crate::index::{EntryMaker, IndexFacts, OpenIndex, TableFacts, TermHasher};
use crate::ops::cache;
use crate::pg::{Fate, Growing, Pinned, Rel, Scratch, Values, unsettled_blocks};
use crate::untrusted::{Contents, Entry, Member, Table, Term, Terms};
use pgrx::{pg_extern, pg_sys};
use std::iter::successors;
use warm_format::{Block, Mask, Tid};

#[pg_extern]
fn warm_stale(table: Option<pg_sys::Oid>, call: pg_sys::FunctionCallInfo) {
    // SAFETY: our own call; the columns are those added below.
    let results = unsafe { Results::of(call) };
    tables::for_each_warm(&tables::open(table, Need::Monitoring), |table| {
        let (table, facts) = (Table::new(table.rel()), cache::facts(table.rel()));
        let notes = Notes::read(&table, &facts);
        for (index, &noted_pages) in facts.indexes.iter().zip(&notes.pages_by_index) {
            let counts = count(&table, &facts, index, &notes);
            let stale = counts.map(|counts| counts.stale);
            results.add(|| {
                [
                    cell(index.oid),
                    cell(noted_pages),
                    cell(counts.map(|counts| counts.entries)),
                    cell(stale.or((!index.may_hold_stale()).then_some(0))),
                ]
            });
        }
    });
}

/// Whether an index of a warm table holds a stale entry. It is read only if a note names it.
pub fn exist_in(rel: Rel<'_>, index: pg_sys::Oid) -> bool {
    let (table, facts) = (Table::new(rel), cache::facts(rel));
    let notes = Notes::read(&table, &facts);
    let mut indexes = facts.indexes.iter().zip(&notes.pages_by_index);
    let named = indexes.find(|&(each, &noted_pages)| each.oid == index && noted_pages > 0);
    named
        .and_then(|(index, _)| count(&table, &facts, index, &notes))
        .is_some_and(|counts| counts.stale > 0)
}

struct Notes {
    /// For each index, how many notes name one of its columns.
    pages_by_index: Vec<i64>,
    /// Each block's note. If they don't all fit in memory, blocks share a place.
    masks: Growing<Mask>,
}

impl Notes {
    fn read(table: &Table<'_>, facts: &TableFacts) -> Self {
        let most = maintenance_memory() / 2 / size_of::<Mask>();
        let places = (table.rel.blocks() as usize).clamp(1, most);
        let (mut pages_by_index, mut masks) = (vec![0; facts.indexes.len()], Growing::new());
        masks.pad(places, Mask::EMPTY);
        for block in unsettled_blocks(table.rel) {
            let note = table.pin(block).share().page().note();
            let place = &mut masks[block as usize % places];
            *place = place.union(note);
            for (index, pages) in facts.indexes.iter().zip(&mut pages_by_index) {
                *pages += i64::from(note.meets(index.mask));
            }
        }
        Self {
            pages_by_index,
            masks,
        }
    }

    fn may_name(&self, block: Block, index: &IndexFacts) -> bool {
        self.masks[block as usize % self.masks.len()].meets(index.mask)
    }
}

#[derive(Clone, Copy, Default)]
struct Counts {
    entries: i64,
    stale: i64,
}

/// `None` for an index that is not built yet or gone, or whose entries we cannot read.
fn count(
    table: &Table<'_>,
    facts: &TableFacts,
    definition: &IndexFacts,
    notes: &Notes,
) -> Option<Counts> {
    let open = definition.is_ready.then(|| lock_index(definition.oid))??;
    let index = facts.join(table.rel, open.rel(), definition);
    let entries = match definition.kind.check?(index) {
        Contents::Entries(entries) => entries,
        Contents::Terms(terms) => return count_terms(table, index, &*terms, notes),
        Contents::Summaries(_) => return None,
    };
    let keys = definition.may_hold_stale().then(|| EntryMaker::new(index));
    let (blocks, mut counts) = (table.rel.blocks(), Counts::default());
    let walked = entries.walk(&mut |entry| {
        let block = entry.root.block;
        counts.entries += 1;
        if let Some(keys) = &keys
            && block < blocks
            && notes.may_name(block, definition)
        {
            counts.stale += i64::from(is_stale(table, keys, entry));
        }
        Ok(())
    });
    walked.unwrap_or_else(|damage| damage.raise(open.rel()));
    Some(counts)
}

/// Only the rows of marked roots are read, as many at a time as fit in memory.
fn count_terms(
    table: &Table<'_>,
    index: OpenIndex<'_>,
    terms: &dyn Terms,
    notes: &Notes,
) -> Option<Counts> {
    let kind = index
        .facts
        .kind
        .terms()
        .filter(|_| index.facts.may_hold_stale())?;
    let (postings, keys) = (kind.open(index.rel), EntryMaker::new(index));
    let (hasher, blocks) = (TermHasher::default(), table.rel.blocks());
    let walk = |visit: &mut dyn FnMut(Term<'_>, &[Tid])| {
        let walked = terms.walk(&mut |term, roots| {
            visit(term, roots);
            false
        });
        walked.unwrap_or_else(|damage| damage.raise(index.rel));
    };
    let most = maintenance_memory() / 4 / size_of::<Tid>();
    // The server's search for the mark would be quicker, but trusts the pages on its way.
    let marked_after = |mut last: Option<Tid>| {
        let mut found = Growing::new();
        walk(&mut |term, roots| {
            if !term.is(postings.mark()) {
                return;
            }
            for &root in roots {
                let is_noted = root.block < blocks && notes.may_name(root.block, index.facts);
                if is_noted && last < Some(root) && found.len() < most {
                    found.push(*last.insert(root));
                }
            }
        });
        found
    };
    let next = |all: &Growing<Tid>| (all.len() == most).then(|| marked_after(all.last().copied()));
    let mut marked = successors(Some(marked_after(None)), next)
        .flat_map(|all| (0..all.len()).map(move |at| all[at]))
        .peekable();
    let (mut counts, mut is_first) = (Counts::default(), true);
    while is_first || marked.peek().is_some() {
        // Each root that has a row also stands there with no fingerprint.
        let mut needed = Growing::<(Tid, Option<u64>)>::new();
        while needed.bytes() < maintenance_memory() / 4
            && let Some(root) = marked.next()
        {
            let (pinned, mut own) = (table.rel.pin(root.block), Growing::new());
            let row = row_at(table, &pinned, root);
            let mut add = |given: &[Values<'_>], scratch: &_| {
                hasher.add(&*postings, given, scratch, &mut own)
            };
            if !row.is_empty()
                && (row.iter())
                    .all(|it| keys.with_entries(root.block, it.version, &mut add).is_ok())
            {
                own.sort_unstable();
                needed.push((root, None));
                needed.extend(own.iter().map(|&own| (root, Some(own))));
            }
        }
        walk(&mut |term, roots| {
            let fingerprint = hasher.of(term, &Scratch::enter());
            let has = |root, fingerprint| needed.binary_search(&(root, fingerprint)).is_ok();
            for &root in roots {
                let is_other = has(root, None) && !has(root, Some(fingerprint));
                counts.entries += i64::from(is_first);
                counts.stale += i64::from(is_other && !term.is(postings.mark()));
            }
        });
        is_first = false;
    }
    Some(counts)
}

/// Both versions of an update in progress count as the row.
fn row_at<'p>(table: &Table<'_>, page: &'p Pinned, root: Tid) -> Vec<Member<'p>> {
    let chain = table.chain(&page.share(), root);
    let mut row = chain
        .unwrap_or_else(|damage| damage.raise(table.rel))
        .unwrap_or_default();
    row.retain(|member| member.is_current || member.fate == Fate::Inserting);
    row
}

/// Whether the entry's row exists and has another key, or has left the index.
fn is_stale(table: &Table<'_>, keys: &EntryMaker<'_>, entry: Entry<'_>) -> bool {
    let block = entry.root.block;
    let pinned = table.rel.pin(block);
    let (row, key) = (
        row_at(table, &pinned, entry.root),
        keys.stored(entry.item.key),
    );
    !row.is_empty() && row.iter().all(|it| keys.lacks_key(block, it.version, &key))
}
