//! Updates and inserts.

use crate::host::{Simulated, signals};
use crate::process::{also, call, reach, scenario, section, step, wait};
use crate::purge::purge;
use crate::terms;
use crate::world::{Branch, Entry, Set, VERSIONS_PER_ROW, Version, World, has, members};
use warm_format::Mask;
use warm_protocol::signals::EntryName;
use warm_protocol::version::Fate;
use warm_protocol::{scan, seal, update};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Way {
    WeLink,
    HeapLinks,
    /// Heap links, and the update gives up.
    Unlinked,
    Ordinary,
    /// A library that knows no signals.
    OldLibrary,
}

/// Gives `row` the next of the scenario's keys, so many `places` on.
pub fn update(row: u8, places: usize, way: Way) {
    let is_linked = matches!(way, Way::HeapLinks | Way::Unlinked);
    let keys = scenario().keys;
    let (old, new) = wait("heap updates", |world| {
        let is_own = |version: &Version| version.number / VERSIONS_PER_ROW == row;
        let old = world.visible(world.committed).find(is_own)?;
        let at = keys.iter().position(|&keys| keys == old.keys)?;
        // An aborted version is cut off from its chain.
        let aborted = world.page()?.aborted;
        (world.versions).retain(|it| it.root != old.root || !has(aborted, it.number));
        let root = is_linked.then_some(old.root);
        let new = world.add_version(row, keys[(at + places) % keys.len()], root);
        let replaced = world.version(old.number);
        (replaced.successor, replaced.is_touched, replaced.is_sealed) =
            (Some(new.number), true, false);
        Some((old.without_marks(), new))
    });
    call(|| {
        let mut update = Update {
            old,
            new,
            reserved: None,
            seals: way != Way::OldLibrary,
        };
        let is_ordinary = matches!(way, Way::Ordinary | Way::Unlinked)
            || scenario().has_terms && !terms::is_settled(old);
        if !is_ordinary && (!scenario().is_unique || update.entries().all(make_way)) {
            update.reserved = scenario().is_hash.then(|| {
                let wanted = update.entries().fold(0, |set, entry| set | entry.bit());
                wait("pin the bucket, and look", |world| {
                    world.leaf(0)?.pinned_leaves = 1;
                    Some(wanted & world.entries)
                })
            });
            let signals = (way != Way::OldLibrary).then(signals);
            let Ok(()) = update::run(update, signals, 0, Mask::ALL);
            return;
        }
        if is_linked {
            wait("unlink", |world| {
                world.page()?.version(new.number).root = new.offset;
                world.log_page();
                Some(())
            });
            reach(Branch::Unlinked);
        }
        add_all(new);
    });
    commit(new);
}

pub fn insert(row: u8, keys: Set) {
    let new = wait("heap inserts", |world| {
        let (pointers, begun) = (world.page()?.versions.len(), world.begun.count_ones());
        let new = world.add_version(row, keys, None);
        if pointers < begun as usize && u32::from(new.offset) <= begun {
            world.reached |= 1 << Branch::PointerReused as u32;
        }
        Some(new)
    });
    add_all(new);
    commit(new);
}

fn commit(version: Version) {
    step("commit", |world| world.committed |= 1 << version.number);
}

fn add_all(version: Version) {
    let root = version.offset;
    if scenario().has_terms {
        return terms::append(version.keys, root);
    }
    members(version.keys).for_each(|key| add(Entry { key, root }, false));
}

/// A unique index reuses no entry.
fn make_way(entry: Entry) -> bool {
    let is_held = wait("look for an entry in the way", |world| {
        Some(world.leaf(world.leaf_for(entry.key))?.holds(entry))
    });
    !is_held || purge(entry.key, 1 << entry.root) > 0
}

