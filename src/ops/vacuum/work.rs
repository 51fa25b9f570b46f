//! Our part of a VACUUM: rounds of collecting, sweeping and freeing.

use super::fingerprints::Fingerprinter;
use super::report::Report;
use super::terms::TermSweeper;
use super::{Plan, Round, collect, free, sweep};
use crate::index::{IndexFacts, OpenIndex, TableFacts};
use crate::pg::vacuum::{IndexCleanup, IndexStats, Phase, Progress, Team, Vacuum};
use crate::pg::{Open, lockers_against, notices};
use crate::stats::{self, Counter};
use crate::{signals, testing};
use pgrx::pg_sys;
use warm_format::{Block, Mask};
use warm_protocol::vacuum::{Links, MOST_BYTES, Others};

/// Dead pointers on fewer than one page in so many are, as on heap, not worth
/// reading every index for.
const BYPASS_RATIO: usize = 50;

/// An index to vacuum.
pub struct Target<'a> {
    pub index: OpenIndex<'a>,
    /// Present if the index can hold stale entries.
    pub fingerprinter: Option<Fingerprinter<'a>>,
    /// The same for stale terms.
    pub terms: Option<TermSweeper<'a>>,
    pub stats: IndexStats,
    /// What is left of the estimate of its stale entries with which this VACUUM began.
    unswept: usize,
}

pub struct Work<'a> {
    pub vacuum: &'a Vacuum<'a>,
    pub plan: Plan,
    /// The table's ready indexes, in the order of their oids.
    pub targets: Vec<Target<'a>>,
    pub progress: Progress,
    pub report: &'a mut Report,
    /// The pages before this one are in the census.
    pub counted_to: Block,
    memory_limit: usize,
    /// Some round has left its notes without a sweep.
    is_put_off: bool,
    hook: fn(&IndexFacts),
}

pub fn run(
    vacuum: &Vacuum<'_>,
    facts: &TableFacts,
    plan: Plan,
    hook: fn(&IndexFacts),
    report: &mut Report,
) {
    let table = vacuum.table;
    let ready = facts.indexes.iter().filter(|index| index.is_ready);
    let open: Vec<_> = ready
        .map(|index| (index, Open::index(index.oid, pg_sys::RowExclusiveLock)))
        .collect();
    let targets = open.iter().map(|(index, open)| {
        let index = facts.join(table, open.rel(), index);
        Target {
            index,
            fingerprinter: (index.facts.may_hold_stale_entries())
                .then(|| Fingerprinter::new(vacuum, index)),
            terms: (index
                .facts
                .kind
                .terms()
                .filter(|_| index.facts.may_hold_stale()))
            .map(|kind| TermSweeper::new(vacuum, index, kind)),
            stats: IndexStats::NONE,
            unswept: stats::stale_in(index.facts.oid),
        }
    });
    let mut work = Work {
        vacuum,
        plan,
        targets: targets.collect(),
        progress: Progress::start(table, vacuum.memory_limit()),
        report,
        counted_to: 0,
        memory_limit: match testing::is_mode("short_rounds") {
            true => 4 * 1024,
            false => vacuum.memory_limit().min(MOST_BYTES),
        },
        is_put_off: false,
        hook,
    };
    work.report.is_complete = work.run_rounds();
    if work.report.is_complete {
        work.finish_indexes();
    }
}

