//! The end of a round: which notes go.

use super::{Links, Remembered, Round};
use crate::{Host, Safeguard};

/// A round whose indexes have been swept, and whose scans have been warned.
pub struct Freeing<H>(Round<H>);

impl<H: Host> Round<H> {
    /// So far, nothing speaks against it.
    pub fn may_remove_note(&self, page: &Remembered) -> bool {
        self.wants_chains(page.note) && page.is_settled
    }

    /// A scan that began before the sweep may hold a stale entry, in its copy of a leaf or in a
    /// bitmap. If any note may go, this warns all such scans.
    pub fn end(self) -> Freeing<H> {
        if let Some(signals) = self.links.and_then(|links| links.signals)
            && self.pages.iter().any(|page| self.may_remove_note(page))
        {
            signals.warn_scans();
        }
        Freeing(self)
    }
}

impl<H: Host> Freeing<H> {
    pub fn round(&self) -> &Round<H> {
        &self.0
    }

    /// Ask under the page's exclusive lock, and remove the note before unlocking.
    pub fn removes_note(&self, page: &Remembered, lsn: u64) -> bool {
        let is_unlinked = |links: Links<H>| links.are_none_on(page, || lsn);
        self.0.may_remove_note(page)
            && (self.0.links.is_some_and(is_unlinked) || !H::keeps(Safeguard::NewLinks))
    }
}
