//! The entries that vetted versions should have.

use crate::index::entry::EntryMaker;
use crate::index::facts::OpenIndex;
use crate::pg::datum::Values;
use crate::pg::memory::Scratch;
use crate::pg::row::RowReader;
use crate::vetting::{Flaw, require};
use warm_format::Block;
use warm_format::page::Version;

pub struct Keys<'a> {
    pub index: EntryMaker<'a>,
}

impl<'a> Keys<'a> {
    pub fn new(index: OpenIndex<'a>) -> Self {
        Self {
            index: EntryMaker::new(index),
        }
    }

    /// Shows `look` the entries of a version on a pinned, unlocked page.
    ///
    /// A built-in function's complaint about a value becomes a flaw. An error in
    /// a user's function passes, since it tells more than a flaw could.
    pub fn with_entries<R>(
        &self,
        block: Block,
        version: Version<'_>,
        look: impl FnOnce(&[Values<'_>], &Scratch) -> R,
    ) -> Result<R, Flaw> {
        let mut reader = self
            .index
            .table_facts
            .readers
            .lend(|| RowReader::new(self.index.table));
        let (index, scratch) = (&self.index, Scratch::enter());
        let row = reader.read(
            self.index.table,
            block,
            version,
            &self.index.table_facts.storages,
        );
        require(
            row.fetch_external(&index.facts.columns, &scratch),
            "a value of the row is missing from the TOAST table",
        )?;
        let entries = match index.facts.code.is_built_in {
            false => index.entries(row, &scratch),
            true => index
                .attempt(|| index.entries(row, &scratch))
                .ok_or("the index's expressions fail on the row")?,
        };
        Ok(look(&entries, &scratch))
    }

    /// Whether a version has the key of `entry`, as its operator class sees it.
    pub fn has_key(
        &self,
        block: Block,
        version: Version<'_>,
        entry: &Values<'_>,
    ) -> Result<bool, Flaw> {
        self.with_entries(block, version, |own, scratch| {
            self.index.has_key(own, entry, scratch)
        })
    }
}
