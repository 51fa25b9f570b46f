//! The end of a round: which notes go, and which rows are sealed under those that stay.

use super::{Links, Remembered, Round};
use crate::seal::Head;
use crate::signals::{EntryName, Recorded};
use crate::{Host, Safeguard};
use warm_format::Offset;

/// A round whose indexes have been swept, and whose scans have been warned.
pub struct Freeing<H>(Round<H>);

impl<H: Host> Round<H> {
    /// So far, nothing speaks against it.
    pub fn may_remove_note(&self, page: &Remembered) -> bool {
        self.wants_chains(page.note) && page.is_settled
    }

    /// Whether some of the page's chains may be fit for a seal, and that is worth writing the page.
    pub fn may_seal(&self, page: &Remembered) -> bool {
        page.note.meets(self.costly)
            && self.settled(page).iter().any(|&word| word != 0)
            && !H::is_disabled("new_seals")
    }

    /// A scan that began before the sweep may hold a stale entry, in its copy of a leaf or in a
    /// bitmap. If any note may go or any seal come, this warns all such scans.
    pub fn end(self) -> Freeing<H> {
        let seals = |page| self.may_seal(page) && H::keeps(Safeguard::SealWarning);
        if let Some(signals) = self.links.and_then(|links| links.signals)
            && self
                .pages
                .iter()
                .any(|page| self.may_remove_note(page) || seals(page))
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

    /// Whether a page is worth reading for its note or its seals.
    pub fn is_due(&self, page: &Remembered) -> bool {
        let is_linked = |links: Links<H>| {
            links.came_with(page, || EntryName::of_link(page.block)) == Recorded::Probably
        };
        self.0.may_seal(page)
            || self.0.may_remove_note(page) && !self.0.links.is_some_and(is_linked)
    }

    /// Ask under the page's exclusive lock, and remove the note before unlocking.
    pub fn removes_note(&self, page: &Remembered, lsn: u64) -> bool {
        let is_unlinked = |links: Links<H>| links.are_none_on(page, || lsn);
        self.0.may_remove_note(page)
            && (self.0.links.is_some_and(is_unlinked) || !H::keeps(Safeguard::NewLinks))
    }

    /// The same for sealing the first version at `root`, if the note stays. One that `is_old` had
    /// committed before the round. If it is untouched too, the chain has had no link since, for
    /// nothing is frozen during a round.
    pub fn seals(&self, page: &Remembered, root: Offset, head: Head, is_old: bool) -> bool {
        (self.0.is_settled(page, root) || !H::keeps(Safeguard::SealSwept))
            && (is_old || !H::keeps(Safeguard::SealAge))
            && head.may_be_sealed::<H>()
            && self.0.may_seal(page)
    }
}