fn add(entry: Entry, may_reuse: bool) {
    let is_unique = scenario().is_unique;
    section(|| {
        let (leaf, entries) = wait("lock the leaf", |world| {
            let leaf = world.leaf_for(entry.key);
            world.leaf(leaf)?.locked_leaves |= 1 << leaf;
            let same_key = 0xff << (8 * entry.key);
            Some((
                leaf,
                world.entries & if is_unique { same_key } else { entry.bit() },
            ))
        });
        let is_held = entries & entry.bit() != 0;
        if may_reuse && update::reusable::<Simulated, _>(|| is_held.then_some(())).is_some() {
            reach(Branch::EntryReused);
        } else {
            Entry::all_in(entries & !entry.bit()).for_each(check_uniqueness);
            also(|world| {
                world.has_twins |= world.holds(entry);
                world.entries |= entry.bit();
            });
        }
        also(|world| world.locked_leaves &= !(1 << leaf));
    });
}

/// The model goes on after a true conflict, as if the other row were deleted in time.
fn check_uniqueness(other: Entry) {
    let (chain, is_noted) = wait("fetch for the uniqueness check", |world| {
        Some((world.page()?.read_chain(other.root), world.is_noted))
    });
    let is_current = |fate| matches!(fate, Fate::Inserting | Fate::Live | Fate::Deleting);
    let has_key = |version: Version| has(version.keys, other.key);
    let mut current = chain.iter().filter(|member| is_current(member.fate));
    match current.find(|it| scan::is_conflict::<Simulated>(is_noted, || has_key(it.version))) {
        Some(found) => also(|world| world.has_false_conflict |= !has_key(found.version)),
        None => reach(Branch::PassedOver),
    }
}

struct Update {
    old: Version,
    new: Version,
    /// In a hash index: those of the new entries that the bucket had before the link.
    reserved: Option<u32>,
    seals: bool,
}

impl Update {
    fn entries(&self) -> impl Iterator<Item = Entry> + use<> {
        let root = self.old.root;
        let added = members(self.new.keys & !self.old.keys);
        let keys = match scenario().has_terms {
            true => Vec::from_iter(warm_protocol::terms::with_mark::<Simulated, _>(
                terms::MARK,
                added,
            )),
            false => added.collect(),
        };
        keys.into_iter().map(move |key| Entry { key, root })
    }
}

pub fn name(entry: Entry, is_respelled: bool) -> EntryName {
    EntryName(u64::from(entry.bit().trailing_zeros()) + 32 * u64::from(is_respelled))
}

impl update::Update for Update {
    type Refusal = std::convert::Infallible;
    type Written = ();

    fn link(&mut self, note: Mask, stamp: impl FnOnce()) -> Result<(), Self::Refusal> {
        let edit = |world: &mut World| {
            let root = std::mem::replace(&mut world.version(self.new.number).root, self.old.root);
            if root != self.old.root || !note.is_empty() && !world.is_noted {
                world.is_noted |= !note.is_empty();
                world.log_page();
            }
        };
        section(|| {
            wait("lock the page to link", |world| {
                world.page()?.page_is_locked = true;
                Some(())
            });
            stamp();
            let comes_with_note = [false, true].map(seal::comes_with_note::<Simulated>);
            let fit = step("look for rows to seal", |world| {
                let may_seal =
                    self.seals && !note.is_empty() && comes_with_note[usize::from(world.is_noted)];
                let heads = world.heads().into_iter().filter(|_| may_seal);
                Vec::from_iter(heads.map(|it| (it.number, it.head(world.committed))))
            });
            let fit = fit
                .iter()
                .filter(|(_, head)| head.may_be_sealed::<Simulated>());
            let fit = fit.fold(0, |set, (number, _)| set | 1 << number);
            step("link", edit);
            also(|world| world.seal(fit, Branch::SealedByLink));
            also(|world| world.page_is_locked = false);
        });
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = EntryName> {
        self.entries().map(|entry| name(entry, false))
    }

    fn write(self) {
        let Some(held) = self.reserved else {
            return self
                .entries()
                .for_each(|entry| add(entry, !scenario().is_unique));
        };
        step("unpin the bucket", |world| world.pinned_leaves = 0);
        for entry in self.entries() {
            match update::reusable::<Simulated, _>(|| (held & entry.bit() != 0).then_some(())) {
                Some(()) => reach(Branch::EntryReused),
                None => add(entry, false),
            }
        }
    }
}
