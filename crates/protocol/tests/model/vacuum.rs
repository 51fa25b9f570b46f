//! VACUUM.

use crate::host::{SLOTS, Simulated, signals};
use crate::process::{also, reach, scenario, section, step, wait};
use crate::purge::prove;
use crate::terms;
use crate::world::{Branch, Entry, Set, Split, Version, World, has, mask, members, xid};
use crate::write::name;
use warm_format::{Block, Mask, Offset, Tid};
use warm_protocol::signals::{Claim, EntryName};
use warm_protocol::vacuum::{self, Freeing, Links, Member, Others, Round, Traits, Verdict};
use warm_protocol::version::Conflict;

/// One round. It claims a table of recent entries if its process has mapped one.
pub fn vacuum(others: Others) {
    let scenario = scenario();
    let (old, claim, links) = section(|| {
        let old = step("fix the horizon", |world| world.committed);
        let claim = Claim::take(signals(), 0, &SLOTS, 1);
        let links = Links::from_now(others, Some(signals()), claim.as_ref());
        (old, claim, links)
    });
    let mut index = Index(Traits {
        mask: Mask::ALL,
        is_repeatable: true,
        needs_witness: scenario.miscomputes || scenario.respells,
        keeps_values: !scenario.respells,
        has_costly_recheck: true,
    });
    let mut round = Round::new(1, mask(scenario.has_terms), links);
    if collect(&mut round, &mut index) {
        match scenario.has_terms {
            true => terms::sweep(&mut round),
            false => _ = round.sweep(0, Some(&mut index), pass),
        }
        free(&section(|| round.end()), old);
    }
    drop(claim);
}

fn collect(round: &mut Round<Simulated>, index: &mut Index) -> bool {
    let (lsn, is_noted, dead, chains) = wait("collect", |world| {
        let wanted = round.wants_chains(mask(world.page()?.is_noted));
        let heads = world
            .heads()
            .into_iter()
            .filter(|it| wanted && !it.is_sealed);
        let chains = Vec::from_iter(heads.flat_map(|head| world.read_chain(head.root)));
        Some((world.lsn, world.is_noted, world.dead_pointers, chains))
    });
    let dead = Vec::from_iter(members(dead).map(Offset::from));
    let has_work = is_noted || !dead.is_empty();
    if has_work {
        let indexes = [Some(index).filter(|_| !scenario().has_terms)].into_iter();
        round.collect((0, lsn, mask(is_noted)), &dead, &chains, indexes);
    }
    has_work
}

type Sweep<'s> = vacuum::Sweep<'s, Simulated, Index>;

/// A btree's bulk deletion.
fn pass(sweep: &mut Sweep<'_>) {
    if !sweep.is_first_pass {
        reach(Branch::SecondPass);
    }
    let splits = !scenario().splits.is_empty();
    let is_in_front = |world: &mut World| {
        world.is_being_swept = true;
        world.split == Some(Split::ToTheFront)
    };
    if splits && step("begin the pass", is_in_front) {
        visit(sweep, 1);
    }
    if visit(sweep, 0) {
        reach(Branch::WentBack);
        visit(sweep, 1);
    }
    if splits {
        let has_more = step("look for more leaves", |world| {
            let has_more = world.split == Some(Split::ToTheEnd);
            (world.is_being_swept, world.has_split_in_sweep) = (false, false);
            has_more
        });
        if has_more {
            visit(sweep, 1);
        }
    }
}

