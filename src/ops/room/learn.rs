//! The fillfactor that a table learns from its updates. All backends share it.
//!
//! An update that leaves its page opens a *window*, in which the next updates and inserts are
//! tallied. Whoever completes it adjusts the fillfactor. Races can only blur a tally.

use crate::stats::{Tuning, TuningState};
use std::sync::atomic::Ordering::Relaxed;
use warm_format::Xid;

pub const WINDOW: u64 = 128;
/// Below half, so that each row of a page can have a second version, and its line pointers.
const LOWEST_FILL: u32 = 44;
/// Left free beyond what a page was seen to need.
const MARGIN: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Inserted,
    /// An update stayed on its page, and was HOT or WARM.
    Stayed,
    /// It stayed, and wrote every index all the same.
    StayedInVain,
    Moved,
}

/// What was seen on a page that a row had to leave.
#[derive(Clone, Copy)]
pub struct Overflow {
    /// The fillfactor at which its updates would have fitted.
    pub fill: u32,
    /// The row had been written since the table began to make room, and no snapshot kept its
    /// earlier versions. That is so in steady churn, and not in a one-off update.
    pub is_repeat: bool,
}

/// A window's counts, ten bits each.
#[derive(Clone, Copy)]
struct Tally(u64);

impl Tally {
    const EVENTS: u32 = 4;
    const REPEATS: u32 = 5;

    const fn one(field: u32) -> u64 {
        1 << (10 * field)
    }

    fn get(self, field: u32) -> u64 {
        self.0 >> (10 * field) & 0x3ff
    }

    fn of(self, event: Event) -> u64 {
        self.get(event as u32)
    }
}

/// The fillfactor that a table has learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Learned {
    /// The fillfactor, in halves of a percent.
    halves: u8,
    /// Its rows come back to use the room, so it may spend more on it.
    pub is_churning: bool,
    /// The next transaction id when it began to make room.
    pub since: Xid,
}

impl Learned {
    #[inline]
    pub fn of(state: &TuningState) -> Option<Self> {
        let word = state[Tuning::LearnedFillfactor].load(Relaxed);
        (word != 0).then_some(Self {
            halves: word as u8,
            is_churning: word >> 8 & 1 == 1,
            since: (word >> 32) as Xid,
        })
    }

    fn word(self) -> u64 {
        u64::from(self.halves) | u64::from(self.is_churning) << 8 | u64::from(self.since) << 32
    }

    pub fn fill(self) -> u32 {
        u32::from(self.halves) / 2
    }

    /// What is learned after a window in which the pages that overflowed needed a fillfactor of
    /// `needed`. `own` is the table's, and `now` gives the next transaction id.
    fn after(
        before: Option<Self>,
        tally: Tally,
        needed: u32,
        own: u32,
        now: impl FnOnce() -> Xid,
    ) -> Option<Self> {
        let (moved, stayed) = (tally.of(Event::Moved), tally.of(Event::Stayed));
        let in_vain = tally.of(Event::StayedInVain);
        let updates = moved + stayed + in_vain;
        let is_useful = updates * 8 >= WINDOW && stayed * 4 >= in_vain;
        let is_crowded = moved * if before.is_some() { 50 } else { 10 } > updates && moved > 1;
        let halves = before.map_or(2 * own, |learned| u32::from(learned.halves).min(2 * own));
        let is_churning = tally.get(Tally::REPEATS) * 2 >= moved.div_ceil(SAMPLED).max(1);
        let halves = match (is_useful, is_crowded) {
            (false, _) => halves + 8,
            (true, false) => halves + 1,
            // Rows that grow need more than any one moment shows.
            (true, true) => (halves - u32::from(is_churning))
                .min(2 * needed.saturating_sub(MARGIN))
                .max(2 * LOWEST_FILL),
        };
        (halves < 2 * own).then(|| Self {
            halves: halves as u8,
            is_churning: match before {
                Some(learned) if !is_crowded => learned.is_churning,
                _ => is_churning,
            },
            since: before.map_or_else(now, |learned| learned.since),
        })
    }
}

/// One overflow in so many is looked at.
const SAMPLED: u64 = 4;

/// Whether events other than a move are being tallied.
#[inline]
pub fn is_learning(state: &TuningState) -> bool {
    state[Tuning::Window].load(Relaxed) | state[Tuning::LearnedFillfactor].load(Relaxed) != 0
}

/// Tallies an event in a table whose `own` fillfactor is that. Some moves are asked to `look`.
pub fn learn(
    state: &TuningState,
    event: Event,
    own: u32,
    look: impl FnOnce() -> Option<Overflow>,
    now: impl FnOnce() -> Xid,
) {
    let (window, shortfall) = (&state[Tuning::Window], &state[Tuning::Shortfall]);
    let step = Tally::one(event as u32) + Tally::one(Tally::EVENTS);
    let earlier = Tally(window.fetch_add(step, Relaxed));
    if event == Event::Moved
        && earlier.of(event).is_multiple_of(SAMPLED)
        && let Some(overflow) = look()
    {
        shortfall.fetch_max(u64::from(100 - overflow.fill.min(100)), Relaxed);
        window.fetch_add(
            u64::from(overflow.is_repeat) * Tally::one(Tally::REPEATS),
            Relaxed,
        );
    }
    if earlier.get(Tally::EVENTS) + 1 >= WINDOW {
        let tally = Tally(window.swap(0, Relaxed));
        // Otherwise somebody else has just completed it.
        if tally.get(Tally::EVENTS) >= WINDOW {
            let needed = 100 - shortfall.swap(0, Relaxed) as u32;
            let learned = Learned::after(Learned::of(state), tally, needed, own, now);
            state[Tuning::LearnedFillfactor].store(learned.map_or(0, Learned::word), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    fn after(before: Option<Learned>, events: &[(Event, u64)], repeats: u64) -> Option<Learned> {
        let counts = events
            .iter()
            .map(|&(event, n)| n * Tally::one(event as u32));
        let tally = Tally(counts.sum::<u64>() + repeats * Tally::one(Tally::REPEATS));
        Learned::after(before, tally, 70, 100, || 500)
    }

    #[test]
    fn only_frequent_moves_of_useful_updates_make_room() {
        assert_eq!(after(None, &[(Moved, 12), (Stayed, 116)], 0), None);
        assert_eq!(after(None, &[(Moved, 10), (Inserted, 118)], 0), None);
        assert_eq!(after(None, &[(Moved, 28), (StayedInVain, 100)], 0), None);
        let learned = after(None, &[(Moved, 28), (Stayed, 100)], 0).unwrap();
        assert_eq!((learned.fill(), learned.is_churning), (66, false));
    }

    #[test]
    fn churn_is_known_by_its_repeats_and_calm_gives_the_room_back() {
        let first = after(None, &[(Moved, 128)], 0);
        let churning = after(first, &[(Moved, 128)], 30);
        assert!(churning.unwrap().is_churning);
        assert!(!after(churning, &[(Moved, 128)], 2).unwrap().is_churning);
        let calm = std::iter::successors(churning, |&each| after(Some(each), &[(Stayed, 128)], 0));
        assert_eq!(calm.filter(|learned| learned.is_churning).count(), 69);
    }
}
