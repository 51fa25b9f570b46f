//! The pass over one index, which deletes dead and stale entries together.
//!
//! A second pass takes the entries that came before their witness, and those of contested chains.

use super::needed::Match;
use super::prints::{Member, Printer};
use super::round::Round;
use super::work::Target;
use crate::index::kind::Scanned;
use crate::index::stale::HeldLocks;
use crate::pg::buffer::Pinned;
use crate::pg::memory::Scratch;
use crate::pg::vacuum::{IndexStats, Vacuum};
use crate::signals::Recorded;
use crate::testing;
use warm_format::Tid;
use warm_format::index_page::Key;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Needed,
    Stale,
    /// The entry stays, and so must the note.
    Doubt,
    /// The same, and a second look would be wasted: an update has just written it.
    Fresh,
    /// The second pass will know more.
    Later,
}

struct Sweep<'s> {
    vacuum: &'s Vacuum<'s>,
    round: &'s mut Round,
    /// The index's place among the round's.
    at: usize,
    spare_bytes: usize,
    is_first_pass: bool,
    needs_second_pass: bool,
    removed: usize,
}

/// Vacuums target number `at`, and returns how many stale entries went.
pub fn sweep(
    vacuum: &Vacuum<'_>,
    target: &mut Target<'_>,
    at: usize,
    round: &mut Round,
    spare_bytes: usize,
) -> usize {
    let mut sweep = Sweep {
        vacuum,
        round,
        at,
        spare_bytes,
        is_first_pass: true,
        needs_second_pass: false,
        removed: 0,
    };
    sweep.pass(target);
    if let Some(printer) = target
        .printer
        .as_mut()
        .filter(|_| sweep.round.needed[at].has_contest && !testing::is_disabled("contest"))
    {
        sweep.settle_contests(printer);
    }
    if sweep.needs_second_pass {
        testing::reach("vacuum_between_passes");
        sweep.is_first_pass = false;
        sweep.pass(target);
    }
    sweep.removed
}

