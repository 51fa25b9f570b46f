//! Checks the crate's steps in every interleaving of a few processes on one page.
//! `docs/design/protocols.md` gives the bounds. `WARM_SOAK=1` widens them.

mod host;
mod invariants;
mod process;
mod purge;
mod scan;
mod scenarios;
mod system;
mod terms;
mod vacuum;
mod world;
mod write;

use stateright::{Checker, HasDiscoveries, Model};
use system::System;
use warm_protocol::Safeguard;

/// The long form leaves a scenario after so many steps, to bound its time and memory.
const MOST_STEPS: usize = 30_000_000;

/// Returns the steps by which an invariant breaks, if one does.
fn check(system: System) -> Option<String> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let is_deep = system.is_deep;
    let checker = system
        .checker()
        .threads(threads)
        .finish_when(HasDiscoveries::AnyFailures);
    match is_deep {
        // What the further job adds lies at the end of a history.
        true => story_of(checker.target_state_count(MOST_STEPS).spawn_dfs().join()),
        false => story_of(checker.spawn_bfs().join()),
    }
}

fn story_of(checker: impl Checker<System>) -> Option<String> {
    let system = checker.model();
    let (name, without) = (system.scenario.name, system.without);
    let (states, mut found) = (checker.unique_state_count(), checker.discoveries());
    for (invariant, _) in invariants::ALL {
        if let Some(path) = found.remove(invariant) {
            let mut story = format!("{name}, without {without:?}: {invariant} breaks");
            for pair in path.into_vec().windows(2) {
                story += &format!("\n    {:?} {}", pair[0].1.unwrap(), pair[1].0.label);
            }
            return Some(story);
        }
    }
    if system.is_deep && checker.state_count() >= MOST_STEPS {
        println!("{name}: {states} states, which are not all");
    } else {
        println!("{name}: {states} states");
        checker.assert_properties();
    }
    None
}

#[test]
fn the_invariants_hold() {
    let is_soak = std::env::var("WARM_SOAK").is_ok_and(|value| value == "1");
    let wanted = std::env::var("WARM_SCENARIO").unwrap_or_default();
    for scenario in scenarios::ALL.iter().filter(|it| it.name.contains(&wanted)) {
        let check_form = |is_deep| {
            check(System {
                scenario,
                without: None,
                is_deep,
            })
        };
        if let Some(story) = check_form(false).or_else(|| is_soak.then(|| check_form(true))?) {
            panic!("{story}");
        }
    }
}

fn breaks_without(safeguard: Safeguard) {
    let scenario = scenarios::ALL
        .iter()
        .find(|it| it.needs.contains(&safeguard));
    let story = check(System {
        scenario: scenario.expect("some scenario needs it"),
        without: Some(safeguard),
        is_deep: false,
    });
    println!("{}", story.expect("an invariant breaks"));
}

macro_rules! a_test_for_each {
    ($($test:ident: $safeguard:ident)*) => {
        mod an_invariant_breaks_without {
            $(#[test]
            fn $test() {
                super::breaks_without(super::Safeguard::$safeguard);
            })*
        }
        const _: () = assert!([$(Safeguard::$safeguard),*].len() == Safeguard::ALL.len());
    };
}

a_test_for_each! {
    note:Note probe:Probe stamp:Stamp record:Record unmapped:Unmapped gate:Gate sweep:Sweep
    new_roots:NewRoots equal_keys:EqualKeys contest:Contest witness:Witness doubt:Doubt
    plain_chains:PlainChains new_links:NewLinks generation:Generation recheck:Recheck
    bitmap_recheck:BitmapRecheck replay:Replay unique_check:UniqueCheck confirm:Confirm
    last_entry:LastEntry horizon:Horizon dead_versions:DeadVersions conflict:Conflict
    seal_first_note:SealFirstNote seal_committed:SealCommitted seal_swept:SealSwept
    seal_age:SealAge seal_warning:SealWarning settled:Settled mark:Mark mark_last:MarkLast
    in_flight:InFlight flush:Flush negation:Negation
}
