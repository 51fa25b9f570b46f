//! An index of terms: its pending list, its sweep, and a scan that negates. Each term has a page of
//! its own, and a row's group in the list is written in one step.

use crate::host::Simulated;
use crate::process::{also, call, reach, section, step, wait};
use crate::world::{Branch, Entry, Set, Version, World, members};
use crate::write::name;
use std::cell::Cell;
use warm_format::{Block, Mask, Tid};
use warm_protocol::scan::Watch;
use warm_protocol::signals::EntryName;
use warm_protocol::terms;
use warm_protocol::vacuum::{Round, TermIndex};

/// The greatest key.
pub const MARK: u8 = 3;

fn of_key(key: u8) -> u32 {
    0xff << (8 * key)
}

pub fn append(keys: Set, root: u8) {
    step("append to the list", |world| {
        members(keys).for_each(|key| world.pending |= Entry { key, root }.bit());
    });
}

/// Moves the terms in their order, and then cuts their groups off the list.
pub fn flush() {
    let listed = wait("begin a flush", |world| {
        (!world.is_being_flushed).then(|| {
            world.is_being_flushed = world.pending != 0;
            world.pending
        })
    });
    for key in (0..=MARK).filter(|&key| listed & of_key(key) != 0) {
        wait("move a term", |world| {
            world.leaf(0)?.entries |= listed & of_key(key);
            Some(())
        });
    }
    if listed != 0 {
        step("cut the list", |world| {
            (world.pending, world.is_being_flushed) = (world.pending & !listed, false);
        });
    }
}

pub fn is_settled(old: Version) -> bool {
    call(|| {
        let holds = |key| {
            let entry = Entry {
                key,
                root: old.root,
            };
            wait("look for a term", |world| Some(world.leaf(0)?.holds(entry)))
        };
        let has_list = step("look at the list", |world| world.pending != 0);
        let holds_greatest = || {
            let is_held = members(old.keys).last().is_some_and(holds);
            reach(if is_held {
                Branch::SettledByWitness
            } else {
                Branch::StillPending
            });
            is_held
        };
        terms::is_settled::<Simulated>(has_list, || holds(MARK), holds_greatest)
    })
}

/// The roots that have term 0 and lack term 1, as entries with key 0. Those that are in doubt have key 1.
pub fn search(since: (Watch<Simulated>, Option<u64>)) -> u32 {
    let pending = step("read the list", |world| world.pending);
    let [wanted, barred] = [0, 1].map(|key| {
        wait("read a term", |world| {
            Some(world.leaf(0)?.entries >> (8 * key) & 0xff)
        })
    });
    let is_doubted = |entry: &Entry| {
        let in_map = || step("look at the map", |world| world.mapped_at);
        let read = || {
            wait("read the LSN and note", |world| {
                let is_sealed = world.page()?.chain(entry.root).any(|it| it.is_sealed);
                Some((world.lsn, world.is_noted && !is_sealed))
            })
        };
        terms::may_match::<Simulated>(|| true, || terms::is_believed(since, in_map, read))
    };
    let doubted = Entry::all_in(wanted & barred).filter(is_doubted);
    let doubted = doubted.inspect(|_| reach(Branch::Doubted));
    // On heap too, a flush that is halfway can show a row under some of its terms and not others.
    let halfway = wanted & !barred & pending;
    let found = pending & !(pending >> 8) & 0xff | wanted & !barred & !halfway | halfway << 8;
    doubted.fold(found, |set, entry| set | entry.bit() << 8)
}

/// Each marked chain is a batch. If there is none, the server's pass flushes and deletes the dead.
pub fn sweep(round: &mut Round<Simulated>) {
    if round.sweep_terms(&mut Index(Cell::new(0)), 0).is_none() {
        let dead = round
            .dead(&round.pages[0])
            .fold(0, |set, root| set | 0x0101_0101 << root);
        if dead != 0 {
            call(flush);
            step("the server's pass", |world| world.remove_entries(dead));
        }
    }
}

/// With the number of its walks so far.
struct Index(Cell<u8>);

impl TermIndex for Index {
    type Term<'t> = u8;

    fn mask(&self) -> Mask {
        Mask::ALL
    }

    fn flush(&self) {
        call(flush);
    }

    fn marked(&self, from: Tid) -> Vec<Tid> {
        let marks = wait("read the marks", |world| {
            Some(world.leaf(0)?.entries & of_key(MARK))
        });
        Vec::from_iter(
            Entry::all_in(marks)
                .map(Entry::tid)
                .filter(|&root| root >= from),
        )
    }

    fn is_repeatable(&self) -> bool {
        true
    }

    fn read_chain(&mut self, root: Tid, mut found: impl FnMut(&mut [u64])) -> bool {
        let read = |world: &mut World| {
            Some(Vec::from_iter(
                world.page()?.chain(root.offset as u8).map(|it| it.keys),
            ))
        };
        for keys in wait("read a marked chain", read) {
            found(&mut Vec::from_iter(members(keys).map(u64::from)));
        }
        true
    }

    fn walk(&self, mut thin: impl FnMut(u8, &mut Vec<Tid>)) {
        if self.0.replace(1) > 0 {
            reach(Branch::SecondBatch);
        }
        for key in 0..=MARK {
            section(|| {
                let listed = wait("lock a term's page", |world| {
                    world.leaf(0)?.locked_leaves = 1;
                    Some(world.entries & of_key(key))
                });
                let mut kept = Vec::from_iter(Entry::all_in(listed).map(Entry::tid));
                thin(key, &mut kept);
                let doomed = Entry::all_in(listed).filter(|entry| !kept.contains(&entry.tid()));
                let doomed = doomed.fold(0, |set, entry| set | entry.bit());
                also(|world| {
                    world.remove_entries(doomed);
                    world.locked_leaves = 0;
                });
                if doomed != 0 {
                    reach(if key == MARK {
                        Branch::MarkRemoved
                    } else {
                        Branch::Swept
                    });
                }
            });
        }
    }

    fn is_mark(&self, key: u8) -> bool {
        key == MARK
    }

    fn fingerprint(&self, key: u8) -> u64 {
        key.into()
    }

    fn name(&self, key: u8, root: Tid) -> EntryName {
        let root = root.offset as u8;
        name(Entry { key, root }, false)
    }

    fn lsn(&self, _: Block) -> u64 {
        wait("read the LSN", |world| Some(world.page()?.lsn))
    }
}
