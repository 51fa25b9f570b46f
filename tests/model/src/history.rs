//! What a case is, and how one is drawn.
//!
//! Every step is valid in every state, so shrinking may drop any of them. A step names a column or
//! an index by a `Pick` among those that the schema has.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::catalog::{INDEXES, MIXES_SPELLINGS};

pub const SESSIONS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Pick(pub usize);

impl Pick {
    pub fn of<T>(self, items: &[T]) -> Option<&T> {
        items.get(self.0 % items.len().max(1))
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub schema: Schema,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub indexes: Vec<&'static str>,
    pub rows: u32,
    pub fillfactor: u32,
    pub unlogged: bool,
    /// Unused columns in the middle, which change the columns that share a bit of the note.
    pub spacers: u32,
}

#[derive(Clone, Debug)]
pub enum Step {
    In(usize, Action),
    Maintain(Maintenance),
}

#[derive(Clone, Copy, Debug)]
pub enum Isolation {
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Debug)]
pub enum Action {
    Begin(Isolation),
    Commit,
    Rollback,
    Savepoint,
    RollbackToSavepoint,
    Enable(bool),
    Write(Write),
    /// Moves a column of every row, `rounds` times, through `values` values.
    Churn {
        column: Pick,
        rounds: u32,
        values: u32,
    },
    OpenCursor {
        probe: Probe,
        scan: Pick,
    },
    Fetch(u32),
    Compare(Probe),
}

/// Chooses an index, one of its conditions, and the value sought.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub index: Pick,
    pub condition: Pick,
    pub k: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Numbered(u32),
    /// The present value, in a fresh copy that is not toasted.
    Rewritten,
}

pub type Assignments = Vec<(Pick, Value)>;

#[derive(Clone, Debug)]
pub enum Write {
    Update {
        id: u32,
        set: Assignments,
    },
    UpdateFound {
        probe: Probe,
        set: Assignments,
    },
    Merge {
        id: u32,
        set: Assignments,
    },
    Upsert {
        id: u32,
        k: u32,
        arbiter: Pick,
        set: Assignments,
    },
    Insert {
        id: u32,
        k: u32,
    },
    Delete {
        id: u32,
    },
    KeyShare {
        id: u32,
    },
}

