//! BRIN. A summary that is too wide is lossy, not wrong, so nothing in it goes stale.

mod check;
mod server;

use crate::index::entry::RowEntries;
use crate::index::facts::OpenIndex;
use crate::index::kind::{Kind, Traits, Upkeep, Written};
use crate::index::refusal::Refusal;
use crate::pg::compat::update_indexes;
use crate::pg::datum::Values;
use crate::pg::row::Row;
use crate::testing;
use crate::vetting::contents::Contents;

pub struct Brin;

impl Kind for Brin {
    fn traits(&self) -> Traits {
        Traits {
            upkeep: Upkeep::Summaries,
            ..Traits::UNKNOWN
        }
    }

    fn prepare(
        &self,
        _: RowEntries<'_>,
        _: Option<&Values<'_>>,
        _: Option<&Values<'_>>,
        _: bool,
    ) -> Result<(), Refusal> {
        Ok(())
    }

    fn write(&self, row: RowEntries<'_>, entry: &Values<'_>, _: Row<'_>) -> Written {
        if update_indexes::SUMMARIZING.is_some() {
            return Written::LeftToExecutor;
        }
        testing::reach("update_after_probe");
        row.maker
            .rel
            .insert(row.maker.table, entry, row.root, row.scratch);
        Written::Done
    }

    fn contents<'a>(&self, index: OpenIndex<'a>) -> Option<Contents<'a>> {
        Some(Contents::Summaries(Box::new(check::Reader::new(index.rel))))
    }
}
