//! A scenario as a state machine: at any time any process may move, or something befall them.

use crate::host::MAPPED;
use crate::process::{History, advance, scenario};
use crate::scenarios::{Job, Scenario};
use crate::world::{Branch, Entry, MOST_PROCESSES, Split, World, members};
use crate::{invariants, purge, scan, terms, vacuum, write};
use stateright::{Model, Property};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use warm_protocol::Safeguard;
use warm_protocol::vacuum::Others;

pub struct System {
    pub scenario: &'static Scenario,
    pub without: Option<Safeguard>,
    /// Each process that repeats its job does so once more.
    pub is_deep: bool,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
struct Process {
    jobs_begun: u8,
    running: Option<(Job, Arc<History>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    world: World,
    processes: [Process; MOST_PROCESSES],
    failures: u8,
    /// The step that led here, for a counter-example.
    pub label: &'static str,
}

impl Hash for State {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.world, &self.processes, self.failures).hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Run(usize, Job),
    /// An error ends the process's job. A VACUUM is terminated, and tidies nothing up.
    Abort(usize),
    /// The WAL that a crash loses is that of steps which might as well not have run.
    Crash,
    Prune,
    /// By the server's pass, and so never during a round.
    Freeze,
    Split(Split),
    Respell(Entry),
}

fn run(process: usize, job: Job) {
    MAPPED.set(job.mapped());
    match job {
        Job::Update(places, way, _) => write::update(process as u8, places.into(), way),
        Job::Insert(keys) => write::insert(process as u8, keys),
        Job::Vacuum(_) => vacuum::vacuum(scenario().others),
        Job::LockedVacuum => vacuum::vacuum(Others::Nothing),
        Job::Flush => terms::flush(),
        Job::Purge(key) => _ = purge::purge(key, !0),
        Job::Scan(plan) => scan::scan(process, plan, false),
        Job::StandbyScan(plan) => scan::scan(process, plan, true),
        Job::Snapshot => scan::hold_snapshot(process, false),
        Job::StandbySnapshot => scan::hold_snapshot(process, true),
    }
}

impl State {
    fn abort(&mut self, process: usize, is_hash: bool) {
        let world = &mut self.world;
        match self.processes[process].running.take() {
            Some((Job::Vacuum(_), _)) => {
                (world.is_being_swept, world.has_split_in_sweep) = (false, false)
            }
            Some((Job::Flush, _)) => world.is_being_flushed = false,
            Some((Job::Update(..), _)) if is_hash => {
                world.pinned_leaves = 0;
                world.abort(process as u8);
            }
            _ => world.abort(process as u8),
        }
        world.snapshots[process] = None;
    }
}

impl Model for System {
    type State = State;
    type Action = Action;

