//! How a case is drawn.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::Union;

use crate::catalog::{Constraint, INDEXES, Index, MIXES_SPELLINGS, Path, index_named};
use crate::cluster::{Configuration, OUR_RECORDS};
use crate::database::TABLESPACES;
use crate::history::{
    Action, Assignments, Case, Change, Ddl, Edit, Fault, Isolation, Maintenance, Migration, Pick,
    Probe, Recovery, SESSIONS, Schema, Scope, Step, Value, Write,
};
use crate::scans::Scan;
use crate::settings::{SETTINGS, Settings};
use crate::survey::{Behaviour, Classes};
use crate::table::PICKS_PER_COLUMN;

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
    let value = prop_oneof![
        3 => value_number().prop_map(Value::Numbered),
        2 => value_number().prop_map(Value::Edited),
        1 => Just(Value::Rewritten),
    ];
    vec((pick(), value), 1..3)
}

fn write() -> impl Strategy<Value = Write> {
    prop_oneof![
        12 => (id(), assignments()).prop_map(|(id, set)| Write::Update { id, set }),
        3 => (probe(), assignments()).prop_map(|(probe, set)| Write::UpdateFound { probe, set }),
        1 => (id(), assignments(), prop::option::of(200..600u32))
            .prop_map(|(id, set, other)| Write::Merge { id, set, other }),
        3 => (id(), value_number(), pick(), assignments())
            .prop_map(|(id, k, arbiter, set)| Write::Upsert { id, k, arbiter, set }),
        1 => (id(), value_number()).prop_map(|(id, k)| Write::Insert { id, k }),
        1 => id().prop_map(|id| Write::Delete { id }),
        1 => id().prop_map(|id| Write::KeyShare { id }),
        1 => growth(),
    ]
}

/// A write through several of the executor's lists of indexes, or through one that an insert shares.
fn compound_write() -> impl Strategy<Value = Write> {
    let inner = prop_oneof![
        (7..12u32, assignments()).prop_map(|(id, set)| Write::Update { id, set }),
        (7..300u32, value_number()).prop_map(|(id, k)| Write::Insert { id, k }),
        (7..12u32).prop_map(|id| Write::Widen { id, width: 5000 }),
    ];
    prop_oneof![
        (
            1..7u32,
            assignments(),
            inner.prop_map(Box::new),
            any::<bool>()
        )
            .prop_map(|(id, set, inner, is_nested)| Write::Around {
                id,
                set,
                inner,
                is_nested
            }),
        (1..12u32, value_number(), any::<bool>()).prop_map(|(id, k, by_merge)| Write::Move {
            id,
            k,
            by_merge
        }),
    ]
}

/// A write that is likely to need another page.
fn growth() -> impl Strategy<Value = Write> {
    let width = || select(&[0, 2000, 5000, 5000][..]);
    prop_oneof![
        2 => (1..600u32, 0..6u32, width()).prop_map(|(id, more, width)| Write::InsertMany { id, more, width }),
        1 => (id(), width()).prop_map(|(id, width)| Write::Widen { id, width }),
    ]
}

fn failure() -> impl Strategy<Value = Step> {
    const POINTS: &[&str] = &[
        "update_before_link",
        "update_before_insert",
        "update_after_probe",
    ];
    let update = || {
        prop_oneof![
            (id(), assignments()).prop_map(|(id, set)| Write::Update { id, set }),
            (1..8u32, assignments()).prop_map(|(nth, set)| Write::UpdateEvery { nth, set }),
        ]
    };
    let write = || prop_oneof![4 => growth(), 1 => update()];
    let oversized = (id(), pick(), assignments()).prop_map(|(id, column, mut set)| {
        set.insert(0, (column, Value::Oversized));
        Write::Update { id, set }
    });
    let failure = prop_oneof![
        5 => (write(), Just(Fault::Conflict)),
        2 => (write(), (1..5u32).prop_map(Fault::AfterRows)),
        2 => (oversized, Just(Fault::OversizedKey)),
        3 => (update(), select(POINTS).prop_map(Fault::At)),
    ];
    (0..SESSIONS, failure).prop_map(|(session, (write, fault))| Step::Fail(session, write, fault))
}

