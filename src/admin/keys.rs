//! The entries that verified versions should have.

use crate::index::EntryMaker;
use crate::pg::{Scratch, Values};
use crate::untrusted::{Flaw, require};
use warm_format::{Block, Version};

impl EntryMaker<'_> {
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
        let (mut reader, scratch) = (self.table_facts.reader(self.table), Scratch::enter());
        let row = reader.read(block, version);
        let is_whole = row.fetch_external(&self.facts.columns, &scratch);
        require(
            is_whole,
            "a value of the row is missing from the TOAST table",
        )?;
        let form = || self.entries(row, &scratch);
        let entries = match self.facts.code.is_built_in {
            false => form(),
            true => (self.attempt(false, form)).ok_or("the index's expressions fail on the row")?,
        };
        Ok(look(&entries, &scratch))
    }

    /// Whether a version is seen to lack the key of `entry`, as its operator class sees it.
    pub fn lacks_key(&self, block: Block, version: Version<'_>, entry: &Values<'_>) -> bool {
        let has_key = |own: &[Values<'_>], scratch: &_| self.has_key(own, entry, scratch);
        self.with_entries(block, version, has_key) == Ok(false)
    }
}
