//! The model test: a warm table must answer as its heap twin does, after any history.
//!
//! `make test-model` runs it, beside `harness/model_servers.py`, which makes its throwaway servers.
//! `WARM_SEED` chooses the cases. `WARM_SOAK=1` plays many more, from a new seed.
#![cfg(test)]

mod catalog;
mod cluster;
mod coverage;
mod database;
mod draw;
mod expressions;
mod failure;
mod history;
mod migration;
mod recovery;
mod run;
mod scans;
mod server;
mod session;
mod settings;
mod survey;
mod table;
mod vacuum;

use std::cell::RefCell;
use std::env;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

use catalog::{Constraint, INDEXES, Path, UNKNOWN_TERMS};
use cluster::{Configuration, OUR_RECORDS};
use coverage::Coverage;
use history::Case;
use survey::{Behaviour, Class};

/// A bound on the cases added in search of a path that the first ones missed.
const EXTRA_CASES: u32 = 200;

struct Model {
    seed: u64,
    scale: u32,
    runner: TestRunner,
    /// The tests take turns, since there is one server at a time.
    _turn: MutexGuard<'static, ()>,
}

impl Model {
    fn new() -> Self {
        static SERVER: Mutex<()> = Mutex::new(());
        let turn = SERVER.lock().unwrap_or_else(PoisonError::into_inner);
        let soak = env::var("WARM_SOAK").is_ok_and(|value| value == "1");
        let seed = match env::var("WARM_SEED") {
            Ok(seed) => seed.parse().expect("WARM_SEED is a number"),
            Err(_) if soak => UNIX_EPOCH.elapsed().expect("the clock is set").as_secs(),
            Err(_) => 1,
        };
        println!("WARM_SEED={seed}");
        let runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            max_shrink_iters: 10_000,
            max_shrink_time: if soak { 300_000 } else { 45_000 },
            ..Config::default()
        });
        Model {
            seed,
            scale: if soak { 30 } else { 1 },
            runner,
            _turn: turn,
        }
    }

    /// Plays `cases` cases, and then more until `missing` names nothing that they failed to reach.
    fn explore(
        &mut self,
        strategy: &impl Strategy<Value = Case>,
        cases: u32,
        missing: impl Fn(&Coverage) -> Vec<String>,
    ) -> Coverage {
        let coverage = RefCell::new(Coverage::default());
        let cases = cases * self.scale;
        for played in 1..=cases + EXTRA_CASES {
            let case = strategy
                .new_tree(&mut self.runner)
                .expect("no strategy rejects");
            let play = |case: Case| {
                run::play(&case, &mut coverage.borrow_mut()).map_err(TestCaseError::fail)
            };
            if let Err(failure) = self.runner.run_one(case, play) {
                panic!("WARM_SEED={}, case {played}: {failure}", self.seed);
            }
            if played >= cases && missing(&coverage.borrow()).is_empty() {
                println!("{played} cases");
                return coverage.into_inner();
            }
        }
        panic!(
            "WARM_SEED={}: no case reached {:?}",
            self.seed,
            missing(&coverage.borrow())
        );
    }
}

fn unreached(names: &[&str], reached: impl Fn(&str) -> bool) -> Vec<String> {
    names
        .iter()
        .filter(|name| !reached(name))
        .map(|name| name.to_string())
        .collect()
}