fn through_cursor() -> impl Strategy<Value = Action> {
    const SCANS: &[Scan] = &[
        Scan::Sequential,
        Scan::Index,
        Scan::Bitmap,
        Scan::Tid,
        Scan::TidRange,
    ];
    // The one that may never see the row that it names.
    let scan = || prop_oneof![2 => select(SCANS), 1 => Just(Scan::IndexOnly)];
    let edit = || prop_oneof![7 => assignments().prop_map(Edit::Update), 1 => Just(Edit::Delete)];
    prop_oneof![
        (probe(), scan(), edit(), 1..3u32).prop_map(|(probe, scan, edit, times)| Action::Walk {
            probe,
            scan,
            edit,
            times
        }),
        (id(), scan(), edit()).prop_map(|(id, scan, edit)| Action::Revisit { id, scan, edit }),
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
        6 => through_cursor(),
        6 => probe().prop_map(Action::Compare),
        7 => isolation.prop_map(Action::Begin),
        8 => Just(Action::Commit),
        5 => Just(Action::Rollback),
        4 => Just(Action::Savepoint),
        4 => Just(Action::RollbackToSavepoint),
        3 => (select(&["enabled", "enabled", "lazy_indexes"][..]), prop::bool::weighted(0.6))
            .prop_map(|(setting, on)| Action::Enable(setting, on)),
        6 => compound_write().prop_map(Action::Write),
        2 => (pick(), 1..12u32, select(&[3, 8, 5000][..]))
            .prop_map(|(column, rounds, values)| Action::Churn { column, rounds, values }),
        3 => (probe(), pick()).prop_map(|(probe, scan)| Action::OpenCursor { probe, scan }),
        4 => (1..20u32).prop_map(Action::Fetch),
        1 => select(&["pglz", "lz4"][..]).prop_map(Action::Compress),
    ]
}

const VACUUM_POINTS: &[&str] = &[
    "vacuum_after_collect",
    "vacuum_after_sweep",
    "vacuum_before_free",
];

fn vacuum() -> impl Strategy<Value = Maintenance> {
    const VACUUMS: &[&str] = &[
        "INDEX_CLEANUP ON",
        "ANALYZE",
        "FREEZE",
        "INDEX_CLEANUP AUTO",
        "INDEX_CLEANUP OFF",
    ];
    select(VACUUMS).prop_map(Maintenance::Vacuum)
}

fn pending_list() -> impl Strategy<Value = Maintenance> {
    (pick(), any::<Option<bool>>())
        .prop_map(|(index, fastupdate)| Maintenance::PendingList { index, fastupdate })
}

fn maintenance() -> impl Strategy<Value = Maintenance> {
    prop_oneof![
        14 => vacuum(),
        2 => select(VACUUM_POINTS).prop_map(Maintenance::VacuumFailing),
        4 => (pick(), any::<bool>())
            .prop_map(|(index, concurrently)| Maintenance::ToggleIndex { index, concurrently }),
        3 => any::<bool>().prop_map(|concurrently| Maintenance::Reindex { concurrently }),
        2 => (pick(), any::<bool>()).prop_map(|(index, by_sorting)| Maintenance::Cluster { index, by_sorting }),
        1 => pending_list(),
        1 => Just(Maintenance::VacuumFull),
        1 => Just(Maintenance::AddColumn),
        1 => Just(Maintenance::Reload),
        1 => Just(Maintenance::RewriteThroughHeap),
        1 => Just(Maintenance::ReleaseAndAdopt),
    ]
}

fn settings() -> impl Strategy<Value = Settings> {
    (
        subsequence(SETTINGS, SETTINGS.len() / 2..=SETTINGS.len()),
        0..2usize,
    )
        .prop_map(|(settings, variant)| Settings::choose(&settings, variant))
}

fn update_every(nth: &'static [u32]) -> impl Strategy<Value = Action> {
    (select(nth), assignments())
        .prop_map(|(nth, set)| Action::Write(Write::UpdateEvery { nth, set }))
}

fn ddl() -> impl Strategy<Value = Ddl> {
    let tablespace = || select(&TABLESPACES[..]);
    prop_oneof![
        4 => tablespace().prop_map(Ddl::MoveTable),
        1 => (pick(), tablespace()).prop_map(|(index, space)| Ddl::MoveIndex(index, space)),
        4 => pick().prop_map(Ddl::DropIndex),
        3 => pick().prop_map(Ddl::CreateIndex),
        2 => pick().prop_map(Ddl::Reindex),
        1 => Just(Ddl::Cluster),
        1 => Just(Ddl::Reload),
        2 => pick().prop_map(Ddl::Retype),
        2 => Just(Ddl::DropAttribute),
        4 => (pick(), any::<bool>()).prop_map(|(index, mark)| Ddl::MarkLeakproof(index, mark)),
    ]
}