#[derive(Clone, Debug)]
pub enum Maintenance {
    Vacuum(&'static str),
    /// Drops one of the schema's indexes, or builds it again.
    ToggleIndex {
        index: Pick,
        concurrently: bool,
    },
    Reindex {
        concurrently: bool,
    },
    Cluster {
        index: Pick,
        by_sorting: bool,
    },
    VacuumFull,
    AddColumn,
    Reload,
    RewriteThroughHeap,
    ReleaseAndAdopt,
}

fn pick() -> impl Strategy<Value = Pick> {
    (0..840usize).prop_map(Pick)
}

/// Few values and few rows, so that keys return and transactions meet.
fn value_number() -> impl Strategy<Value = u32> {
    0..8u32
}

fn id() -> impl Strategy<Value = u32> {
    prop_oneof![6 => 1..7u32, 1 => 1..200u32]
}

fn probe() -> impl Strategy<Value = Probe> {
    (pick(), pick(), value_number()).prop_map(|(index, condition, k)| Probe {
        index,
        condition,
        k,
    })
}

fn assignments() -> impl Strategy<Value = Assignments> {
    let value =
        prop_oneof![5 => value_number().prop_map(Value::Numbered), 1 => Just(Value::Rewritten)];
    vec((pick(), value), 1..3)
}

fn write() -> impl Strategy<Value = Write> {
    prop_oneof![
        12 => (id(), assignments()).prop_map(|(id, set)| Write::Update { id, set }),
        3 => (probe(), assignments()).prop_map(|(probe, set)| Write::UpdateFound { probe, set }),
        1 => (id(), assignments()).prop_map(|(id, set)| Write::Merge { id, set }),
        3 => (id(), value_number(), pick(), assignments())
            .prop_map(|(id, k, arbiter, set)| Write::Upsert { id, k, arbiter, set }),
        1 => (id(), value_number()).prop_map(|(id, k)| Write::Insert { id, k }),
        1 => id().prop_map(|id| Write::Delete { id }),
        1 => id().prop_map(|id| Write::KeyShare { id }),
    ]
}

fn action() -> impl Strategy<Value = Action> {
    let isolation = prop_oneof![
        2 => Just(Isolation::ReadCommitted),
        1 => Just(Isolation::RepeatableRead),
        1 => Just(Isolation::Serializable),
    ];
    prop_oneof![
        60 => write().prop_map(Action::Write),
        6 => probe().prop_map(Action::Compare),
        7 => isolation.prop_map(Action::Begin),
        8 => Just(Action::Commit),
        5 => Just(Action::Rollback),
        4 => Just(Action::Savepoint),
        4 => Just(Action::RollbackToSavepoint),
        2 => prop::bool::weighted(0.6).prop_map(Action::Enable),
        2 => (pick(), 1..12u32, select(&[3, 8, 5000][..]))
            .prop_map(|(column, rounds, values)| Action::Churn { column, rounds, values }),
        3 => (probe(), pick()).prop_map(|(probe, scan)| Action::OpenCursor { probe, scan }),
        4 => (1..20u32).prop_map(Action::Fetch),
    ]
}

fn maintenance() -> impl Strategy<Value = Maintenance> {
    const VACUUMS: &[&str] = &[
        "INDEX_CLEANUP ON",
        "ANALYZE",
        "FREEZE",
        "INDEX_CLEANUP AUTO",
        "INDEX_CLEANUP OFF",
    ];
    prop_oneof![
        14 => select(VACUUMS).prop_map(Maintenance::Vacuum),
        4 => (pick(), any::<bool>())
            .prop_map(|(index, concurrently)| Maintenance::ToggleIndex { index, concurrently }),
        3 => any::<bool>().prop_map(|concurrently| Maintenance::Reindex { concurrently }),
        2 => (pick(), any::<bool>()).prop_map(|(index, by_sorting)| Maintenance::Cluster { index, by_sorting }),
        1 => Just(Maintenance::VacuumFull),
        1 => Just(Maintenance::AddColumn),
        1 => Just(Maintenance::Reload),
        1 => Just(Maintenance::RewriteThroughHeap),
        1 => Just(Maintenance::ReleaseAndAdopt),
    ]
}

fn case(indexes: impl Strategy<Value = Vec<&'static str>>) -> impl Strategy<Value = Case> {
    let schema = (
        indexes,
        6..120u32,
        select(&[10, 30, 50, 100][..]),
        prop::bool::weighted(0.15),
        0..15u32,
    )
        .prop_map(|(indexes, rows, fillfactor, unlogged, spacers)| Schema {
            indexes,
            rows,
            fillfactor,
            unlogged,
            spacers,
        });
    // Most work is done by one session, so that the others' snapshots grow old.
    let session = prop_oneof![2 => Just(0), 3 => 0..SESSIONS];
    let step = prop_oneof![
        12 => (session, action()).prop_map(|(session, action)| Step::In(session, action)),
        1 => maintenance().prop_map(Step::Maintain),
    ];
    (schema, vec(step, 0..140)).prop_map(|(schema, steps)| Case { schema, steps })
}

pub fn with_indexes(names: Vec<&'static str>) -> impl Strategy<Value = Case> {
    case(Just(names))
}

pub fn with_any_indexes() -> impl Strategy<Value = Case> {
    let names: Vec<_> = INDEXES.iter().map(|index| index.name).collect();
    case(subsequence(names, 1..9).prop_map(|mut names| {
        // The planner could answer one's index-only scan, which checks spelling, from the other.
        if names.contains(&MIXES_SPELLINGS) {
            names.retain(|&name| name != "padded");
        }
        names
    }))
}
