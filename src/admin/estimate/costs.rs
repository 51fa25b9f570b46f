//! From the writes that were seen to their cost on heap and on warm.

use super::bytes::COMMIT;
use super::effect::{Load, Path};
use super::fit::Fit;
use super::sample::Writes;
use crate::admin::server::File;
use pgrx::pg_sys::Oid;
use std::collections::{HashMap, HashSet};
use warm_format::Xid;

/// Fewer updates say too little.
pub const ENOUGH: usize = 30;
/// By so much heap's WAL must exceed warm's. It lies halfway
/// between a gain that is not worth having, 1.1, and one that is, 1.25.
const WORTHWHILE: f64 = 1.175;

/// Sums over the updates of one table, or of all its partitions.
#[derive(Default)]
pub struct Costs {
    pub updates: usize,
    pub cheap: f64,
    pub heap: Load,
    pub warm: Load,
    /// The WAL of their commits, which is in neither of those.
    commits: f64,
    blocked: HashMap<Oid, usize>,
    /// Those of the tables that are yet to be adopted, with their indexes and TOAST tables.
    pub files: Vec<File>,
}

impl Costs {
    pub fn per_update(&self, sum: f64) -> Option<f64> {
        (self.updates > 0).then(|| (100.0 * sum / self.updates as f64).round() / 100.0)
    }

    /// The worst comes first.
    pub fn blockers(&self) -> Vec<Oid> {
        let mut indexes = Vec::from_iter(self.blocked.keys().copied());
        indexes.sort_by_key(|index| (usize::MAX - self.blocked[index], index.to_u32()));
        indexes
    }

    pub fn wal_ratio(&self) -> f64 {
        (self.heap.bytes + self.commits) / (self.warm.bytes + self.commits)
    }

    /// The share of the WAL for the table's own files that would go.
    pub fn saving(&self) -> f64 {
        (1.0 - self.warm.bytes / self.heap.bytes).max(0.0)
    }

    pub fn verdict(&self) -> &'static str {
        match self.wal_ratio() >= WORTHWHILE {
            _ if self.updates < ENOUGH => "too few updates",
            true => "adopt",
            false => "no gain",
        }
    }
}

/// Sums over the updates that take one path if they fit.
#[derive(Clone, Copy, Default)]
struct Sums {
    updates: f64,
    all: Load,
    changed: Load,
    row: [f64; 2],
}

impl Sums {
    /// If that share of them stays on its page, and they are then cheap or not.
    fn cost(self, stays: f64, is_cheap: bool) -> Load {
        let mix = |staying: f64, moving: f64| stays * staying + (1.0 - stays) * moving;
        let staying = if is_cheap { self.changed } else { self.all };
        Load {
            writes: mix(staying.writes, self.all.writes),
            bytes: mix(staying.bytes + self.row[0], self.all.bytes + self.row[1]),
        }
    }
}

/// What was seen of one table under one snapshot.
pub struct Observed {
    by_path: [Sums; 4],
    blockers: Vec<Oid>,
    /// The WAL for new rows, rows' images and external values, on heap and on warm.
    rest: [f64; 2],
    inserts: usize,
    transactions: HashSet<Xid>,
    pub fit: Fit,
}

impl Observed {
    pub fn new(fit: Fit) -> Self {
        Self {
            by_path: Default::default(),
            blockers: Vec::new(),
            rest: [0.0; 2],
            inserts: 0,
            transactions: HashSet::new(),
            fit,
        }
    }

    pub fn add(&mut self, page: &Writes) {
        self.fit.add(page);
        let inserted: f64 = page.inserts.iter().sum();
        self.rest = self.rest.map(|bytes| bytes + inserted);
        self.inserts += page.inserts.len();
        for update in &page.updates {
            let (effect, sums) = (
                &update.effect,
                &mut self.by_path[update.effect.path as usize],
            );
            sums.updates += 1.0;
            sums.all += effect.all;
            sums.changed += effect.changed;
            let image = if update.is_first { update.size } else { 0 };
            for at in 0..2 {
                sums.row[at] += effect.row[at];
                self.rest[at] += image as f64 + effect.toast[at];
            }
            self.blockers.extend(&effect.blockers);
            self.transactions.insert(update.by);
        }
    }

    pub fn add_to(self, costs: &mut Costs) {
        let updates: f64 = self.by_path.iter().map(|sums| sums.updates).sum();
        costs.heap.bytes += self.rest[0];
        costs.warm.bytes += self.rest[1];
        if updates == 0.0 {
            return;
        }
        costs.updates += updates as usize;
        costs.commits += COMMIT * self.transactions.len() as f64;
        (self.blockers.iter()).for_each(|&index| *costs.blocked.entry(index).or_default() += 1);
        let (on_heap, on_warm) = (self.fit.on_heap(), self.fit.on_warm());
        // Rows are young where each is updated only a few times.
        let are_young = 10.0 * self.inserts as f64 >= updates;
        let paths = [Path::Hot, Path::Warm, Path::Pending, Path::Ordinary];
        for (path, sums) in paths.into_iter().zip(self.by_path) {
            let is_cheap = path != Path::Ordinary && !(path == Path::Pending && are_young);
            let [on_heap, on_warm] = match path {
                Path::Hot => self.fit.of_hot(sums.updates, on_warm),
                _ if is_cheap => [on_heap.min(on_warm), on_warm],
                _ => [on_heap; 2],
            };
            costs.cheap += f64::from(is_cheap) * on_warm * sums.updates;
            costs.heap += sums.cost(on_heap, path == Path::Hot);
            costs.warm += sums.cost(on_warm, is_cheap);
        }
    }
}
