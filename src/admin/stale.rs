//! `warm_stale`: how many stale entries each index holds.

use super::server::{Need, Results, cell, lock_index, maintenance_memory};
use super::tables;
use crate::index::{EntryMaker, IndexFacts, TableFacts};
use crate::ops::cache;
use crate::pg::{Fate, Growing, Rel, unsettled_blocks};
use crate::untrusted::{Contents, Entry, Table};
use pgrx::{pg_extern, pg_sys};
use warm_format::{Block, Mask};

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
    let Contents::Entries(entries) = definition.kind.check?(index) else {
        return None;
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

/// Whether the entry's row exists and has another key, or has left the index.
/// Both versions of an update in progress count as the row.
fn is_stale(table: &Table<'_>, keys: &EntryMaker<'_>, entry: Entry<'_>) -> bool {
    let block = entry.root.block;
    let pinned = table.rel.pin(block);
    let chain = table.chain(&pinned.share(), entry.root);
    let chain = chain.unwrap_or_else(|damage| damage.raise(table.rel));
    let mut row = chain.unwrap_or_default();
    row.retain(|member| member.is_current || member.fate == Fate::Inserting);
    let key = keys.stored(entry.item.key);
    !row.is_empty() && row.iter().all(|it| keys.lacks_key(block, it.version, &key))
}