fn migration() -> impl Strategy<Value = Migration> {
    const CATALOGS: &[&str] = &[
        "pg_class",
        "pg_index",
        "pg_attribute",
        "pg_depend",
        "pg_description",
        "pg_init_privs",
    ];
    const SCOPES: &[Scope] = &[
        Scope::Statements,
        Scope::Committed,
        Scope::RolledBack,
        Scope::RolledBackToSavepoint,
    ];
    let change = prop_oneof![
        3 => write().prop_map(Action::Write).prop_map(Change::Act),
        2 => update_every(&[1, 3, 7]).prop_map(Change::Act),
        1 => probe().prop_map(Action::Compare).prop_map(Change::Act),
        6 => (ddl(), prop::option::weighted(0.35, select(CATALOGS)))
            .prop_map(|(ddl, obstacle)| Change::Define { ddl, obstacle }),
    ];
    (0..SESSIONS, select(SCOPES), vec(change, 1..6)).prop_map(|(session, scope, changes)| {
        Migration {
            session,
            scope,
            changes,
        }
    })
}

fn vacuum_beside(
    points: &'static [&'static str],
    actions: impl Strategy<Value = Vec<Action>>,
) -> impl Strategy<Value = Step> {
    (select(points), actions)
        .prop_map(|(point, actions)| Step::Maintain(Maintenance::VacuumBeside { point, actions }))
}

/// Most work is done by one session, so that the others' snapshots grow old.
fn in_session(action: impl Strategy<Value = Action>) -> impl Strategy<Value = Step> {
    let session = prop_oneof![2 => Just(0), 3 => 0..SESSIONS];
    (session, action).prop_map(|(session, action)| Step::In(session, action))
}

fn usual_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        72 => in_session(action()),
        6 => maintenance().prop_map(Step::Maintain),
        3 => failure(),
        1 => Just(Step::Checkpoint),
    ]
}

fn odd_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => in_session((probe(), settings()).prop_map(|(probe, settings)| Action::CompareOddly(probe, settings))),
        1 => settings().prop_map(|settings| Step::Maintain(Maintenance::VacuumOddly(settings))),
    ]
}

/// A snapshot that holds no lock, and so outlives an index build.
fn snapshot() -> impl Strategy<Value = Step> {
    (1..SESSIONS).prop_map(|session| Step::In(session, Action::Begin(Isolation::RepeatableRead)))
}

fn schema(indexes: impl Strategy<Value = Vec<&'static Index>>) -> impl Strategy<Value = Schema> {
    (
        indexes,
        6..120u32,
        select(&[10, 30, 50, 100][..]),
        prop::bool::weighted(0.15),
        0..15u32,
        any::<bool>(),
    )
        .prop_map(
            |(mut indexes, rows, fillfactor, unlogged, spacers, superuser_owns)| {
                let mut names = BTreeSet::new();
                indexes.retain(|index| names.insert(index.name));
                // The planner could answer one's index-only scan, which checks spelling, from the other.
                indexes.retain(|index| index.name != "padded" || !names.contains(MIXES_SPELLINGS));
                Schema {
                    indexes,
                    rows,
                    fillfactor,
                    unlogged,
                    spacers,
                    superuser_owns,
                }
            },
        )
}

/// Each choice shrinks towards its first value. Few buffers make a table of 17 pages a large one.
fn configuration() -> impl Strategy<Value = Configuration> {
    (
        prop::bool::weighted(0.2),
        prop::bool::weighted(0.15),
        select(&["replica", "replica", "logical", "logical", "minimal"][..]),
        prop::bool::weighted(0.5),
        select(&["", "", "heap,heap2,btree,hash", OUR_RECORDS][..]),
        select(&[Configuration::DEFAULT.buffers, 128, 64, 64, 64, 64][..]),
    )
        .prop_map(
            |(
                checksums,
                wal_log_hints,
                wal_level,
                spares_images,
                wal_consistency_checking,
                buffers,
            )| Configuration {
                checksums,
                wal_log_hints,
                wal_level,
                // A check of a page whose file has since been removed would end a crash's recovery, on heap too.
                full_page_writes: !spares_images || !wal_consistency_checking.is_empty(),
                wal_consistency_checking,
                buffers,
            },
        )
}

fn recovery() -> impl Strategy<Value = Recovery> {
    prop_oneof![
        1 => Just(Recovery::Crash),
        5 => Just(Recovery::RestoreBackup),
        2 => Just(Recovery::CombineBackups),
    ]
}

