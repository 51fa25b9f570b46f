//! What we know of a table's indexes, and what we ask of each kind.

mod entry;
mod facts;
mod key;
mod kind;
mod refusal;
mod stale;

pub use {entry::*, facts::*, kind::*, refusal::*, stale::*};
