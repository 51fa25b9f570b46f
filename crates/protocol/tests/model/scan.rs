//! Scans of the whole index, on the primary or on a standby.
//!
//! A standby replays in step with the primary. One that lags sees the same states, only later.

use crate::host::{NEXT_XID, Simulated, signals};
use crate::process::{also, call, reach, section, step, wait};
use crate::purge::{delete, prove};
use crate::terms;
use crate::world::{Branch, Entry, Set, Snapshot, Version, World, has, mask, members, xid};
use warm_format::{Mask, Offset, OffsetSet, Xid};
use warm_protocol::early::Proof;
use warm_protocol::scan::{self, Watch};
use warm_protocol::signals::Signals;

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Plan {
    Index,
    /// One that deletes the stale entries that it meets.
    Cleaning,
    IndexOnly,
    /// Of the entries with this key.
    Bitmap(u8),
    /// The same, made by another process.
    ParallelBitmap(u8),
    /// Of the rows that have term 0 and lack term 1.
    Negated,
}

#[derive(Clone, Copy)]
struct Scan {
    plan: Plan,
    committed: Set,
    watch: Watch<Simulated>,
    replayed: Option<u64>,
}

pub fn scan(process: usize, plan: Plan, is_on_standby: bool) {
    let keeps_pin = plan == Plan::IndexOnly && !is_on_standby;
    let (scan, mut missing) = section(|| {
        let (committed, replayed, expected) = step("take a snapshot", |world| {
            let committed = world.committed;
            world.snapshots[process] = Some(Snapshot {
                committed,
                is_on_standby,
            });
            let entries =
                |it: Version| members(it.keys).map(move |key| Entry { key, root: it.root });
            let expected = world.visible(committed).flat_map(entries);
            let expected = expected.fold(0, |set, entry| set | entry.bit());
            (committed, is_on_standby.then_some(world.wal), expected)
        });
        let watch = Watch::begin((!is_on_standby).then(signals));
        (
            Scan {
                plan,
                committed,
                watch,
                replayed,
            },
            expected,
        )
    });
    if plan == Plan::Negated {
        missing &= !(missing >> 8);
    }
    let mut give = |entry: Entry| {
        also(|world| world.has_wrong_result |= missing & entry.bit() == 0);
        missing &= !entry.bit();
    };
    let mut asked = u32::MAX;
    if plan == Plan::Negated {
        asked = 0xff;
        let bitmap = call(|| terms::search((scan.watch, scan.replayed)));
        Entry::all_in(call(|| scan.read_page(bitmap))).for_each(give);
    } else if let Plan::Bitmap(key) | Plan::ParallelBitmap(key) = plan {
        asked = 0xff << (8 * key);
        let bitmap = wait("make the bitmap", |world| {
            Some(world.leaf(world.leaf_for(key))?.entries & asked)
        });
        Entry::all_in(call(|| scan.read_page(bitmap))).for_each(give);
    } else {
        for leaf in 0..2 {
            let (copy, has_next) = wait("copy a leaf", |world| {
                let world = world.leaf(leaf)?;
                if keeps_pin {
                    world.pinned_leaves = 1 << leaf;
                }
                Some((world.entries_on(leaf), world.split.is_some()))
            });
            let mut proved = Vec::new();
            for entry in Entry::all_in(copy) {
                match call(|| scan.visit(entry)) {
                    (true, _) => give(entry),
                    (false, proof) => proved.extend(proof.map(|proof| (entry, proof))),
                }
            }
            delete(leaf, &proved);
            if !has_next {
                break;
            }
        }
    }
    also(|world| {
        world.has_wrong_result |= missing & asked != 0;
        world.snapshots[process] = None;
        if keeps_pin {
            world.pinned_leaves = 0;
        }
    });
}

/// A snapshot that reads nothing, and only has to keep its rows within reach.
pub fn hold_snapshot(process: usize, is_on_standby: bool) {
    step("take a snapshot", |world| {
        let committed = world.committed;
        world.snapshots[process] = Some(Snapshot {
            committed,
            is_on_standby,
        });
    });
    step("drop the snapshot", |world| world.snapshots[process] = None);
}