impl Work<'_> {
    /// What a round leaves free for the sweep's doubtful entries.
    fn spare_bytes(&self) -> usize {
        self.memory_limit / 16
    }

    /// False if the failsafe stopped it.
    fn run_rounds(&mut self) -> bool {
        let (mut next, pages) = (0, self.report.pages);
        let (others, signals) = (self.plan.others, self.plan.signals);
        // A release, like `INDEX_CLEANUP on`, wants every note gone that can go.
        let is_optional =
            others == Others::Link && self.vacuum.index_cleanup() == IndexCleanup::Auto;
        if is_optional && !testing::is_disabled("look_ahead") {
            let Some(first) = collect::look_ahead(self) else {
                return false;
            };
            next = first;
            if next == pages {
                self.put_off(
                    self.report.census.dead_pointers,
                    self.report.census.noted_pages,
                );
                return true;
            }
        }
        let termed = self.targets.iter().filter(|target| target.terms.is_some());
        let termed = termed.fold(Mask::EMPTY, |all, target| {
            all.union(target.index.facts.mask)
        });
        // Without recent entries the sweep reads table pages, which is cheap if they are cached. But
        // it can't read a row's terms under an index page's lock.
        let records = others == Others::Link
            && (self.plan.is_large || !termed.is_empty())
            && !testing::is_disabled("recent_entries");
        let claim =
            (signals.filter(|_| records)).and_then(|signals| signals::claim(signals, pages));
        let mut first = 0;
        while next < pages {
            self.progress.phase(Phase::ScanningHeap);
            let links = Links::from_now(others, signals, claim.as_ref());
            let mut round = Round::new(self.targets.len(), termed, links);
            let limit = self.memory_limit - self.spare_bytes();
            let Some(reached) = collect::collect(self, &mut round, next..pages, limit) else {
                return false;
            };
            next = reached;
            self.report.bytes = self.report.bytes.max(round.bytes());
            self.progress.scanned(next);
            self.progress.collected(round.dead_pointers, round.bytes());
            let span = next - std::mem::replace(&mut first, next);
            let may_bypass = |pages| self.are_too_few(pages, span);
            let frees_dead = round.dead_pointers > 0 && !may_bypass(round.dead_pages);
            testing::reach("vacuum_after_collect");
            let stale_pages = self.pages_with_removable_entries(&round);
            // Heap would read no index. Nor do we, unless it pays and no cursor can hold us up.
            if !frees_dead
                && (stale_pages == 0
                    || may_bypass(round.dead_pages + stale_pages) && self.may_meet_scans(&round))
            {
                self.put_off(round.dead_pointers, round.noted_pages().count());
                continue;
            }
            if !self.sweep_indexes(&mut round, frees_dead) {
                return false;
            }
            testing::reach("vacuum_after_sweep");
            free::free(self, round, frees_dead);
        }
        true
    }

    fn put_off(&mut self, dead_pointers: usize, notes: usize) {
        self.report.pointers_left += dead_pointers;
        self.report.notes_left += notes;
        self.is_put_off |= notes > 0;
    }

    /// Whether dead pointers on so many `pages` of a round's `all` are left to a later VACUUM.
    fn are_too_few(&self, pages: usize, all: Block) -> bool {
        self.vacuum.index_cleanup() == IndexCleanup::Auto && pages < all as usize / BYPASS_RATIO
    }

    /// Whether a sweep is likely to be due, going by the census of the table's first `blocks`.
    pub fn expects_sweep(&self, blocks: Block) -> bool {
        let census = &self.report.census;
        // The other pages may well have twice as many.
        let rest = 2 * (self.report.pages - blocks) as usize;
        let linked = census.linked + census.linked * rest / blocks.max(1) as usize;
        census.dead_pages > 0 && !self.are_too_few(census.dead_pages, blocks)
            || census.quiet_pages > 0
            || self.pages_with_unneeded_entries(linked) > 0
    }

    /// About how many pages have stale entries that no version needs. On heap they would have
    /// dead pointers.
    fn pages_with_removable_entries(&self, round: &Round) -> usize {
        if round.notes.is_empty() {
            return 0;
        }
        let is_settled = |page: &&_| round.may_remove_note(page);
        let settled = round.noted_pages().filter(is_settled).count();
        settled.max(self.pages_with_unneeded_entries(self.report.census.linked))
    }

    /// The same by the counters, if so many versions are `linked`: pruning leaves no trace of such
    /// entries.
    fn pages_with_unneeded_entries(&self, linked: usize) -> usize {
        let stale = self.targets.iter().map(|target| target.unswept).max();
        (stale.unwrap_or(0).saturating_sub(linked)).min(self.report.census.pruned_pages)
    }

    /// Whether another session is using an index that a note names.
    fn may_meet_scans(&self, round: &Round) -> bool {
        let mut indexes = self.targets.iter().map(|target| target.index);
        indexes.any(|index| {
            round.notes.meets(index.facts.mask)
                && !lockers_against(index.rel, pg_sys::AccessExclusiveLock).is_empty()
        })
    }

    /// Reads every index if dead pointers are to be freed, and otherwise only
    /// those that a note names. False if the failsafe stopped it.
    fn sweep_indexes(&mut self, round: &mut Round, frees_dead: bool) -> bool {
        self.progress.phase(Phase::VacuumingIndexes);
        let (vacuum, total) = (self.vacuum, self.targets.len());
        let is_named = |&at: &usize| round.notes.meets(self.targets[at].index.facts.mask);
        let named: Vec<_> = (0..total).filter(is_named).collect();
        let due = Vec::from_iter((0..total).filter(|at| frees_dead || is_named(at)));
        if !(frees_dead && !vacuum.failsafe_is_due() && self.sweep_in_parallel(round, &named)) {
            for &at in &due {
                if vacuum.failsafe_is_due() {
                    return false;
                }
                self.progress.indexes(at, total);
                self.sweep(round, at, frees_dead);
            }
        }
        self.report.index_scans += due.len();
        self.report.rounds += usize::from(!due.is_empty());
        self.progress.rounds(self.report.rounds);
        true
    }

    fn sweep(&mut self, round: &mut Round, at: usize, frees_dead: bool) {
        let (spare, target) = (self.spare_bytes(), &mut self.targets[at]);
        notices::tell(|| format!("cleaning index \"{}\"", target.index.rel));
        let (mut removed, mut is_done) = (0, false);
        if let Some(terms) = &mut target.terms {
            let room = self.memory_limit.saturating_sub(round.bytes()).max(spare);
            let swept = round.sweep_terms(terms, room);
            is_done = swept.map_or(!frees_dead, |_| !terms.has_emptied.take());
            removed = swept.unwrap_or(0);
        }
        if !is_done {
            removed += sweep::sweep(self.vacuum, target, at, round, spare);
        }
        let (counters, known) = (&target.index.facts.counters, removed.min(target.unswept));
        counters.add(Counter::Removed, removed);
        counters.subtract(Counter::Stale, known);
        target.unswept -= known;
        self.report.stale_removed += removed;
    }

    /// Sweeps the `named` indexes while workers take the others. False if it has done nothing.
    fn sweep_in_parallel(&mut self, round: &mut Round, named: &[usize]) -> bool {
        let indexes: Vec<_> = self.targets.iter().map(|target| target.index).collect();
        // A user's code is tried in a subtransaction, which parallel mode forbids.
        if named.len() == indexes.len()
            || testing::is_disabled("parallel_vacuum")
            || named.iter().any(|&at| !indexes[at].facts.code.is_built_in)
        {
            return false;
        }
        named.iter().for_each(|&at| (self.hook)(indexes[at].facts));
        let rels: Vec<_> = indexes.iter().map(|index| index.rel).collect();
        let spare = (self.memory_limit - self.spare_bytes()).saturating_sub(round.bytes());
        let dead = (round.dead_pages, round.dead_pointers);
        let Some(mut team) = Team::new(self.vacuum, &rels, dead, spare) else {
            return false;
        };
        for page in round.pages.iter().filter(|page| page.has_dead()) {
            team.add_dead(page.block, &Vec::from_iter(round.dead(page)));
        }
        self.progress.indexes(0, rels.len());
        let results = team.run(named, |at| {
            testing::reach("vacuum_beside_workers");
            self.sweep(round, at, true);
        });
        for (target, result) in self.targets.iter_mut().zip(results) {
            if let Some(stats) = result {
                target.stats = stats;
            }
        }
        true
    }

    /// Lets each index tidy up.
    fn finish_indexes(&mut self) {
        self.progress.phase(Phase::CleaningUpIndexes);
        let total = self.targets.len();
        for (at, target) in self.targets.drain(..).enumerate() {
            let (index, stats) = (target.index, target.stats);
            self.progress.indexes(at, total);
            // No more can have stayed than old versions did. The rest went with deleted rows.
            if self.plan.others != Others::IgnoreSignals && !self.is_put_off {
                let gone = target.unswept.saturating_sub(self.report.census.linked);
                index.facts.counters.subtract(Counter::Stale, gone);
            }
            if let Some(size) = self.vacuum.finish_index(index.rel, stats) {
                self.report.indexes.push((index.rel.to_string(), size));
            }
        }
    }
}