fn case(
    schema: impl Strategy<Value = Schema>,
    steps: impl Strategy<Value = Vec<Step>>,
) -> impl Strategy<Value = Case> {
    // Starting a server takes as long as a short history, so many cases share the default one.
    let server = prop_oneof![
        3 => Just((Configuration::DEFAULT, None)),
        1 => (configuration(), prop::option::of(recovery())),
    ];
    case_on(server, schema, steps)
}

fn case_on(
    server: impl Strategy<Value = (Configuration, Option<Recovery>)>,
    schema: impl Strategy<Value = Schema>,
    steps: impl Strategy<Value = Vec<Step>>,
) -> impl Strategy<Value = Case> {
    (steps, schema, server).prop_map(|(steps, schema, (configuration, recovery))| Case {
        configuration,
        schema,
        steps,
        recovery,
    })
}

fn listed(count: Range<usize>) -> impl Strategy<Value = Vec<&'static Index>> {
    subsequence(Vec::from_iter(INDEXES), count)
}

/// Favours the indexes that take the cheap path although they fail or follow a setting.
fn drawn(classes: &Classes) -> impl Strategy<Value = &'static Index> + use<> {
    let choices = classes.iter().map(|(class, indexes)| {
        let weight = match class.behaviour {
            _ if !class.is_cheap => 1,
            Behaviour::Steady | Behaviour::Fails => 3,
            Behaviour::FollowsSettings | Behaviour::FailsOutsidePredicate => 4,
        };
        (weight, select(indexes.clone()).no_shrink())
    });
    Union::new_weighted(choices.collect()).no_shrink()
}

fn joined<T: Debug>(
    first: impl Strategy<Value = Vec<T>>,
    second: impl Strategy<Value = Vec<T>>,
) -> impl Strategy<Value = Vec<T>> {
    (first, second).prop_map(|(first, second)| first.into_iter().chain(second).collect())
}

pub fn with_indexes(names: &[&str]) -> impl Strategy<Value = Case> + use<> {
    let indexes = names.iter().map(|name| index_named(name)).collect();
    let server = Just((Configuration::DEFAULT, None));
    case_on(server, schema(Just(indexes)), vec(usual_step(), 0..140))
}

pub fn with_any_indexes() -> impl Strategy<Value = Case> {
    case(schema(listed(1..9)), vec(usual_step(), 0..140))
}

pub fn with_drawn_indexes(classes: &Classes) -> impl Strategy<Value = Case> + use<> {
    let toggle = |index| {
        Step::Maintain(Maintenance::ToggleIndex {
            index,
            concurrently: false,
        })
    };
    let step = prop_oneof![
        80 => usual_step(),
        4 => in_session(update_every(&[3, 7])),
        6 => odd_step(),
        3 => snapshot(),
        4 => pick().prop_map(toggle),
        1 => migration().prop_map(Maintenance::Migrate).prop_map(Step::Maintain),
    ];
    case(
        schema(joined(vec(drawn(classes), 1..4), listed(0..2))),
        vec(step, 0..80),
    )
}

pub fn with_migrations() -> impl Strategy<Value = Case> {
    // The indexes whose keys or eligibility DDL could change.
    let exposed = INDEXES.iter().filter(|index| {
        index.name == "composite"
            || index.constraint == Constraint::Unique && index.definition.contains("WHERE")
    });
    let step = prop_oneof![
        80 => usual_step(),
        4 => in_session(update_every(&[3, 7])),
        1 => odd_step(),
        2 => snapshot(),
        1 => vacuum_beside(VACUUM_POINTS, vec(write().prop_map(Action::Write), 0..8)),
        12 => migration().prop_map(Maintenance::Migrate).prop_map(Step::Maintain),
    ];
    let indexes = joined(subsequence(Vec::from_iter(exposed), 0..3), listed(1..3));
    case(schema(indexes), vec(step, 0..80))
}

/// Steps in which those of `theme` often meet what a VACUUM has left, or a VACUUM what they have.
fn around_vacuums<S: Strategy<Value = Vec<Step>>>(
    theme: impl Fn() -> S,
) -> impl Strategy<Value = Vec<Step>> {
    let vacuum =
        prop::option::weighted(0.9, vacuum().prop_map(Step::Maintain)).prop_map(Vec::from_iter);
    let episode = joined(
        joined(vec(usual_step(), 0..6), theme()),
        joined(vacuum, theme()),
    );
    vec(episode, 0..14).prop_map(|episodes| episodes.concat())
}

