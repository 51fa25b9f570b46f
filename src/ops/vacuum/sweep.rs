//! The pass over one index, which deletes dead and stale entries together.
//!
//! A key that an expression computed is believed only once the pass has met it in
//! the index. The entries that came before their witness take a second pass.

use super::round::Round;
use super::{Target, has_no_new_link};
use crate::catalog::risk::Risk;
use crate::index::kind::Collector;
use crate::index::stale::{Examiner, HeldLocks};
use crate::pg::buffer::Pinned;
use crate::pg::memory::Scratch;
use crate::pg::vacuum::{IndexStats, Vacuum};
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
        index,
        examiner,
        stats,
    } = target;
    let (mut removed, mut is_complete) = (0, true);
    // An expression can't be evaluated under the leaf's lock. Entries of rows that
    // keep changing get their turn afterwards, or they would never go.
    let facts = index.facts;
    let mut deferred = facts.kind.deleter(Collector::Sweep);
    let has_keys = round.notes.meets(facts.mask);

    // Our later rounds have dead pointers that are newer than the first.
    if !facts.traits.resumes_bulk_delete {
        *stats = IndexStats::NONE;
    }
    vacuum.bulk_delete(index.rel, stats, facts.traits.read_page, |mut candidate| {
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
        // comes with a link, which moves the LSN and so keeps the note.
        let is_covered = page.note.meets(facts.mask) && page.roots.contains(root.offset);
        let Some(examiner) = examiner
            .as_mut()
            .filter(|_| is_covered && !testing::is_disabled("sweep"))
        else {
            return false;
        };
        let verdict = candidate.with_key(|key, leaf| {
            let verdict = match judge_entry(vacuum, examiner, round, at, number, root, key) {
                // Whatever its key, a row's only entry is the one that it needs.
                Verdict::Unwitnessed
                    if is_second && round.needed[at].has_lone_stranger(number, root.offset) =>
                {
                    Verdict::Needed
                }
                Verdict::Unwitnessed if is_second => Verdict::Doubt,
                verdict => verdict,
            };
            if matches!(verdict, Verdict::Doubt)
                && let Some(deferred) = &mut deferred
                && deferred.bytes() < spare_bytes
            {
                deferred.add(*index, leaf.block(), key, root, None);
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
    removed += deferred.map_or(0, |mut deferred| deferred.run(*index));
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
    examiner: &mut Examiner<'_>,
    round: &mut Round,
    index: usize,
    page: usize,
    root: Tid,
    key: Key<'_>,
) -> Verdict {
    let (maker, entry) = (&examiner.maker, examiner.maker.stored(key));
    let needed = &mut round.needed[index];
    match needed.keys_of(page, root.offset) {
        None => return Verdict::Doubt,
        // Nothing can bear witness that a version has no entry.
        Some([]) if maker.facts.risk > Risk::Zoned => return Verdict::Doubt,
        Some(_) => {}
    }
    // Equal keys can differ in bytes, if only by how they were compressed.
    let scratch = Scratch::enter();
    if needed.meet(page, root.offset, |needed| {
        maker.same_key(&maker.stored(needed), &entry, &scratch)
    }) {
        return Verdict::Needed;
    }
    // Unsteady code may compute the key of a stale entry, so no witness will do.
    if maker.facts.risk > Risk::Zoned || !needed.is_witnessed(page, root.offset) {
        return Verdict::Unwitnessed;
    }
    let pinned = Pinned::read(vacuum.table, root.block, vacuum.strategy);
    if has_no_new_link(vacuum, round.pages[page].lsn, pinned.share().page().lsn()) {
        return Verdict::Stale;
    }
    match examiner.examine(&pinned, root, &entry, HeldLocks::BulkDelete) {
        Some(_) => Verdict::Stale,
        None => Verdict::Doubt,
    }
}