    /// Under a note, row 0 has had the first two keys, and its first version is pruned. Any other
    /// has the first.
    fn init_states(&self) -> Vec<State> {
        let (mut world, keys) = (World::default(), self.scenario.keys);
        for row in 0..self.scenario.rows {
            let first = world.add_version(row, keys[0], None);
            let mut all = keys[0];
            if row == 0 && self.scenario.starts_noted {
                let second = world.add_version(row, keys[1], Some(first.root));
                world.version(first.number).successor = Some(second.number);
                all |= keys[1];
            }
            if self.scenario.has_terms && self.scenario.starts_noted && row == 0 {
                all |= 1 << terms::MARK;
            }
            members(all).for_each(|key| {
                world.entries |= Entry {
                    key,
                    root: first.root,
                }
                .bit()
            });
        }
        if self.scenario.has_terms && !self.scenario.starts_noted {
            world.pending = std::mem::take(&mut world.entries);
        }
        (world.committed, world.is_noted) = (world.begun, self.scenario.starts_noted);
        world.prune();
        vec![State {
            world,
            processes: Default::default(),
            failures: 0,
            label: "",
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let (scenario, world) = (self.scenario, &state.world);
        let is_unlocked = !world.page_is_locked && world.locked_leaves == 0;
        let may_fail = state.failures < scenario.failures;
        let running = || state.processes.iter().filter_map(|it| it.running.as_ref());
        let may_begin = |job: Job| {
            running().all(|other| other.0 != Job::LockedVacuum && job != Job::LockedVacuum)
        };
        for (at, (&(times, jobs), process)) in
            scenario.processes.iter().zip(&state.processes).enumerate()
        {
            if let Some((job, _)) = process.running {
                actions.push(Action::Run(at, job));
                let can_fail = matches!(
                    job,
                    Job::Update(..) | Job::Insert(_) | Job::Vacuum(_) | Job::Flush
                );
                actions.extend((may_fail && can_fail && is_unlocked).then_some(Action::Abort(at)));
            } else if process.jobs_begun
                < times + u8::from(self.is_deep && scenario.deeper.contains(&at))
            {
                actions.extend(
                    jobs.iter()
                        .filter(|&&job| may_begin(job))
                        .map(|&job| Action::Run(at, job)),
                );
            }
        }
        actions.extend((may_fail && scenario.crashes && is_unlocked).then_some(Action::Crash));
        actions.extend((!world.page_is_locked).then_some(Action::Prune));
        let is_in_round = running().any(|it| matches!(it.0, Job::Vacuum(_) | Job::LockedVacuum));
        actions.extend((scenario.freezes && is_unlocked && !is_in_round).then_some(Action::Freeze));
        if world.locked_leaves == 0 {
            if world.split.is_none() && world.entries & 0xff != 0 && world.entries > 0xff {
                actions.extend(scenario.splits.iter().copied().map(Action::Split));
            }
            if scenario.respells && world.respelled == 0 {
                actions.extend(Entry::all_in(world.entries).map(Action::Respell));
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = State {
            label: "",
            ..state.clone()
        };
        let (world, is_hash) = (&mut next.world, self.scenario.is_hash);
        world.reached = 0;
        match action {
            Action::Run(at, job) => {
                let process = &mut next.processes[at];
                process.jobs_begun += u8::from(process.running.is_none());
                let history = process.running.take().map(|(_, it)| History::clone(&it));
                let (setting, before) = ((self.scenario, self.without), std::mem::take(world));
                let moved = advance(setting, before, history.unwrap_or_default(), || {
                    run(at, job)
                })?;
                process.running = moved.history.map(|history| (job, Arc::new(history)));
                (next.world, next.label) = (moved.world, moved.label);
            }
            Action::Abort(at) => {
                next.failures += 1;
                next.abort(at, is_hash);
            }
            Action::Crash => {
                (world.memory, world.pinned_leaves, world.is_being_flushed) = Default::default();
                world.reached = 1 << Branch::Crashed as u32;
                next.failures += 1;
                for at in 0..MOST_PROCESSES {
                    if !next.world.snapshots[at].is_some_and(|it| it.is_on_standby) {
                        next.abort(at, is_hash);
                    }
                }
            }
            Action::Prune => world.prune().then_some(())?,
            Action::Freeze => world.freeze().then_some(())?,
            Action::Split(to) => {
                (world.split, world.has_split_in_sweep) = (Some(to), world.is_being_swept)
            }
            Action::Respell(entry) => world.respelled = entry.bit(),
        }
        members(std::mem::take(&mut next.world.cancelled))
            .for_each(|at| next.abort(at.into(), is_hash));
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // A property is a plain function, which has to know its place in a list.
        macro_rules! each {
            ($function:ident: $($at:literal)*) => { [$($function::<$at> as fn(&Self, &State) -> bool),*] };
        }
        fn holds<const AT: usize>(_: &System, state: &State) -> bool {
            invariants::ALL[AT].1(&state.world)
        }
        fn is_reached<const AT: usize>(system: &System, state: &State) -> bool {
            state.world.reached >> system.scenario.reaches[AT] as u32 & 1 != 0
        }
        let always = invariants::ALL.iter().zip(each!(holds: 0 1 2 3 4));
        let mut all =
            Vec::from_iter(always.map(|((name, _), holds)| Property::always(name, holds)));
        if self.without.is_none() {
            let tests = each!(is_reached: 0 1 2 3 4 5 6 7);
            for (at, branch) in self.scenario.reaches.iter().enumerate() {
                all.push(Property::sometimes(format!("{branch:?}").leak(), tests[at]));
            }
        }
        all
    }
}