/// True if it must go back for entries that a split has moved.
fn visit(sweep: &mut Sweep<'_>, leaf: u8) -> bool {
    section(|| {
        let (entries, respelled, goes_back) = wait("lock a leaf for cleanup", |world| {
            let entries = world.leaf(leaf)?.entries_on(leaf);
            // An empty leaf may be dropped along with its neighbour, unseen.
            if entries == 0 {
                return Some((0, 0, false));
            }
            let goes_back = world.has_split_in_sweep && world.split == Some(Split::ToTheFront);
            world.locked_leaves |= 1 << leaf;
            (!has(world.pinned_leaves, leaf)).then_some((entries, world.respelled, goes_back))
        });
        let mut doomed = 0;
        for entry in Entry::all_in(entries) {
            let goes = sweep.goes(entry.tid(), |unjudged| {
                let verdict = unjudged.judge((entry, respelled & entry.bit() != 0));
                match verdict {
                    Verdict::Stale => reach(Branch::Swept),
                    Verdict::Fresh => reach(Branch::KeptAsRecent),
                    Verdict::Contested => reach(Branch::Contested),
                    _ => {}
                }
                Some(verdict)
            });
            doomed |= if goes { entry.bit() } else { 0 };
        }
        if entries != 0 {
            also(|world| {
                world.remove_entries(doomed);
                world.locked_leaves &= !(1 << leaf);
            });
        }
        goes_back
    })
}

/// The `old` versions had committed when the round began.
fn free(freeing: &Freeing<Simulated>, old: Set) {
    let page = &freeing.round().pages[0];
    section(|| {
        let (lsn, heads) = wait("lock the page to free", |world| {
            world.page()?.page_is_locked = true;
            let heads = world.heads().into_iter();
            let heads = heads.map(|it| (it.number, it.root, it.head(world.committed)));
            Some((world.lsn, Vec::from_iter(heads)))
        });
        let removes_note = freeing.removes_note(page, lsn);
        let fit = heads.into_iter().filter(|&(number, root, head)| {
            !removes_note && freeing.seals(page, root.into(), head, has(old, number))
        });
        let fit = fit.fold(0, |set, (number, ..)| set | 1 << number);
        let dead = (freeing.round().dead(page)).fold(0, |set, offset| set | 1 << offset);
        step("free", |world| {
            if removes_note || dead != 0 || fit != 0 {
                world.seal(fit, Branch::SealedByVacuum);
                world.is_noted &= !removes_note;
                world.dead_pointers &= !dead;
                world.log_page();
            }
            offer_to_map(world);
            world.page_is_locked = false;
        });
        if dead != 0 {
            reach(Branch::DeadPointerFreed);
        }
        if removes_note {
            reach(Branch::NoteRemoved);
        } else if freeing.round().may_remove_note(page) {
            reach(Branch::NoteKeptForLink);
        }
    });
}

fn offer_to_map(world: &mut World) {
    let is_seen_by_all = |it: &Version| world.has_passed(it.number) && it.successor.is_none();
    if !world.is_noted && world.dead_pointers == 0 && world.versions.iter().all(is_seen_by_all) {
        world.wal += 1;
        world.mapped_at = Some(world.wal);
        for version in world.versions.clone() {
            world.log_conflict(Conflict(xid(version.number)));
        }
    }
}

struct Index(Traits);

fn fingerprint(key: u8) -> u64 {
    u64::from(key + 1) << if scenario().has_collisions { 0 } else { 56 }
}

impl vacuum::Index for Index {
    type Version<'p> = Version;
    /// With whether it is respelled.
    type Key<'k> = (Entry, bool);

    fn traits(&self) -> &Traits {
        &self.0
    }

    fn fingerprints(
        &mut self,
        _: Block,
        member: &Member<Self::Version<'_>>,
        found: impl FnMut(u64),
    ) -> Option<usize> {
        let error = if scenario().miscomputes { 16 } else { 0 };
        let keys = member.version.keys;
        members(keys)
            .map(|key| fingerprint(key + error))
            .for_each(found);
        Some(keys.count_ones() as usize)
    }

    fn fingerprint(&self, (entry, is_respelled): (Entry, bool)) -> u64 {
        fingerprint(entry.key + 8 * u8::from(is_respelled))
    }

    fn name(&self, (entry, is_respelled): (Entry, bool), _: Tid) -> EntryName {
        name(entry, is_respelled)
    }

    fn lsn(&self, _: Block) -> u64 {
        wait("read the LSN", |world| Some(world.page()?.lsn))
    }

    fn is_proved_stale(&mut self, (entry, _): (Entry, bool), _: Tid) -> bool {
        let is_proved = prove(entry, true).is_some();
        reach(Branch::ExaminedInSweep);
        is_proved
    }
}
