//! The rows that `warm_check` returns.

use crate::admin::server;
use crate::admin::server::{Results, cell};
use crate::pg::Rel;
use crate::untrusted::{Damage, Flaw};
use std::cell::Cell;
use warm_format::Tid;

#[derive(Clone, Copy)]
pub enum Invariant {
    /// A table page can be read.
    TablePage,
    /// An index page can be read. Only here is the place one in the index.
    IndexPage,
    /// A row's values in the TOAST table are whole.
    Toast,
    Chain,
    Reachable,
    Once,
    Noted,
}

impl Invariant {
    fn name(self) -> &'static str {
        match self {
            Self::TablePage => "table_page",
            Self::IndexPage => "index_page",
            Self::Toast => "toast",
            Self::Chain => "chain",
            Self::Reachable => "reachable",
            Self::Once => "once",
            Self::Noted => "noted",
        }
    }
}

/// Takes the problems of one table, or of one of its indexes.
#[derive(Clone, Copy)]
pub struct Report<'a> {
    results: &'a Results,
    partition: Option<&'a str>,
    index: Option<Rel<'a>>,
    /// For a TOAST table: whether the server's code can still read it.
    toast_is_safe: Option<&'a Cell<bool>>,
}

impl<'a> Report<'a> {
    pub fn new(results: &'a Results, partition: Option<&'a str>) -> Self {
        Self {
            results,
            partition,
            index: None,
            toast_is_safe: None,
        }
    }

    /// Clears `is_safe` at damage that could make a fetch of a value fail or crash.
    pub fn about_toast_table(self, is_safe: &'a Cell<bool>) -> Self {
        Self {
            toast_is_safe: Some(is_safe),
            ..self
        }
    }

    pub fn about(self, index: Rel<'a>) -> Self {
        Self {
            index: Some(index),
            ..self
        }
    }

    /// No buffer may be locked.
    pub fn at(self, invariant: Invariant, place: Tid, flaw: Flaw) {
        self.damage(invariant, Damage::at(place.block, place.offset, flaw));
    }

    /// No buffer may be locked.
    pub fn damage(self, invariant: Invariant, damage: Damage) {
        if (self.index).is_some_and(|index| !server::is_valid_now(index)) {
            return;
        }
        let mut name = invariant.name();
        if let Some(is_safe) = self.toast_is_safe {
            use Invariant::{Chain, IndexPage, TablePage};
            is_safe.set(is_safe.get() && !matches!(invariant, TablePage | IndexPage | Chain));
            // Nobody must take the place for one in the table itself.
            if !matches!(invariant, IndexPage) {
                name = "toast_table";
            }
        }
        let message = match self.partition {
            Some(name) => format!("in partition {name}: {}", damage.flaw),
            None => damage.flaw.to_owned(),
        };
        self.results.add(|| {
            [
                cell(self.index.map(Rel::oid)),
                cell(i64::from(damage.block)),
                cell(damage.offset.map(i32::from)),
                cell(name),
                cell(message),
            ]
        });
    }
}
