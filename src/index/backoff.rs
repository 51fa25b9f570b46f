//! Trying less often what keeps failing.

use crate::testing;
use std::cell::Cell;

#[derive(Default)]
pub struct Backoff {
    misses: Cell<u8>,
    /// How many turns it is yet to sit out.
    pause: Cell<u8>,
}

impl Backoff {
    /// So many misses in a row may be chance.
    const PATIENCE: u8 = 3;
    /// After those the pauses double so often.
    const DOUBLINGS: u8 = 5;

    /// Whether the next turn will be tried.
    #[inline]
    pub fn is_trying(&self) -> bool {
        self.pause.get() == 0
    }

    /// Whether this turn is to be tried.
    #[inline]
    pub fn is_due(&self) -> bool {
        let pause = self.pause.replace(self.pause.get().saturating_sub(1));
        pause == 0 || testing::is_disabled("backoff")
    }

    #[inline]
    pub fn record(&self, is_hit: bool) {
        let misses = (self.misses.get() + 1).min(Self::PATIENCE + Self::DOUBLINGS);
        self.misses.set(if is_hit { 0 } else { misses });
        (self.pause).set((1 << self.misses.get().saturating_sub(Self::PATIENCE)) - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::Backoff;

    #[test]
    fn misses_thin_the_tries_out_and_one_hit_brings_them_back() {
        let backoff = Backoff::default();
        let tries = |is_hit, turns| {
            let tried = (0..turns).filter(|_| backoff.is_due());
            tried.inspect(|_| backoff.record(is_hit)).count()
        };
        assert_eq!(tries(false, 4), 4);
        assert_eq!(tries(false, 2 + 4 + 8 + 16 + 32 * 10), 14);
        assert_eq!(tries(true, 100), 100 - 31);
    }
}
