//! The pass over one index, which deletes dead and stale entries together.
//!
//! A key that an expression computed is believed only once the pass has met it in
//! the index. The entries that came before their witness take a second pass.

#![deny(unsafe_code)]

use super::Target;
use super::round::Round;
use crate::index::code::Code;
use crate::index::definition::Kind;
use crate::index::purge::Purge;
use crate::index::stale::{Judge, Setting};
use crate::pg::buffer::Pinned;
use crate::pg::memory::Scratch;
use crate::pg::vacuum::Vacuum;
use crate::testing;
use warm_format::Tid;
use warm_format::index_page::{IndexPage, Item, Key};

enum Verdict {
    Needed,
    Stale,
    /// The entry stays, and so must the note.
    Doubt,
    /// No version seems to need it, but a witness for that is still to come.
    Unwitnessed,
}

/// Vacuums target number `at`, and returns how many stale entries went.
pub fn sweep(
    vacuum: &Vacuum<'_>,
    target: &mut Target<'_>,
    at: usize,
    round: &mut Round,
    spare_bytes: usize,
) -> usize {
    let (removed, is_complete) = pass(vacuum, target, at, round, spare_bytes, false);
    match is_complete {
        true => removed,
        false => removed + pass(vacuum, target, at, round, spare_bytes, true).0,
    }
}

/// Returns how many stale entries went, and whether it has judged them all.
fn pass(
    vacuum: &Vacuum<'_>,
    target: &mut Target<'_>,
    at: usize,
    round: &mut Round,
    spare_bytes: usize,
    is_second: bool,
) -> (usize, bool) {
    let Target {
        facts,
        rel,
        judge,
        stats,
    } = target;
    let (mut removed, mut is_complete) = (0, true);
    // An expression can't be evaluated under the leaf's lock. Entries of rows that
    // keep changing get their turn afterwards, or they would never go.
    let may_defer = facts.kind == Kind::Btree;
    let mut deferred = Purge::default();
    let has_keys = round.notes.meets(facts.mask);

    vacuum.bulk_delete(*rel, stats, |mut candidate| {
        let root = candidate.tid;
        let Some(number) = round.find(root.block) else {
            return false;
        };
        if has_keys {
            candidate.on_new_page(|leaf| preload(round, at, leaf));
            let is_needed = |key: Key<'_>, _: &Pinned| {
                round.needed[at].meet(number, root.offset, |needed| needed.same_bytes(key))
            };
            if candidate.with_key(is_needed) == Some(true) {
                return false;
            }
        }
        let page = &round.pages[number];
        if page.dead.contains(root.offset) {
            return true;
        }
        // Any other root is a new row. Its first entry is needed, and a second
        // comes with a promotion, which moves the LSN and so keeps the note.
        let is_covered = page.note.meets(facts.mask) && page.roots.contains(root.offset);
        let Some(judge) = judge
            .as_mut()
            .filter(|_| is_covered && !testing::is_disabled("sweep"))
        else {
            return false;
        };
        let verdict = candidate.with_key(|key, leaf| {
            let verdict = match judge_entry(vacuum, judge, round, at, number, root, key) {
                // Whatever its key, a row's only entry is the one that it needs.
                Verdict::Unwitnessed
                    if is_second && round.needed[at].has_lone_stranger(number, root.offset) =>
                {
                    Verdict::Needed
                }
                Verdict::Unwitnessed if is_second => Verdict::Doubt,
                verdict => verdict,
            };
            if matches!(verdict, Verdict::Doubt) && may_defer && deferred.bytes() < spare_bytes {
                deferred.add(leaf.block(), key, root, None);
            }
            verdict
        });
        match verdict.unwrap_or(Verdict::Doubt) {
            Verdict::Needed => return false,
            Verdict::Stale => removed += 1,
            Verdict::Unwitnessed => {
                round.needed[at].add_stranger(number, root.offset);
                is_complete = false;
                return false;
            }
            Verdict::Doubt => {
                round.pages[number].is_settled = false;
                return false;
            }
        }
        true
    });
    removed += judge.as_mut().map_or(0, |judge| deferred.run(judge));
    (removed, is_complete)
}

/// Reads the keys that a page's entries will be compared with. In one tight loop,
/// their cache misses overlap.
fn preload(round: &Round, index: usize, leaf: IndexPage<'_>) {
    let needed = &round.needed[index];
    let roots = leaf.items().flat_map(Item::tids);
    let places: Vec<_> = roots
        .filter_map(|root| Some((round.find(root.block)?, root.offset)))
        .collect();
    let keys: Vec<_> = places
        .iter()
        .filter_map(|&(page, root)| needed.keys_of(page, root))
        .collect();
    std::hint::black_box(keys.iter().filter_map(|keys| keys.last()).max());
}

/// Judges an entry whose bytes match no needed key. This runs under the lock of
/// the entry's page, so no updater can start reusing it.
fn judge_entry(
    vacuum: &Vacuum<'_>,
    judge: &mut Judge<'_>,
    round: &mut Round,
    index: usize,
    page: usize,
    root: Tid,
    key: Key<'_>,
) -> Verdict {
    let (former, entry) = (&judge.index, judge.index.stored(key));
    let needed = &mut round.needed[index];
    match needed.keys_of(page, root.offset) {
        None => return Verdict::Doubt,
        // Nothing can bear witness that a version has no entry.
        Some([]) if former.facts.code > Code::Zoned => return Verdict::Doubt,
        Some(_) => {}
    }
    // Equal keys can differ in bytes, if only by how they were compressed.
    let scratch = Scratch::enter();
    if needed.meet(page, root.offset, |needed| {
        former.same_key(&former.stored(needed), &entry, &scratch)
    }) {
        return Verdict::Needed;
    }
    // Unsteady code may compute the key of a stale entry, so no witness will do.
    if former.facts.code > Code::Zoned || !needed.is_witnessed(page, root.offset) {
        return Verdict::Unwitnessed;
    }
    let pinned = Pinned::read(vacuum.table, root.block, vacuum.strategy);
    if vacuum.is_unpromoted(round.pages[page].lsn, pinned.share().page().lsn()) {
        return Verdict::Stale;
    }
    match judge.examine(&pinned, root, &entry, Setting::BulkDelete) {
        Some(_) => Verdict::Stale,
        None => Verdict::Doubt,
    }
}
