//! What a round knows of the links made since it began.

use super::Remembered;
use crate::signals::{Claim, EntryName, NewStamps, RecentEntries, Recorded, Signals};
use crate::{Host, Safeguard};

/// What other sessions can do with the table during a VACUUM.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    /// They link and scan, and heed the signals.
    Link,
    /// They heed the signals, and the cheap path is suspended.
    Scan,
    /// Some may be running a library or a server that does not.
    IgnoreSignals,
    /// VACUUM has the table's exclusive lock.
    Nothing,
}

#[derive(Clone, Copy)]
pub struct Links<H> {
    /// Present if there may be scans to warn.
    pub(super) signals: Option<Signals<H>>,
    /// Present if there may be links.
    stamps: Option<NewStamps<H>>,
    recent: Option<RecentEntries>,
}

impl<H: Host> Links<H> {
    /// `None` if nothing can be known: an updater may then take up any entry unnoticed. No buffer
    /// may be locked.
    pub fn from_now(
        others: Others,
        signals: Option<Signals<H>>,
        claim: Option<&Claim<H>>,
    ) -> Option<Self> {
        let stamps = match others {
            Others::Nothing => None,
            Others::Scan if signals.is_some() => None,
            Others::IgnoreSignals if H::keeps(Safeguard::Gate) => return None,
            _ => Some(signals?.stamps().begin_round()),
        };
        let recent = (claim.zip(stamps)).map(|(claim, stamps)| claim.begin_round(stamps));
        Some(Self {
            signals,
            stamps,
            recent,
        })
    }

    /// False if the table is being released.
    pub(super) fn are_possible(&self) -> bool {
        self.stamps.is_some()
    }

    #[inline]
    fn may_be_on(&self, page: &Remembered) -> bool {
        (self.stamps.as_ref()).is_some_and(|stamps| {
            stamps.may_be_on(page.block) || H::is_disabled("unstamped_blocks")
        })
    }

    /// Whether a new link on `page` has come with the entry of this `name`.
    #[inline]
    pub(super) fn came_with(
        &self,
        page: &Remembered,
        name: impl FnOnce() -> EntryName,
    ) -> Recorded {
        match (self.recent, &self.stamps) {
            // Nobody records a new row's entries.
            _ if page.may_lose_root && H::keeps(Safeguard::NewRoots) => Recorded::Unknown,
            (Some(recent), Some(stamps)) if self.may_be_on(page) => recent.has(name(), stamps),
            _ => Recorded::Unknown,
        }
    }

    /// Whether `page` has no new link. Every link moves its `lsn`, which is asked for only if
    /// nothing else can tell.
    #[inline]
    pub(super) fn are_none_on(&self, page: &Remembered, lsn: impl FnOnce() -> u64) -> bool {
        !self.may_be_on(page) || lsn() == page.lsn
    }
}