impl Scan {
    /// Whether the entry gives a row, or else a proof that it is stale.
    fn visit(&self, entry: Entry) -> (bool, Option<Proof>) {
        let is_mapped = |world: &mut World| world.mapped_at;
        if self.plan == Plan::IndexOnly
            && let Some(lsn) = step("look at the map", is_mapped)
            && (self.replayed).is_none_or(|replayed| scan::is_unchanged::<Simulated>(lsn, replayed))
        {
            reach(Branch::BelievedTheMap);
            return (true, None);
        }
        let Some(version) = self.fetch(entry.root) else {
            return (false, None);
        };
        let is_wary = self.replayed.is_some();
        let is_sealed = |world: &mut World| world.is_sealed(version.number);
        let is_settled = || {
            let is_visible = step("see whether all is visible", is_mapped).is_some();
            let has_seal = !is_visible && step("look for the seal", is_sealed);
            if has_seal && !is_wary {
                reach(Branch::BelievedTheSeal);
            }
            (is_visible || has_seal) && !is_wary
        };
        let is_clean = || !step("look for the note", |world| world.is_noted) && !is_wary;
        let read = || {
            wait("read the LSN and note", |world| {
                Some((world.page()?.lsn, world.is_noted && !is_sealed(world)))
            })
        };
        if self.watch.trusts(is_settled)
            || self.watch.trusts(is_clean)
            || !scan::compares_keys::<Simulated>(self.replayed, read)
            || has(version.keys, entry.key)
        {
            return (true, None);
        }
        also(|world| {
            world.reached |= u32::from(!world.is_noted) << Branch::RejectedWithoutNote as u32
        });
        (
            false,
            (self.plan == Plan::Cleaning)
                .then(|| discard(entry, version))
                .flatten(),
        )
    }

    fn fetch(&self, root: u8) -> Option<Version> {
        wait("fetch", |world| {
            let found = world
                .page()?
                .visible(self.committed)
                .find(|it| it.root == root);
            Some(found.map(Version::without_marks))
        })
    }

    /// The entries of `bitmap` that give a row.
    fn read_page(&self, bitmap: u32) -> u32 {
        let found =
            Entry::all_in(bitmap).filter_map(|entry| Some((entry, self.fetch(entry.root)?)));
        let found = section(|| Vec::from_iter(found));
        let spared = (!found.is_empty())
            .then(|| scan::rechecks_page(self))
            .flatten();
        let is_spared = |it: &Version| spared.is_none_or(|set| set.contains(it.offset.into()));
        let is_kept = |(entry, it): &&(Entry, Version)| match self.plan {
            // Key 1 stands for the bitmap's own demand for a recheck.
            Plan::Negated => it.keys & 0b11 == 0b01 || is_spared(it) && entry.key == 0,
            _ => is_spared(it) || has(it.keys, entry.key),
        };
        let kept = found
            .iter()
            .filter(is_kept)
            .map(|&(entry, it)| match self.plan {
                Plan::Negated => (Entry { key: 0, ..entry }, it),
                _ => (entry, it),
            });
        kept.fold(0, |set, (entry, _)| set | entry.bit())
    }
}

fn discard(entry: Entry, seen: Version) -> Option<Proof> {
    let is_tail = wait("see whether it ends the chain", |world| {
        Some(world.page()?.tail(entry.root) == Some(seen.id()))
    });
    let has_passed = |_| step("look at the horizon", |world| world.has_passed(seen.number));
    let tail = is_tail.then_some((seen.id(), xid(seen.number)));
    tail.and_then(|tail| Proof::by_tail::<Simulated>(tail, 0, has_passed))
        .or_else(|| prove(entry, false))
}

impl scan::Bitmap<Simulated> for Scan {
    fn note(&self) -> Mask {
        mask(step("look for the note", |world| world.is_noted))
    }

    fn sealed(&self) -> OffsetSet {
        let offsets = step("look for seals", |world| {
            let sealed = world.visible(self.committed).filter(|it| it.is_sealed);
            sealed.fold(0, |set, it| set | 1 << it.offset)
        });
        members(offsets).map(Offset::from).collect()
    }

    fn xmax(&self) -> Option<Xid> {
        self.replayed.is_none().then_some(NEXT_XID)
    }

    fn replay(&self) -> Option<(u64, u64)> {
        let began = self
            .replayed
            .filter(|_| matches!(self.plan, Plan::Bitmap(_) | Plan::Negated))?;
        Some((wait("read the LSN", |world| Some(world.page()?.lsn)), began))
    }

    fn signals(&self) -> Option<Signals<Simulated>> {
        self.replayed.is_none().then(signals)
    }

    fn watch(&self) -> Option<Watch<Simulated>> {
        matches!(self.plan, Plan::Bitmap(_) | Plan::Negated).then_some(self.watch)
    }

    fn unchecked(&self) -> Mask {
        Mask::ALL
    }
}
