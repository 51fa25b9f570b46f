//! From the writes that were seen to their cost on heap and on warm.

use super::fit::Fit;
use super::sample::Writes;
use pgrx::pg_sys::Oid;
use std::collections::HashMap;

/// Fewer updates say too little.
pub const ENOUGH: usize = 30;
/// What it costs to remove a stale entry, and to write a row, in index writes.
const STALE_COST: f64 = 0.7;
const ROW_COST: f64 = 1.0;
/// By so much heap's work must exceed warm's.
const WORTHWHILE: f64 = 1.15;

/// Sums over the updates of all tables.
#[derive(Default)]
pub struct Costs {
    pub updates: usize,
    pub cheap: f64,
    pub heap_writes: f64,
    pub warm_writes: f64,
    stale: f64,
    /// The work that is the same on both, in index writes.
    common: f64,
    blocked: HashMap<Oid, usize>,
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

    pub fn verdict(&self) -> &'static str {
        let warm = self.common + self.warm_writes + STALE_COST * self.stale;
        match self.common + self.heap_writes >= WORTHWHILE * warm {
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
    all: f64,
    changed: f64,
    stale: f64,
}

/// What was seen of one table.
pub struct Observed {
    by_path: [Sums; 3],
    blockers: HashMap<Oid, usize>,
    common: f64,
    fit: Fit,
}

impl Observed {
    pub fn new(fit: Fit) -> Self {
        Self {
            by_path: Default::default(),
            blockers: HashMap::new(),
            common: 0.0,
            fit,
        }
    }

    pub fn add(&mut self, page: &Writes) {
        self.fit.add(page);
        for effect in page.updates.iter().map(|update| &update.effect) {
            let sums = &mut self.by_path[effect.path as usize];
            sums.updates += 1.0;
            sums.all += effect.all as f64;
            sums.changed += effect.changed as f64;
            sums.stale += effect.stale as f64;
            for &index in &effect.blockers {
                *self.blockers.entry(index).or_default() += 1;
            }
        }
        let rows = page.updates.len() + page.inserts.len();
        self.common += ROW_COST * rows as f64 + page.inserts.iter().sum::<usize>() as f64;
    }

    pub fn add_to(self, costs: &mut Costs) {
        let [hot, warm, ordinary] = self.by_path;
        let updates = hot.updates + warm.updates + ordinary.updates;
        costs.common += self.common;
        if updates == 0.0 {
            return;
        }
        let fit = self.fit.on_warm();
        let [heap_hot, warm_hot] = self.fit.of_hot(hot.updates, fit);
        let writes = |sums: Sums, fit: f64| fit * sums.changed + (1.0 - fit) * sums.all;
        costs.updates += updates as usize;
        costs.cheap += warm_hot * hot.updates + fit * warm.updates;
        costs.heap_writes += writes(hot, heap_hot) + warm.all + ordinary.all;
        costs.warm_writes += writes(hot, warm_hot) + writes(warm, fit) + ordinary.all;
        costs.stale += fit * warm.stale;
        costs.blocked.extend(self.blockers);
    }
}
