//! Runs straight-line code one step at a time, so that the model needs no copy of it.
//!
//! A process is the answers that its steps have had so far. To move it, its job runs from the start
//! and gets those answers again. The next step then acts on the world. Any later one has no effect
//! and gives a default, so the job soon returns.

use crate::scenarios::Scenario;
use crate::world::{Branch, World};
use foldhash::quality::FixedState;
use std::any::Any;
use std::cell::RefCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use warm_protocol::Safeguard;

pub trait Answer: Any + Clone + Default + Hash + Send + Sync {}
impl<T: Any + Clone + Default + Hash + Send + Sync> Answer for T {}

/// Each answer comes with a hash of it and all before.
#[derive(Clone, Debug, Default)]
pub struct History(Vec<(u64, Arc<dyn Any + Send + Sync>)>);

impl History {
    fn digest(&self) -> u64 {
        self.0.last().map_or(0, |last| last.0)
    }

    fn push(&mut self, answer: impl Answer) {
        let digest = FixedState::default().hash_one((self.digest(), self.0.len(), &answer));
        self.0.push((digest, Arc::new(answer)));
    }
}

impl Hash for History {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest().hash(state);
    }
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

/// The result of a whole [`call`].
#[derive(Clone, Default, Hash)]
struct Returned<T>(T);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Replaying,
    Moved,
    /// It has come to another step.
    Stopped,
    Blocked,
}

struct Run {
    world: World,
    history: History,
    replayed: usize,
    phase: Phase,
    /// How many sections it is in, and whether it has made a step there.
    depth: usize,
    is_inside: bool,
    label: &'static str,
    scenario: &'static Scenario,
    without: Option<Safeguard>,
}

thread_local!(static RUN: RefCell<Option<Run>> = const { RefCell::new(None) });

fn with<R>(work: impl FnOnce(&mut Run) -> R) -> R {
    RUN.with_borrow_mut(|run| work(run.as_mut().expect("a job is running")))
}

pub struct Move {
    pub world: World,
    /// `None` if the job has ended.
    pub history: Option<History>,
    pub label: &'static str,
}

/// `None` if the job's next step has to wait.
pub fn advance(
    (scenario, without): (&'static Scenario, Option<Safeguard>),
    world: World,
    history: History,
    job: impl FnOnce(),
) -> Option<Move> {
    RUN.set(Some(Run {
        world,
        history,
        replayed: 0,
        phase: Phase::Replaying,
        depth: 0,
        is_inside: false,
        label: "",
        scenario,
        without,
    }));
    job();
    let run = RUN.take()?;
    assert!(run.phase != Phase::Replaying, "a job has gone another way");
    (run.phase != Phase::Blocked).then(|| Move {
        world: run.world,
        history: (run.phase == Phase::Stopped).then_some(run.history),
        label: run.label,
    })
}

pub fn scenario() -> &'static Scenario {
    with(|run| run.scenario)
}

pub fn without() -> Option<Safeguard> {
    with(|run| run.without)
}

/// An atomic step, which waits while `act` gives `None`. Other processes may move before it.
pub fn wait<T: Answer>(label: &'static str, act: impl FnOnce(&mut World) -> Option<T>) -> T {
    with(|run| {
        let is_joined = std::mem::replace(&mut run.is_inside, run.depth > 0);
        match (run.phase, run.history.0.get(run.replayed)) {
            (Phase::Replaying, Some((_, known))) => {
                run.replayed += 1;
                return known.downcast_ref::<T>().expect("the same step").clone();
            }
            (Phase::Replaying, None) => (run.phase, run.label) = (Phase::Moved, label),
            (Phase::Moved, _) if is_joined && !run.scenario.splits_sections => {}
            (Phase::Moved, _) => run.phase = Phase::Stopped,
            (Phase::Stopped | Phase::Blocked, _) => {}
        }
        if run.phase == Phase::Moved {
            match act(&mut run.world) {
                Some(answer) => {
                    run.history.push(answer.clone());
                    run.replayed += 1;
                    return answer;
                }
                None => run.phase = Phase::Blocked,
            }
        }
        T::default()
    })
}

pub fn step<T: Answer>(label: &'static str, act: impl FnOnce(&mut World) -> T) -> T {
    wait(label, |world| Some(act(world)))
}

/// Acts as part of the step before.
pub fn also(act: impl FnOnce(&mut World)) {
    with(|run| {
        if run.phase == Phase::Moved {
            act(&mut run.world);
        }
    });
}

pub fn reach(branch: Branch) {
    also(|world| world.reached |= 1 << branch as u32);
}

/// Makes one step of all that `work` does, unless the scenario splits sections.
pub fn section<R>(work: impl FnOnce() -> R) -> R {
    with(|run| run.depth += 1);
    let result = work();
    with(|run| {
        run.depth -= 1;
        run.is_inside &= run.depth > 0;
    });
    result
}

/// Once `work` has returned, the process remembers only its result. That joins states which differ
/// in nothing that is still in use.
pub fn call<T: Answer>(work: impl Fn() -> T) -> T {
    let (start, known) = with(|run| {
        let next = run.history.0.get(run.replayed);
        let known = next.and_then(|next| next.1.downcast_ref::<Returned<T>>().cloned());
        run.replayed += usize::from(known.is_some());
        (run.replayed, known)
    });
    if let Some(Returned(result)) = known {
        return result;
    }
    let result = work();
    with(|run| {
        if run.phase == Phase::Moved {
            run.history.0.truncate(start);
            run.history.push(Returned(result.clone()));
            run.replayed = start + 1;
        }
    });
    result
}
