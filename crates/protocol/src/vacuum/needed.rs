//! The keys that a round's chains need in one index, at three bytes for a chain.
//!
//! Nearly every chain needs one key, and keeps 21 bits of its fingerprint. An entry that differs
//! in those is not that key's. If only one entry matches it is, since the index has one for the
//! key. If two match, the chain is *contested*, and is left to the next VACUUM, which has another seed.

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
    /// Its keys are in the list.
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
    /// It is the entry of a key, unless a later one contests that.
    Wanted,
    /// It is the second that matches a short fingerprint.
    Contested,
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
    /// In the order of their slots.
    list: Growing<(u32, Wanted), M>,
}

impl<M: Memory> Needed<M> {
    pub fn new() -> Self {
        Self {
            first_slot: Growing::new(),
            slots: Growing::new(),
            list: Growing::new(),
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
        let slot = match keys {
            None => Slot::new(State::Unknown, 0),
            Some([]) => Slot::new(State::NoEntry, 0),
            Some([key]) if may_shorten => match key.is_awaited {
                true => Slot::new(State::Awaited, key.fingerprint),
                false => Slot::new(State::Unmet, key.fingerprint),
            },
            Some(keys) => {
                let slot = self.slots.len() as u32;
                self.list.extend(keys.iter().map(|&key| (slot, key)));
                Slot::new(State::Listed, 0)
            }
        };
        self.slots.push(slot);
    }

    /// Compares an entry with a chain's keys. The first pass also counts it.
    #[inline]
    pub fn meet(&mut self, slot: usize, fingerprint: u64, is_first_pass: bool) -> Match {
        let own = &mut self.slots[slot];
        let (found, next) = match (own.state(), own.matches(fingerprint)) {
            (State::Unknown, _) => return Match::Unknown,
            (State::NoEntry, _) => return Match::NoEntry,
            (State::Listed, _) => return self.meet_listed(slot, fingerprint),
            (State::Met, true) if is_first_pass => return Match::Contested,
            (_, true) => (Match::Wanted, State::Met),
            (State::Unmet | State::Met, false) => return Match::Other,
            (State::Awaited, false) => (Match::Unwitnessed, State::OtherKey),
            (State::OtherKey, false) if !is_first_pass => return Match::OnlyEntry,
            (State::OtherKey | State::OtherKeys, false) => (Match::Unwitnessed, State::OtherKeys),
        };
        if is_first_pass {
            own.set(next);
        }
        found
    }

    #[inline]
    fn meet_listed(&mut self, slot: usize, fingerprint: u64) -> Match {
        let from = self.list.partition_point(|&(own, _)| (own as usize) < slot);
        let mut found = Match::Other;
        for (_, key) in (self.list[from..].iter_mut()).take_while(|(own, _)| *own as usize == slot)
        {
            if key.fingerprint == fingerprint {
                key.is_awaited = false;
                return Match::Wanted;
            } else if key.is_awaited {
                found = Match::Unwitnessed;
            }
        }
        found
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
    }

    #[test]
    fn a_second_match_in_the_first_pass_is_a_contest() {
        let mut needed = chains(&[&[A], &[A]], false);
        let found = [LIKE_A, A, B].map(|fingerprint| needed.meet(0, fingerprint, true));
        assert_eq!(found, [Wanted, Contested, Other]);
        assert_eq!(
            [true, false].map(|is_first| needed.meet(1, A, is_first)),
            [Wanted; 2]
        );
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
