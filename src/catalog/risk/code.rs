//! What may be done with an index's expressions or predicate.

use super::Risk;

/// Each field implies those after it.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    /// There is nothing to evaluate.
    pub is_absent: bool,
    /// It may run under an index page's lock.
    pub cannot_fail: bool,
    /// It gives one result for a row in every session, so a mismatch needs no witness.
    pub is_steady: bool,
    /// It does so whenever we run it, so its index may be given stale entries, and lose them.
    pub is_repeatable: bool,
    /// It is the server's own, and does not need the owner's rights.
    pub is_built_in: bool,
}

impl Code {
    pub(super) fn at(risk: Option<Risk>) -> Self {
        Self {
            is_absent: risk.is_none(),
            cannot_fail: risk <= Some(Risk::Simple),
            is_steady: risk <= Some(Risk::Steady),
            is_repeatable: risk <= Some(Risk::Zoned),
            is_built_in: risk <= Some(Risk::Unlisted),
        }
    }

    /// It says `UTC`, a name that a session can redefine. We always take it for the true UTC; an
    /// entry that the server wrote may not have.
    #[inline]
    pub fn names_utc(self) -> bool {
        self.is_repeatable && !self.is_steady
    }
}

impl Default for Code {
    fn default() -> Self {
        Self::at(None)
    }
}

#[cfg(test)]
impl Code {
    /// No code, and then simple, steady, unlisted and a user's.
    pub fn examples() -> [Self; 5] {
        use Risk::*;
        [None, Some(Simple), Some(Steady), Some(Unlisted), Some(User)].map(Self::at)
    }
}
