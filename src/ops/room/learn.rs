//! The fillfactor that a table learns from its updates. All backends share it.
//!
//! An update that leaves its page opens a *window*, in which the next updates and inserts are
//! tallied. Whoever completes it adjusts the fillfactor. Races can only blur a tally.

use super::price::Price;
use crate::stats::{Tuning, TuningState};
use std::sync::atomic::Ordering::Relaxed;

pub const WINDOW: u64 = 128;
/// The server's own lowest.
const LOWEST_FILL: u32 = 10;
/// Left free beyond what a page was seen to need, for line pointers and for rows that grow. Twice this is
/// less than the tenth at which heap's scans prune, so they prune a page whose every row was updated.
const MARGIN: u32 = 4;
/// One overflow in so many is looked at.
const SAMPLED: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Inserted,
    /// An update stayed on its page, and was HOT or WARM.
    Stayed,
    /// The same, and heap would not prune the page in time for the next such transaction.
    StayedBarely,
    /// It stayed, and wrote every index all the same.
    StayedInVain,
    Moved,
}

/// A window's counts, ten bits each.
#[derive(Clone, Copy)]
struct Tally(u64);

impl Tally {
    const EVENTS: u32 = 5;

    const fn one(field: u32) -> u64 {
        1 << (10 * field)
    }

    fn get(self, field: u32) -> u64 {
        self.0 >> (10 * field) & 0x3ff
    }

    fn of(self, event: Event) -> u64 {
        self.get(event as u32)
    }

    fn updates(self) -> u64 {
        self.of(Event::Moved) + self.stayed() + self.of(Event::StayedInVain)
    }

    fn stayed(self) -> u64 {
        self.of(Event::Stayed) + self.of(Event::StayedBarely)
    }

    /// Room is no use where inserts dominate, or where the updates that stay save nothing.
    fn has_use_for_room(self) -> bool {
        self.updates() * 8 >= WINDOW && self.stayed() * 4 >= self.of(Event::StayedInVain)
    }
}

/// The fillfactor that a table has learned, in halves of a percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Learned(u8);

impl Learned {
    #[inline]
    pub fn of(state: &TuningState) -> Option<Self> {
        Some(Self(state[Tuning::LearnedFillfactor].load(Relaxed) as u8)).filter(|it| it.0 != 0)
    }

    pub fn fill(self) -> u32 {
        u32::from(self.0) / 2
    }

    /// What is learned after a window in which the pages that overflowed needed a fillfactor of
    /// `needed`. `own` is the table's.
    fn after(
        before: Option<Self>,
        tally: Tally,
        needed: u32,
        own: u32,
        price: Price,
    ) -> Option<Self> {
        let moved = tally.of(Event::Moved);
        let halves = before.map_or(2 * own, |learned| u32::from(learned.0).min(2 * own));
        // One move may be chance.
        let halves = match moved > 1 && price.is_noticeable(moved, tally.updates()) {
            _ if !tally.has_use_for_room() => halves + 8,
            false => halves + u32::from(tally.of(Event::StayedBarely) == 0),
            true => halves.min(2 * needed.saturating_sub(MARGIN).max(LOWEST_FILL)),
        };
        (halves < 2 * own).then_some(Self(halves as u8))
    }
}

/// Whether events other than a move are being tallied.
#[inline]
pub fn is_learning(state: &TuningState) -> bool {
    state[Tuning::Window].load(Relaxed) | state[Tuning::LearnedFillfactor].load(Relaxed) != 0
}

/// Tallies an event in a table whose `own` fillfactor is that. Some moves are asked to `look` for the
/// fillfactor at which their page's updates would have fitted.
pub fn learn(
    state: &TuningState,
    event: Event,
    (own, price): (u32, Price),
    look: impl FnOnce() -> Option<u32>,
) {
    let (window, shortfall) = (&state[Tuning::Window], &state[Tuning::Shortfall]);
    let step = Tally::one(event as u32) + Tally::one(Tally::EVENTS);
    let earlier = Tally(window.fetch_add(step, Relaxed));
    if event == Event::Moved
        && earlier.of(event).is_multiple_of(SAMPLED)
        && let Some(fill) = look()
    {
        shortfall.fetch_max(u64::from(100 - fill.min(100)), Relaxed);
    }
    if earlier.get(Tally::EVENTS) + 1 >= WINDOW {
        let tally = Tally(window.swap(0, Relaxed));
        // Otherwise somebody else has just completed it.
        if tally.get(Tally::EVENTS) >= WINDOW {
            let needed = 100 - shortfall.swap(0, Relaxed) as u32;
            let learned = Learned::after(Learned::of(state), tally, needed, own, price);
            state[Tuning::LearnedFillfactor].store(learned.map_or(0, |it| it.0.into()), Relaxed);
            let moves = tally.of(Event::Moved) * u64::from(tally.has_use_for_room());
            let cost =
                |so_far: u64| learned.map_or(0, |_| so_far.saturating_add(price.bytes(moves)));
            state[Tuning::CostOfMoves].update(Relaxed, Relaxed, cost);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    fn after(before: Option<Learned>, events: &[(Event, u64)]) -> Option<Learned> {
        let counts = events
            .iter()
            .map(|&(event, n)| n * Tally::one(event as u32));
        Learned::after(before, Tally(counts.sum()), 70, 100, Price::of(3))
    }

    #[test]
    fn only_frequent_moves_of_useful_updates_make_room() {
        assert_eq!(after(None, &[(Moved, 6), (Stayed, 122)]), None);
        assert_eq!(after(None, &[(Moved, 10), (Inserted, 118)]), None);
        assert_eq!(after(None, &[(Moved, 28), (StayedInVain, 100)]), None);
        assert_eq!(
            after(None, &[(Moved, 28), (Stayed, 100)]).unwrap().fill(),
            66
        );
    }

    #[test]
    fn calm_gives_the_room_back() {
        let first = after(None, &[(Moved, 128)]);
        let calm = std::iter::successors(first, |&each| after(Some(each), &[(Stayed, 128)]));
        assert_eq!(calm.count(), 68);
    }
}
