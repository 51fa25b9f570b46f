//! The keys that a round's chains need in one index, at three bytes for a chain.
//!
//! Nearly every chain needs one key, and keeps 21 bits of its fingerprint. An entry that differs
//! in those is not that key's. If only one entry matches it is, since the index has one for the
//! key. If two match, the chain is *contested* until its whole fingerprint is listed.

use crate::{Growing, Memory};

/// How many of a fingerprint's highest bits a chain keeps.
pub const SHORT_BITS: u32 = 21;

/// A key that some version has.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub fingerprint: u64,
    /// The sweep must meet it before it believes that other keys are not needed.
    pub is_awaited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unknown,
    NoEntry,
    /// One key, which no entry has matched yet, and which is not awaited.
    Unmet,
    /// The same if it is awaited, with no other entry so far, or one, or several.
    Awaited,
    OtherKey,
    OtherKeys,
    Met,
    /// Its keys are in the list. Until they are, it is contested.
    Listed,
}

#[derive(Clone, Copy)]
struct Slot([u8; 3]);

impl Slot {
    #[inline]
    fn new(state: State, fingerprint: u64) -> Self {
        let [a, b, c, _] = (Self::shorten(fingerprint) << 3 | state as u32).to_le_bytes();
        Self([a, b, c])
    }

    #[inline]
    fn shorten(fingerprint: u64) -> u32 {
        (fingerprint >> (64 - SHORT_BITS)) as u32
    }

    #[inline]
    fn matches(self, fingerprint: u64) -> bool {
        let [a, b, c] = self.0;
        u32::from_le_bytes([a, b, c, 0]) >> 3 == Self::shorten(fingerprint)
    }

    #[inline]
    fn state(self) -> State {
        use State::*;
        [
            Unknown, NoEntry, Unmet, Awaited, OtherKey, OtherKeys, Met, Listed,
        ][usize::from(self.0[0] & 7)]
    }

    #[inline]
    fn set(&mut self, state: State) {
        self.0[0] = self.0[0] & !7 | state as u8;
    }
}

/// What a chain's keys say of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    /// It is the entry of a key, or a contest is yet to show that it is not.
    Wanted,
    /// The chain's keys are not known.
    Unknown,
    /// No version has an entry.
    NoEntry,
    /// It has none of the keys, and the awaited ones have been met.
    Other,
    /// It has none of them, but some witness is missing.
    Unwitnessed,
    /// The same, and the first pass met no other entry of a chain that needs one.
    OnlyEntry,
}

pub struct Needed<M> {
    /// For each remembered page, the slot of its first chain.
    first_slot: Growing<u32, M>,
    slots: Growing<Slot, M>,
    /// In the order of their slots, up to `sorted`. The rest are on their way in.
    list: Growing<(u32, Wanted), M>,
    sorted: usize,
    /// Some chain is contested.
    pub has_contest: bool,
}

impl<M: Memory> Needed<M> {
    pub fn new() -> Self {
        Self {
            first_slot: Growing::new(),
            slots: Growing::new(),
            list: Growing::new(),
            sorted: 0,
            has_contest: false,
        }
    }

    /// Begins page number `page` of the round. Each of its chains must follow.
    pub fn begin_page(&mut self, page: usize) {
        self.first_slot.pad(page + 1, self.slots.len() as u32);
    }

    /// The slot of a page's chain number `rank`.
    #[inline]
    pub fn slot(&self, page: usize, rank: usize) -> usize {
        self.first_slot[page] as usize + rank
    }

    /// Adds a chain with these different keys.
    #[inline]
    pub fn push(&mut self, keys: Option<&[Wanted]>, may_shorten: bool) {
        let slot = match keys.filter(|_| may_shorten) {
            Some(&[key]) if key.is_awaited => Slot::new(State::Awaited, key.fingerprint),
            Some(&[key]) => Slot::new(State::Unmet, key.fingerprint),
            _ => self.add_to_list(self.slots.len(), keys),
        };
        self.slots.push(slot);
        self.sorted = self.list.len();
    }

    fn add_to_list(&mut self, slot: usize, keys: Option<&[Wanted]>) -> Slot {
        self.list
            .extend(keys.into_iter().flatten().map(|&key| (slot as u32, key)));
        let state = match keys {
            None => State::Unknown,
            Some([]) => State::NoEntry,
            Some(_) => State::Listed,
        };
        Slot::new(state, 0)
    }

    #[inline]
    fn listed(&mut self, slot: usize) -> &mut [(u32, Wanted)] {
        let list = &mut self.list[..self.sorted];
        let from = list.partition_point(|&(own, _)| (own as usize) < slot);
        let count = list[from..]
            .iter()
            .take_while(|&&(own, _)| own as usize == slot)
            .count();
        &mut list[from..from + count]
    }