/// With one index beside the primary key, the counters tell what happened to that index.
#[test]
fn each_index_alone() {
    let mut model = Model::new();
    for index in INDEXES {
        println!("index {}", index.name);
        let mut indexes = vec![index.name];
        if let Path::WrittenWith(other) = index.path {
            indexes.push(other);
        }
        let counters: &[&str] = match index.path {
            Path::Written | Path::WrittenWith(_) => &["n_tup_warm_upd", "n_idx_writes"],
            Path::Ordinary => &["n_ordinary_ineligible"],
            Path::Spared => &["n_ordinary_ineligible", "n_tup_warm_upd"],
        };
        let violations: &[&str] = match index.constraint {
            Constraint::None => &[],
            Constraint::Unique | Constraint::Exclusion => &[index.name],
        };
        let coverage = model.explore(&draw::with_indexes(&indexes), 1, |coverage| {
            let mut missing = unreached(counters, |name| coverage.count(name) > 0);
            missing.extend(unreached(&[index.name], |name| coverage.planned(name)));
            missing.extend(unreached(violations, |name| {
                coverage.refusals.contains(name)
            }));
            if matches!(index.columns, ["big" | "doc" | "fields"]) {
                missing.extend(unreached(&["n_toast_kept"], |name| {
                    coverage.count(name) > 0
                }));
            }
            if matches!(index.path, Path::WrittenWith(_))
                && coverage.count("n_idx_writes") <= coverage.count("n_tup_warm_upd")
            {
                missing.push("two index writes in one update".into());
            }
            missing
        });
        if matches!(index.path, Path::Ordinary | Path::Spared) {
            assert_eq!(
                coverage.count("n_idx_writes"),
                0,
                "{} was written on the cheap path",
                index.name
            );
        }
    }
}

#[test]
fn indexes_together() {
    const COUNTERS: &[&str] = &[
        "n_tup_warm_upd",
        "n_idx_writes",
        "n_idx_writes_saved",
        "n_ordinary_page_full",
        "n_ordinary_ineligible",
        "n_ordinary_entry_clash",
        "n_ordinary_disabled",
        "n_stale_removed_scan",
        "n_stale_removed_insert",
        "n_stale_removed_vacuum",
    ];
    const PLANS: &[&str] = &[
        "Index Scan using",
        "Index Only Scan",
        "Index Scan Backward",
        "Parallel Index Scan",
        "Bitmap Heap Scan",
        "BitmapAnd",
        "BitmapOr",
        "Merge Join",
        "Incremental Sort",
    ];
    let coverage = Model::new().explore(&draw::with_any_indexes(), 12, |coverage| {
        let mut missing = unreached(COUNTERS, |name| coverage.count(name) > 0);
        missing.extend(unreached(PLANS, |node| coverage.planned(node)));
        missing.extend(unreached(&["40001", "55P03"], |sqlstate| {
            coverage.refusals.contains(sqlstate)
        }));
        missing
    });
    println!("{:#?}", coverage.counters);
}

#[test]
fn changes_inside_values() {
    const COUNTERS: &[&str] = &[
        "gin n_writes",
        "gin n_stale_removed",
        "n_toast_kept",
        "n_ordinary_no_gain",
        "n_ordinary_entry_clash",
    ];
    let coverage = Model::new().explore(&draw::with_documents(), 10, |coverage| {
        let mut missing = unreached(COUNTERS, |name| coverage.count(name) > 0);
        let events = ["failed: update_after_term", "recovered: stale terms"];
        missing.extend(unreached(&events, |event| coverage.events.contains(event)));
        missing
    });
    println!("{:#?}", coverage.counters);
}

#[test]
fn drawn_expressions() {
    let mut model = Model::new();
    let depth = if model.scale > 1 { 4 } else { 2 };
    let classes = cluster::provide(Configuration::DEFAULT)
        .and_then(|()| survey::survey(&mut model.runner, depth))
        .unwrap_or_else(|error| panic!("{error}"));
    for (class, indexes) in &classes {
        println!(
            "{class:?}: {}, such as {}",
            indexes.len(),
            indexes[indexes.len() / 2].definition
        );
    }
    let wanted = [
        (Behaviour::Steady, true),
        (Behaviour::FailsOutsidePredicate, true),
        (Behaviour::FollowsSettings, false),
    ];
    for (behaviour, is_cheap) in wanted {
        let class = Class {
            behaviour,
            is_cheap,
        };
        assert!(classes.contains_key(&class), "no index of {class:?}");
    }
    model.explore(&draw::with_drawn_indexes(&classes), 25, |coverage| {
        let counters = [
            "n_idx_writes",
            "n_ordinary_ineligible",
            "n_stale_removed_vacuum",
        ];
        let mut missing = unreached(&counters, |name| coverage.count(name) > 0);
        missing.extend(unreached(&["using drawn_", "on drawn_"], |node| {
            coverage.planned(node)
        }));
        missing
    });
}

