//! Drawing some of the pages that have changed, and reading the writes off them.

use super::effect::{Effect, Judge};
use crate::admin::server::{File, changed_since, file_of, is_newer_than_snapshot, table_in};
use crate::pg::inspect::is_visible;
use crate::pg::shmem::scatter;
use crate::pg::{FIRST_NORMAL_XID, Fate, Horizon, Rel};
use pgrx::pg_sys::Oid;
use std::collections::{BinaryHeap, HashMap};
use std::time::Instant;
use warm_format::{Block, POINTER_SIZE, Tid, Version, Xid};

const MOST_PAGES: usize = 2048;
/// A burst has no time for more.
const MOST_TABLES: usize = 256;

/// For each of this database's files, some of its changed blocks by lot, and how many there were.
pub struct Drawn(HashMap<File, (BinaryHeap<(usize, Block)>, usize)>);

pub fn draw(since: u64) -> Drawn {
    let mut drawn = Drawn(HashMap::new());
    changed_since(since, |file, block| {
        let (blocks, changed) = drawn.0.entry(file).or_default();
        *changed += 1;
        blocks.push((scatter(since << 32 | u64::from(block)), block));
        if blocks.len() > MOST_PAGES {
            blocks.pop();
        }
    });
    drawn
}

impl Drawn {
    /// The busiest of the heap and warm tables among them that are `wanted`, those with few pages first.
    pub fn tables(&self, wanted: impl Fn(Oid) -> bool) -> Vec<Oid> {
        let mut files = Vec::from_iter(&self.0);
        files.sort_by_key(|(_, (_, changed))| changed);
        let tables = files.into_iter().filter_map(|(&file, _)| table_in(file));
        let mut tables = Vec::from_iter(tables.filter(|&table| wanted(table)));
        tables.split_off(tables.len().saturating_sub(MOST_TABLES))
    }

    /// Those of one table, so that the first few are a fair sample too, and how many have changed.
    pub fn take(&mut self, table: Rel<'_>) -> (Vec<Block>, usize) {
        let (blocks, changed) = self.0.remove(&file_of(table)).unwrap_or_default();
        let (mut blocks, end) = (blocks.into_sorted_vec(), table.blocks());
        blocks.dedup();
        (
            blocks
                .into_iter()
                .map(|it| it.1)
                .filter(|&block| block < end)
                .collect(),
            changed,
        )
    }
}

pub struct Update {
    pub effect: Effect,
    pub by: Xid,
    /// The new version's.
    pub size: usize,
    /// It is the row's first since the watch began.
    pub is_first: bool,
    /// How many transactions ago the row was last updated, if it ever was.
    pub interval: Option<u32>,
}

/// What has happened on one page.
#[derive(Default)]
pub struct Writes {
    /// Those whose old version is here.
    pub updates: Vec<Update>,
    /// The WAL for each new row.
    pub inserts: Vec<f64>,
    /// What the rows on it took when the watch began.
    pub filled: usize,
    /// The rows that have come to stay, new or from other pages: by whom, and their sizes.
    pub arrivals: Vec<(Xid, usize)>,
}

/// What is not judged by the `deadline` is left out.
pub fn read(table: Rel<'_>, block: Block, judge: &mut Judge<'_>, deadline: Instant) -> Writes {
    crate::pg::check_for_interrupts();
    let (pinned, horizon) = (table.pin(block), Horizon::of(table));
    let (mut added, mut replaced, mut filled) = (Vec::new(), Vec::new(), 0);
    let lock = pinned.share();
    for version in (1..=lock.page().last_offset()).filter_map(|offset| lock.keep(offset)) {
        let fate = horizon.fate(&lock, block, version);
        let is_first = is_visible(table, &lock, block, version);
        filled += usize::from(is_first) * size_of_row(version);
        if fate != Fate::Dead && is_newer_than_snapshot(version.xmin()) {
            added.push(version);
        }
        if matches!(fate, Fate::Deleting | Fate::RecentlyDead | Fate::Inserting)
            && version.may_be_updated(block)
            && let by = lock.page().updater(version)
            && is_newer_than_snapshot(by)
        {
            replaced.push((version, version.successor(), by, is_first));
        }
    }
    let roots = lock.page().roots();
    drop(lock);

    // A busy row hops from page to page only because our snapshot keeps its old versions.
    let is_arrival = |new: &&Version<'_>| {
        !replaced.iter().any(|(old, next, ..)| {
            old.offset == new.offset || (next.block, next.offset) == (block, new.offset)
        })
    };
    let arrivals = (added.iter().filter(is_arrival))
        .map(|&new| (new.xmin(), size_of_row(new)))
        .collect();
    let end = table.blocks();
    let updates = replaced
        .into_iter()
        .take_while(|_| Instant::now() < deadline)
        .filter_map(|(old, next, by, is_first)| {
            // A row that has gone to another partition points nowhere.
            let page = (next.block < end).then(|| table.pin(next.block))?;
            let lock = page.share();
            let new = lock.keep(next.offset).filter(|&new| {
                new.xmin() == by
                    && new.comes_from_update()
                    && horizon.fate(&lock, next.block, new) != Fate::Dead
            })?;
            drop(lock);
            Some(Update {
                effect: judge.update(
                    (
                        Tid {
                            block,
                            offset: roots[usize::from(old.offset)],
                        },
                        old,
                    ),
                    (next.block, new),
                )?,
                by,
                size: size_of_row(new),
                is_first,
                interval: old.comes_from_update().then(|| match old.xmin() {
                    ..FIRST_NORMAL_XID => u32::MAX,
                    xmin => by.wrapping_sub(xmin).cast_signed().unsigned_abs(),
                }),
            })
        });
    Writes {
        filled,
        arrivals,
        updates: updates.collect(),
        inserts: Vec::from_iter(
            (added.into_iter())
                .filter(|row| !row.comes_from_update())
                .take_while(|_| Instant::now() < deadline)
                .filter_map(|row| judge.insert(block, row)),
        ),
    }
}

fn size_of_row(version: Version<'_>) -> usize {
    version.bytes.len().next_multiple_of(8) + POINTER_SIZE
}
