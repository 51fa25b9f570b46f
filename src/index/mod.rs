//! What we know of a table's indexes, and what we ask of each kind.

pub mod entry;
pub mod facts;
mod key;
pub mod kind;
pub mod refusal;
pub mod stale;