impl Sweep<'_> {
    fn pass(
        &mut self,
        Target {
            index,
            printer,
            stats,
            ..
        }: &mut Target<'_>,
    ) {
        let (vacuum, kind) = (self.vacuum, index.facts.kind.stale());
        // An expression can't be evaluated under the leaf's lock. Entries of rows that
        // keep changing get their turn afterwards, or they would never go.
        let mut deferred = kind.and_then(|kind| kind.purge());
        // Our later rounds have dead pointers that are newer than the first.
        if kind.is_none() {
            *stats = IndexStats::NONE;
        }
        let read_page = kind.map(|kind| kind.page_reader());
        vacuum.bulk_delete(index.rel, stats, read_page, |mut candidate| {
            let root = candidate.tid;
            let Some(number) = self.round.find(root.block) else {
                return false;
            };
            let page = &self.round.pages[number];
            if self.round.is_dead(page, root.offset) {
                return true;
            }
            if !page.note.meets(index.facts.mask) || testing::is_disabled("sweep") {
                return false;
            }
            // Any other root is a new row. Its first entry is needed, and a second
            // comes with a link, which keeps the note.
            let Some((rank, printer)) = self.round.rank(page, root.offset).zip(printer.as_mut())
            else {
                return false;
            };
            let verdict = candidate.with_key(|key, leaf| {
                let verdict = self.judge(printer, number, rank, root, key);
                if verdict == Verdict::Doubt
                    && let Some(deferred) = &mut deferred
                    && deferred.bytes() < self.spare_bytes
                {
                    deferred.add(*index, Scanned::Key(key, leaf.block()), root, None);
                }
                verdict
            });
            match verdict.unwrap_or(Verdict::Doubt) {
                Verdict::Needed => {}
                Verdict::Stale => self.removed += 1,
                Verdict::Doubt | Verdict::Fresh => self.round.pages[number].is_settled = false,
                Verdict::Later => self.needs_second_pass = true,
            }
            verdict == Some(Verdict::Stale)
        });
        self.removed += deferred.map_or(0, |mut deferred| deferred.run(*index));
    }

    /// Judges an entry of chain number `rank` on page number `page`. This runs under the lock of
    /// the entry's page, so no updater can start reusing it.
    #[inline]
    fn judge(
        &mut self,
        printer: &mut Printer<'_>,
        page: usize,
        rank: usize,
        root: Tid,
        key: Key<'_>,
    ) -> Verdict {
        let needed = &mut self.round.needed[self.at];
        // Unsteady code may compute the key of a stale entry, so no witness will do.
        let is_steady = printer.examiner.maker.facts.code.is_repeatable;
        match needed.meet(
            needed.slot(page, rank),
            printer.of_key(key),
            self.is_first_pass,
        ) {
            // Whatever its key, a row's only entry is the one that it needs.
            Match::Wanted | Match::LoneStranger => Verdict::Needed,
            Match::Other | Match::NoEntry if is_steady => self.confirm(printer, page, root, key),
            Match::Unwitnessed if self.is_first_pass => Verdict::Later,
            _ => Verdict::Doubt,
        }
    }

    /// An entry that the chain did not need is stale, unless a new link has taken it up.
    fn confirm(&self, printer: &mut Printer<'_>, page: usize, root: Tid, key: Key<'_>) -> Verdict {
        let read = || Pinned::read(self.vacuum.table, root.block, self.vacuum.strategy);
        let (page, examiner) = (&self.round.pages[page], &mut printer.examiner);
        let (links, maker) = (self.round.links, &examiner.maker);
        let name = || maker.name_of(&maker.stored(key), root, &Scratch::enter());
        let recorded = match printer.keeps_values {
            true => links.came_with(page, name),
            false => Recorded::Unknown,
        };
        match recorded {
            Recorded::No => return Verdict::Stale,
            Recorded::Probably => return Verdict::Fresh,
            _ if links.are_none_on(page, || read().share().page().lsn()) => return Verdict::Stale,
            Recorded::Unknown => {}
        }
        let entry = examiner.maker.stored(key);
        match examiner.examine(&read(), root, &entry, HeldLocks::BulkDelete) {
            Some(_) => Verdict::Stale,
            None => Verdict::Doubt,
        }
    }

    /// Reads the contested chains again, in block order, for their whole fingerprints.
    ///
    /// A pass also meets an entry twice when its page is split. On a busy table that is the likely
    /// cause, and the notes are left to the next VACUUM, which is cheaper than a second pass.
    fn settle_contests(&mut self, printer: &mut Printer<'_>) {
        let (vacuum, round) = (self.vacuum, &mut *self.round);
        let (mask, is_quiet) = (printer.examiner.maker.facts.mask, round.links.are_none());
        let mut needed = std::mem::take(&mut round.needed[self.at]);
        let most_bytes = needed.bytes() + self.spare_bytes;
        for number in 0..round.pages.len() {
            let page = &round.pages[number];
            if !page.note.meets(mask) {
                continue;
            }
            let (block, mut pinned, mut is_settled) = (page.block, None, true);
            for (slot, root) in (needed.slot(number, 0)..).zip(round.roots(page)) {
                if !needed.is_contested(slot) {
                    continue;
                }
                if !is_quiet || testing::is_disabled("contest_pass") || needed.bytes() >= most_bytes
                {
                    is_settled = false;
                    break;
                }
                let pinned = pinned.get_or_insert_with(|| vacuum.read(block));
                let mut chain = Vec::new();
                Member::add_chain(&mut chain, vacuum, &pinned.share(), block, root);
                let (keys, is_plain) = printer.of_chain(block, &chain);
                needed.settle_contest(slot, keys);
                is_settled &= is_plain;
                self.needs_second_pass = true;
            }
            round.pages[number].is_settled &= is_settled;
        }
        needed.end_contests();
        round.needed[self.at] = needed;
    }
}
