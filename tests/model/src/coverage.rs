//! Evidence that the histories reached what they are meant to test.

use std::collections::{BTreeMap, BTreeSet};

use crate::server::{Checked, Connection};

#[derive(Debug, Default)]
pub struct Coverage {
    /// The columns of `warm_stat_tables`, and two for the GIN indexes, summed over the cases.
    pub counters: BTreeMap<String, u64>,
    /// The errors that were compared, each by its constraint, or else by its SQLSTATE.
    pub refusals: BTreeSet<String>,
    /// The kinds of DDL that ran or failed, and other things that no counter shows.
    pub events: BTreeSet<String>,
    /// The lines of the plans that read the warm twin.
    plans: BTreeSet<String>,
}

impl Coverage {
    pub fn add_counters(&mut self, connection: &mut Connection) -> Checked {
        let rows = connection.read(
            "SELECT key, value FROM warm_stat_tables s, json_each_text(to_json(s))
             WHERE relid = 'warm_twin.t'::regclass AND key ~ '^n_'
             UNION ALL
             SELECT 'gin ' || key, value FROM warm_stat_indexes s, json_each_text(to_json(s))
             WHERE indexrelid::regclass::text ~ '^warm_twin.gin_' AND key IN ('n_writes', 'n_stale_removed')",
        )?;
        for row in rows {
            let (name, count) = row.split_once('|').expect("two columns were selected");
            let count: u64 = count.parse().map_err(|_| format!("not a count: {row}"))?;
            *self.counters.entry(name.into()).or_default() += count;
        }
        Ok(())
    }

    pub fn count(&self, counter: &str) -> u64 {
        self.counters.get(counter).copied().unwrap_or(0)
    }

    pub fn saw(&self, kind: &str, event: &str) -> bool {
        self.events.contains(&format!("{kind}: {event}"))
    }

    pub fn add_plan(&mut self, lines: Vec<String>) {
        self.plans.extend(
            lines
                .into_iter()
                .filter(|line| line.contains("Scan") || !line.contains(':')),
        );
    }

    pub fn planned(&self, text: &str) -> bool {
        self.plans.iter().any(|line| line.contains(text))
    }
}
