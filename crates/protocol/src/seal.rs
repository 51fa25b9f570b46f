//! Which versions are sealed, so that scans and VACUUM can believe their entries on a noted page.
//!
//! That a version looks untouched proves nothing: a rollback may have left it a stale entry, and
//! freezing have removed the trace. So a seal is given only when there is known to be none. Heap
//! breaks it with the version's next update, before that adds any entry.

use crate::{Host, Safeguard};

/// The first version of a chain, on a page that is locked exclusively.
#[derive(Clone, Copy, Hash)]
pub struct Head {
    /// It has no `xmax`, and so ends its chain too.
    pub is_untouched: bool,
    /// An update has made it, and may not have committed.
    pub may_be_linked: bool,
}

/// Whether a link may seal the page's other rows: no stale entry leads to a page without a note.
#[inline]
pub fn comes_with_note<H: Host>(had_note: bool) -> bool {
    !had_note || !H::keeps(Safeguard::SealFirstNote)
}

impl Head {
    /// Given that its root has no stale entry. One that is yet to be linked will get another root.
    #[inline]
    pub fn may_be_sealed<H: Host>(self) -> bool {
        self.is_untouched && !(self.may_be_linked && H::keeps(Safeguard::SealCommitted))
    }
}

impl From<warm_format::Version<'_>> for Head {
    #[inline]
    fn from(version: warm_format::Version<'_>) -> Self {
        Self {
            is_untouched: version.is_untouched(),
            may_be_linked: version.comes_from_update() && !version.is_hinted_committed(),
        }
    }
}