pub fn with_cursors() -> impl Strategy<Value = Case> {
    // The same step twice, so that a cursor that has rested is written through.
    let theme = || {
        (in_session(through_cursor()), vec(usual_step(), 0..4))
            .prop_map(|(step, between)| [vec![step.clone()], between, vec![step]].concat())
    };
    case(schema(listed(1..4)), around_vacuums(theme))
}

/// Every case has a server of its own, and recovers it. Its table often outgrows the cache.
pub fn with_recovery() -> impl Strategy<Value = Case> {
    let schema = (
        schema(listed(1..5)),
        100..260u32,
        select(&[10, 10, 10, 10, 30, 100][..]),
    )
        .prop_map(|(schema, rows, fillfactor)| Schema {
            rows,
            fillfactor,
            ..schema
        });
    let step = || {
        prop_oneof![
            24 => failure(),
            3 => select(VACUUM_POINTS).prop_map(Maintenance::VacuumFailing).prop_map(Step::Maintain),
            2 => in_session(update_every(&[3, 7])),
            1 => migration().prop_map(Maintenance::Migrate).prop_map(Step::Maintain),
            2 => Just(Step::Checkpoint),
        ]
    };
    case_on(
        (configuration(), recovery().prop_map(Some)),
        schema,
        around_vacuums(move || vec(step(), 1..4)),
    )
}

/// GIN indexes that take single terms. VACUUM meets writes, and half the cases end with a recovery.
pub fn with_documents() -> impl Strategy<Value = Case> {
    const POINTS: &[&str] = &[
        "vacuum_after_collect",
        "vacuum_before_terms",
        "vacuum_before_free",
    ];
    let of_terms = INDEXES
        .iter()
        .filter(|index| index.is_gin() && index.path == Path::Written);
    let indexes = joined(subsequence(Vec::from_iter(of_terms), 1..4), listed(0..4));
    let update = || (id(), assignments()).prop_map(|(id, set)| Write::Update { id, set });
    let halfway = (0..SESSIONS, update())
        .prop_map(|(session, write)| Step::Fail(session, write, Fault::At("update_after_term")));
    let step = prop_oneof![
        70 => usual_step(),
        8 => in_session(update_every(&[1, 3, 7])),
        5 => in_session(probe().prop_map(Action::Compare)),
        4 => halfway,
        2 => snapshot(),
        3 => pending_list().prop_map(Step::Maintain),
        3 => vacuum_beside(POINTS, vec(update().prop_map(Action::Write), 0..8)),
        1 => select(POINTS).prop_map(Maintenance::VacuumFailing).prop_map(Step::Maintain),
    ];
    let server = prop_oneof![
        Just((Configuration::DEFAULT, None)),
        (configuration(), recovery().prop_map(Some)),
    ];
    case_on(server, schema(indexes), vec(step, 0..100))
}

/// The table fills several short rounds of VACUUM, once most pages have a note. The index `gin` is
/// written meanwhile.
pub fn with_rounds(gin: &str) -> impl Strategy<Value = Case> + use<> {
    // The first column of the first index, and of the second.
    const TAGS: Pick = Pick(0);
    const KEY: Pick = Pick(PICKS_PER_COLUMN);
    let indexes = joined(
        Just(vec![index_named(gin), index_named("wide")]),
        listed(0..2),
    );
    let schema = (schema(indexes), 1800..2400u32, select(&[50, 70][..])).prop_map(
        |(schema, rows, fillfactor)| Schema {
            rows,
            fillfactor,
            ..schema
        },
    );
    let update = |column, nth| {
        (1..8u32).prop_map(move |k| {
            let set = vec![(column, Value::Numbered(k))];
            Action::Write(Write::UpdateEvery { nth, set })
        })
    };
    let write = || prop_oneof![3 => update(TAGS, 41), 1 => update_every(&[41, 61])];
    let steps = joined(
        // Leaves notes to fill the rounds, and dead rows so that the first one reads every index.
        joined(
            vec(in_session(update(KEY, 5)), 1),
            vec(in_session(update(TAGS, 41)), 1),
        ),
        joined(
            vec(vacuum_beside(VACUUM_POINTS, vec(write(), 0..12)), 1),
            vec(in_session(write()), 0..12),
        ),
    );
    case_on(Just((Configuration::DEFAULT, None)), schema, steps)
}
