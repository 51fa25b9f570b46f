//! The passes over one index, which delete dead and stale entries together.
//!
//! A second pass takes the entries that came before their witness.

use super::needed::Match;
use super::{Index, Round};
use crate::signals::Recorded;
use crate::{Host, Safeguard};
use warm_format::{Mask, Tid};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Needed,
    Stale,
    /// The entry stays, and so must the note.
    Doubt,
    /// The same, and a second look would be wasted: an update has just written it.
    Fresh,
    /// The same: it or an earlier entry only looks like a key's, or a split has shown it twice.
    Contested,
    /// The second pass will know more.
    Later,
}

pub struct Sweep<'s, H, I> {
    round: &'s mut Round<H>,
    /// The index's place among the round's.
    at: usize,
    /// Present if the index can hold stale entries.
    index: Option<&'s mut I>,
    /// The bits of a note that name such an index.
    mask: Mask,
    pub is_first_pass: bool,
    needs_second_pass: bool,
    removed: usize,
}

/// An entry of chain number `rank` on page number `page`, whose key is wanted.
pub struct Entry<'e, H, I> {
    round: &'e mut Round<H>,
    index: &'e mut I,
    at: usize,
    page: usize,
    rank: usize,
    root: Tid,
    is_first_pass: bool,
}

impl<H: Host> Round<H> {
    /// Sweeps index number `at`, and returns how many stale entries went. `pass` asks about each
    /// of its entries.
    pub fn sweep<I: Index>(
        &mut self,
        at: usize,
        index: Option<&mut I>,
        mut pass: impl FnMut(&mut Sweep<'_, H, I>),
    ) -> usize {
        let mut sweep = Sweep {
            round: self,
            at,
            mask: (index.as_ref()).map_or(Mask::EMPTY, |index| index.traits().mask),
            index,
            is_first_pass: true,
            needs_second_pass: false,
            removed: 0,
        };
        pass(&mut sweep);
        if sweep.needs_second_pass {
            sweep.is_first_pass = false;
            pass(&mut sweep);
        }
        sweep.removed
    }
}

impl<H: Host, I: Index> Sweep<'_, H, I> {
    /// Whether an entry for `root` is to be deleted. Where its key matters, `with_key` has it
    /// [judged](Entry::judge) if it can. The entry's page must stay locked until the deletion, so
    /// that no updater can start reusing it.
    #[inline]
    pub fn goes(
        &mut self,
        root: Tid,
        with_key: impl FnOnce(Entry<'_, H, I>) -> Option<Verdict>,
    ) -> bool {
        match self.glance(root) {
            Ok(goes) => goes,
            Err(place) => self.is_stale(root, place, with_key),
        }
    }

    /// The same if the address settles it. Otherwise the number of its page, and its chain's rank.
    #[inline(always)]
    pub fn glance(&self, root: Tid) -> Result<bool, (usize, usize)> {
        let round = &*self.round;
        let Some(number) = round.find(root.block) else {
            return Ok(false);
        };
        let page = &round.pages[number];
        if round.is_dead(page, root.offset) {
            return Ok(true);
        } else if !page.note.meets(self.mask) || !H::keeps(Safeguard::Sweep) {
            return Ok(false);
        }
        // Any other root is sealed, or a new row. The entries that it had are needed, and others
        // come with a link, which keeps the note.
        (round.rank(page, root.offset)).map_or(Ok(false), |rank| Err((number, rank)))
    }

    #[inline]
    fn is_stale(
        &mut self,
        root: Tid,
        (number, rank): (usize, usize),
        with_key: impl FnOnce(Entry<'_, H, I>) -> Option<Verdict>,
    ) -> bool {
        let (round, index) = (
            &mut *self.round,
            self.index.as_deref_mut().expect("a note names it"),
        );
        let (at, page, is_first_pass) = (self.at, number, self.is_first_pass);
        let verdict = with_key(Entry {
            round,
            index,
            at,
            page,
            rank,
            root,
            is_first_pass,
        });
        match verdict.unwrap_or(Verdict::Doubt) {
            Verdict::Needed => {}
            Verdict::Stale => self.removed += 1,
            Verdict::Later => self.needs_second_pass = true,
            _ if H::keeps(Safeguard::Doubt) => self.round.unsettle(number, root.offset),
            _ => {}
        }
        verdict == Some(Verdict::Stale)
    }
}

impl<H: Host, I: Index> Entry<'_, H, I> {
    #[inline]
    pub fn judge(self, key: I::Key<'_>) -> Verdict {
        let (needed, is_first) = (&mut self.round.needed[self.at], self.is_first_pass);
        let slot = needed.slot(self.page, self.rank);
        match needed.meet(slot, self.index.fingerprint(key), is_first) {
            // Whatever its key, a row's only entry is the one that it needs.
            Match::Wanted | Match::OnlyEntry => Verdict::Needed,
            Match::Contested if H::keeps(Safeguard::Contest) => Verdict::Contested,
            Match::Contested => Verdict::Needed,
            // Other code may compute the key of a stale entry, so no witness will do.
            Match::Other | Match::NoEntry if self.index.traits().is_repeatable => self.confirm(key),
            Match::Unwitnessed if is_first => Verdict::Later,
            _ => Verdict::Doubt,
        }
    }

    /// An entry that the chain did not need is stale, unless a new link has taken it up.
    fn confirm(self, key: I::Key<'_>) -> Verdict {
        let (page, index, root) = (&self.round.pages[self.page], self.index, self.root);
        let links = self.round.links.as_ref().expect("it has collected chains");
        // Deduplication can give an entry other bytes at any time, even after it has been a witness.
        let is_other = index.traits().keeps_values || !H::keeps(Safeguard::EqualKeys);
        let recorded = match is_other {
            true => links.came_with(page, || index.name(key, root)),
            false => Recorded::Unknown,
        };
        match recorded {
            Recorded::No => Verdict::Stale,
            Recorded::Probably => Verdict::Fresh,
            _ if is_other && links.are_none_on(page, || index.lsn(root.block)) => Verdict::Stale,
            _ if index.is_proved_stale(key, root) => Verdict::Stale,
            _ => Verdict::Doubt,
        }
    }
}
