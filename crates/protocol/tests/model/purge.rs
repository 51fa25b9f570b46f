//! Deletion outside VACUUM.

use crate::host::Simulated;
use crate::process::{also, call, reach, scenario, section, step, wait};
use crate::world::{Branch, Entry, Set, World, has};
use warm_format::{Offset, Tid, VersionId};
use warm_protocol::early::{self, Chain, Proof};
use warm_protocol::version::Conflict;

pub fn prove(entry: Entry, is_bulk: bool) -> Option<Proof> {
    let (chain, is_noted) = wait("examine the chain", |world| {
        Some((world.page()?.read_chain(entry.root), world.is_noted))
    });
    let versions = chain
        .iter()
        .map(|it| (it.version.id(), it.version, it.fate));
    let add_dead = (!is_bulk).then_some(World::add_dead);
    // No witness is looked for under a leaf's lock.
    let can_tell = !scenario().miscomputes;
    Chain::read::<Simulated>(versions, 0, add_dead, || is_noted)?
        .prove(|(version, _)| can_tell && !has(version.keys, entry.key))
}

/// Examines the entries of `roots` on a copy of the leaf for `key`, and deletes the stale ones.
pub fn purge(key: u8, roots: Set) -> usize {
    let (leaf, copy) = wait("copy the leaf", |world| {
        let leaf = world.leaf_for(key);
        Some((leaf, world.leaf(leaf)?.entries_on(leaf)))
    });
    let proved = Entry::all_in(copy)
        .filter(|entry| has(roots, entry.root))
        .filter_map(|entry| Some((entry, call(|| prove(entry, false))?)));
    delete(leaf, &Vec::from_iter(proved))
}

pub fn delete(number: u8, proved: &[(Entry, Proof)]) -> usize {
    if proved.is_empty() {
        return 0;
    }
    let is_hash = scenario().is_hash;
    section(|| {
        let entries = wait("lock the leaf to delete", |world| {
            world.leaf(number)?.locked_leaves |= 1 << number;
            // A bucket that is pinned is left alone.
            let is_in_use = is_hash && world.pinned_leaves != 0;
            Some(if is_in_use {
                0
            } else {
                world.entries_on(number)
            })
        });
        let present = proved
            .iter()
            .filter(|(entry, _)| entries & entry.bit() != 0);
        let present = present.map(|&(entry, proof)| ((entry.key.into(), entry.tid()), proof));
        let total = entries.count_ones() as usize;
        let deleted =
            early::delete::<Simulated>(&mut Leaf(number), &Vec::from_iter(present), total);
        also(|world| world.locked_leaves &= !(1 << number));
        deleted
    })
}

/// An item's offset is its key.
struct Leaf(u8);

fn entry_at((key, root): (Offset, Tid)) -> Entry {
    Entry {
        key: key as u8,
        root: root.offset as u8,
    }
}

impl early::Leaf for Leaf {
    fn tail(&mut self, root: Tid, _: Proof) -> Option<VersionId> {
        wait("confirm", |world| {
            Some(world.page()?.tail(root.offset as u8))
        })
    }

    fn prove(&mut self, entry: (Offset, Tid)) -> Option<Proof> {
        reach(Branch::ProofOutdated);
        (!scenario().is_hash).then(|| prove(entry_at(entry), false))?
    }

    fn may_be_emptied(&self) -> bool {
        let is_needed = step("look at the leaf's pins and split", |world| {
            has(world.pinned_leaves, self.0) || world.has_split_in_sweep
        });
        if is_needed {
            reach(Branch::LastEntryKept);
        }
        !is_needed
    }

    fn delete(&mut self, entries: &[(Offset, Tid)], conflict: Conflict) {
        if !entries.is_empty() {
            step("delete", |world| {
                (entries.iter()).for_each(|&entry| world.remove_entries(entry_at(entry).bit()));
                world.log_conflict(conflict);
            });
            reach(Branch::DeletedEarly);
        }
    }
}
