//! BRIN. A summary that is too wide is lossy, not wrong, so nothing in it goes stale.

mod check;
mod server;

use crate::index::{Kind, RowEntries, Upkeep, Write, Written};
use crate::pg::compat::update_indexes;
use crate::pg::{Row, Values};
use crate::testing;
use crate::untrusted::Contents;

pub const KIND: Kind = Kind {
    upkeep: Upkeep::Summaries(&Brin),
    check: Some(|index| Contents::Summaries(Box::new(check::Reader::new(index.rel)))),
    ..Kind::OPAQUE
};

struct Brin;

impl Write for Brin {
    fn write(&self, row: RowEntries<'_>, entry: &Values<'_>, _: Row<'_>) -> Written {
        if update_indexes::SUMMARIZING.is_some() {
            return Written::LeftToExecutor;
        }
        testing::reach("update_after_probe");
        (row.maker.rel).insert(row.maker.table, entry, row.root, row.scratch);
        Written::Done
    }
}