    /// Compares an entry with a chain's keys. The first pass also counts it.
    #[inline]
    pub fn meet(&mut self, slot: usize, fingerprint: u64, is_first_pass: bool) -> Match {
        let own = &mut self.slots[slot];
        let (found, next) = match (own.state(), own.matches(fingerprint)) {
            (State::Unknown, _) => return Match::Unknown,
            (State::NoEntry, _) => return Match::NoEntry,
            (State::Listed, is_match) => return self.meet_listed(slot, fingerprint, is_match),
            (State::Met, true) => (Match::Wanted, State::Listed),
            (_, true) => (Match::Wanted, State::Met),
            (State::Unmet | State::Met, false) => return Match::Other,
            (State::Awaited, false) => (Match::Unwitnessed, State::OtherKey),
            (State::OtherKey, false) if !is_first_pass => return Match::OnlyEntry,
            (State::OtherKey | State::OtherKeys, false) => (Match::Unwitnessed, State::OtherKeys),
        };
        if is_first_pass {
            own.set(next);
            self.has_contest |= next == State::Listed;
        }
        found
    }

    #[inline]
    fn meet_listed(&mut self, slot: usize, fingerprint: u64, matches_slot: bool) -> Match {
        let keys = self.listed(slot);
        if keys.is_empty() {
            return if matches_slot {
                Match::Wanted
            } else {
                Match::Other
            };
        }
        if let Some((_, key)) = keys
            .iter_mut()
            .find(|(_, key)| key.fingerprint == fingerprint)
        {
            key.is_awaited = false;
            Match::Wanted
        } else if keys.iter().any(|(_, key)| key.is_awaited) {
            Match::Unwitnessed
        } else {
            Match::Other
        }
    }

    pub fn is_contested(&mut self, slot: usize) -> bool {
        self.slots[slot].state() == State::Listed && self.listed(slot).is_empty()
    }

    /// Gives a contested chain its keys in full, which count after [`Self::end_contests`]. It has
    /// had its witness.
    pub fn settle_contest(&mut self, slot: usize, keys: Option<&[Wanted]>) {
        let first = self.list.len();
        self.slots[slot] = self.add_to_list(slot, keys);
        self.list[first..]
            .iter_mut()
            .for_each(|(_, key)| key.is_awaited = false);
    }

    pub fn end_contests(&mut self) {
        self.list.sort_unstable_by_key(|&(slot, _)| slot);
        (self.sorted, self.has_contest) = (self.list.len(), false);
    }

    pub fn bytes(&self) -> usize {
        self.first_slot.bytes() + self.slots.bytes() + self.list.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::Match::*;
    use super::{Needed, Wanted as Key};

    const A: u64 = 1 << 60;
    /// Differs from `A` only in the bits that a slot drops.
    const LIKE_A: u64 = A + 1;
    const B: u64 = 2 << 60;
    const C: u64 = 3 << 60;

    fn keys(fingerprints: &[u64], is_awaited: bool) -> Vec<Key> {
        Vec::from_iter(fingerprints.iter().map(|&fingerprint| Key {
            fingerprint,
            is_awaited,
        }))
    }

    fn chains(all: &[&[u64]], is_awaited: bool) -> Needed<()> {
        let mut needed = Needed::new();
        all.iter()
            .for_each(|fingerprints| needed.push(Some(&keys(fingerprints, is_awaited)), true));
        needed
    }

    #[test]
    fn each_chain_has_its_own_keys_or_is_unknown() {
        let mut needed = chains(&[&[A, B], &[], &[B], &[B, C]], false);
        needed.push(None, true);
        let found = [0, 1, 2, 3, 4].map(|slot| needed.meet(slot, A, true));
        assert_eq!(found, [Wanted, NoEntry, Other, Other, Unknown]);
        assert_eq!(needed.meet(0, LIKE_A, true), Other);
        assert!(!needed.has_contest);
    }

    #[test]
    fn a_second_match_is_a_contest_that_the_whole_fingerprint_settles() {
        let mut needed = chains(&[&[A], &[A], &[B, C]], false);
        let found = [LIKE_A, A, B].map(|fingerprint| needed.meet(0, fingerprint, true));
        assert_eq!(found, [Wanted, Wanted, Other]);
        needed.meet(1, A, true);
        assert_eq!(
            [0, 1, 2].map(|slot| needed.is_contested(slot)),
            [true, false, false]
        );
        needed.settle_contest(0, Some(&keys(&[A], true)));
        needed.end_contests();
        assert_eq!(
            [LIKE_A, A].map(|fingerprint| needed.meet(0, fingerprint, false)),
            [Other, Wanted]
        );
        assert_eq!(
            [(1, A), (2, C)].map(|(slot, fingerprint)| needed.meet(slot, fingerprint, false)),
            [Wanted; 2]
        );
        assert!(!needed.is_contested(1));
    }

    #[test]
    fn an_awaited_key_must_be_met_before_another_is_given_up() {
        let mut needed = chains(&[&[A], &[A], &[A], &[A, C]], true);
        for (slot, fingerprints) in [&[B, A][..], &[B], &[B, C], &[B, A]]
            .into_iter()
            .enumerate()
        {
            for &fingerprint in fingerprints {
                let expected = if fingerprint == A {
                    Wanted
                } else {
                    Unwitnessed
                };
                assert_eq!(needed.meet(slot, fingerprint, true), expected);
            }
        }
        let found = [0, 1, 2, 3].map(|slot| needed.meet(slot, B, false));
        assert_eq!(found, [Other, OnlyEntry, Unwitnessed, Unwitnessed]);
    }
}