#[test]
fn migrations() {
    const EVENTS: &[&str] = &[
        "MoveTable RolledBack",
        "MoveTable RolledBackToSavepoint",
        "MoveIndex",
        "DropIndex",
        "DropIndex failed",
        "CreateIndex",
        "Reindex",
        "Cluster",
        "Reload",
        "Retype",
        "DropAttribute",
        "MarkLeakproof",
        "owner tenant",
    ];
    Model::new().explore(&draw::with_migrations(), 20, |coverage| {
        unreached(EVENTS, |event| coverage.events.contains(event))
    });
}

#[test]
fn writes_through_cursors() {
    const NODES: &[&str] = &[
        "Seq",
        "Index",
        "Index Only",
        "Index Only by the map",
        "Bitmap Heap",
        "Tid",
        "Tid Range",
    ];
    Model::new().explore(&draw::with_cursors(), 6, |coverage| {
        let mut missing = unreached(NODES, |node| coverage.saw("walked", node));
        missing.extend(unreached(NODES, |node| coverage.saw("revisited", node)));
        missing.extend(unreached(&["n_idx_writes"], |name| {
            coverage.count(name) > 0
        }));
        missing
    });
}

#[test]
fn failures_and_recovery() {
    const FAILURES: &[&str] = &[
        "Conflict",
        "OversizedKey",
        "AfterRows",
        "update_before_link",
        "update_before_insert",
        "update_after_probe",
        "VACUUM",
    ];
    const CIRCUMSTANCES: &[&str] = &[
        "data_checksums=off",
        "data_checksums=on",
        "wal_log_hints=off",
        "wal_log_hints=on",
        "wal_level=minimal",
        "wal_level=replica",
        "wal_level=logical",
        "full_page_writes=off",
        "full_page_writes=on",
        "wal_consistency_checking=",
        "two passes",
        "stale entries",
        "a failure extended the file",
        "two passes over a page that the WAL lacks",
    ];
    let mut model = Model::new();
    let mut recoveries = vec!["Crash", "RestoreBackup"];
    let is_incremental = cluster::provide(Configuration::DEFAULT)
        .and_then(|()| cluster::can_combine())
        .unwrap_or_else(|error| panic!("{error}"));
    recoveries.extend(is_incremental.then_some("CombineBackups"));
    model.explore(&draw::with_recovery(), 12, |coverage| {
        let mut missing = unreached(FAILURES, |name| coverage.saw("failed", name));
        missing.extend(unreached(CIRCUMSTANCES, |name| {
            coverage.saw("recovered", name)
        }));
        let checked = format!("wal_consistency_checking={OUR_RECORDS}");
        missing.extend(unreached(&[&checked], |name| {
            coverage.saw("recovered", name)
        }));
        missing.extend(unreached(&recoveries, |name| {
            coverage.saw("map recovered", name)
        }));
        missing
    });
}

#[test]
fn vacuum_in_rounds() {
    let mut model = Model::new();
    for (gin, cases, counters) in [
        (UNKNOWN_TERMS, 3, &["n_ordinary_ineligible"]),
        ("gin_tags", 1, &["gin n_stale_removed"]),
    ] {
        model.explore(&draw::with_rounds(gin), cases, |coverage| {
            let mut missing = unreached(&["round 2"], |event| coverage.events.contains(event));
            missing.extend(unreached(counters, |name| coverage.count(name) > 0));
            missing
        });
    }
}
